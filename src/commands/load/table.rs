//! Keeps one warehouse table up with its topic.
//!
//! Invariant: a read starts at the offsets that the warehouse holds. After any error they are read
//! from it again, since a commit may have succeeded without saying so.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::TryStreamExt;
use rowtide_core::topic::{OffsetKind, TopicFacts, TopicRead};
use rowtide_core::warehouse::{Apply, Batch, Claim, Ending, Progress};
use rowtide_core::{Error, ErrorKind, Result, Value};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, info, warn};

use super::Shared;
use super::board::Tile;
use super::continuity::{self, is_short};
use crate::config::warehouse::WarehouseTable;
use crate::task::activity::Activity;
use crate::task::retry::Retry;

/// After this, a table with a backlog lets the others have a turn.
const TURN: Duration = Duration::from_secs(5);
/// An idle table saves that it is still complete, and learns whether it has been taken over.
const HEARTBEAT: Duration = Duration::from_secs(60);
/// How often an idle table looks for events behind an open transaction.
const END_INTERVAL: Duration = Duration::from_secs(2);
/// Inside the ten seconds that container engines allow.
const END_TIMEOUT: Duration = Duration::from_secs(5);
/// How often tables that wait for their topics look at the connector's state.
const AWAIT_INTERVAL: Duration = Duration::from_secs(1);
/// A broker that is starting up denies topics that it has, and announces their ends too early.
const DENIAL_PATIENCE: Duration = Duration::from_secs(5);
const RECOVERY_PATIENCE: Duration = Duration::from_secs(60);

pub struct TableLoader {
    shared: Arc<Shared>,
    table: WarehouseTable,
    retry: Retry,
    activity: Activity,
    claim: Option<Claim>,
    /// With the time of the look; `None` whenever the claim and the topic need another.
    facts: Option<(TopicFacts, Instant)>,
    /// Where a single run ends.
    goal: Option<Vec<i64>>,
    saved_at: Option<Instant>,
    /// When the topic was last seen to have nothing behind an open transaction.
    seen_whole_at: Option<Instant>,
    /// Since when the broker has said something that would stop the table.
    doubted_since: Option<Instant>,
    /// Those that have been warned of.
    unavailable_columns: HashSet<String>,
    tile: Tile,
}

impl TableLoader {
    pub fn new(shared: Arc<Shared>, table: WarehouseTable, tile: Tile) -> Self {
        let activity = tile.state().activity.clone();
        Self {
            retry: shared.retry().of(activity.clone()),
            activity,
            shared,
            table,
            claim: None,
            facts: None,
            goal: None,
            saved_at: None,
            seen_whole_at: None,
            doubted_since: None,
            unavailable_columns: HashSet::new(),
            tile,
        }
    }

    /// Runs until `shutdown`, the goal of a single run, or an error that needs an operator.
    pub async fn run(mut self, shutdown: CancellationToken) -> Result<()> {
        let activity = self.activity.clone();
        let work = activity.watch(Box::pin(self.follow()));
        let result = shutdown.run_until_cancelled(work).await;
        let ending = match &result {
            Some(Err(error)) => Ending::Failed(&error.message),
            None if self.shared.once => Ending::Interrupted,
            _ => Ending::Done,
        };
        self.show_end(ending);
        if let Some(Claim { run, .. }) = self.claim {
            let end = self
                .shared
                .warehouse
                .end(&self.table.destination, run, ending);
            let late = |_| Err(Error::transient("the warehouse did not answer in time"));
            if let Err(error) = timeout(END_TIMEOUT, end).await.unwrap_or_else(late) {
                warn!("cannot record the run's end: {error}");
            }
        }
        result.unwrap_or(Ok(()))
    }

    fn show_end(&self, ending: Ending) {
        let mut state = self.tile.state();
        if let Ending::Failed(message) = ending {
            self.activity.fail(&Error::permanent(message));
            state.is_stopped = true;
            error!("stopped: {message}");
        } else {
            info!(events = state.events, rows = state.rows, "ended");
        }
    }

