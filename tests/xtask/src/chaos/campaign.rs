//! The state that all the threads of one campaign share.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::thread;

use clap::Args;
use rowtide_rig::kafka::Cluster;
use rowtide_rig::wait;

use super::delivery::DELIVERIES;
use super::schedule::Schedule;
use super::servers::Servers;
use super::timeline::Time;

#[derive(Args, Clone, Copy)]
pub struct Size {
    /// Go on until this many faults have been injected, and each kind at least once.
    #[arg(long, default_value_t = SHORT.faults)]
    pub faults: u64,
    /// How many of the faults are on brokers.
    #[arg(long, default_value_t = SHORT.broker_faults)]
    pub broker_faults: u64,
    /// Go on until this many rows have been inserted, updated or deleted.
    #[arg(long, default_value_t = SHORT.changes)]
    pub changes: u64,
}

pub const SHORT: Size = Size {
    faults: 70,
    broker_faults: 6,
    changes: 20_000,
};

pub const LONG: Size = Size {
    faults: 3000,
    broker_faults: 100,
    changes: 1_000_000,
};

/// What the lanes share.
pub struct Campaign {
    pub lanes: [Servers; DELIVERIES.len()],
    pub cluster: Cluster,
    pub schedule: Schedule,
    pub size: Size,
    pub is_long: bool,
    pub logs: PathBuf,
}

impl Campaign {
    pub fn has_moved_since(&self, time: Time) -> bool {
        let mut lanes = self.lanes.iter();
        lanes.all(|lane| lane.observer.has_moved_since(time))
    }

    pub fn has_enough_faults(&self) -> bool {
        self.schedule.has_no_more_holds.load(Ordering::SeqCst)
            && self.schedule.total() >= self.size.faults
    }
}

/// Stops every other thread's waits if this one fails.
pub struct InterruptOnPanic;

impl Drop for InterruptOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            wait::interrupt();
        }
    }
}
