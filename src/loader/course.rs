//! Chooses a table's next piece of work: to begin reading, to apply events, or to reconcile.
//!
//! Invariant: a table is reconciled only when it has caught up or has no offsets, and a `--once` run
//! ends only when no reconcile is due.

use std::time::Duration;

use rowtide_core::topic::OffsetKind;
use rowtide_core::{Error, Result};
use tokio::time::Instant;
use tracing::info;

use super::coverage::is_before;
use super::events::{self, Ends};
use super::poller::OPEN_TRANSACTION_INTERVAL;
use super::step::Step;
use super::{continuity, reconcile, start};

/// How often an idle table records that it is still complete, and checks that no other loader has
/// taken it over.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(60);
/// A broker that is starting may report end offsets that are too low.
const SHORT_TOPIC_TIMEOUT: Duration = Duration::from_secs(60);

pub enum Next {
    Step,
    /// A reconcile has finished, and another step follows.
    Reconciled,
    /// Nothing is left to do until the topic, the checkpoint or a request changes.
    Idle,
    End,
}

/// What one step leaves for the next, apart from what the warehouse holds.
#[derive(Default)]
pub struct Course {
    /// The offsets at which a `--once` run ends.
    final_offsets: Option<Vec<i64>>,
    /// Whether `load --reconcile` has yet to reconcile the table.
    pub must_reconcile: bool,
    /// Why `load --reconcile` could not make the table equal to its topic.
    pub unreconciled: Option<String>,
    /// When the topic was last seen without an open transaction.
    no_open_transaction_at: Option<Instant>,
    /// Since when the broker has reported the topic as too short.
    short_since: Option<Instant>,
}

impl Course {
    pub fn new(must_reconcile: bool) -> Self {
        Self {
            must_reconcile,
            ..Self::default()
        }
    }

    /// With `is_fresh`, the topic's facts and the stored offsets have just been read.
    pub async fn advance(&mut self, step: &mut Step<'_>, is_fresh: bool) -> Result<Next> {
        if is_fresh && !step.run.progress.offsets.is_empty() {
            let id = step.shared.reader.id(step.topic()).await?;
            if let Some(cause) =
                continuity::other_topic(&step.run.progress, id.as_deref(), step.facts)
            {
                return self.start_over(step, cause).await;
            }
        }
        if step.shared.is_once() && self.final_offsets.is_none() {
            self.final_offsets = Some(step.offsets(OffsetKind::End).await?);
        }
        if step.run.progress.offsets.is_empty() && !start::begin(step).await? && self.must_reconcile
        {
            (self.must_reconcile, step.run.is_forced) = (false, false);
        }
        let ends = Ends::read(step).await?;
        if let Some(cause) = continuity::ends_too_early(&step.run.progress, &ends.offsets) {
            let since = self.short_since.get_or_insert_with(Instant::now);
            return match since.elapsed() > SHORT_TOPIC_TIMEOUT || self.must_reconcile {
                true => self.start_over(step, cause).await,
                false => Err(Error::transient(cause)),
            };
        }
        self.short_since = None;

        let was_behind = is_before(&step.run.progress.offsets, &ends.offsets);
        if !step.run.progress.offsets.is_empty() {
            step.writer
                .status
                .report_lag(&step.run.progress.offsets, &ends.offsets, ends.asked_at);
            start::prepare_if_needed(step).await?;
            if !was_behind {
                step.run.progress.complete_at = ends.asked_at;
                if step
                    .writer
                    .saved_at
                    .is_none_or(|at| at.elapsed() > HEARTBEAT_INTERVAL / 2)
                {
                    step.save(|_| {}).await?;
                }
            } else if let Some(cause) = events::apply(step, &ends).await? {
                return self.start_over(step, cause).await;
            } else if is_before(&step.run.progress.offsets, &ends.offsets) {
                return Ok(Next::Step);
            }
        }
        if let Some(depth) = reconcile::due(step) {
            match reconcile::reconcile(step, depth, self.must_reconcile).await? {
                Some(cause) if self.must_reconcile => self.unreconciled = Some(cause),
                Some(cause) => info!("{cause}"),
                None => {}
            }
            self.must_reconcile = false;
            return Ok(Next::Reconciled);
        }
        self.end_or_wait(step, &ends, was_behind).await
    }

    async fn start_over(&mut self, step: &mut Step<'_>, cause: String) -> Result<Next> {
        self.final_offsets = None;
        start::start_over(step, cause, self.must_reconcile)
            .await
            .map(|()| Next::Step)
    }

    /// Events behind an open transaction are work that waits, so the table is not idle then.
    async fn end_or_wait(
        &mut self,
        step: &mut Step<'_>,
        ends: &Ends,
        was_behind: bool,
    ) -> Result<Next> {
        let is_open = match &self.final_offsets {
            Some(offsets) if !is_before(&step.run.progress.offsets, offsets) => {
                return Ok(Next::End);
            }
            Some(_) => true,
            None if was_behind => false,
            None if self
                .no_open_transaction_at
                .is_some_and(|at| at.elapsed() < OPEN_TRANSACTION_INTERVAL) =>
            {
                false
            }
            None => {
                let is_open = is_before(&ends.offsets, &step.offsets(OffsetKind::End).await?);
                self.no_open_transaction_at = (!is_open).then(Instant::now);
                is_open
            }
        };
        match is_open {
            true => step.pause_for_open_transaction().await.map(|()| Next::Step),
            false => Ok(Next::Idle),
        }
    }
}
