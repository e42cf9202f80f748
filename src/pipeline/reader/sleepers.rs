//! The tables that are caught up, and that a poll wakes only if it has news for them.
//!
//! Invariant: a table sleeps through a poll only if that poll found the same catalog and no change
//! for it. When it wakes it gets the last such poll that read the catalog, and so it can move as far
//! as if it had seen them all, before it judges a catalog in which cleanup has passed its position.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rowtide_core::{Origin, Point, Stream};
use tokio::sync::oneshot;

use super::source_state::SourceState;

struct Sleeper {
    origin: Origin,
    position: Point,
    alarm: oneshot::Sender<Arc<SourceState>>,
}

/// They wake in the order in which they fell asleep, so that the simulation can replay a seed.
#[derive(Clone, Default)]
pub(super) struct Sleepers(Arc<Mutex<Vec<Sleeper>>>);

impl Sleepers {
    pub fn add(&self, stream: &Stream) -> oneshot::Receiver<Arc<SourceState>> {
        let (alarm, woken) = oneshot::channel();
        self.list().push(Sleeper {
            origin: stream.origin.clone(),
            position: stream.position,
            alarm,
        });
        woken
    }

    pub fn wake_all(&self, slept_through: &Arc<SourceState>) {
        self.wake(slept_through, |_| true);
    }

    pub fn wake_changed(&self, slept_through: &Arc<SourceState>, latest: &SourceState) {
        self.wake(slept_through, |sleeper| {
            sleeper.alarm.is_closed() || !latest.seems_quiet(&sleeper.origin, sleeper.position)
        });
    }

    fn wake(&self, slept_through: &Arc<SourceState>, is_due: impl Fn(&Sleeper) -> bool) {
        for sleeper in self.list().extract_if(.., |sleeper| is_due(sleeper)) {
            let _ = sleeper.alarm.send(slept_through.clone());
        }
    }

    fn list(&self) -> MutexGuard<'_, Vec<Sleeper>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
