//! Keeps one warehouse table up to date with its topic.
//!
//! Invariant: a read starts at the offsets that the warehouse holds. After any error they are read
//! from the warehouse again, because a commit may have succeeded although its answer was lost.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::TryStreamExt;
use rowtide_core::topic::{OffsetKind, TopicFacts, TopicRead, TopicReader};
use rowtide_core::warehouse::{Apply, Batch, LoaderRun, Progress, RunOutcome, Warehouse};
use rowtide_core::{Error, ErrorKind, Result, Value};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, info, warn};

use super::continuity::{self, is_before};
use super::status::TableStatus;
use super::topics::{TopicFinder, does_not_exist};
use crate::config::warehouse::WarehouseTable;
use crate::pipeline::ONCE_TIMEOUT;
use crate::task::activity::Activity;
use crate::task::permits::Permits;
use crate::task::retry::Retry;

/// After this long, a table with a backlog gives its permit back if no other permit is free.
const PERMIT_DURATION: Duration = Duration::from_secs(5);
/// How often an idle table records that it is still complete, and checks that no other loader has
/// taken it over.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(60);
/// How often an idle table checks whether an open transaction is holding events back.
const OPEN_TRANSACTION_INTERVAL: Duration = Duration::from_secs(2);
/// This is less than the ten seconds that container engines allow for a shutdown.
const RECORD_OUTCOME_TIMEOUT: Duration = Duration::from_secs(5);
/// How often the checkpoints are read while a table has no topic yet.
const FIND_TOPIC_INTERVAL: Duration = Duration::from_secs(1);
/// A broker that is starting may report that one of its topics does not exist.
const MISSING_TOPIC_TIMEOUT: Duration = Duration::from_secs(5);
/// A broker that is starting may report end offsets that are too low.
const SHORT_TOPIC_TIMEOUT: Duration = Duration::from_secs(60);

/// What all the tables' tasks use.
pub struct Shared {
    pub reader: Box<dyn TopicReader>,
    pub finder: TopicFinder,
    pub warehouse: Arc<dyn Warehouse>,
    /// A task reads only while it holds a permit, which bounds the consumers and batches in memory.
    pub permits: Permits,
    pub once: bool,
    pub poll_interval: Duration,
    pub batch_bytes: usize,
}

impl Shared {
    pub fn retry(&self) -> Retry {
        Retry::new(self.once.then_some(ONCE_TIMEOUT))
    }
}

pub struct TableTask {
    shared: Arc<Shared>,
    table: WarehouseTable,
    retry: Retry,
    activity: Activity,
    run: Option<LoaderRun>,
    /// The topic's facts, and when they were read. `None` makes the next step call `refresh`.
    facts: Option<(TopicFacts, Instant)>,
    /// The offsets at which a `--once` run ends.
    final_offsets: Option<Vec<i64>>,
    saved_at: Option<Instant>,
    /// When the topic was last seen without an open transaction.
    no_open_transaction_at: Option<Instant>,
    /// Since when the broker has reported the topic as missing or as too short.
    failing_since: Option<Instant>,
    /// The columns whose unavailable values have been logged, so that each is logged once.
    unavailable_columns: HashSet<String>,
    status: TableStatus,
}

impl TableTask {
    pub fn new(shared: Arc<Shared>, table: WarehouseTable, status: TableStatus) -> Self {
        let activity = status.state().activity.clone();
        Self {
            retry: shared.retry().with_activity(activity.clone()),
            activity,
            shared,
            table,
            run: None,
            facts: None,
            final_offsets: None,
            saved_at: None,
            no_open_transaction_at: None,
            failing_since: None,
            unavailable_columns: HashSet::new(),
            status,
        }
    }

    /// Runs until `shutdown`, the end of a `--once` run, or an error that needs an operator.
    pub async fn run(mut self, shutdown: CancellationToken) -> Result<()> {
        let activity = self.activity.clone();
        let work = activity.track(Box::pin(self.run_with_retries()));
        let result = shutdown.run_until_cancelled(work).await;
        let outcome = match &result {
            Some(Err(error)) => RunOutcome::Failed(&error.message),
            None if self.shared.once => RunOutcome::Interrupted,
            _ => RunOutcome::Done,
        };
        self.report_outcome(outcome);
        if let Some(LoaderRun { number, .. }) = self.run {
            let end = self
                .shared
                .warehouse
                .end(&self.table.destination, number, outcome);
            let late = |_| Err(Error::transient("the warehouse did not answer in time"));
            if let Err(error) = timeout(RECORD_OUTCOME_TIMEOUT, end)
                .await
                .unwrap_or_else(late)
            {
                warn!("cannot record the run's end: {error}");
            }
        }
        result.unwrap_or(Ok(()))
    }

    fn report_outcome(&self, outcome: RunOutcome) {
        let mut state = self.status.state();
        if let RunOutcome::Failed(message) = outcome {
            self.activity.fail(&Error::permanent(message));
            state.is_stopped = true;
            error!("stopped: {message}");
        } else {
            info!(events = state.events, rows = state.rows, "ended");
        }
    }

