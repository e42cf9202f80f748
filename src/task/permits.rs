//! A limit on how many tables do something at once.
//!
//! Invariant: a table that waits for a permit counts as stalled only by the time in which no holder
//! made progress. A long queue that moves raises no alarm.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::activity::Activity;

#[derive(Clone, Debug)]
pub struct Permits {
    semaphore: Arc<Semaphore>,
    holders: Arc<Mutex<Holders>>,
}

#[derive(Clone, Debug)]
struct Holders {
    present: Vec<Activity>,
    /// The last progress of those that have given their permits back.
    past_moved_at: Instant,
}

pub struct Permit {
    permits: Permits,
    holder: Activity,
    _permit: OwnedSemaphorePermit,
}

struct Queued<'a>(&'a Activity);

impl Permits {
    pub fn new(count: usize) -> Self {
        let holders = Holders {
            present: Vec::new(),
            past_moved_at: Instant::now(),
        };
        Self {
            semaphore: Arc::new(Semaphore::new(count)),
            holders: Arc::new(Mutex::new(holders)),
        }
    }

    pub async fn acquire(&self, activity: &Activity) -> Permit {
        activity.join_queue(self);
        let queued = Queued(activity);
        let permit = self.semaphore.clone().acquire_owned().await;
        drop(queued);
        self.holders().present.push(activity.clone());
        Permit {
            permits: self.clone(),
            holder: activity.clone(),
            _permit: permit.expect("the semaphore is never closed"),
        }
    }

    pub fn are_all_taken(&self) -> bool {
        self.semaphore.available_permits() == 0
    }

    /// When a holder last made progress.
    pub(super) fn moved_at(&self) -> Instant {
        // A copy, because a holder may be in another queue, which is then locked in turn.
        let holders = self.holders().clone();
        let present = holders.present.iter().filter_map(Activity::still_since);
        present.fold(holders.past_moved_at, Instant::max)
    }

    fn holders(&self) -> MutexGuard<'_, Holders> {
        self.holders.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let moved_at = self.holder.still_since();
        let mut holders = self.permits.holders();
        holders.present.retain(|other| !other.is(&self.holder));
        holders.past_moved_at = moved_at
            .into_iter()
            .fold(holders.past_moved_at, Instant::max);
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.leave_queue();
    }
}
