//! Runs one table: plans a step, takes it, and deals with its failure.
//!
//! Invariant: a table's steps happen one after another, and each can be cancelled at any await,
//! because a checkpoint moves only together with the submission of its events. A table's trouble
//! stops that table alone.

mod inbox;
mod lifecycle;
mod load;
mod prepare;
mod reader;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use rowtide_core::wait::{Dependency, waiting_for};
use rowtide_core::{
    Checkpoint, Entries, Error, Feed, Outcome, Request, Result, Run, Stream, TableName,
};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::Shared;
use super::ledger::Ledger;
use crate::config::TableConfig;
use crate::pipeline::bulletin::Follower;
use crate::pipeline::reader::plan::{Memory, Step, is_ahead, plan};
use crate::pipeline::reader::poller::{SourceState, SourceStates};
use crate::pipeline::selection::explain_uncaptured;
use crate::pipeline::status::{Gauge, Phase};
use crate::task::activity::{Activity, Progress::Provisional};
use crate::task::retry::Retry;
use crate::terminal::Progress;
use prepare::Prepared;

pub struct Worker {
    shared: Arc<Shared>,
    table: TableName,
    config: Arc<TableConfig>,
    ledger: Ledger,
    source_states: SourceStates,
    messages: Follower<Entries>,
    /// The table's newest request, carried out or not.
    posted: Result<Option<Arc<Request>>>,
    retry: Retry,
    activity: Activity,
    memory: Memory,
    prepared: Option<Arc<Prepared>>,
    /// The pinned range was left in good order, so the rest of it is no repeat.
    range_is_clean: bool,
    chunk_rows: u32,
    load_progress: Option<Progress>,
    gauge: Gauge,
    is_waiting: bool,
    /// When the last run was last caught up, until this one has shown whether the table is behind.
    caught_up_at: Option<DateTime<Utc>>,
    has_tried_to_begin: bool,
}

enum Flow {
    Continue,
    Finished,
    Deselected,
}

/// A table that no entry stands for any more: it is neither captured nor has a position.
pub struct Deselected {
    pub table: TableName,
    pub checkpoint: Vec<u8>,
}

impl Worker {
    /// A table `is_new` if its capture began while the connector ran.
    pub fn new(
        shared: Arc<Shared>,
        table: TableName,
        config: Arc<TableConfig>,
        stored: Option<Vec<u8>>,
        is_new: bool,
    ) -> Self {
        let gauge = shared.status.add(table.clone(), config.mode);
        let ledger = Ledger::new(table.clone(), shared.queue.clone(), gauge.clone(), stored);
        let last_run = ledger.stream().and(ledger.checkpoint().last_run.as_ref());
        Self {
            caught_up_at: last_run.map(Run::caught_up_at),
            has_tried_to_begin: false,
            ledger,
            source_states: shared.source_states.clone(),
            messages: shared.messages.clone(),
            posted: Ok(None),
            retry: shared.settings.retry().of(gauge.activity()),
            activity: gauge.activity(),
            memory: Memory {
                saw_capture_begin: is_new,
                load_is_due: true,
                ..Memory::default()
            },
            prepared: None,
            range_is_clean: false,
            chunk_rows: shared.settings.chunk_rows,
            load_progress: None,
            gauge,
            is_waiting: false,
            shared,
            table,
            config,
        }
    }

    fn feed(&self) -> Feed {
        self.config.mode.feed()
    }

