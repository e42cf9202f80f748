//! Where the pipeline shows how it is doing, for its own supervisor and for health and metrics.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use rowtide_core::{Error, Mode, Point, Result, TableName};
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Starting,
    /// Capture has not reached the table yet.
    Waiting,
    Loading,
    Streaming,
    Stopped,
    /// It reached the goal of a single run, or drained.
    Finished,
}

impl Phase {
    pub fn is_running(self) -> bool {
        !matches!(self, Self::Stopped | Self::Finished)
    }
}

/// What all tables depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Source,
    Producer,
    StateStore,
}

#[derive(Clone, Debug, Default)]
pub struct Health {
    /// The error that is being retried or has stopped a table, and when the failures began.
    pub trouble: Option<(String, DateTime<Utc>)>,
    pub errors: u64,
}

impl Health {
    pub fn report(&mut self, error: Option<&Error>) {
        let since = self
            .trouble
            .take()
            .map_or_else(Utc::now, |(_, since)| since);
        self.trouble = error.map(|error| (error.message.clone(), since));
        self.errors += u64::from(error.is_some());
    }
}

/// Counts start at zero when the process takes the table up.
#[derive(Clone, Debug, Default)]
pub struct TableState {
    pub mode: Mode,
    pub phase: Phase,
    pub health: Health,
    pub position: Option<Point>,
    /// Every change captured before this time is published. `None` while none is waiting.
    pub behind_since: Option<DateTime<Utc>>,
    /// Committed events, tombstones aside.
    pub events: u64,
    /// Committed keys and values, before compression.
    pub bytes: u64,
    /// The rows loaded so far, and the server's estimate of all.
    pub load: Option<(u64, u64)>,
    /// Values in which U+FFFD stands, perhaps for an unpaired surrogate.
    pub replaced_values: u64,
}

#[derive(Clone, Debug, Default)]
pub struct State {
    /// The pipeline has taken the connector over, or has its share of the tables.
    pub has_started: bool,
    pub tables: BTreeMap<TableName, TableState>,
    pub services: BTreeMap<Service, Health>,
}

#[derive(Clone, Default)]
pub struct Board(watch::Sender<State>);

impl Board {
    /// Holds every writer up for as long as it is kept.
    pub fn read(&self) -> watch::Ref<'_, State> {
        self.0.borrow()
    }

    pub(super) fn add(&self, table: TableName, mode: Mode) -> Gauge {
        let gauge = Gauge {
            board: self.clone(),
            table,
        };
        gauge.update(|state| state.mode = mode);
        gauge
    }

    pub(super) fn mark_started(&self) {
        self.0.send_modify(|state| state.has_started = true);
    }

    pub(super) fn clear(&self) {
        self.0.send_modify(|state| state.tables.clear());
    }

    /// Ends a term. Its tables stay, since their positions go on ageing while nobody has them.
    pub(super) fn pause(&self) {
        self.0.send_modify(|state| {
            state.has_started = false;
            for service in state.services.values_mut() {
                service.report(None);
            }
        });
    }

    /// Fails if any table has stopped.
    pub(super) fn verdict(&self) -> Result<()> {
        match (
            self.count(|phase| phase == Phase::Stopped),
            self.count(|_| true),
        ) {
            (0, _) => Ok(()),
            (stopped, all) => Err(Error::permanent(format!(
                "{stopped} of {all} tables stopped"
            ))),
        }
    }

    pub(super) fn report(&self, service: Service, error: Option<&Error>) {
        self.0
            .send_modify(|state| state.services.entry(service).or_default().report(error));
    }

    pub(super) fn count(&self, is_counted: impl Fn(Phase) -> bool) -> usize {
        self.read()
            .tables
            .values()
            .filter(|table| is_counted(table.phase))
            .count()
    }

    pub(super) async fn none_running(&self) {
        let mut changes = self.0.subscribe();
        while self.count(Phase::is_running) > 0 && changes.changed().await.is_ok() {}
    }
}

/// One table's place on the board.
#[derive(Clone)]
pub struct Gauge {
    board: Board,
    table: TableName,
}

impl Gauge {
    pub fn behind_since(&self) -> Option<DateTime<Utc>> {
        self.board.read().tables.get(&self.table)?.behind_since
    }

    pub fn update(&self, change: impl FnOnce(&mut TableState)) {
        // Only the end of a table's work is worth waking the supervisor for.
        self.board.0.send_if_modified(|state| {
            let table = state.tables.entry(self.table.clone()).or_default();
            change(table);
            !table.phase.is_running()
        });
    }
}
