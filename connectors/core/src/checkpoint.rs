//! What is stored about a table.
//!
//! Invariant: every change up to [`Stream::position`], and every row up to a cursor, has been
//! acknowledged by the broker. These types are a stored format: see `store::FORMAT`. The pipeline
//! changes them only in its module `checkpoint::transitions`.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::{CaptureId, Cursor, Feed, Layout, Lsn, Mode, Point};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    /// Rises whenever positions may repeat or go back. It never falls, not even on a reset.
    pub epoch: u32,
    /// `None` until the table starts, and after a reset.
    pub stream: Option<Stream>,
    pub layout: Option<Layout>,
    /// How many records were committed under `layout`. A topic that has had fewer was deleted and
    /// created again.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub records: u64,
    /// The id of the last [`Request`] that was carried out.
    pub last_request: Option<String>,
    pub last_run: Option<Run>,
    /// The table's present problems that do not stop it.
    pub warnings: Vec<String>,
    /// What happened to the table, oldest first.
    pub notes: Vec<Note>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// Where a table is in its changes, and in its initial load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stream {
    pub mode: Mode,
    pub origin: Origin,
    /// The last commit whose changes are all published.
    pub position: Point,
    /// The range after `position` that may be partly published. A retry reads exactly this.
    pub range: Option<PinnedRange>,
    pub load: Option<InitialLoad>,
    /// How often the initial load has started again because it has no key to resume by.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub load_restarts: u64,
    /// The id of a repair request. The initial load then publishes only that request's keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<String>,
    /// Changes up to here are read as all changes, because consumers may hold rows that net changes
    /// would never delete.
    pub replay_until: Option<Point>,
    /// The server's time when an initial load ended. It becomes `replay_until` once a later commit
    /// has been captured.
    pub load_ended: Option<String>,
    /// Set when the server was found behind `position`, as after a restore. Its later LSNs then
    /// belong to different changes, so the position stays invalid.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_ahead: bool,
}

impl Stream {
    pub fn new(mode: Mode, origin: Origin, position: Point) -> Self {
        Self {
            mode,
            origin,
            position,
            range: None,
            load: None,
            load_restarts: 0,
            repair: None,
            replay_until: None,
            load_ended: None,
            was_ahead: false,
        }
    }

    /// Whether the next changes overlap an initial load or were partly published. They must then
    /// be read as all changes, and not as net changes.
    pub fn overlaps(&self) -> bool {
        self.load.is_some() || self.load_ended.is_some() || self.replay_until.is_some()
    }

    /// Whether the two streams' positions can be compared.
    pub fn shares_history_with(&self, other: &Self) -> bool {
        (
            &self.origin.fork,
            self.origin.object_id,
            self.position.feed(),
        ) == (
            &other.origin.fork,
            other.origin.object_id,
            other.position.feed(),
        ) && (self.position.feed() == Feed::Cdc || self.origin.capture == other.origin.capture)
    }
}

/// The history that a position belongs to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// The database's recovery fork, which a restore changes.
    pub fork: Option<String>,
    pub object_id: i32,
    pub capture: CaptureId,
}

/// A range whose end is saved, so that a retry reads the same changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PinnedRange {
    pub to: Point,
    pub resume: Option<Resume>,
}

/// The last published row inside a range.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resume {
    pub cursor: Cursor,
    pub commit: Point,
    /// The ordinal that the next event of `commit` takes.
    pub ordinal: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<Serial>,
}

/// Counts the change rows that have the same `__$seqval`, for Debezium's `event_serial_no`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Serial {
    pub change_lsn: Lsn,
    pub rows: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum InitialLoad {
    Requested,
    Copying {
        /// The last published row.
        after: Option<Cursor>,
        rows: u64,
        /// Each partition's end offset from before the load, if the topic had records.
        topic_ends: Option<Vec<i64>>,
    },
    /// Deleting the keys that the topic held and the load did not find.
    Sweeping {
        topic_ends: Vec<i64>,
    },
}

/// One process's run of a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub started: DateTime<Utc>,
    pub updated: DateTime<Utc>,
    /// The events that it published, not counting tombstones.
    pub rows: u64,
    pub outcome: Outcome,
    /// For a run that ended with changes waiting, when the oldest began to wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behind_since: Option<DateTime<Utc>>,
}

impl Run {
    /// As far as is known, every change from before this time is published.
    pub fn caught_up_at(&self) -> DateTime<Utc> {
        self.behind_since.unwrap_or(self.updated)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Still running, or killed.
    Running,
    Succeeded,
    /// A run with `--once` that was told to stop before it had caught up.
    Interrupted,
    Stopped(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Note {
    pub at: DateTime<Utc>,
    pub text: String,
}

/// An operator's command to a table's owner. A newer request replaces one that still waits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub id: String,
    pub at: DateTime<Utc>,
    /// What the table's notes will say about it.
    pub summary: String,
    pub action: Action,
    /// The digest of a damaged checkpoint that the operator has agreed to replace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces_damaged: Option<String>,
}

impl Request {
    /// Whether the table's owner has yet to carry it out.
    pub fn is_waiting(&self, checkpoint: &Checkpoint) -> bool {
        checkpoint.last_request.as_ref() != Some(&self.id)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Resync,
    /// A resync that may take over a topic whose records no checkpoint accounts for. It needs format 2.
    Adopt,
    Reset,
    /// Continue from this stream's position.
    Move(Box<Stream>),
    /// Publish the keys with these digests again, as the table now has them. They are sorted.
    Repair(Vec<u64>),
}

impl Action {
    /// Whether every row is published again.
    pub fn is_resync(&self) -> bool {
        matches!(self, Self::Resync | Self::Adopt)
    }
}
