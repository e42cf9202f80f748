//! The pipeline: one surveyor, a worker for each table, and one producer.
//!
//! It sees only the connectors' traits, and tells time by tokio's clock alone.

pub mod board;
mod ledger;
mod owner;
pub mod plan;
mod producer;
pub mod requests;
pub mod retry;
pub mod roster;
pub mod shape;
#[cfg(test)]
mod simulation;
pub mod splitter;
pub mod survey;
mod worker;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rowtide_core::{
    Entries, Error, Feed, Reading, Result, Sink, Source, StateKey, StateStore, TableName,
    TablePattern,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, error_span, warn};

use crate::config::TableConfig;
use board::{Board, Phase, Service};
use owner::Owner;
use producer::{Producer, Queue};
use retry::Retry;
use roster::{Candidates, Roster, TopicOwners};
use survey::{Catalog, Survey, Surveyor, Surveys};
use worker::Worker;

/// Inside the ten seconds that container engines allow.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(8);
/// Without transactions, an earlier copy gets this long to land the batch that it had begun.
const HANDOVER_WAIT: Duration = Duration::from_secs(1);
/// A single run is a scheduled job, which must end.
const ONCE_PATIENCE: Duration = Duration::from_secs(600);

pub struct Settings {
    pub tables: Vec<Arc<TableConfig>>,
    /// Runs only these of the configured tables, unless it is empty.
    pub only: Vec<TablePattern>,
    pub once: bool,
    pub topic: String,
    pub exactly_once: bool,
    pub poll_interval: Duration,
    /// How many tables may read at once.
    pub readers: usize,
    pub range_changes: u32,
    pub chunk_rows: u32,
    pub batch_bytes: usize,
}

impl Settings {
    pub fn retry(&self) -> Retry {
        Retry::new(self.once.then_some(ONCE_PATIENCE))
    }

    fn includes(&self, table: &TableName) -> bool {
        self.only.is_empty() || self.only.iter().any(|pattern| pattern.matches(table))
    }
}

pub fn feeds(tables: &[Arc<TableConfig>]) -> Vec<Feed> {
    let feeds: BTreeSet<_> = tables.iter().map(|table| table.mode.feed()).collect();
    feeds.into_iter().collect()
}

pub struct Pipeline {
    pub source: Arc<dyn Source>,
    pub sink: Arc<dyn Sink>,
    pub store: Arc<dyn StateStore>,
    pub settings: Settings,
    pub board: Board,
}

/// What every worker uses.
struct Shared {
    source: Arc<dyn Source>,
    sink: Arc<dyn Sink>,
    settings: Settings,
    queue: Queue,
    surveys: Surveys,
    messages: watch::Receiver<Entries>,
    board: Board,
    topics: TopicOwners,
    turns: Arc<Semaphore>,
    /// One at a time, for the memory that a sweep's sort takes.
    sweeps: Arc<Semaphore>,
    /// One at a time, since such a load cannot give up its turn before its end.
    keyless_loads: Arc<Semaphore>,
    shutdown: CancellationToken,
}

impl Shared {
    /// Turns bound both the connections in use and the batches in memory.
    async fn take_turn(&self) -> OwnedSemaphorePermit {
        self.turns
            .clone()
            .acquire_owned()
            .await
            .expect("the semaphore is never closed")
    }

    fn is_turn_wanted(&self) -> bool {
        self.turns.available_permits() == 0
    }
}

/// A pipeline that has taken the connector over.
struct Running {
    shared: Arc<Shared>,
    /// Tasks that end only by failing.
    services: JoinSet<Result<()>>,
    workers: JoinSet<()>,
    existing: Vec<TableName>,
    stored: Entries,
}

impl Pipeline {
    /// Runs until `shutdown`, or until no table is left running. It fails if any table stopped.
    pub async fn run(self, shutdown: CancellationToken) -> Result<()> {
        let interrupted = match self.settings.once {
            true => Err(Error::permanent(
                "interrupted before every table had caught up",
            )),
            false => Ok(()),
        };
        let Some(running) = shutdown
            .run_until_cancelled(self.start(shutdown.child_token()))
            .await
        else {
            return interrupted;
        };
        let mut running = running?;
        let ended = shutdown
            .run_until_cancelled(running.supervise())
            .await
            .transpose()?;
        running.drain().await?;
        let board = &running.shared.board;
        match (
            board.count(|phase| phase == Phase::Stopped),
            board.count(|_| true),
        ) {
            (0, _) => ended.map_or(interrupted, Ok),
            (stopped, all) => Err(Error::permanent(format!(
                "{stopped} of {all} tables stopped"
            ))),
        }
    }

