//! How a table's work ends, and when a stopped table is tried again.

use std::time::Duration;

use chrono::Utc;
use rowtide_core::{Outcome, Result, encode_state};
use tokio::time::Instant;
use tracing::{error, warn};

use super::{Deselected, Flow, Worker};
use crate::pipeline::status::Phase;

/// A grant or a topic setting can be mended without any sign that reaches us.
const STOPPED_RETRY_INTERVAL: Duration = Duration::from_secs(300);

impl Worker {
    pub async fn run(mut self) -> Option<Deselected> {
        let (shared, activity) = (self.shared.clone(), self.activity.clone());
        loop {
            let work = activity.watch(Box::pin(self.work()));
            let trouble = match shared.shutdown.run_until_cancelled(work).await {
                Some(Err(trouble)) => trouble,
                Some(Ok(Flow::Deselected)) => {
                    return Some(Deselected {
                        checkpoint: encode_state(self.ledger.checkpoint()),
                        table: self.table,
                    });
                }
                Some(Ok(_)) => break,
                None => {
                    self.close(if shared.settings.once {
                        Outcome::Interrupted
                    } else {
                        Outcome::Succeeded
                    })
                    .await;
                    break;
                }
            };
            error!("stopped: {trouble}");
            (self.prepared, self.load_progress) = (None, None);
            let since = self.caught_up_at.take().unwrap_or_else(Utc::now);
            self.gauge.update(|state| {
                state.behind_since.get_or_insert(since);
                state.position = self.ledger.stream().map(|stream| stream.position);
            });
            self.close(Outcome::Stopped(trouble.message.clone())).await;
            // Only now, since the commit of the last batch would pass for a recovery.
            activity.fail(&trouble);
            activity.rest();
            self.gauge.update(|state| state.phase = Phase::Stopped);
            if shared.settings.once
                || shared
                    .shutdown
                    .run_until_cancelled(self.remedy())
                    .await
                    .is_none()
            {
                return None;
            }
            self.gauge.update(|state| state.phase = Phase::Starting);
        }
        self.gauge.update(|state| state.phase = Phase::Finished);
        None
    }

    async fn close(&mut self, outcome: Outcome) {
        if let Err(error) = self.record(outcome).await {
            warn!("the last batch was not committed, and will be read again: {error}");
        }
    }

    /// A table with no position gets a checkpoint only for a stop that `status` could not foresee.
    /// A mistyped name leaves nothing behind.
    async fn record(&mut self, outcome: Outcome) -> Result<()> {
        self.ledger.settle().await?;
        let was_refused = self.has_tried_to_begin && matches!(outcome, Outcome::Stopped(_));
        if self.ledger.stream().is_none() && !was_refused {
            return Ok(());
        }
        let behind_since = self.gauge.behind_since().or(self.caught_up_at);
        self.ledger.close(outcome, behind_since).await
    }

    /// Waits for a reason to try a stopped table again: a request, another capture, or time.
    async fn remedy(&mut self) {
        let situation = |worker: &mut Self| {
            let source_state = worker.source_states.latest();
            let table = source_state
                .facts(worker.feed(), &worker.table)
                .map(|facts| {
                    let captures = facts
                        .table
                        .captures
                        .iter()
                        .map(|c| (c.id.clone(), c.min_position.is_some()));
                    (
                        facts.table.object_id,
                        facts.table.modified.clone(),
                        captures.collect::<Vec<_>>(),
                    )
                });
            (table, worker.request().ok().flatten())
        };
        let stopped_in = situation(self);
        // A load without a key starts over with every try, and would fill its topic with copies.
        let is_keyed = self
            .ledger
            .checkpoint()
            .layout
            .as_ref()
            .is_none_or(|l| !l.key_schema_ids.is_empty());
        let is_loading = self
            .ledger
            .stream()
            .is_some_and(|stream| stream.load.is_some());
        let due = (is_keyed && self.config.key_columns.is_empty() || !is_loading)
            .then(|| Instant::now() + STOPPED_RETRY_INTERVAL);
        while situation(self) == stopped_in && due.is_none_or(|due| Instant::now() < due) {
            self.news(due).await;
        }
        self.retry.start_over();
    }
}
