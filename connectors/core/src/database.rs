//! What holds for a whole source database.

use crate::{Lsn, Point, Stream};

#[derive(Clone, Debug, PartialEq)]
pub struct Database {
    pub name: String,
    /// Changes when the database is restored. `None` where the server does not show it.
    pub fork: Option<String>,
    /// Where `fork` began, if that is known.
    pub fork_point: Option<ForkPoint>,
    pub cdc_enabled: bool,
    pub snapshot_allowed: bool,
    pub read_only: bool,
    /// How far the server's clock is ahead of UTC.
    pub utc_offset_minutes: i32,
}

/// Where a recovery fork left an earlier one.
#[derive(Clone, Debug, PartialEq)]
pub struct ForkPoint {
    pub parent: String,
    /// The two forks have the same log before this.
    pub lsn: Lsn,
}

impl ForkPoint {
    /// Whether both forks have this commit. A tracked version cannot be placed in the log.
    pub fn shares(&self, commit: Point) -> bool {
        matches!(commit, Point::Lsn(lsn) if lsn < self.lsn)
    }
}

impl Database {
    /// The fork point, if the database has left the stream's fork and kept every commit that the
    /// stream has published or pinned.
    pub fn cut_over_for(&self, stream: &Stream) -> Option<&ForkPoint> {
        let point = self.fork_point.as_ref()?;
        let pinned = stream.range.as_ref().map(|range| range.to);
        let reached = [Some(stream.position), pinned, stream.replay_until];
        // A read of the table itself sees commits that no position bounds until its overlap ends.
        let has_read_table =
            stream.load.is_some() || stream.load_ended.is_some() || stream.backfill.is_some();
        let is_kept = self.has_left_fork_of(stream)
            && stream.origin.fork.as_ref() == Some(&point.parent)
            && !has_read_table
            && reached.into_iter().flatten().all(|at| point.shares(at));
        is_kept.then_some(point)
    }

    /// Whether the recovery fork shows that something which the stream has published may be lost.
    pub fn was_restored_for(&self, stream: &Stream) -> bool {
        self.has_left_fork_of(stream) && self.cut_over_for(stream).is_none()
    }

    fn has_left_fork_of(&self, stream: &Stream) -> bool {
        let forks = stream.origin.fork.as_ref().zip(self.fork.as_ref());
        forks.is_some_and(|(known, present)| known != present)
    }
}
