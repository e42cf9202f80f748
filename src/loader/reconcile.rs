//! Makes a table equal to the last value of each key in its topic.
//!
//! Invariant: each step writes only what differs, and the table's progress says that a reconcile is
//! due until the last step has committed. So a reconcile that is killed is simply done again. A key
//! with events that the table has yet to read is left to those events.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use rowtide_core::topic::{KeyCounts, OffsetKind, Replay, TopicReplay};
use rowtide_core::warehouse::{Apply, Changes, FilledBy, Reconcile, StaleRows, WriteMode};
use rowtide_core::{Completeness, Error, Result};
use tokio::time::Instant;
use tracing::info;

use super::coverage::{Coverage, is_before};
use super::step::Step;
use crate::task::activity::Progress;

/// How often a long read is noted in the control table, where `verify --repair` looks for life.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

fn finished_load(step: &Step) -> Option<Vec<i64>> {
    match &step.publication?.completeness {
        Completeness::Complete { load_offsets } => Some(load_offsets.clone()),
        _ => None,
    }
}

pub fn due(step: &Step) -> Option<Reconcile> {
    let progress = &step.run.progress;
    let is_new = finished_load(step).is_some_and(|load| Some(load) != progress.reconciled_load);
    let asked_for = step.run.is_forced.then_some(Reconcile::Values);
    let depth = progress
        .pending
        .max(asked_for)
        .max(is_new.then_some(Reconcile::Keys));
    depth.filter(|_| progress.apply != Apply::Staging)
}

/// If the table keeps rows that the topic lacks, this returns why. With `is_confirmed`, even a
/// table that someone else filled may lose any number of rows.
pub async fn reconcile(
    step: &mut Step<'_>,
    depth: Reconcile,
    is_confirmed: bool,
) -> Result<Option<String>> {
    let (began, apply) = (chrono::Utc::now(), step.run.progress.apply);
    let topic = step.topic_state().await?;
    let not_whole = topic.why_not_whole(step.topic());
    if depth == Reconcile::Keys && not_whole.is_some() {
        let load = finished_load(step);
        step.save(|next| (next.reconciled_load, next.pending) = (load, None))
            .await?;
        return Ok(None);
    }
    let stable = await_stable(step, &topic.ends).await?;
    let offsets = Some(step.run.progress.offsets.clone()).filter(|own| !own.is_empty());
    let offsets = offsets.unwrap_or(stable);

    let _permit = step.permit().await;
    info!("reconciling");
    let keeps_rows = depth > Reconcile::Keys;
    let replay = replay(step, topic.starts.clone(), offsets.clone(), keeps_rows).await?;
    let is_trusted = is_confirmed || step.run.progress.filled_by == FilledBy::Loader;
    let stale = AtomicU64::new(0);
    let decide = |rows: StaleRows| {
        stale.store(rows.count, Ordering::Relaxed);
        match not_whole {
            None if !is_trusted => check_first_reconcile(apply, rows).map(|()| true),
            _ => Ok(not_whole.is_none()),
        }
    };
    // A topic that may lack rows retires only the keys that it has deletes for, further below.
    let keys = replay.keys(not_whole.is_some());
    step.writer.retire(step.run, keys, &decide).await?;
    if keeps_rows {
        // The live rows go last, since a table may store a deleted key and a live one alike.
        let deleted = write(step, replay.deletes()).await?;
        let newest = deleted.max(write(step, replay.live_rows()).await?);
        if let Some(newest) = newest.filter(|_| apply == Apply::History) {
            let KeyCounts { live, deleted, .. } = replay.counts();
            step.writer
                .forget_positions_after(step.run, &newest, live + deleted)
                .await?;
        }
    }

    step.save(|next| {
        if next.offsets.is_empty() {
            (next.complete_at, next.topic_id) = (began, topic.id);
        }
        (next.offsets, next.pending, next.is_rereading) = (offsets, None, false);
        if let Coverage::Complete(load) = topic.coverage {
            next.reconciled_load = Some(load);
        }
        if not_whole.is_none() {
            next.filled_by = FilledBy::Loader;
        }
    })
    .await?;
    step.writer.after_success();
    step.retry.succeeded();
    let stale = stale.into_inner();
    info!(
        retired = if not_whole.is_none() { stale } else { 0 },
        "reconciled"
    );
    let not_whole = not_whole.filter(|_| stale > 0);
    Ok(not_whole.map(|why| format!("it keeps {stale} rows that its topic lacks, because {why}")))
}

