//! The state of a capture job: its settings and its latest scans.

use std::collections::VecDeque;
use std::time::Instant;

use crate::types::Lsn;

/// `sys.dm_cdc_log_scan_sessions` keeps this many.
const KEPT_SCANS: usize = 32;

#[derive(Clone, Default)]
pub struct CaptureJob {
    /// The jobs are made when the first table is enabled.
    pub exists: bool,
    pub running: bool,
    pub settings: JobSettings,
    pub scans: VecDeque<Scan>,
    pub(super) last_progress: Option<Instant>,
}

/// What `sp_cdc_help_jobs` reports. The real pace is [`Options::capture_interval`](crate::Options).
#[derive(Clone)]
pub struct JobSettings {
    pub max_transactions: i64,
    pub max_scans: i64,
    pub polling_seconds: i64,
    pub retention_minutes: i64,
    pub threshold: i64,
}

impl Default for JobSettings {
    fn default() -> Self {
        Self {
            max_transactions: 500,
            max_scans: 10,
            polling_seconds: 5,
            retention_minutes: 4320,
            threshold: 5000,
        }
    }
}

#[derive(Clone)]
pub struct Scan {
    pub id: i64,
    pub started: i64,
    pub ended: i64,
    pub transactions: i64,
    pub reached: Lsn,
    /// Consecutive empty scans share one row.
    pub empty_scans: i64,
}

impl CaptureJob {
    pub(super) fn record(&mut self, scan: Scan) {
        match self.scans.back_mut() {
            Some(last) if last.transactions == 0 && scan.transactions == 0 => {
                *last = Scan {
                    id: last.id,
                    started: last.started,
                    empty_scans: last.empty_scans + 1,
                    ..scan
                };
            }
            last => {
                let id = last.map_or(1, |last| last.id + 1);
                self.scans.push_back(Scan { id, ..scan });
            }
        }
        if self.scans.len() > KEPT_SCANS {
            self.scans.pop_front();
        }
    }
}