    async fn work(&mut self) -> Result<Flow> {
        loop {
            match self.step().await {
                Ok(Flow::Continue) => {}
                Ok(end) => return Ok(end),
                Err(error) => {
                    self.range_is_clean = false;
                    self.prepared.iter().for_each(|prepared| prepared.doubt());
                    self.retry.pause(error).await?;
                    self.source_states.refresh().await;
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Flow> {
        self.obey_request().await?;
        self.record_handover().await?;
        let mut source_state = self.source_states.latest();
        let mut step = self.plan(&source_state);
        // Bad news must come from a survey that is newer than the checkpoint.
        if matches!(step, None | Some(Err(_) | Ok(Step::Restart { .. }))) {
            self.source_states.refresh().await;
            source_state = self.source_states.latest();
            step = self.plan(&source_state);
        }
        let Some(step) = step else {
            if self.config.is_pattern() && self.ledger.stream().is_none() {
                if self.ledger.checkpoint().last_run.is_some() {
                    self.ledger.close(Outcome::Succeeded, None).await?;
                }
                info!("it is not captured and has no position, so it is left out from now on");
                return Ok(Flow::Deselected);
            }
            let source = &*self.shared.source;
            return Err(explain_uncaptured(
                source,
                &source_state.database,
                self.feed(),
                &self.table,
            )
            .await);
        };
        if step.is_err() {
            self.remember_setback(&source_state).await?;
        }
        let step = step?;
        self.show(&step, &source_state);
        let was_waiting = std::mem::replace(&mut self.is_waiting, step == Step::Wait);
        if was_waiting && !self.is_waiting {
            self.activity.note(Provisional);
        }
        match step {
            Step::Wait => {
                if !was_waiting {
                    warn!("waiting for capture to begin. Check that the capture job runs");
                }
                self.memory.saw_capture_begin = true;
                self.check_capture().await?;
                self.retry
                    .check_patience("capture has not begun. Start the capture job")?;
                waiting_for(Dependency::Capture, self.news(None).map(Ok)).await?;
            }
            Step::Begin(stream) => self.begin(&source_state, stream, true, None).await?,
            Step::Restart { stream, gap } => {
                self.begin(
                    &source_state,
                    stream,
                    true,
                    Some(format!("{gap}. Loading it again")),
                )
                .await?;
            }
            Step::Amend {
                stream,
                new_epoch,
                note,
            } => {
                self.begin(&source_state, stream, new_epoch, Some(note))
                    .await?;
            }
            Step::Advance(to) => self.advance(&source_state, to).await?,
            Step::Read(to) => {
                self.read_range(&source_state, to).await?;
                // A snapshot can end past the survey's head, and the next poll catches up with it.
                let is_ahead =
                    Some(self.stream()?.position) > source_state.max_positions.of(self.feed());
                if is_ahead && !self.shared.settings.once {
                    self.ledger.settle().await?;
                    self.activity.clone().idle(self.news(None)).await;
                }
            }
            Step::Load => self.load_chunk(&source_state).await?,
            Step::Sweep => self.sweep(&source_state).await?,
            Step::CaughtUp => return self.rest(&source_state).await,
        }
        Ok(Flow::Continue)
    }

    /// Other commands must not take the end of a worker's term for the end of the run.
    async fn record_handover(&mut self) -> Result<()> {
        let run = self.ledger.checkpoint().last_run.as_ref();
        if self.shared.term.is_some() && run.is_some_and(|run| run.outcome == Outcome::Succeeded) {
            self.ledger.save(self.ledger.checkpoint().clone()).await?;
        }
        Ok(())
    }

    /// Of all gaps, only this one would seem to close by itself, as the server's new history grows.
    async fn remember_setback(&mut self, source_state: &SourceState) -> Result<()> {
        let known = self
            .ledger
            .stream()
            .zip(source_state.facts(self.feed(), &self.table));
        if known.is_some_and(|(stream, facts)| !stream.was_ahead && is_ahead(stream, &facts)) {
            self.ledger
                .save(self.with_stream(|stream| stream.was_ahead = true))
                .await?;
        }
        Ok(())
    }

    fn show(&mut self, step: &Step, source_state: &SourceState) {
        let since = self.caught_up_at.take().unwrap_or(source_state.at);
        let stream = self.ledger.stream();
        let position = stream.map(|stream| stream.position);
        let is_loading = stream.is_some_and(|stream| stream.load.is_some());
        let is_behind = position.is_some() && position < source_state.max_positions.of(self.feed())
            || self.ledger.has_events_under_way();
        self.gauge.update(|state| {
            state.phase = match step {
                Step::Wait => Phase::Waiting,
                Step::Begin(_) => Phase::Starting,
                _ if is_loading => Phase::Loading,
                _ => Phase::Streaming,
            };
            state.position = position;
            state.load = state.load.filter(|_| is_loading);
            state.behind_since = is_behind.then(|| state.behind_since.unwrap_or(since));
        });
    }

    /// `None` if the table is not captured.
    fn plan(&mut self, source_state: &SourceState) -> Option<Result<Step>> {
        let facts = source_state.facts(self.feed(), &self.table)?;
        if self.shared.settings.once {
            self.memory.goal = self.memory.goal.or(facts.max_position);
        }
        Some(plan(
            self.ledger.stream(),
            &self.config,
            &facts,
            self.memory,
        ))
    }

    async fn begin(
        &mut self,
        source_state: &SourceState,
        stream: Stream,
        new_epoch: bool,
        note: Option<String>,
    ) -> Result<()> {
        let request = self.posted.clone()?;
        if request.as_ref().is_some_and(|request| self.is_due(request)) {
            // The next step carries it out, and may begin otherwise.
            return Ok(());
        }
        self.has_tried_to_begin = true;
        // No position is saved for a stream that could not publish.
        let prepared = (self.prepare_for(source_state, &stream, false, request.as_deref())).await?;
        let mut next = prepared.describe_in(self.ledger.checkpoint().clone());
        let has_lost_state = next.epoch == 0 && prepared.output.topic_ends().await?.is_some();
        if has_lost_state || self.was_restored(source_state) {
            next.epoch = next.epoch.max(self.shared.clock_epoch());
        }
        next.epoch += u32::from(new_epoch);
        next.stream = Some(stream);
        if let Some(note) = &note {
            next.add_note(Utc::now(), note.clone());
        }
        self.ledger.save(next).await?;
        note.inspect(|note| warn!("{note}"));
        self.memory = Memory {
            goal: self.memory.goal,
            load_is_due: true,
            ..Memory::default()
        };
        self.load_progress = None;
        Ok(())
    }

    /// A restore takes a control table back with it, and so may have taken the epoch back.
    fn was_restored(&self, source_state: &SourceState) -> bool {
        let known = self
            .ledger
            .stream()
            .and_then(|stream| stream.origin.fork.as_ref());
        known
            .zip(source_state.database.fork.as_ref())
            .is_some_and(|(known, fork)| known != fork)
    }

    async fn rest(&mut self, source_state: &SourceState) -> Result<Flow> {
        let prepared = self.prepare(source_state, false).await?;
        if self.shared.settings.once {
            self.check_capture().await?;
            self.ledger.settle().await?;
            let permit = self.shared.preparations.acquire(&self.activity).await;
            prepared.output.await_readable().await?;
            drop(permit);
            self.ledger.close(Outcome::Succeeded, None).await?;
            let run = self.ledger.checkpoint().last_run.as_ref();
            info!("caught up after {} events", run.map_or(0, |run| run.rows));
            return Ok(Flow::Finished);
        }
        self.ledger.settle().await?;
        self.show(&Step::CaughtUp, source_state);
        let run = self.ledger.checkpoint().last_run.as_ref();
        let has_recovered = run.is_some_and(|run| matches!(run.outcome, Outcome::Stopped(_)));
        match has_recovered.then(Instant::now).or(self.ledger.save_at()) {
            Some(due) if due <= Instant::now() => {
                self.ledger.save(self.ledger.checkpoint().clone()).await?
            }
            due => {
                self.retry.succeeded();
                self.activity.clone().idle(self.news(due)).await;
            }
        }
        Ok(Flow::Continue)
    }

    /// Behind a stalled capture job, changes wait that no position shows.
    async fn check_capture(&mut self) -> Result<()> {
        match self.shared.settings.capture_check.clone() {
            Some(check) if self.feed() == Feed::Cdc => check.await,
            _ => Ok(()),
        }
    }

    async fn news(&mut self, deadline: Option<Instant>) {
        tokio::select! {
            biased;
            () = self.messages.changed() => {}
            () = self.source_states.changed() => {}
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
        }
    }

    fn stream(&self) -> Result<&Stream> {
        self.ledger
            .stream()
            .ok_or_else(|| Error::stale("its checkpoint was reset"))
    }

    /// The checkpoint, with its stream changed.
    fn with_stream(&self, change: impl FnOnce(&mut Stream)) -> Checkpoint {
        let mut next = self.ledger.checkpoint().clone();
        if let Some(stream) = &mut next.stream {
            change(stream);
        }
        next
    }
}
