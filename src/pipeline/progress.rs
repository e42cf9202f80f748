//! What a commit did for its table's work, as a pure function of the stream before and after.
//!
//! Invariant: progress is lasting only if it cannot be made twice. A saved range, a new epoch or a
//! load that starts again is a commit, and leaves as much work as there was.

use rowtide_core::{InitialLoad, Stream};

use crate::task::activity::Progress;

pub fn of_commit(before: Option<&Stream>, after: Option<&Stream>, events: u64) -> Option<Progress> {
    let (Some(before), after) = (before, after?) else {
        return Some(Progress::Lasting);
    };
    let resume = |stream: &Stream| stream.range.clone()?.resume;
    let has_moved = after.position != before.position
        || after.origin != before.origin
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
            Some(InitialLoad::Copying { rows, after, .. }),
        ) => (rows > earlier, after.iter().any(|key| !key.is_empty())),
        _ => (false, false),
    };
    match load_is_nearer && is_resumable {
        true => Some(Progress::Lasting),
        // Changes that flow beside a load must not hide that the load keeps failing.
        false => (load_is_nearer || has_moved).then_some(Progress::Provisional),
    }
}
