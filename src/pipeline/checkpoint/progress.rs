//! Whether a commit was progress for its table, judged by the stream before and after it.
//!
//! Invariant: progress is lasting only if no retry has to make it again. Pinning a range, raising
//! the epoch and restarting an initial load are commits too, but they leave as much work as before.

use rowtide_core::{InitialLoad, Stream};

use crate::task::activity::Progress;

pub fn of_commit(before: Option<&Stream>, after: Option<&Stream>, events: u64) -> Option<Progress> {
    let (Some(before), after) = (before, after?) else {
        return Some(Progress::Lasting);
    };
    let resume = |stream: &Stream| stream.range.clone()?.resume;
    let has_moved = after.position != before.position
        || after.origin != before.origin
        || after.backfill != before.backfill
        || resume(after).is_some_and(|place| Some(place) != resume(before));
    let (load_is_nearer, is_resumable) = match (&before.load, &after.load) {
        (None, _) => return has_moved.then_some(Progress::Lasting),
        (Some(_), None)
        | (Some(InitialLoad::Copying { .. }), Some(InitialLoad::Sweeping { .. })) => (true, true),
        // A sweep that starts again no longer finds the keys that it has deleted.
        (Some(InitialLoad::Sweeping { .. }), Some(InitialLoad::Sweeping { .. })) => {
            (events > 0, true)
        }
        (
            Some(InitialLoad::Copying { rows: earlier, .. }),
            Some(InitialLoad::Copying { rows, ranges, .. }),
        ) => {
            let mut cursors = ranges.iter().filter_map(|range| range.after.as_ref());
            (rows > earlier, cursors.any(|key| !key.is_empty()))
        }
        _ => (false, false),
    };
    match load_is_nearer && is_resumable {
        true => Some(Progress::Lasting),
        // Changes that flow beside a load must not hide that the load keeps failing.
        false => (load_is_nearer || has_moved).then_some(Progress::Provisional),
    }
}
