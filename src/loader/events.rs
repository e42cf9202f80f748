//! Applies a topic's next events to a table.
//!
//! Invariant: the offsets pass an event only once the table has it, or has a later one of its key.

use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::TryStreamExt;
use rowtide_core::topic::{OffsetKind, TopicRead};
use rowtide_core::warehouse::{Apply, WriteMode};
use rowtide_core::{Error, ErrorKind, Result};
use tokio::time::Instant;
use tracing::warn;

use super::step::Step;
use super::{continuity, reconcile};

/// After this long, a table with a backlog gives its permit back if no other permit is free.
const PERMIT_DURATION: Duration = Duration::from_secs(5);

/// The topic's stable ends.
pub struct Ends {
    pub offsets: Vec<i64>,
    pub asked_at: DateTime<Utc>,
    answered_at: Instant,
}

impl Ends {
    pub async fn read(step: &Step<'_>) -> Result<Self> {
        Ok(Self {
            asked_at: Utc::now(),
            offsets: step.offsets(OffsetKind::LastStable).await?,
            answered_at: Instant::now(),
        })
    }
}

/// Applies the events before `ends`, or some of them. Returns the cause if the table's offsets turn
/// out to be unusable.
pub async fn apply(step: &mut Step<'_>, ends: &Ends) -> Result<Option<String>> {
    let _permit = step.permit().await;
    let (starts, id) = tokio::try_join!(
        step.offsets(OffsetKind::Start),
        step.shared.reader.id(step.topic())
    )?;
    let progress = &mut step.run.progress;
    let cause = continuity::other_topic(progress, id.as_deref(), step.facts);
    if let Some(cause) = cause.or(continuity::lost_to_retention(progress, &starts)) {
        return Ok(Some(cause));
    }
    progress.topic_id = progress.topic_id.take().or(id);
    let on_hole = continuity::on_hole(progress, step.facts);
    let read = TopicRead {
        topic: progress.topic.clone(),
        from: progress.offsets.clone(),
        to: ends.offsets.clone(),
        batch_bytes: step.writer.batch_bytes,
        skips_first_tombstone: progress.apply == Apply::Staging,
        on_hole: on_hole.clone().map(Error::permanent),
    };
    let needs_only_last_values = matches!(progress.apply, Apply::Dimension | Apply::Mirror);
    match apply_batches(step, read, ends).await {
        Err(error) if Some(&error.message) == on_hole.as_ref() => Ok(on_hole),
        Err(error) if error.kind == ErrorKind::Refused && needs_only_last_values => match on_hole {
            // Skipping would not notice a delete that compaction has removed.
            Some(cause) if step.run.is_forced => Ok(Some(cause)),
            Some(_) => Err(error),
            None => {
                reconcile::skip_to_end(step).await?;
                warn!(
                    "it went on by the last values of its keys, since an earlier one was refused: {error}"
                );
                Ok(None)
            }
        },
        applied => applied.map(|()| None),
    }
}

async fn apply_batches(step: &mut Step<'_>, read: TopicRead, ends: &Ends) -> Result<()> {
    let began = Instant::now();
    let mut batches = step.shared.reader.read(read);
    while let Some(batch) = batches.try_next().await? {
        let (mut next, writer) = (step.run.progress.clone(), &mut *step.writer);
        // The last batch is merged, so that the table's sample is one of its newest rows.
        if batch.offsets == ends.offsets {
            (next.complete_at, writer.is_filling) = (ends.asked_at, false);
        }
        next.offsets = batch.offsets;
        let mode = if writer.is_filling {
            WriteMode::Fill
        } else if next.is_rereading {
            WriteMode::Reread
        } else {
            WriteMode::Events
        };
        writer
            .write(step.run, batch.changes, mode, next, ends.answered_at)
            .await?;
        writer
            .status
            .report_lag(&step.run.progress.offsets, &ends.offsets, ends.asked_at);
        step.retry.succeeded();
        if began.elapsed() > PERMIT_DURATION && step.shared.permits.has_waiters() {
            break;
        }
    }
    step.writer.after_success();
    Ok(())
}
