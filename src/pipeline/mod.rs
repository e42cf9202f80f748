//! The pipeline: one surveyor, a worker for each table, and one producer.
//!
//! It sees only the connectors' traits, and decides by tokio's clock and its [`Calendar`] alone.

pub mod activity;
pub mod adoption;
pub mod board;
mod bulletin;
mod ledger;
pub mod omissions;
mod owner;
pub mod permits;
pub mod plan;
mod producer;
mod progress;
pub mod requests;
pub mod retry;
pub mod roster;
mod running;
pub mod shape;
mod sharing;
#[cfg(test)]
mod simulation;
pub mod splitter;
pub mod survey;
mod worker;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::future::{self, BoxFuture};
use rowtide_core::{
    Entries, Error, Feed, Reading, Result, Sink, Source, StateStore, TableName, TablePattern, Term,
};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::config::TableConfig;
use adoption::Destinations;
use board::{Board, Service};
use bulletin::Follower;
use owner::Owner;
use permits::Permits;
use producer::{Producer, Queue};
use retry::Retry;
use roster::{Candidates, Roster, TopicOwners};
use running::Running;
use survey::{Catalog, Survey, Surveyor, Surveys};

/// Without transactions, an earlier copy gets this long to land the batch that it had begun.
const HANDOVER_WAIT: Duration = Duration::from_secs(1);
/// A single run is a scheduled job, which must end.
pub const ONCE_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Settings {
    pub tables: Vec<Arc<TableConfig>>,
    /// Runs only these of the configured tables, unless it is empty.
    pub only: Vec<TablePattern>,
    /// The control table, if it is in the source's database.
    pub control_table: Option<TableName>,
    pub once: bool,
    /// Fails if the capture job has stalled. A single run asks before it calls a table caught up.
    pub capture_check: Option<future::Shared<BoxFuture<'static, Result<()>>>>,
    /// Goes on when every table has stopped, so that its health can be seen.
    pub is_watched: bool,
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

/// Tells the date and time.
pub type Calendar = Arc<dyn Fn() -> DateTime<Utc> + Send + Sync>;

#[derive(Clone)]
pub struct Pipeline {
    pub source: Arc<dyn Source>,
    pub sink: Arc<dyn Sink>,
    pub store: Arc<dyn StateStore>,
    pub settings: Settings,
    pub board: Board,
    pub calendar: Calendar,
}

/// What every worker uses.
struct Shared {
    source: Arc<dyn Source>,
    sink: Arc<dyn Sink>,
    settings: Settings,
    queue: Queue,
    surveys: Surveys,
    messages: Follower<Entries>,
    board: Board,
    calendar: Calendar,
    topics: TopicOwners,
    destinations: Destinations,
    /// For tables that cannot publish before their topics and schemas are ready.
    preparations: Permits,
    /// For tables that go on publishing while theirs are inspected again.
    inspections: Arc<Semaphore>,
    /// Turns bound both the connections in use and the batches in memory.
    turns: Permits,
    /// One at a time, for the memory that a sweep's sort takes.
    sweeps: Permits,
    /// One at a time, since such a load cannot give up its turn before its end.
    keyless_loads: Permits,
    shutdown: CancellationToken,
    /// `None` unless several processes share the tables.
    term: Option<Arc<dyn Term>>,
}

impl Shared {
    fn clock_epoch(&self) -> u32 {
        requests::clock_epoch((self.calendar)())
    }
}

/// The source, as a start finds it.
struct Look {
    survey: Survey,
    existing: Vec<TableName>,
    /// The catalog as this process first saw it. Capture that it lacks began under its eyes.
    first_catalog: Arc<Catalog>,
}

impl Pipeline {
    /// Runs until `shutdown`, or, unless it is watched, until no table is left running. It fails
    /// if any table stopped.
    pub async fn run(self, shutdown: CancellationToken) -> Result<()> {
        let interrupted = match self.settings.once {
            true => Err(Error::permanent(
                "interrupted before every table had caught up",
            )),
            false => Ok(()),
        };
        let Some(running) = shutdown.run_until_cancelled(self.take_over()).await else {
            return interrupted;
        };
        let mut running = running?;
        let ended = shutdown
            .run_until_cancelled(running.supervise())
            .await
            .transpose()?;
        running.drain().await?;
        self.board.verdict()?;
        ended.map_or(interrupted, Ok)
    }

    async fn take_over(&self) -> Result<Running> {
        let (look, has_run) = self.check_usage().await?;
        let (mut retry, owner) = (self.settings.retry(), Owner::new(self.store.clone()));
        retry.first_contact(|| self.store.create()).await?;
        retry.first_contact(|| owner.claim()).await?;
        if !self.settings.exactly_once && has_run {
            sleep(HANDOVER_WAIT).await;
        }
        self.start(owner, look, None).await
    }

    async fn look(&self) -> Result<Look> {
        let survey = Survey::take(&*self.source, &feeds(&self.settings.tables)).await?;
        Ok(Look {
            existing: self.source.table_names().await?,
            first_catalog: survey.catalog.clone(),
            survey,
        })
    }

    /// Wrong usage must not fence a copy that is doing its job. Also tells if any has run before.
    async fn check_usage(&self) -> Result<(Look, bool)> {
        let mut retry = self.settings.retry();
        let look = retry.first_contact(|| self.look()).await?;
        let glimpse = retry
            .first_contact(|| self.store.checkpoints(Reading::Glance))
            .await?;
        let roster = select(
            &self.settings,
            &look.survey.catalog,
            &look.existing,
            &glimpse,
        )?;
        let Settings {
            tables,
            control_table,
            ..
        } = &self.settings;
        for text in omissions::warnings(tables, &roster, &look.existing, control_table.as_ref()) {
            warn!("{text}");
        }
        check_selection(&self.settings, &roster)?;
        if look.survey.database.fork.is_none() {
            warn!(
                "the login cannot read sys.database_recovery_status, so a restore may go unnoticed"
            );
        }
        Ok((look, !glimpse.is_empty()))
    }

    fn retry_of(&self, service: Service) -> Retry {
        self.settings.retry().of(self.board.activity_of(service))
    }

    /// Runs the tables of `term`, or all without one.
    async fn start(
        &self,
        owner: Owner,
        Look {
            survey,
            existing,
            first_catalog,
        }: Look,
        term: Option<Arc<dyn Term>>,
    ) -> Result<Running> {
        let Self {
            source,
            sink,
            store,
            settings,
            board,
            calendar,
        } = self.clone();
        let (mut producer, queue) = Producer::new(
            sink.clone(),
            store,
            owner.clone(),
            self.retry_of(Service::Producer),
            &settings,
        );
        let stored = producer.open().await?;
        let mut retry = self.retry_of(Service::StateStore);
        retry.persist(|| owner.deliver()).await?;

        let roster = select(&settings, &survey.catalog, &existing, &stored)?;
        let destinations =
            Destinations::new(&survey.database.name, &settings.topic, &roster, &stored);

        let feeds = feeds(&settings.tables);
        let (surveyor, surveys) = Surveyor::new(source.clone(), feeds, board.clone(), survey);
        let messages = owner.messages();
        let mut services = JoinSet::new();
        services.spawn(producer.run());
        services.spawn(owner.listen(retry));
        services.spawn(surveyor.run(settings.poll_interval, self.retry_of(Service::Source)));
        let shared = Shared {
            topics: TopicOwners::from_checkpoints(&roster, &stored),
            destinations,
            preparations: Permits::new(settings.readers),
            inspections: Arc::new(Semaphore::new(settings.readers)),
            turns: Permits::new(settings.readers),
            sweeps: Permits::new(1),
            keyless_loads: Permits::new(1),
            shutdown: CancellationToken::new(),
            source,
            sink,
            settings,
            queue,
            surveys,
            messages,
            board,
            calendar,
            term,
        };
        Ok(Running::new(
            shared,
            services,
            roster,
            existing,
            first_catalog,
            stored,
        ))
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
