//! What is stored about a table.
//!
//! Invariant: every change up to [`Stream::position`], and every row up to a cursor, has been
//! acknowledged by the broker. These types are a stored format: see `store::FORMAT`.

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
    /// The records committed under `layout`. A topic with fewer offsets has been made again.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub records: u64,
    /// The id of the last [`Request`] that was carried out.
    pub last_request: Option<String>,
    pub last_run: Option<Run>,
    /// What is amiss with the table now, short of stopping it.
    pub warnings: Vec<String>,
    /// What happened to the table, oldest first.
    pub notes: Vec<Note>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Checkpoint {
    const NOTES_MAX: usize = 10;

    pub fn add_note(&mut self, at: DateTime<Utc>, text: String) {
        if self.notes.len() >= Self::NOTES_MAX {
            self.notes.remove(0);
        }
        self.notes.push(Note { at, text });
    }
}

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
    /// How often the load has started again because it has no key to resume by.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub load_restarts: u64,
    /// The id of the request to whose keys the load is confined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<String>,
    /// Up to here, consumers may hold rows that net changes would never delete.
    pub replay_until: Option<Point>,
    /// The server's clock when a load ended. The overlap lasts until a later commit is captured.
    pub load_ended: Option<String>,
    /// The server was once behind `position`. Catching up with it does not make it the same history.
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

    /// Whether the next changes overlap a load or were partly published, so that they must be read
    /// in full and not as net changes.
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

    pub fn advance(&mut self, to: Point) {
        self.position = to;
        self.range = None;
        self.replay_until = self.replay_until.filter(|until| *until > to);
    }

    pub fn replay_through(&mut self, point: Point) {
        if point > self.position {
            self.replay_until = self.replay_until.max(Some(point));
        }
    }

    /// Asks for a load. A range that is being read as all changes keeps its place, so that none of
    /// it is published twice.
    pub fn request_load(&mut self, repair: Option<String>) {
        if self.mode.is_net() && !self.overlaps() {
            self.abandon_range();
        }
        (self.load, self.repair) = (Some(InitialLoad::Requested), repair);
        self.load_restarts = 0;
    }

    /// Gives up a range that can no longer be read the same way; it is replayed in full instead.
    pub fn abandon_range(&mut self) {
        if let Some(range) = self.range.take() {
            self.replay_through(range.to);
        }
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

/// The last change rows of a commit that share a sequence number.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub started: DateTime<Utc>,
    pub updated: DateTime<Utc>,
    /// Events published, tombstones aside.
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
    /// A single run that was told to stop before its goal.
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
    /// For the table's notes.
    pub summary: String,
    pub action: Action,
    /// The digest of a damaged checkpoint that the operator has agreed to replace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces_damaged: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Resync,
    /// A resync that may take over a topic whose records no checkpoint accounts for. Since format 2.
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
