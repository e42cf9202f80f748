//! Every change that the pipeline makes to a checkpoint, each as a pure function.
//!
//! Invariant: the epoch rises whenever events may be published again or out of their usual order,
//! and it never falls. So a later event of a key always sorts after those that consumers hold.
//! Where the stored epoch may be older than the topic's, it is raised to [`clock_epoch`].

use chrono::{DateTime, Utc};
use rowtide_core::{
    Action, CaptureId, Checkpoint, Cursor, Database, Feed, InitialLoad, Layout, LoadEnd, Lsn, Mode,
    Note, PinnedRange, Point, Request, Resume, Run, Stream,
};

/// 2020-01-01, in seconds since 1970.
const EPOCH_ORIGIN: i64 = 1_577_836_800;
const NOTES_MAX: usize = 10;

/// How a stream replaces the table's present one.
pub struct Start {
    pub stream: Stream,
    pub new_epoch: bool,
    /// The topic has records, and the checkpoint has never had an epoch.
    pub has_lost_state: bool,
    pub note: Option<String>,
}

/// Starts the table, starts it again after a gap, or continues it in another mode or capture.
pub fn begin(
    mut next: Checkpoint,
    start: Start,
    database: &Database,
    now: DateTime<Utc>,
) -> Checkpoint {
    if start.has_lost_state || was_restored(&next, database) {
        next.epoch = next.epoch.max(clock_epoch(now));
    }
    next.epoch += u32::from(start.new_epoch);
    next.stream = Some(start.stream);
    if let Some(note) = start.note {
        add_note(&mut next, now, note);
    }
    next
}

/// The stream in another mode or capture instance, and whether that needs a new epoch. It does if
/// changes that were published may be numbered differently when they are read again.
pub fn switch(mut stream: Stream, mode: Mode, capture: CaptureId) -> (Stream, bool) {
    let new_epoch = stream.mode != mode || stream.range.is_some();
    unpin_range(&mut stream);
    (stream.mode, stream.origin.capture) = (mode, capture);
    (stream, new_epoch)
}

/// Records the topics that the table publishes to, and what preparing them brought up.
pub fn record_output(
    mut next: Checkpoint,
    layout: Layout,
    warnings: Vec<String>,
    schema_changes: &[String],
    now: DateTime<Utc>,
) -> Checkpoint {
    (next.layout, next.warnings) = (Some(layout), warnings);
    for change in schema_changes {
        if next.notes.iter().all(|note| note.text != *change) {
            add_note(&mut next, now, change.clone());
        }
    }
    next
}

/// Counts a batch. `run.rows` has the batch's events, and is added to the run's earlier ones.
pub fn record_batch(mut next: Checkpoint, records: u64, mut run: Run) -> Checkpoint {
    let same_run = next.last_run.take_if(|last| last.started == run.started);
    run.rows += same_run.map_or(0, |last| last.rows);
    next.records += records;
    next.last_run = Some(run);
    next
}

/// Fixes the end of the range that is being published, and the row that a retry resumes after.
pub fn pin_range(next: Checkpoint, to: Point, resume: Option<Resume>) -> Checkpoint {
    with_stream(next, |stream| {
        stream.range = Some(PinnedRange { to, resume })
    })
}

/// Every change up to `to` is published.
pub fn advance(next: Checkpoint, to: Point) -> Checkpoint {
    with_stream(next, |stream| {
        (stream.position, stream.range) = (to, None);
        stream.replay_until = stream.replay_until.filter(|until| *until > to);
    })
}

/// Gives up the pinned net range. What it covered is read as all changes, in a new epoch.
pub fn abandon_net_range(mut next: Checkpoint) -> Checkpoint {
    next.epoch += 1;
    with_stream(next, unpin_range)
}

/// Replaces the time at which an initial load ended with a position, now that capture has recorded
/// a commit after that time.
pub fn end_overlap_before(next: Checkpoint, first_commit_after_load: Lsn) -> Checkpoint {
    with_stream(next, |stream| {
        stream.load_ended = None;
        replay_through(stream, Point::Lsn(first_commit_after_load.previous()));
    })
}

pub fn mark_ahead(next: Checkpoint) -> Checkpoint {
    with_stream(next, |stream| stream.was_ahead = true)
}

/// `topic_ends` is `None` if the topic has no keys that would need a sweep.
pub fn begin_copy(next: Checkpoint, topic_ends: Option<Vec<i64>>) -> Checkpoint {
    with_stream(next, |stream| {
        stream.load = Some(InitialLoad::Copying {
            after: None,
            rows: 0,
            topic_ends,
        });
        stream.load_ended = None;
    })
}

/// The initial load has published `count` rows, of which the last is at `cursor`.
pub fn continue_copy(next: Checkpoint, cursor: Option<Cursor>, count: u64) -> Checkpoint {
    with_stream(next, |stream| {
        if let Some(InitialLoad::Copying { after, rows, .. }) = &mut stream.load {
            (*after, *rows) = (cursor, count);
        }
    })
}

/// Every row is published. A sweep follows if the topic had keys before the load.
pub fn end_copy(next: Checkpoint, end: LoadEnd) -> Checkpoint {
    with_stream(next, |stream| {
        stream.load = match stream.load.take() {
            Some(InitialLoad::Copying {
                topic_ends: Some(topic_ends),
                ..
            }) => Some(InitialLoad::Sweeping { topic_ends }),
            _ => None,
        };
        stream.load_restarts = 0;
        stream.repair.take_if(|_| stream.load.is_none());
        match end {
            LoadEnd::Point(point) => replay_through(stream, point),
            LoadEnd::Clock(clock) => stream.load_ended = Some(clock),
        }
    })
}

