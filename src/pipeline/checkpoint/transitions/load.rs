//! The course of a load: the initial one, a resync, a repair or a backfill.

use chrono::{DateTime, Utc};
use rowtide_core::{
    Checkpoint, Completeness, Cursor, InitialLoad, KeyRange, LoadEnd, LoadPurpose, Stream,
};

use super::stream::{add_note, replay_through, unpin_range, with_stream};

/// A load takes a retired field out of the topic, but a warehouse keeps its column. So they are
/// forgotten only when there are this many.
const RETIRED_FIELDS_MAX: usize = 1000;

/// Asks for a load. A range that is being read as all changes stays pinned, so that none of it is
/// published twice.
pub fn request_load(stream: &mut Stream, purpose: LoadPurpose) {
    if stream.mode.is_net() && !stream.overlaps() {
        unpin_range(stream);
    }
    (stream.load, stream.purpose) = (Some(InitialLoad::Requested), purpose);
    stream.load_restarts = 0;
}

/// `topic_ends` is `None` if the topic has no keys that would need a sweep.
pub fn begin_copy(mut next: Checkpoint, topic_ends: Option<Vec<i64>>) -> Checkpoint {
    let Some(stream) = &mut next.stream else {
        return next;
    };
    stream.load = Some(InitialLoad::Copying {
        ranges: vec![KeyRange::default()],
        rows: 0,
        topic_ends,
    });
    stream.load_ended = None;
    // Every row is about to be published with the columns that it has now.
    if stream.repair().is_none() {
        stream.backfill = None;
        if next.retired_fields.len() > RETIRED_FIELDS_MAX {
            next.retired_fields.clear();
        }
    }
    next
}

/// The load has published `count` rows, and these ranges are left.
pub fn continue_copy(next: Checkpoint, left: Vec<KeyRange>, count: u64) -> Checkpoint {
    with_stream(next, |stream| {
        if let Some(InitialLoad::Copying { ranges, rows, .. }) = &mut stream.load {
            (*ranges, *rows) = (left, count);
        }
    })
}

/// Every row is published. A sweep follows if the topic had keys before the load.
pub fn end_copy(mut next: Checkpoint, end: LoadEnd) -> Checkpoint {
    let Some(stream) = &mut next.stream else {
        return next;
    };
    stream.load_restarts = 0;
    match end {
        LoadEnd::Point(point) => replay_through(stream, point),
        LoadEnd::Clock(clock) => stream.load_ended = Some(clock),
    }
    match stream.load.take() {
        Some(InitialLoad::Copying {
            topic_ends: Some(topic_ends),
            ..
        }) => with_stream(next, |s| {
            s.load = Some(InitialLoad::Sweeping { topic_ends })
        }),
        _ => end_load(next, Vec::new()),
    }
}

pub fn end_sweep(mut next: Checkpoint) -> Checkpoint {
    match next.stream.as_mut().and_then(|stream| stream.load.take()) {
        Some(InitialLoad::Sweeping { topic_ends }) => end_load(next, topic_ends),
        _ => next,
    }
}

fn end_load(mut next: Checkpoint, load_offsets: Vec<i64>) -> Checkpoint {
    let purpose = next.stream.as_mut().map(|s| std::mem::take(&mut s.purpose));
    if purpose == Some(LoadPurpose::Whole) {
        (next.completeness, next.has_skipped) = (Completeness::Complete { load_offsets }, false);
    }
    next
}

/// A load that has no row to resume after starts again in a new epoch.
pub fn restart_load(mut next: Checkpoint) -> Checkpoint {
    next.epoch += 1;
    with_stream(next, |stream| {
        stream.load = Some(InitialLoad::Requested);
        stream.load_restarts += 1;
    })
}

/// Turns a repair of some keys into a load of the whole table.
pub fn widen_repair(next: Checkpoint) -> Checkpoint {
    with_stream(next, |stream| request_load(stream, LoadPurpose::Whole))
}

/// No row up to `after` needs the pending backfill.
pub fn continue_search(next: Checkpoint, after: Cursor) -> Checkpoint {
    with_stream(next, |stream| {
        if let Some(pending) = &mut stream.backfill {
            pending.after = Some(after);
        }
    })
}

/// A backfill that is under way starts again, so that one pass serves all the changes. The epoch
/// rises because an earlier load may have published the same rows at the same position.
pub fn begin_backfill(mut next: Checkpoint, now: DateTime<Utc>) -> Checkpoint {
    next.epoch += 1;
    add_note(&mut next, now, "backfill: publish every row again".into());
    let next = with_stream(next, |stream| request_load(stream, LoadPurpose::Backfill));
    begin_copy(next, None)
}

pub fn skip_backfill(next: Checkpoint) -> Checkpoint {
    with_stream(next, |stream| stream.backfill = None)
}

/// The config has turned backfills off while one was pending or under way.
pub fn cancel_backfill(mut next: Checkpoint, end: LoadEnd, now: DateTime<Utc>) -> Checkpoint {
    let note = "backfill = false has ended its backfill. `rowtide resync` publishes every row";
    add_note(&mut next, now, note.into());
    match next.stream.as_ref().is_some_and(|s| s.load.is_some()) {
        true => end_copy(skip_backfill(next), end),
        false => skip_backfill(next),
    }
}