    async fn start(self, shutdown: CancellationToken) -> Result<Running> {
        let Self {
            source,
            sink,
            store,
            settings,
            board,
        } = self;
        let retry_of = |service| {
            let board = board.clone();
            settings
                .retry()
                .reporting(move |error| board.report(service, error))
        };
        let (mut retry, feeds) = (settings.retry(), feeds(&settings.tables));
        let survey = retry
            .first_contact(|| Survey::take(&*source, &feeds))
            .await?;
        let existing = retry.first_contact(|| source.table_names()).await?;
        // Wrong usage must not fence a copy that is doing its job.
        let glimpse = retry
            .first_contact(|| store.checkpoints(Reading::Glance))
            .await?;
        check_selection(
            &settings,
            &select(&settings, &survey.catalog, &existing, &glimpse)?,
        )?;

        if survey.database.fork.is_none() {
            warn!(
                "the login cannot read sys.database_recovery_status, so a restore may go unnoticed"
            );
        }
        let owner = Owner::new(store.clone());
        retry.first_contact(|| store.create()).await?;
        retry.first_contact(|| owner.claim()).await?;
        if !settings.exactly_once && !glimpse.is_empty() {
            sleep(HANDOVER_WAIT).await;
        }
        let (mut producer, queue) = Producer::new(
            sink.clone(),
            store,
            owner.clone(),
            retry_of(Service::Producer),
            &settings,
        );
        let stored = producer.open().await?;
        retry.first_contact(|| owner.deliver()).await?;

        let roster = select(&settings, &survey.catalog, &existing, &stored)?;

        let (surveyor, surveys) = Surveyor::new(source.clone(), feeds, board.clone(), survey);
        let messages = owner.messages();
        let mut services = JoinSet::new();
        services.spawn(producer.run());
        services.spawn(owner.listen(retry_of(Service::StateStore)));
        services.spawn(surveyor.run(settings.poll_interval, retry_of(Service::Source)));
        let shared = Arc::new(Shared {
            topics: TopicOwners::from_checkpoints(&roster, &stored),
            turns: Arc::new(Semaphore::new(settings.readers)),
            sweeps: Arc::new(Semaphore::new(1)),
            keyless_loads: Arc::new(Semaphore::new(1)),
            source,
            sink,
            settings,
            queue,
            surveys,
            messages,
            board,
            shutdown,
        });
        let mut running = Running {
            shared,
            services,
            workers: JoinSet::new(),
            existing,
            stored,
        };
        running.hire(roster, false);
        Ok(running)
    }
}

fn select(
    settings: &Settings,
    catalog: &Catalog,
    existing: &[TableName],
    stored: &Entries,
) -> Result<Roster> {
    let started = &roster::started_tables(stored);
    roster::select(
        &settings.tables,
        &Candidates {
            catalog,
            existing,
            started,
        },
    )
}

fn check_selection(settings: &Settings, roster: &Roster) -> Result<()> {
    for pattern in &settings.only {
        if pattern.select(roster.keys())?.is_empty() {
            return Err(Error::config(format!(
                "--table {pattern} is none of the config's tables"
            )));
        }
    }
    let is_unused =
        |entry: &&Arc<TableConfig>| !roster.values().any(|used| Arc::ptr_eq(used, entry));
    let unused = settings.tables.iter().filter(is_unused);
    let unused: Vec<_> = unused.map(|entry| entry.pattern().to_string()).collect();
    let complaint = format!(
        "no captured table matches {}. Check the pattern, that the login can see the tables, and \
         that capture is on for them (sys.sp_cdc_enable_db and sys.sp_cdc_enable_table, or ENABLE \
         CHANGE_TRACKING)",
        unused.join(" or ")
    );
    if roster.is_empty() {
        return Err(Error::permanent(complaint));
    }
    if !unused.is_empty() {
        warn!("{complaint}");
    }
    Ok(())
}

impl Running {
    /// Starts a worker for each table that has none.
    fn hire(&mut self, roster: Roster, is_new: bool) {
        let mut workers = Vec::new();
        for (table, config) in roster {
            if self.shared.settings.includes(&table)
                && !self.shared.board.read().tables.contains_key(&table)
            {
                let span = error_span!("table", name = %table);
                let stored = self
                    .stored
                    .get(&StateKey::Checkpoint(table.clone()))
                    .cloned();
                workers.push(
                    Worker::new(self.shared.clone(), table, config, stored, is_new)
                        .run()
                        .instrument(span),
                );
            }
        }
        // Only now, or the first to stop would seem to be the last one running.
        for worker in workers {
            self.workers.spawn(worker);
        }
    }

    async fn supervise(&mut self) -> Result<()> {
        let mut surveys = self.shared.surveys.clone();
        let mut catalog = surveys.latest().catalog.clone();
        loop {
            tokio::select! {
                biased;
                Some(service) = self.services.join_next() => return service.map_err(crashed)?,
                Some(worker) = self.workers.join_next() => worker.map_err(crashed)?,
                () = self.shared.board.none_running() => return Ok(()),
                () = surveys.changed(), if !self.shared.settings.once => {
                    let known = std::mem::replace(&mut catalog, surveys.latest().catalog.clone());
                    if !Arc::ptr_eq(&known, &catalog) {
                        match select(&self.shared.settings, &catalog, &self.existing, &self.stored) {
                            Ok(roster) => self.hire(roster, true),
                            Err(error) => warn!("cannot look for new tables: {error}"),
                        }
                    }
                }
            }
        }
    }

    /// Lets each table commit its batch in flight and record its run.
    async fn drain(&mut self) -> Result<()> {
        self.shared.shutdown.cancel();
        let drained = async {
            loop {
                tokio::select! {
                    biased;
                    worker = self.workers.join_next() => match worker {
                        Some(worker) => worker.map_err(crashed)?,
                        None => return Ok(()),
                    },
                    Some(service) = self.services.join_next() => service.map_err(crashed)??,
                }
            }
        };
        timeout(DRAIN_TIMEOUT, drained).await.unwrap_or_else(|_| {
            warn!("the last batch was not confirmed in time; the next run takes it up");
            Ok(())
        })
    }
}

fn crashed(error: JoinError) -> Error {
    Error::permanent(format!(
        "internal error: {error}. Nothing is lost; please report it"
    ))
}
