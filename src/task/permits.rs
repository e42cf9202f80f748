//! A limit on how many tables do something at once.
//!
//! Invariant: a table that waits for a permit counts as stalled only for the time in which no
//! holder made progress. So a long queue that keeps moving raises no alarm.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::activity::{Activity, Holders};

#[derive(Clone, Debug)]
pub struct Permits {
    semaphore: Arc<Semaphore>,
    holders: Holders,
}

pub struct Permit {
    holders: Holders,
    holder: Activity,
    _permit: OwnedSemaphorePermit,
}

/// Takes the task out of the queue even if its wait is cancelled.
struct Queued<'a>(&'a Activity);

impl Permits {
    pub fn new(count: usize) -> Self {
        Self {
            semaphore: Arc::new(Semaphore::new(count)),
            holders: Holders::new(),
        }
    }

    pub async fn acquire(&self, activity: &Activity) -> Permit {
        activity.join_queue(&self.holders);
        let queued = Queued(activity);
        let permit = self.semaphore.clone().acquire_owned().await;
        drop(queued);
        self.holders.add(activity);
        Permit {
            holders: self.holders.clone(),
            holder: activity.clone(),
            _permit: permit.expect("the semaphore is never closed"),
        }
    }

    pub fn are_all_taken(&self) -> bool {
        self.semaphore.available_permits() == 0
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.holders.remove(&self.holder);
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.leave_queue();
    }
}