    fn report_lag(&self, offsets: &[i64], ends: &[i64], asked_at: DateTime<Utc>) {
        let lag = ends.iter().sum::<i64>() - offsets.iter().sum::<i64>();
        let mut state = self.status.state();
        state.lag_offsets = Some(lag.max(0).unsigned_abs());
        if lag <= 0 {
            state.current_at = Some(asked_at);
        }
    }

    async fn run_with_retries(&mut self) -> Result<()> {
        loop {
            match self.step().await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) => {
                    self.facts = None;
                    self.retry.pause(error).await?;
                }
            }
        }
    }

    /// Returns whether a `--once` run has reached its final offsets.
    async fn step(&mut self) -> Result<bool> {
        let shared = self.shared.clone();
        let (mut run, facts) = match self.run.clone().zip(self.facts) {
            Some((run, (facts, at))) if at.elapsed() < HEARTBEAT_INTERVAL => (run, facts),
            _ => self.refresh().await?,
        };
        let topic = run.progress.topic.clone();
        let offsets = |kind| shared.reader.offsets(&topic, facts.partitions, kind);
        if shared.once && self.final_offsets.is_none() {
            self.final_offsets = Some(offsets(OffsetKind::End).await?);
        }
        let asked_at = Utc::now();
        let ends = offsets(OffsetKind::LastStable).await?;

        if is_before(&ends, &run.progress.offsets) {
            return Err(
                self.permanent_after(continuity::ends_too_early(&topic), SHORT_TOPIC_TIMEOUT)
            );
        }
        self.failing_since = None;
        self.report_lag(&run.progress.offsets, &ends, asked_at);
        let is_behind = run.progress.offsets.is_empty() || is_before(&run.progress.offsets, &ends);
        if !is_behind {
            run.progress.complete_at = asked_at;
        }
        let is_heartbeat_due = self
            .saved_at
            .is_none_or(|at| at.elapsed() > HEARTBEAT_INTERVAL);
        if is_behind || is_heartbeat_due {
            let starts = offsets(OffsetKind::Start).await?;
            let read = self.plan_read(&run.progress, facts, starts, &ends)?;
            run = self
                .apply_batches(run, facts, read, &ends, asked_at)
                .await?;
        }
        let is_finished = (self.final_offsets.as_ref())
            .is_some_and(|final_offsets| !is_before(&run.progress.offsets, final_offsets));
        let has_backlog = is_before(&run.progress.offsets, &ends);
        self.run = Some(run);
        if is_finished || has_backlog {
            return Ok(is_finished);
        }
        let is_check_due = self
            .no_open_transaction_at
            .is_none_or(|at| at.elapsed() > OPEN_TRANSACTION_INTERVAL);
        if !is_behind && is_check_due {
            self.no_open_transaction_at = None;
            if shared.once || is_before(&ends, &offsets(OffsetKind::End).await?) {
                self.retry
                    .check_timeout("a transaction is still open on its topic")?;
                sleep(shared.poll_interval.min(OPEN_TRANSACTION_INTERVAL)).await;
                return Ok(false);
            }
            self.no_open_transaction_at = Some(Instant::now());
        }
        self.retry.succeeded();
        // A busy table waits too, so that its changes gather into batches.
        self.activity.idle(sleep(shared.poll_interval)).await;
        Ok(false)
    }

    /// Reads the topic's facts and the stored offsets. The first call also begins the run.
    async fn refresh(&mut self) -> Result<(LoaderRun, TopicFacts)> {
        let (shared, table) = (self.shared.clone(), self.table.destination.clone());
        let topic = match &self.run {
            Some(run) => self.confirm_topic(&run.progress.topic).await?,
            None => self.find_topic().await?,
        };
        let Some(facts) = shared.reader.describe(&topic).await? else {
            let limit = if shared.once {
                MISSING_TOPIC_TIMEOUT
            } else {
                Duration::MAX
            };
            return Err(self.permanent_after(does_not_exist(&topic), limit));
        };
        let run = match &self.run {
            Some(run) => shared.warehouse.reread(&table, run.number).await?,
            None => {
                let run = shared.warehouse.begin(&table, &topic).await?;
                info!(topic, apply = %table.apply, "started");
                run
            }
        };
        self.run = Some(run.clone());
        self.check_topic_id(&run.progress, facts).await?;
        self.facts = Some((facts, Instant::now()));
        Ok((run, facts))
    }

    /// Returns the topic's id, or fails if the stored offsets are not offsets of this topic.
    async fn check_topic_id(
        &self,
        progress: &Progress,
        facts: TopicFacts,
    ) -> Result<Option<String>> {
        let id = self.shared.reader.id(&progress.topic).await?;
        continuity::check_same_topic(progress, id.as_deref(), facts).map(|()| id)
    }

    async fn find_topic(&self) -> Result<String> {
        let Shared { finder, reader, .. } = &*self.shared;
        if let Ok(topic) = finder.topic(&self.table, &**reader).await {
            return Ok(topic);
        }
        finder.refresh(FIND_TOPIC_INTERVAL).await?;
        let found = finder.topic(&self.table, &**reader).await;
        // A service waits for the connector to create the topic, but a `--once` run does not.
        found.map_err(|error| match error.kind {
            ErrorKind::Transient if self.shared.once => Error::permanent(error.message),
            _ => error,
        })
    }

    /// Fails if the connector now publishes the source to another topic. Otherwise the old topic
    /// would look like that of a table that never changes.
    async fn confirm_topic(&self, known: &str) -> Result<String> {
        let Shared { finder, reader, .. } = &*self.shared;
        if self.table.topic.is_none() {
            finder.refresh(HEARTBEAT_INTERVAL / 2).await?;
            match finder.topic(&self.table, &**reader).await {
                Ok(topic) if topic != known => return Err(continuity::moved(known, &topic)),
                Err(error) if !error.is_retriable() => return Err(error),
                _ => {}
            }
        }
        Ok(known.to_owned())
    }

    /// Returns an error that is transient at first, and permanent once it has lasted for `limit`.
    fn permanent_after(&mut self, message: String, limit: Duration) -> Error {
        let since = self.failing_since.get_or_insert_with(Instant::now);
        match since.elapsed() > limit {
            true => Error::permanent(message),
            false => Error::transient(message),
        }
    }

    fn plan_read(
        &self,
        progress: &Progress,
        facts: TopicFacts,
        starts: Vec<i64>,
        ends: &[i64],
    ) -> Result<TopicRead> {
        let Progress { topic, offsets, .. } = progress;
        continuity::check_retention(progress, &starts)?;
        let (from, to) = if offsets.is_empty() {
            if starts.iter().any(|start| *start > 0) {
                warn!(
                    "topic {topic} has lost its oldest events; `rowtide resync` publishes every \
                     row again"
                );
            }
            // The first read is empty. Its batch carries the topic's newest schema, so a new table
            // is created with the newest column types.
            (starts.clone(), starts)
        } else {
            (offsets.clone(), ends.to_vec())
        };
        Ok(TopicRead {
            topic: topic.clone(),
            from,
            to,
            batch_bytes: self.shared.batch_bytes,
            skips_first_tombstone: progress.apply == Apply::Staging,
            on_hole: continuity::on_hole(progress, facts),
        })
    }

    async fn apply_batches(
        &mut self,
        mut run: LoaderRun,
        facts: TopicFacts,
        read: TopicRead,
        ends: &[i64],
        asked_at: DateTime<Utc>,
    ) -> Result<LoaderRun> {
        let shared = self.shared.clone();
        let _permit = shared.permits.acquire(&self.activity).await;
        let topic_id = self.check_topic_id(&run.progress, facts).await?;
        let began = Instant::now();
        let mut batches = shared.reader.read(read);
        while let Some(mut batch) = batches.try_next().await? {
            let unavailable = self.replace_unavailable(&mut batch);
            let mut next = run.progress.clone();
            if batch.offsets == ends {
                next.complete_at = asked_at;
            }
            next.offsets = batch.offsets;
            next.topic_id = next.topic_id.or(topic_id.clone());
            let (table, events) = (&self.table.destination, batch.changes.len() as u64);
            let applied =
                shared
                    .warehouse
                    .apply(table, &run, &batch.schema, batch.changes, &mut next);
            let rows = applied.await?;
            debug!(events, rows, "applied a batch");
            let is_complete = next.offsets == ends && self.no_open_transaction_at.is_some();
            if is_complete || next.offsets != run.progress.offsets {
                self.retry.succeeded();
            }
            (run.batches, run.progress) = (run.batches + 1, next);
            self.status.state().events += events;
            self.status.state().rows += rows;
            self.status.state().unavailable += unavailable;
            self.report_lag(&run.progress.offsets, ends, asked_at);
            self.saved_at = Some(Instant::now());
            if began.elapsed() > PERMIT_DURATION && shared.permits.are_all_taken() {
                break;
            }
        }
        Ok(run)
    }

    /// Replaces each value that an event left out with NULL, and returns their count. Keeping the
    /// stored value instead would make an old value look current.
    fn replace_unavailable(&mut self, batch: &mut Batch) -> u64 {
        let mut count = 0;
        for change in &mut batch.changes {
            for (value, field) in change.values.iter_mut().zip(&batch.schema.fields) {
                if matches!(value, Value::Unavailable) {
                    (*value, count) = (Value::Null, count + 1);
                    if self.unavailable_columns.insert(field.name.clone()) {
                        warn!(
                            "an event lists column {} as unavailable, so it is written as NULL. \
                             If on_too_large omitted it, raise the topic's max.message.bytes and \
                             run `rowtide resync`",
                            field.name
                        );
                    }
                }
            }
        }
        count
    }
}
