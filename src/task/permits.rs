//! A limit on how many tables do something at once.
//!
//! Invariant: a table that waits for a permit counts as stalled only for the time in which no
//! holder made progress. So a long queue that keeps moving raises no alarm.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::activity::{Activity, Holders};

#[derive(Clone, Debug)]
pub struct Permits {
    semaphore: Arc<Semaphore>,
    holders: Holders,
    waiters: Arc<AtomicUsize>,
}

pub struct Permit {
    holders: Holders,
    holder: Activity,
    _permit: OwnedSemaphorePermit,
}

/// Takes the task out of the queue even if its wait is cancelled.
struct Queued<'a>(&'a Activity, &'a AtomicUsize);

impl Permits {
    pub fn new(count: usize) -> Self {
        Self {
            semaphore: Arc::new(Semaphore::new(count)),
            holders: Holders::new(),
            waiters: Arc::default(),
        }
    }

    pub async fn acquire(&self, activity: &Activity) -> Permit {
        activity.join_queue(&self.holders);
        self.waiters.fetch_add(1, Ordering::Relaxed);
        let queued = Queued(activity, &self.waiters);
        let permit = self.semaphore.clone().acquire_owned().await;
        drop(queued);
        self.hold(permit.expect("the semaphore is never closed"), activity)
    }

    /// Takes a permit only if one is free that no task waits for.
    pub fn try_acquire(&self, activity: &Activity) -> Option<Permit> {
        let permit = self.semaphore.clone().try_acquire_owned().ok()?;
        Some(self.hold(permit, activity))
    }

    fn hold(&self, permit: OwnedSemaphorePermit, activity: &Activity) -> Permit {
        self.holders.add(activity);
        Permit {
            holders: self.holders.clone(),
            holder: activity.clone(),
            _permit: permit,
        }
    }

    pub fn has_waiters(&self) -> bool {
        self.waiters.load(Ordering::Relaxed) > 0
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
        self.1.fetch_sub(1, Ordering::Relaxed);
    }
}