/// Moves the table on to the topic's end by the last values of the keys that have changed. That
/// passes over a value which the source has since corrected, and puts every delete before every
/// insert, whatever their partitions.
pub async fn skip_to_end(step: &mut Step<'_>) -> Result<()> {
    let (from, ends) = (
        step.run.progress.offsets.clone(),
        step.offsets(OffsetKind::End).await?,
    );
    let ends = await_stable(step, &ends).await?;
    let replay = replay(step, from, ends.clone(), true).await?;
    write(step, replay.deletes()).await?;
    write(step, replay.live_rows()).await?;
    step.save(|next| next.offsets = ends).await?;
    step.retry.succeeded();
    Ok(())
}

/// A transaction commits in one partition after another. Until it has in all of them, a row that
/// was loaded could look absent, and an insert could come without the delete before it.
async fn await_stable(step: &mut Step<'_>, ends: &[i64]) -> Result<Vec<i64>> {
    loop {
        let stable = step.offsets(OffsetKind::LastStable).await?;
        match is_before(&stable, ends) {
            true => step.pause_for_open_transaction().await?,
            false => return Ok(stable),
        }
    }
}

async fn replay(
    step: &mut Step<'_>,
    from: Vec<i64>,
    pending_from: Vec<i64>,
    keeps_rows: bool,
) -> Result<Box<dyn Replay>> {
    let mut stream = step.shared.reader.replay(TopicReplay {
        topic: step.topic().to_owned(),
        batch_bytes: step.writer.batch_bytes,
        from,
        pending_from,
        keeps_rows,
    });
    while let Some(item) = stream.try_next().await? {
        step.retry.activity().note(Progress::Provisional);
        if let Some(replay) = item {
            return Ok(replay);
        }
        if (step.writer.saved_at).is_none_or(|at| at.elapsed() > HEARTBEAT_INTERVAL) {
            step.save(|_| {}).await?;
        }
    }
    Err(Error::transient("the read of its topic ended early"))
}

/// Returns the newest position among the changes.
async fn write(
    step: &mut Step<'_>,
    mut batches: BoxStream<'_, Result<Changes>>,
) -> Result<Option<String>> {
    let (mut newest, read_at) = (None, Instant::now());
    while let Some(changes) = batches.try_next().await? {
        let positions = changes
            .list
            .iter()
            .filter_map(|change| change.position.as_ref());
        newest = newest.max(positions.max().cloned());
        let (changes, next) = (Some(changes), step.run.progress.clone());
        step.writer
            .write(step.run, changes, WriteMode::LastValues, next, read_at)
            .await?;
        step.retry.activity().note(Progress::Provisional);
    }
    Ok(newest)
}

/// A table that someone else filled may be the wrong one, or have its keys in another form.
fn check_first_reconcile(apply: Apply, StaleRows { count, among }: StaleRows) -> Result<()> {
    let verb = match apply {
        Apply::Mirror if count > 0 => "delete",
        _ if 2 * count > among => "retire",
        _ => return Ok(()),
    };
    Err(Error::permanent(format!(
        "its first reconcile would {verb} {count} of {among} rows, whose keys its topic lacks. If the \
         source no longer has them, run `rowtide load --reconcile`. If it never had them, set \
         keep_where"
    )))
}
