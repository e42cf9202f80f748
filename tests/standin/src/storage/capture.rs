//! The capture job, and the two cleanups.
//!
//! A transaction writes its change rows and its time mapping row itself, under the LSN that it
//! will commit with. Queries hide every such row above [`Snapshot::captured`], so all that the job
//! has to do to capture a transaction, however large, is to raise that mark.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Database, Lsn, Snapshot, Store, layout};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::types::Payload;

/// `sys.dm_cdc_log_scan_sessions` keeps this many.
const KEPT_SCANS: usize = 32;

#[derive(Clone, Default)]
pub struct CaptureJob {
    /// The jobs are made when the first table is enabled.
    pub exists: bool,
    pub running: bool,
    pub settings: JobSettings,
    pub scans: VecDeque<Scan>,
    last_progress: Option<Instant>,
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

/// Gives the commit after `snapshot.log_end` its row in the time mapping.
pub fn map_commit(
    store: &Store,
    snapshot: &mut Snapshot,
    began: i64,
    now: i64,
    is_dummy: bool,
) -> Result<()> {
    let Some(mapping) = snapshot.catalog.time_mapping else {
        return Ok(());
    };
    let commit = snapshot.log_end.next_commit();
    let (id, first) = if is_dummy {
        (vec![0], Lsn::ZERO)
    } else {
        (
            commit.0.to_be_bytes()[8..14].into(),
            Lsn(snapshot.log_end.0 + 1),
        )
    };
    store.execute(
        &format!("INSERT INTO t{mapping} VALUES (?, ?, ?, ?, ?)"),
        &row![commit, began, now, id, first],
    )?;
    snapshot.last_mapped = Some(commit);
    Ok(())
}

impl Database {
    /// One round of capture. With nothing captured for `idle_interval`, it maps a dummy LSN.
    pub fn scan(
        self: &Arc<Self>,
        job: &mut CaptureJob,
        now: i64,
        idle_interval: Duration,
    ) -> Result<()> {
        let before = self.committed.lock().clone();
        let Some(mapping) = before.catalog.time_mapping else {
            return Ok(());
        };
        let is_idle = before.captured == before.last_mapped
            && job.last_progress.get_or_insert_with(Instant::now).elapsed() >= idle_interval;
        let store = self.housekeeping.lock();
        if is_idle && let Some(lock) = self.try_lock(Duration::ZERO) {
            let mut next = self.begin(&store)?;
            map_commit(&store, &mut next, now, now, true)?;
            next.log_end = next.log_end.next_commit();
            self.commit(&lock, &store, &next, 1)?;
        }
        let reached = {
            let mut committed = self.committed.lock();
            committed.captured = committed.last_mapped;
            committed.captured
        };
        let mut transactions = 0;
        if reached != before.captured {
            job.last_progress = Some(Instant::now());
            let count =
                format!("SELECT count(*) FROM t{mapping} WHERE c1 > ? AND c1 <= ? AND c4 <> x'00'");
            transactions = store
                .scalar(&count, &row![before.captured.unwrap_or(Lsn::ZERO), reached])?
                .int();
        }
        job.record(Scan {
            id: 1,
            started: now,
            ended: now,
            transactions,
            reached: reached.unwrap_or(Lsn::ZERO),
            empty_scans: (transactions == 0).into(),
        });
        Ok(())
    }

    /// Change Tracking's cleanup, with every version so far past its retention.
    pub fn expire_tracking(self: &Arc<Self>) -> Result<()> {
        self.maintain(|store, next| {
            let catalog = Catalog::edit(&mut next.catalog);
            let tracked: Vec<_> = catalog
                .tables
                .values()
                .filter(|table| table.tracking.is_some())
                .cloned()
                .collect();
            for table in tracked {
                store.run(&format!("DELETE FROM {}", layout::side_table(&table)))?;
                if let Some(tracking) = &mut catalog.table_mut(table.id).tracking {
                    tracking.min_valid_version = next.version;
                    tracking.cleanup_version = Some(next.version);
                }
            }
            Ok(())
        })
    }
}

impl CaptureJob {
    fn record(&mut self, scan: Scan) {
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
