//! Where the pipeline shows how it is doing, for its own supervisor and for health and metrics.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use rowtide_core::wait::Dependency;
use rowtide_core::{Error, Mode, Point, Result, TableName};
use tokio::sync::watch;

use crate::task::activity::{Activity, Progress};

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
    /// The brokers, which the monitor calls itself if the state is kept elsewhere.
    Kafka,
}

/// Counts start at zero when the process takes the table up.
#[derive(Clone, Debug, Default)]
pub struct TableStatus {
    pub mode: Mode,
    pub phase: Phase,
    pub activity: Activity,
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
pub struct PipelineStatus {
    /// The pipeline has taken the connector over, or has its share of the tables.
    pub has_started: bool,
    pub tables: BTreeMap<TableName, TableStatus>,
    pub services: BTreeMap<Service, Activity>,
}

#[derive(Clone, Default)]
pub struct StatusRegistry(watch::Sender<PipelineStatus>);

impl StatusRegistry {
    /// Holds every writer up for as long as it is kept.
    pub fn read(&self) -> watch::Ref<'_, PipelineStatus> {
        self.0.borrow()
    }

    pub(super) fn add(&self, table: TableName, mode: Mode) -> Gauge {
        let gauge = Gauge {
            status: self.clone(),
            table,
        };
        gauge.update(|state| state.mode = mode);
        gauge
    }

    pub(super) fn mark_started(&self) {
        self.0.send_modify(|state| state.has_started = true);
    }

    pub(super) fn remove(&self, table: &TableName) {
        self.0.send_modify(|state| drop(state.tables.remove(table)));
    }

    pub(super) fn clear(&self) {
        self.0.send_modify(|state| state.tables.clear());
    }

    /// Ends a term. Its tables stay, since their positions go on ageing while nobody has them.
    pub(super) fn pause(&self) {
        self.0.send_modify(|state| {
            state.has_started = false;
            for service in state.services.values() {
                service.note(Progress::Lasting);
                service.rest();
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

    pub fn activity_of(&self, service: Service) -> Activity {
        let mut activity = Activity::new(match service {
            Service::Source => Dependency::Source,
            _ => Dependency::Kafka,
        });
        self.0.send_modify(|state| {
            activity = state
                .services
                .entry(service)
                .or_insert(activity.clone())
                .clone();
        });
        activity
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
        // Tables start in the order of their names, so one that still runs is soonest found last.
        let any_runs = || {
            self.read()
                .tables
                .values()
                .rev()
                .any(|table| table.phase.is_running())
        };
        while any_runs() && changes.changed().await.is_ok() {}
    }
}

/// One table's place on the board.
#[derive(Clone)]
pub struct Gauge {
    status: StatusRegistry,
    table: TableName,
}

impl Gauge {
    pub fn activity(&self) -> Activity {
        let mut activity = Activity::default();
        self.update(|state| activity = state.activity.clone());
        activity
    }

    pub fn behind_since(&self) -> Option<DateTime<Utc>> {
        self.status.read().tables.get(&self.table)?.behind_since
    }

    pub fn update(&self, change: impl FnOnce(&mut TableStatus)) {
        // Only the end of a table's work is worth waking the supervisor for.
        self.status.0.send_if_modified(|state| {
            let table = state.tables.entry(self.table.clone()).or_default();
            change(table);
            !table.phase.is_running()
        });
    }
}
