//! What the loader reads from a topic, and the warehouse that it writes to.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::{ColumnType, Op, Result, TableName, Value};

/// How a topic's events become rows.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Apply {
    /// Overwrites changed rows, and marks deleted ones inactive.
    #[default]
    Dimension,
    /// Overwrites changed rows, and removes deleted ones.
    Mirror,
    /// Appends every event.
    Staging,
}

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
    /// The new row, or what is known of a deleted one.
    pub values: Vec<Value>,
}

/// Events of one row schema, with each partition's in offset order.
#[derive(Debug)]
pub struct Batch {
    pub schema: Arc<RowSchema>,
    pub changes: Vec<Change>,
    /// Each partition's next offset, once the batch is applied.
    pub offsets: Vec<i64>,
}

/// A warehouse table, and how it is kept.
#[derive(Clone, Debug)]
pub struct Destination {
    pub source: TableName,
    pub target: TableName,
    pub apply: Apply,
    pub active_column: String,
    pub updated_column: String,
}

/// How much of a topic a table holds. This is a stored format: see `store::FORMAT`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Progress {
    pub topic: String,
    /// This is `None` until the first batch, and if the broker has no ids.
    pub topic_id: Option<String>,
    pub apply: Apply,
    /// Each partition's next offset. It is empty until the first batch.
    pub offsets: Vec<i64>,
    /// Every delete that was published before this time has been applied.
    pub complete_at: DateTime<Utc>,
    /// This is `None` until the first batch.
    #[serde(rename = "footprint")]
    pub fingerprint: Option<TargetFingerprint>,
}

/// The target table as the last batch left it. The offsets are valid only while it still matches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TargetFingerprint {
    /// The server's id for the table.
    pub table_id: i64,
    /// The server's id for the control table. If both ids have changed, the two tables were restored
    /// together, and the offsets are still valid.
    pub control_id: i64,
    /// The columns that the loader has written.
    pub columns: Vec<String>,
    /// This is always false for a staging table, whose readers may empty it.
    pub has_rows: bool,
}

/// One run of the loader for one table. It may write the table until another run begins.
#[derive(Clone, Debug)]
pub struct LoaderRun {
    pub number: i64,
    /// How many batches the run has committed.
    pub batches: i64,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunOutcome<'a> {
    Done,
    Interrupted,
    Failed(&'a str),
}

#[async_trait]
pub trait Warehouse: Send + Sync {
    /// Fails unless the server answers and accepts the login.
    async fn check(&self) -> Result<()>;

    /// Fails if the table could not take rows of this schema. Otherwise it returns warnings about
    /// the digits that the table would not keep. It only reads.
    async fn check_table(&self, table: &Destination, row_schema: &RowSchema)
    -> Result<Vec<String>>;

    /// Starts a run where the last one left off, and stops any other run from writing.
    async fn begin(&self, table: &Destination, topic: &str) -> Result<LoaderRun>;

    /// Reads what a run has committed. After an error, the caller cannot know that otherwise.
    async fn reread(&self, table: &Destination, number: i64) -> Result<LoaderRun>;

    /// Commits the changes and `next` together, if `run` is still up to date. Sets the
    /// fingerprint in `next`, and returns how many rows were written.
    async fn apply(
        &self,
        table: &Destination,
        run: &LoaderRun,
        row_schema: &RowSchema,
        changes: Vec<Change>,
        next: &mut Progress,
    ) -> Result<u64>;

    async fn end(&self, table: &Destination, number: i64, outcome: RunOutcome<'_>) -> Result<()>;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_of_format_1_is_read_and_written_unchanged() {
        let stored = include_str!("../fixtures/format-1-progress.json").trim_end();
        let progress: Progress = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&progress).unwrap(), stored);
    }
}
