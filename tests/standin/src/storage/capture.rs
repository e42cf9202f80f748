//! The rounds of the capture job, and the two cleanups.
//!
//! A transaction writes its change rows and its time mapping row itself, under the LSN that it
//! will commit with. Queries hide every such row above [`Snapshot::captured`], so all that the job
//! has to do to capture a transaction, however large, is to raise that mark.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::job::{CaptureJob, Scan};
use super::{Database, Snapshot, Store, commits, layout};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::types::{Lsn, Payload};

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

/// One round of capture. With nothing captured for `idle_interval`, it maps a dummy LSN.
pub fn scan(
    database: &Arc<Database>,
    job: &mut CaptureJob,
    now: i64,
    idle_interval: Duration,
) -> Result<()> {
    let before = database.committed.lock().clone();
    let Some(mapping) = before.catalog.time_mapping else {
        return Ok(());
    };
    let is_idle = before.captured == before.last_mapped
        && job.last_progress.get_or_insert_with(Instant::now).elapsed() >= idle_interval;
    let store = database.housekeeping.lock();
    if is_idle && let Some(lock) = database.try_lock(Duration::ZERO) {
        let mut next = database.begin(&store)?;
        map_commit(&store, &mut next, now, now, true)?;
        next.log_end = next.log_end.next_commit();
        database.commit(&lock, &store, &next, 1)?;
    }
    let reached = {
        let mut committed = database.committed.lock();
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

/// Ends a scan that stopped short of the commits that wait, and maps a dummy LSN where it stopped.
/// The row has the present time, which is later than those commits' times.
pub fn end_slow_scan(database: &Arc<Database>, now: i64) -> Result<()> {
    let before = database.committed.lock().clone();
    let (Some(mapping), Some(captured)) = (before.catalog.time_mapping, before.captured) else {
        unsupported!("a slow scan before capture has begun");
    };
    if before.last_mapped == before.captured {
        unsupported!("a slow scan that no commit waits for");
    }
    let reached = Lsn(captured.0 + 1);
    database.maintain(|store, _| {
        let insert = format!("INSERT INTO t{mapping} VALUES (?, ?, ?, x'00', ?)");
        store
            .execute(&insert, &row![reached, now, now, Lsn::ZERO])
            .map(drop)
    })?;
    database.committed.lock().captured = Some(reached);
    Ok(())
}

/// Change Tracking's cleanup, with every version so far past its retention.
pub fn expire_tracking(database: &Arc<Database>) -> Result<()> {
    database.maintain(|store, next| {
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
        commits::clear(store)
    })
}
