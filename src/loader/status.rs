//! Each table's status, for `/readyz` and `/metrics`. Users' alerts depend on the metrics' names.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use chrono::{DateTime, Utc};
use rowtide_core::TableName;
use rowtide_core::wait::Dependency;

use crate::config::warehouse::WarehouseTable;
use crate::config::{Config, HealthConfig};
use crate::http::{Metrics, Monitored};
use crate::task::activity::{Activity, Stall};

#[derive(Default)]
pub struct State {
    pub events: u64,
    pub rows: u64,
    pub unavailable: u64,
    /// This is `None` until the topic's offsets have been read.
    pub lag_offsets: Option<u64>,
    /// When the table last held everything that its topic did.
    pub current_at: Option<DateTime<Utc>>,
    pub activity: Activity,
    pub is_stopped: bool,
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
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct StatusRegistry {
    connector: String,
    config: HealthConfig,
    pub tables: Vec<(TableName, TableStatus)>,
    /// The activity of the warehouse's probe. Without the probe an outage would show late, because
    /// an idle table calls the warehouse only once a minute.
    pub warehouse: Activity,
}

type ReadMetric = fn(&State) -> Option<u64>;

#[rustfmt::skip]
const TABLE_METRICS: [(&str, &str, ReadMetric); 7] = [
    ("warehouse_events_total", "Events applied.", |s| Some(s.events)),
    ("warehouse_rows_total", "Rows inserted, updated or deleted.", |s| Some(s.rows)),
    ("warehouse_unavailable_values_total", "Values that events lacked, written as NULL.", |s| Some(s.unavailable)),
    ("warehouse_errors_total", "Faults, retried or not.", |s| Some(s.activity.errors())),
    ("warehouse_stopped", "1 if the table needs an operator.", |s| Some(s.is_stopped.into())),
    ("warehouse_lag_offsets", "Offsets that were not applied at the last look.", |s| s.lag_offsets),
    ("warehouse_current_timestamp_seconds", "When the table last held all that its topic did.", |s| {
        s.current_at?.timestamp().try_into().ok()
    }),
];

impl StatusRegistry {
    pub fn new(config: &Config, tables: &[WarehouseTable]) -> Self {
        let status =
            |table: &WarehouseTable| (table.destination.target.clone(), TableStatus::new());
        Self {
            connector: config.name.clone(),
            config: config.health.clone(),
            tables: tables.iter().map(status).collect(),
            warehouse: Activity::new(Dependency::Warehouse),
        }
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
                _ if state.lag_offsets.is_some() => None,
                (_, Some(error)) => Some(format!("{table} is starting: {error}")),
                (_, None) => Some(format!("{table} is starting")),
            }
        };
        let outage = self.outage().map(|stall| format!("warehouse: {stall}"));
        outage
            .into_iter()
            .chain(self.tables.iter().filter_map(problem))
            .collect()
    }

    fn measure(&self, metrics: &mut Metrics) {
        let metrics = metrics.of_connector(&self.connector);
        let mut ready = metrics.family("warehouse_ready", "1 if /readyz answers 200.");
        ready.sample(&[], Some(u8::from(self.problems().is_empty())));
        let mut up = metrics.family("warehouse_up", "0 while the warehouse does not answer.");
        up.sample(&[], Some(u8::from(self.outage().is_none())));
        let help = "1 for what a stalled table waits for.";
        let mut waits = metrics.family("warehouse_waits_for", help);
        for (table, status) in &self.tables {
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
            for (table, status) in &self.tables {
                family.sample(&[("table", &table.to_string())], read(&status.state()));
            }
        }
    }
}
