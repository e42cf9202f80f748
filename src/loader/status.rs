//! Each table's status, for `/readyz` and `/metrics`. Users' alerts depend on the metrics' names.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use chrono::{DateTime, Utc};
use rowtide_core::wait::Dependency;
use rowtide_core::{Error, TableName};

use crate::config::{Config, HealthConfig};
use crate::http::{Metrics, Monitored};
use crate::task::activity::{Activity, Stall};

#[derive(Default)]
pub struct State {
    pub events: u64,
    pub rows: u64,
    pub unavailable: u64,
    pub replaced: u64,
    /// This is `None` until the topic's offsets have been read.
    pub lag_offsets: Option<u64>,
    /// When the table last held everything that its topic did.
    pub current_at: Option<DateTime<Utc>>,
    pub activity: Activity,
    pub is_stopped: bool,
    /// Why its topic lacks rows or changes of the source.
    pub shortfall: Option<String>,
}

/// One table's state, which its task writes and the HTTP server reads.
#[derive(Clone)]
pub struct TableStatus(Arc<Mutex<State>>);

impl TableStatus {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(State {
            activity: Activity::new(Dependency::Kafka),
            ..State::default()
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    pub fn stop(&self, error: &Error) {
        let mut state = self.state();
        state.activity.fail(error);
        state.is_stopped = true;
    }

    pub fn report_lag(&self, offsets: &[i64], ends: &[i64], asked_at: DateTime<Utc>) {
        let lag = ends.iter().sum::<i64>() - offsets.iter().sum::<i64>();
        let mut state = self.state();
        state.lag_offsets = Some(lag.max(0).unsigned_abs());
        if lag <= 0 {
            state.current_at = Some(asked_at);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct StatusRegistry {
    connector: String,
    config: HealthConfig,
    tables: Mutex<Vec<(TableName, TableStatus)>>,
    /// What the loader waits for before it knows its tables.
    waiting: Mutex<Vec<String>>,
    /// The activity of the warehouse's probe. Without the probe an outage would show late, because
    /// an idle table calls the warehouse only once a minute.
    pub warehouse: Activity,
}

type ReadMetric = fn(&State) -> Option<u64>;

#[rustfmt::skip]
const TABLE_METRICS: [(&str, &str, ReadMetric); 8] = [
    ("warehouse_events_total", "Events applied.", |s| Some(s.events)),
    ("warehouse_rows_total", "Rows inserted, updated or deleted.", |s| Some(s.rows)),
    ("warehouse_unavailable_values_total", "Values that events lacked, written as NULL.", |s| Some(s.unavailable)),
    ("warehouse_replaced_values_total", "Values whose NUL characters were replaced.", |s| Some(s.replaced)),
    ("warehouse_errors_total", "Faults, retried or not.", |s| Some(s.activity.errors())),
    ("warehouse_stopped", "1 if the table needs an operator.", |s| Some(s.is_stopped.into())),
    ("warehouse_lag_offsets", "Offsets that were not applied at the last look.", |s| s.lag_offsets),
    ("warehouse_current_timestamp_seconds", "When the table last held all that its topic did.", |s| {
        s.current_at?.timestamp().try_into().ok()
    }),
];

impl StatusRegistry {
    pub fn new(config: &Config) -> Self {
        Self {
            connector: config.name.clone(),
            config: config.health.clone(),
            tables: Mutex::default(),
            waiting: Mutex::new(vec!["the loader is starting".into()]),
            warehouse: Activity::new(Dependency::Warehouse),
        }
    }

    /// Returns the target's status, which is new unless it has one.
    pub fn add(&self, target: TableName) -> TableStatus {
        let mut tables = lock(&self.tables);
        let known = tables.iter().find(|(name, _)| *name == target);
        known.map(|(_, status)| status.clone()).unwrap_or_else(|| {
            let status = TableStatus::new();
            tables.push((target, status.clone()));
            status
        })
    }

    pub fn targets(&self) -> Vec<TableName> {
        lock(&self.tables)
            .iter()
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn set_waiting(&self, causes: Vec<String>) {
        *lock(&self.waiting) = causes;
    }

    fn outage(&self) -> Option<Stall> {
        self.warehouse.stall(self.config.server_stall_after())
    }

    fn stall(&self, state: &State) -> Option<Stall> {
        let stall = state.activity.stall(self.config.stall_after());
        stall.filter(|_| !state.is_stopped)
    }
}

impl Monitored for StatusRegistry {
    fn problems(&self) -> Vec<String> {
        let problem = |(table, status): &(TableName, TableStatus)| {
            let state = status.state();
            match (self.stall(&state), state.activity.error()) {
                (Some(stall), _) => Some(format!("{table} is stalled: {stall}")),
                (_, Some(error)) if state.is_stopped => Some(format!("{table} stopped: {error}")),
                _ if let Some(cause) = &state.shortfall => {
                    Some(format!("{table} gets no changes: {cause}"))
                }
                _ if state.lag_offsets.is_some() => None,
                (_, Some(error)) => Some(format!("{table} is starting: {error}")),
                (_, None) => Some(format!("{table} is starting")),
            }
        };
        let outage = self.outage().map(|stall| format!("warehouse: {stall}"));
        outage
            .into_iter()
            .chain(lock(&self.waiting).clone())
            .chain(lock(&self.tables).iter().filter_map(problem))
            .collect()
    }

    fn measure(&self, metrics: &mut Metrics) {
        let metrics = metrics.of_connector(&self.connector);
        let mut ready = metrics.family("warehouse_ready", "1 if /readyz answers 200.");
        ready.sample(&[], Some(u8::from(self.problems().is_empty())));
        let mut up = metrics.family("warehouse_up", "0 while the warehouse does not answer.");
        up.sample(&[], Some(u8::from(self.outage().is_none())));
        let tables = lock(&self.tables).clone();
        let help = "1 for what a stalled table waits for.";
        let mut waits = metrics.family("warehouse_waits_for", help);
        for (table, status) in &tables {
            if let Some(Stall { waits_for, .. }) = self.stall(&status.state()) {
                let table = table.to_string();
                waits.sample(
                    &[("table", &table), ("dependency", waits_for.into())],
                    Some(1),
                );
            }
        }
        for (name, help, read) in TABLE_METRICS {
            let mut family = metrics.family(name, help);
            for (table, status) in &tables {
                family.sample(&[("table", &table.to_string())], read(&status.state()));
            }
        }
    }
}
