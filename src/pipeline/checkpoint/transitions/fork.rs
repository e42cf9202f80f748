//! Following the database into a new recovery fork.
//!
//! Invariant: a stream changes its fork only if both forks have every commit that it has published or
//! pinned. When that is not known, it is a gap.

use rowtide_core::{Checkpoint, Database, ForkPoint, Stream};

/// The fork point, if the database has left the stream's fork and the stream can follow it.
pub fn cut_over<'a>(stream: &Stream, database: &'a Database) -> Option<&'a ForkPoint> {
    let point = database.fork_point.as_ref()?;
    let pinned = stream.range.as_ref().map(|range| range.to);
    let reached = [Some(stream.position), pinned, stream.replay_until];
    // A read of the table itself sees commits that no position bounds until its overlap ends.
    let has_read_table =
        stream.load.is_some() || stream.load_ended.is_some() || stream.backfill.is_some();
    let can_follow = is_in_other_fork(stream, database)
        && stream.origin.fork.as_ref() == Some(&point.parent)
        && !has_read_table
        && reached.into_iter().flatten().all(|at| point.shares(at));
    can_follow.then_some(point)
}

/// Whether the recovery fork shows that something which the stream has published may be lost.
pub fn is_cut_off(stream: &Stream, database: &Database) -> bool {
    is_in_other_fork(stream, database) && cut_over(stream, database).is_none()
}

/// Moves the table to the database's new recovery fork, if it can follow.
pub fn adopt_fork(mut next: Checkpoint, database: &Database) -> Checkpoint {
    if let Some(stream) = &mut next.stream {
        follow_cut_over(stream, database);
    }
    next
}

/// As [`adopt_fork`], for a stream alone.
pub fn follow_cut_over(stream: &mut Stream, database: &Database) {
    if let Some(point) = cut_over(stream, database) {
        stream.origin.fork.clone_from(&database.fork);
        // The witness can be a commit that was seen but not published, and so may be lost.
        (stream.evidence.witness).take_if(|witness| !point.shares(witness.commit));
    }
}

fn is_in_other_fork(stream: &Stream, database: &Database) -> bool {
    let forks = stream.origin.fork.as_ref().zip(database.fork.as_ref());
    forks.is_some_and(|(known, present)| known != present)
}
