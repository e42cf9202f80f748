//! Rows as a source reads them, and events as a sink publishes them.

use serde::{Deserialize, Serialize};

use crate::{Lsn, Point, Position, Value};

/// How a table's changes are read.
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
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Mode {
    #[default]
    Net,
    NetWithMask,
    NetWithMerge,
    All,
    AllWithOld,
    ChangeTracking,
}

impl Mode {
    pub fn feed(self) -> Feed {
        match self {
            Self::ChangeTracking => Feed::Tracking,
            _ => Feed::Cdc,
        }
    }

    pub fn is_net(self) -> bool {
        matches!(self, Self::Net | Self::NetWithMask | Self::NetWithMerge)
    }

    pub fn is_all(self) -> bool {
        matches!(self, Self::All | Self::AllWithOld)
    }

    pub fn has_mask(self) -> bool {
        self.is_all() || self == Self::NetWithMask
    }
}

/// The SQL Server feature that a mode reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum Feed {
    #[strum(to_string = "CDC")]
    Cdc,
    #[strum(to_string = "Change Tracking")]
    Tracking,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKind {
    /// Read from the table itself.
    Load,
    Insert,
    /// An update's old image. Its new image is the next row.
    Before,
    /// An update's new image, or an insert or update that the server does not tell apart.
    Upsert,
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ChangeRow {
    pub kind: RowKind,
    /// `None` for a load row.
    pub commit: Option<Point>,
    pub commit_ms: Option<i64>,
    pub change_lsn: Option<Lsn>,
    /// The columns that an update set, in ascending order, where that is known.
    pub changed: Option<Vec<usize>>,
    pub values: Vec<Value>,
}

impl ChangeRow {
    /// Stands for the row's envelope and its place in the producer's queue.
    const OVERHEAD_BYTES: usize = 400;

    /// About how much memory the row takes on its way to the broker.
    pub fn weight(&self) -> usize {
        Self::OVERHEAD_BYTES + self.values.iter().map(Value::weight).sum::<usize>()
    }

    /// Identity only. Whether keys are equal or ordered by their collation is the server's affair.
    pub fn has_same_key(&self, other: &Self, key: &[usize]) -> bool {
        key.iter().all(|&i| self.values[i] == other.values[i])
    }
}

/// The last row of an ordered read, in terms that only the source understands.
pub type Cursor = Vec<String>;

/// Part of an ordered read. It never ends between an update's two images or one key's net rows.
#[derive(Debug)]
pub struct RowBatch {
    pub rows: Vec<ChangeRow>,
    /// Where the read resumes after these rows.
    pub cursor: Cursor,
    /// The server ended the result cleanly after these rows.
    pub last: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Load,
    Insert,
    Update,
    Delete,
}

impl Op {
    /// An envelope's `op`.
    pub fn code(self) -> &'static str {
        match self {
            Self::Load => "r",
            Self::Insert => "c",
            Self::Update => "u",
            Self::Delete => "d",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub op: Op,
    pub before: Option<Vec<Value>>,
    pub after: Option<Vec<Value>>,
    pub changed: Option<Vec<usize>>,
    pub commit: Option<Point>,
    pub commit_ms: Option<i64>,
    pub change_lsn: Option<Lsn>,
    /// How many change rows in succession have had this `change_lsn`, up to the event's last.
    pub serial: Option<u32>,
    /// A consumer may have seen this change, or a later state of its row, before.
    pub reprocessing: bool,
    pub position: Position,
}

impl Event {
    /// The image that has the event's key: the new row, or for a delete the old one.
    pub fn row(&self) -> &[Value] {
        let image = self.after.as_deref().or(self.before.as_deref());
        image.unwrap_or_default()
    }
}