    fn show_lag(&self, offsets: &[i64], ends: &[i64], asked_at: DateTime<Utc>) {
        let lag = ends.iter().sum::<i64>() - offsets.iter().sum::<i64>();
        let mut state = self.tile.state();
        state.lag_offsets = Some(lag.max(0).unsigned_abs());
        if lag <= 0 {
            state.current_at = Some(asked_at);
        }
    }

    async fn follow(&mut self) -> Result<()> {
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

    /// Returns whether a single run has reached its goal.
    async fn step(&mut self) -> Result<bool> {
        let shared = self.shared.clone();
        let (mut claim, facts) = match self.claim.clone().zip(self.facts) {
            Some((claim, (facts, at))) if at.elapsed() < HEARTBEAT => (claim, facts),
            _ => self.look().await?,
        };
        let topic = claim.progress.topic.clone();
        let offsets = |edge| shared.events.offsets(&topic, facts.partitions, edge);
        if shared.once && self.goal.is_none() {
            self.goal = Some(offsets(OffsetKind::End).await?);
        }
        let asked_at = Utc::now();
        let ends = offsets(OffsetKind::LastStable).await?;

        if is_short(&ends, &claim.progress.offsets) {
            return Err(self.doubt(continuity::cut_short(&topic), RECOVERY_PATIENCE));
        }
        self.doubted_since = None;
        self.show_lag(&claim.progress.offsets, &ends, asked_at);
        let is_behind =
            claim.progress.offsets.is_empty() || is_short(&claim.progress.offsets, &ends);
        if !is_behind {
            claim.progress.complete_at = asked_at;
        }
        let is_due = self.saved_at.is_none_or(|at| at.elapsed() > HEARTBEAT);
        if is_behind || is_due {
            let starts = offsets(OffsetKind::Start).await?;
            let read = self.plan(&claim.progress, facts, starts, &ends)?;
            claim = self.take_turn(claim, facts, read, &ends, asked_at).await?;
        }
        let is_open = (self.goal.as_ref()).map(|goal| is_short(&claim.progress.offsets, goal));
        let is_current = !is_short(&claim.progress.offsets, &ends);
        self.claim = Some(claim);
        if is_open == Some(false) || !is_current {
            return Ok(is_open == Some(false));
        }
        let is_look_due = self
            .seen_whole_at
            .is_none_or(|at| at.elapsed() > END_INTERVAL);
        if !is_behind && is_look_due {
            self.seen_whole_at = None;
            if shared.once || is_short(&ends, &offsets(OffsetKind::End).await?) {
                self.retry
                    .check_patience("a transaction is still open on its topic")?;
                sleep(shared.poll_interval.min(END_INTERVAL)).await;
                return Ok(false);
            }
            self.seen_whole_at = Some(Instant::now());
        }
        self.retry.succeeded();
        // A busy table waits too, so that its changes gather into batches.
        self.activity.idle(sleep(shared.poll_interval)).await;
        Ok(false)
    }

    async fn look(&mut self) -> Result<(Claim, TopicFacts)> {
        let (shared, table) = (self.shared.clone(), self.table.destination.clone());
        let topic = match &self.claim {
            Some(claim) => self.confirm_topic(&claim.progress.topic).await?,
            None => self.find_topic().await?,
        };
        let Some(facts) = shared.events.describe(&topic).await? else {
            let patience = if shared.once {
                DENIAL_PATIENCE
            } else {
                Duration::MAX
            };
            return Err(self.doubt(format!("topic {topic} does not exist"), patience));
        };
        let claim = match &self.claim {
            Some(claim) => shared.warehouse.reread(&table, claim.run).await?,
            None => {
                let claim = shared.warehouse.begin(&table, &topic).await?;
                info!(topic, apply = %table.apply, "started");
                claim
            }
        };
        self.claim = Some(claim.clone());
        self.identify(&claim.progress, facts).await?;
        self.facts = Some((facts, Instant::now()));
        Ok((claim, facts))
    }

    async fn identify(&self, progress: &Progress, facts: TopicFacts) -> Result<Option<String>> {
        let id = self.shared.events.id(&progress.topic).await?;
        continuity::check_same_topic(progress, id.as_deref(), facts).map(|()| id)
    }

    async fn find_topic(&self) -> Result<String> {
        let Shared {
            directory, events, ..
        } = &*self.shared;
        if let Ok(topic) = directory.topic(&self.table, &**events).await {
            return Ok(topic);
        }
        directory.refresh(AWAIT_INTERVAL).await?;
        let found = directory.topic(&self.table, &**events).await;
        found.map_err(|e| self.awaited(e))
    }

    /// A topic that the connector has left would look for ever as if nothing changed.
    async fn confirm_topic(&self, known: &str) -> Result<String> {
        let Shared {
            directory, events, ..
        } = &*self.shared;
        if self.table.topic.is_none() {
            directory.refresh(HEARTBEAT / 2).await?;
            match directory.topic(&self.table, &**events).await {
                Ok(topic) if topic != known => return Err(continuity::moved(known, &topic)),
                Err(error) if !error.is_retriable() => return Err(error),
                _ => {}
            }
        }
        Ok(known.to_owned())
    }

    /// An error that is final only once it has lasted.
    fn doubt(&mut self, message: String, patience: Duration) -> Error {
        match self
            .doubted_since
            .get_or_insert_with(Instant::now)
            .elapsed()
            > patience
        {
            true => Error::permanent(message),
            false => Error::transient(message),
        }
    }

    /// A service waits for the connector to make a topic; a single run does not.
    fn awaited(&self, error: Error) -> Error {
        match error.kind {
            ErrorKind::Transient if self.shared.once => Error::permanent(error.message),
            _ => error,
        }
    }

    fn plan(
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
            // An empty batch has the newest schema, whose types a new table should get.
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

    async fn take_turn(
        &mut self,
        mut claim: Claim,
        facts: TopicFacts,
        read: TopicRead,
        ends: &[i64],
        asked_at: DateTime<Utc>,
    ) -> Result<Claim> {
        let shared = self.shared.clone();
        let _turn = shared.turns.acquire(&self.activity).await;
        let topic_id = self.identify(&claim.progress, facts).await?;
        let began = Instant::now();
        let mut batches = shared.events.read(read);
        while let Some(mut batch) = batches.try_next().await? {
            let unavailable = self.make_null(&mut batch);
            let mut next = claim.progress.clone();
            if batch.offsets == ends {
                next.complete_at = asked_at;
            }
            next.offsets = batch.offsets;
            next.topic_id = next.topic_id.or(topic_id.clone());
            let (table, events) = (&self.table.destination, batch.changes.len() as u64);
            let applied =
                shared
                    .warehouse
                    .apply(table, &claim, &batch.schema, batch.changes, &mut next);
            let rows = applied.await?;
            debug!(events, rows, "applied a batch");
            let is_whole = next.offsets == ends && self.seen_whole_at.is_some();
            if is_whole || next.offsets != claim.progress.offsets {
                self.retry.succeeded();
            }
            (claim.batches, claim.progress) = (claim.batches + 1, next);
            self.tile.state().events += events;
            self.tile.state().rows += rows;
            self.tile.state().unavailable += unavailable;
            self.show_lag(&claim.progress.offsets, ends, asked_at);
            self.saved_at = Some(Instant::now());
            if began.elapsed() > TURN && shared.turns.are_all_taken() {
                break;
            }
        }
        Ok(claim)
    }

    /// Counts the values that events left out. Keeping the stored one would pass it off as current.
    fn make_null(&mut self, batch: &mut Batch) -> u64 {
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
