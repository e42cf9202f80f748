//! The changes that the loader reads from a topic.

use std::sync::Arc;

use crate::{ColumnType, Op, Value};

/// A source column, as an event's schema describes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    /// A time's scale is that of the events, which may have fewer digits than the source.
    pub kind: ColumnType,
    /// The source's type, such as `nvarchar(50)`. It comes from the registry, so it is never
    /// placed in a statement.
    pub declared: String,
}

impl Field {
    /// The type's name without its arguments.
    pub fn base(&self) -> &str {
        self.declared.split('(').next().unwrap_or_default()
    }

    /// The 50 of `nvarchar(50)`, or the 3 of `time(3)`.
    pub fn size(&self) -> Option<u32> {
        let (_, size) = self.declared.split_once('(')?;
        size.strip_suffix(')')?.parse().ok()
    }
}

/// One version of a source table.
#[derive(Debug, PartialEq)]
pub struct RowSchema {
    pub fields: Vec<Field>,
    /// The indexes of the key's fields. There are none for a table without a key.
    pub key: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub op: Op,
    /// The record's key. Two changes are of the same row only if these bytes are equal.
    pub key: Vec<u8>,
    /// This is `None` for a tombstone whose delete event has been compacted away.
    pub position: Option<String>,
    /// The commit's time, or the event's where there is none, in milliseconds since 1970.
    pub time_ms: i64,
    /// The new row, or the deleted one. A value that the event lacks is [`Value::Unavailable`].
    pub values: Vec<Value>,
}

impl Change {
    pub fn is_delete(&self) -> bool {
        self.op == Op::Delete
    }
}

/// Changes of one row schema, with each key's in order.
#[derive(Debug)]
pub struct Changes {
    pub schema: Arc<RowSchema>,
    pub list: Vec<Change>,
}

/// A stretch of a topic.
#[derive(Debug)]
pub struct Batch {
    /// This is `None` if the stretch has no events.
    pub changes: Option<Changes>,
    /// Each partition's next offset, once the batch is applied.
    pub offsets: Vec<i64>,
}