pub fn end_sweep(next: Checkpoint) -> Checkpoint {
    with_stream(next, |stream| (stream.load, stream.repair) = (None, None))
}

/// A table without a key has no row to resume after, so its load starts again in a new epoch.
pub fn restart_keyless_load(mut next: Checkpoint) -> Checkpoint {
    next.epoch += 1;
    with_stream(next, |stream| {
        stream.load = Some(InitialLoad::Requested);
        stream.load_restarts += 1;
    })
}

/// Turns a repair of some keys into a load of the whole table.
pub fn widen_repair(next: Checkpoint) -> Checkpoint {
    with_stream(next, |stream| request_load(stream, None))
}

/// What a damaged checkpoint becomes, before the request that replaces it is carried out.
pub fn replace_damaged(now: DateTime<Utc>) -> Checkpoint {
    Checkpoint {
        epoch: clock_epoch(now),
        ..Checkpoint::default()
    }
}

/// Gives a table that has not started the position that its resync needs.
pub fn ensure_stream(mut next: Checkpoint, stream: &Stream) -> Checkpoint {
    next.stream.get_or_insert_with(|| stream.clone());
    next
}

/// Applies a request as the table's owner does.
pub fn carry_out(
    checkpoint: Checkpoint,
    request: &Request,
    database: &Database,
    now: DateTime<Utc>,
) -> Checkpoint {
    // In these cases the checkpoint does not tell which epochs the topic already holds.
    let may_lag_topic = was_restored(&checkpoint, database)
        || checkpoint.epoch == 0
        || request.action == Action::Adopt;
    let mut next = apply_request(checkpoint, request, now);
    if may_lag_topic {
        next.epoch = next.epoch.max(clock_epoch(now));
    }
    next
}

/// A request's own effect, which is saved with its id so that it happens once. A resync
/// changes nothing until the table has a position.
pub fn apply_request(mut next: Checkpoint, request: &Request, now: DateTime<Utc>) -> Checkpoint {
    match (&request.action, &mut next.stream) {
        (Action::Resync | Action::Adopt, None) => return next,
        (Action::Resync | Action::Adopt, Some(stream)) => {
            request_load(stream, None);
            // Every row is published again, perhaps to another topic.
            next.records = 0;
        }
        (Action::Repair(_), Some(stream)) if stream.load.is_none() || stream.repair.is_some() => {
            request_load(stream, Some(request.id.clone()));
        }
        // A load of the whole table, under way or still to come, does all that a repair would.
        (Action::Repair(_), _) => {}
        (Action::Reset, stream) => *stream = None,
        (Action::Move(to), stream) => *stream = Some(moved(stream.as_ref(), to)),
    }
    next.epoch += 1;
    next.last_request = Some(request.id.clone());
    add_note(&mut next, now, request.summary.clone());
    next
}

fn moved(old: Option<&Stream>, new: &Stream) -> Stream {
    let mut stream = new.clone();
    let Some(old) = old else { return stream };
    if old.shares_history_with(new) {
        // The table may have published more since the operator made the request. All of that must
        // be read as all changes, since net changes could hide a delete.
        if old.position.feed() == Feed::Cdc {
            let published = old.range.as_ref().map_or(old.position, |range| range.to);
            let until = old.replay_until.unwrap_or(published).max(published);
            replay_through(&mut stream, until);
        }
        stream.load_ended.clone_from(&old.load_ended);
        stream.load.clone_from(&old.load);
        stream.repair.clone_from(&old.repair);
    } else if old.load.is_some() {
        stream.load = Some(InitialLoad::Requested);
    }
    stream
}

/// Asks for an initial load, which the request named by `repair` limits to some keys. A range that
/// is being read as all changes stays pinned, so that none of it is published twice.
pub fn request_load(stream: &mut Stream, repair: Option<String>) {
    if stream.mode.is_net() && !stream.overlaps() {
        unpin_range(stream);
    }
    (stream.load, stream.repair) = (Some(InitialLoad::Requested), repair);
    stream.load_restarts = 0;
}

/// Makes the reads up to `point` use all changes, and not net changes.
pub fn replay_through(stream: &mut Stream, point: Point) {
    if point > stream.position {
        stream.replay_until = stream.replay_until.max(Some(point));
    }
}

/// Part of a pinned range may be published, so what it covered is then read as all changes.
fn unpin_range(stream: &mut Stream) {
    if let Some(range) = stream.range.take() {
        replay_through(stream, range.to);
    }
}

/// A restore also takes a control table back in time, and with it perhaps the epoch.
fn was_restored(checkpoint: &Checkpoint, database: &Database) -> bool {
    let known = checkpoint.stream.as_ref().map(|stream| &stream.origin.fork);
    matches!((known, &database.fork), (Some(Some(known)), Some(fork)) if known != fork)
}

/// An epoch above any that may have been lost. Epochs count rare events, and this counts seconds.
fn clock_epoch(now: DateTime<Utc>) -> u32 {
    u32::try_from(now.timestamp() - EPOCH_ORIGIN).unwrap_or(0)
}

fn add_note(checkpoint: &mut Checkpoint, at: DateTime<Utc>, text: String) {
    if checkpoint.notes.len() >= NOTES_MAX {
        checkpoint.notes.remove(0);
    }
    checkpoint.notes.push(Note { at, text });
}

fn with_stream(mut next: Checkpoint, change: impl FnOnce(&mut Stream)) -> Checkpoint {
    next.stream.as_mut().map(change);
    next
}
