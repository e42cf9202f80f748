//! Decides which threads may inject a fault, and counts the faults that were triggered.
//!
//! Invariant: while the lanes are held, no process is restarted or paused. So a pause is not
//! lengthened by another fault, nor ended by a restart that would hide it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

use rowtide_rig::wait::wait_for;

use super::observer::lock;

const REPORT_EVERY: u64 = 100;

#[derive(Default)]
pub struct Schedule {
    permits: RwLock<()>,
    is_hold_wanted: AtomicBool,
    /// How many brief faults the lanes may still inject during this hold.
    brief_faults: AtomicU32,
    /// Whether the faults that hold the lanes have all been injected.
    pub has_no_more_holds: AtomicBool,
    counts: Mutex<BTreeMap<(&'static str, &'static str), u64>>,
}

/// While this exists, the lanes inject no faults, except the brief ones that it allows.
pub struct Hold<'a> {
    schedule: &'a Schedule,
    _permits: RwLockWriteGuard<'a, ()>,
}

impl Schedule {
    /// A lane may inject any fault while it holds this permit.
    pub fn try_permit(&self) -> Option<RwLockReadGuard<'_, ()>> {
        let permit = self.permits.try_read().ok();
        permit.filter(|_| !self.is_hold_wanted.load(SeqCst))
    }

    /// Whether a lane that is held may inject one brief fault.
    pub fn try_brief_permit(&self) -> bool {
        let take = |left: u32| left.checked_sub(1);
        self.brief_faults.fetch_update(SeqCst, SeqCst, take).is_ok()
    }

    /// Waits for the faults under way to end.
    pub fn hold_lanes(&self) -> Hold<'_> {
        self.is_hold_wanted.store(true, SeqCst);
        Hold {
            _permits: wait_for("the lanes' faults to end", || self.permits.try_write().ok()),
            schedule: self,
        }
    }

    /// Counts a fault on `target`, which names a lane or the brokers.
    pub fn count(&self, target: &'static str, fault: &'static str) {
        *lock(&self.counts).entry((target, fault)).or_default() += 1;
        let total = self.total();
        if total.is_multiple_of(REPORT_EVERY) {
            eprintln!("{total} faults");
        }
    }

    pub fn total(&self) -> u64 {
        lock(&self.counts).values().sum()
    }

    pub fn counts(&self, of: &str) -> BTreeMap<&'static str, u64> {
        let counts = lock(&self.counts);
        let own = counts.iter().filter(|((target, _), _)| *target == of);
        own.map(|((_, fault), count)| (*fault, *count)).collect()
    }
}

impl Hold<'_> {
    pub fn allow_brief_faults(&self, count: u32) {
        self.schedule.brief_faults.store(count, SeqCst);
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.allow_brief_faults(0);
        self.schedule.is_hold_wanted.store(false, SeqCst);
    }
}
