//! The pipeline: one surveyor, a worker for each table, and one producer.
//!
//! It sees only the connectors' traits, and decides by tokio's clock and its [`Calendar`] alone.

mod bulletin;
pub mod checkpoint;
mod ledger;
mod owner;
pub mod producer;
mod progress;
pub mod reader;
mod running;
pub mod selection;
mod sharing;
#[cfg(test)]
mod simulation;
pub mod splitter;
pub mod status;
mod worker;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::future::{self, BoxFuture};
use rowtide_core::{
    Assignment, Entries, Error, Feed, ReadMode, Result, Sink, Source, StateStore, TableName,
    TablePattern,
};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::config::TableConfig;
use crate::pipeline::bulletin::Follower;
use crate::pipeline::producer::committer::{Producer, Queue};
use crate::pipeline::producer::topics::Destinations;
use crate::pipeline::reader::poller::{Catalog, SourcePoller, SourceState, SourceStates};
use crate::pipeline::selection::{Candidates, TableSelection, TopicOwners, omissions};
use crate::pipeline::status::{Service, StatusRegistry};
use crate::task::permits::Permits;
use crate::task::retry::Retry;
use owner::Owner;
use running::Running;

/// Without transactions, an earlier copy gets this long to land the batch that it had begun.
const HANDOVER_WAIT: Duration = Duration::from_secs(1);
/// A single run is a scheduled job, which must end.
pub const ONCE_TIMEOUT: Duration = Duration::from_secs(600);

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
        Retry::new(self.once.then_some(ONCE_TIMEOUT))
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
    pub status: StatusRegistry,
    pub calendar: Calendar,
}

/// What every worker uses.
struct Shared {
    source: Arc<dyn Source>,
    sink: Arc<dyn Sink>,
    settings: Settings,
    queue: Queue,
    source_states: SourceStates,
    messages: Follower<Entries>,
    status: StatusRegistry,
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
    term: Option<Arc<dyn Assignment>>,
}

impl Shared {
    fn clock_epoch(&self) -> u32 {
        checkpoint::requests::clock_epoch((self.calendar)())
    }
}

/// The source, as a start finds it.
struct Look {
    source_state: SourceState,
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
        self.status.verdict()?;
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
        let source_state = SourceState::take(&*self.source, &feeds(&self.settings.tables)).await?;
        Ok(Look {
            existing: self.source.table_names().await?,
            first_catalog: source_state.catalog.clone(),
            source_state,
        })
    }

    /// Wrong usage must not fence a copy that is doing its job. Also tells if any has run before.
    async fn check_usage(&self) -> Result<(Look, bool)> {
        let mut retry = self.settings.retry();
        let look = retry.first_contact(|| self.look()).await?;
        let glimpse = retry
            .first_contact(|| self.store.checkpoints(ReadMode::NoWait))
            .await?;
        let selection = select(
            &self.settings,
            &look.source_state.catalog,
            &look.existing,
            &glimpse,
        )?;
        let Settings {
            tables,
            control_table,
            ..
        } = &self.settings;
        for text in omissions::warnings(tables, &selection, &look.existing, control_table.as_ref())
        {
            warn!("{text}");
        }
        check_selection(&self.settings, &selection)?;
        if look.source_state.database.fork.is_none() {
            warn!(
                "the login cannot read sys.database_recovery_status, so a restore may go unnoticed"
            );
        }
        Ok((look, !glimpse.is_empty()))
    }

    fn retry_of(&self, service: Service) -> Retry {
        self.settings.retry().of(self.status.activity_of(service))
    }

    /// Runs the tables of `term`, or all without one.
    async fn start(
        &self,
        owner: Owner,
        Look {
            source_state,
            existing,
            first_catalog,
        }: Look,
        term: Option<Arc<dyn Assignment>>,
    ) -> Result<Running> {
        let Self {
            source,
            sink,
            store,
            settings,
            status,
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

        let selection = select(&settings, &source_state.catalog, &existing, &stored)?;
        let destinations = Destinations::new(
            &source_state.database.name,
            &settings.topic,
            &selection,
            &stored,
        );

        let feeds = feeds(&settings.tables);
        let (poller, source_states) =
            SourcePoller::new(source.clone(), feeds, status.clone(), source_state);
        let messages = owner.messages();
        let mut services = JoinSet::new();
        services.spawn(producer.run());
        services.spawn(owner.listen(retry));
        services.spawn(poller.run(settings.poll_interval, self.retry_of(Service::Source)));
        let shared = Shared {
            topics: TopicOwners::from_checkpoints(&selection, &stored),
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
            source_states,
            messages,
            status,
            calendar,
            term,
        };
        Ok(Running::new(
            shared,
            services,
            selection,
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
) -> Result<TableSelection> {
    let started = &selection::started_tables(stored);
    selection::select(
        &settings.tables,
        &Candidates {
            catalog,
            existing,
            started,
        },
    )
}

fn check_selection(settings: &Settings, selection: &TableSelection) -> Result<()> {
    for pattern in &settings.only {
        if pattern.select(selection.keys())?.is_empty() {
            return Err(Error::config(format!(
                "--table {pattern} is none of the config's tables"
            )));
        }
    }
    let is_unused =
        |entry: &&Arc<TableConfig>| !selection.values().any(|used| Arc::ptr_eq(used, entry));
    let unused = settings.tables.iter().filter(is_unused);
    let unused: Vec<_> = unused.map(|entry| entry.pattern().to_string()).collect();
    let complaint = format!(
        "no captured table matches {}. Check the pattern, that the login can see the tables, and \
         that capture is on for them (sys.sp_cdc_enable_db and sys.sp_cdc_enable_table, or ENABLE \
         CHANGE_TRACKING)",
        unused.join(" or ")
    );
    if selection.is_empty() {
        return Err(Error::permanent(complaint));
    }
    if !unused.is_empty() {
        warn!("{complaint}");
    }
    Ok(())
}
