//! How each table is doing, for `/readyz` and `/metrics`. Alerts depend on every name here.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use chrono::{DateTime, Utc};
use rowtide_core::TableName;
use rowtide_core::wait::Dependency;

use crate::config::warehouse::WarehouseTable;
use crate::config::{Config, HealthConfig};
use crate::http::{Metrics, Subject};
use crate::task::activity::{Activity, Stall};

#[derive(Clone)]
pub struct State {
    pub events: u64,
    pub rows: u64,
    pub unavailable: u64,
    /// `None` until the topic has been looked at.
    pub lag_offsets: Option<u64>,
    /// When the table last held everything that its topic did.
    pub current_at: Option<DateTime<Utc>>,
    pub activity: Activity,
    pub is_stopped: bool,
}

impl Default for State {
    fn default() -> Self {
        Self {
            events: 0,
            rows: 0,
            unavailable: 0,
            lag_offsets: None,
            current_at: None,
            activity: Activity::new(Dependency::Kafka),
            is_stopped: false,
        }
    }
}

/// One table's place on the board.
#[derive(Clone, Default)]
pub struct Tile(Arc<Mutex<State>>);

impl Tile {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Board {
    connector: String,
    config: HealthConfig,
    pub tiles: Vec<(TableName, Tile)>,
    /// The probe of the warehouse, which an idle table calls only once a minute.
    pub warehouse: Activity,
}

type ReadMode = fn(&State) -> Option<u64>;

#[rustfmt::skip]
const OF_EACH_TABLE: [(&str, &str, ReadMode); 7] = [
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

impl Board {
    pub fn new(config: &Config, tables: &[WarehouseTable]) -> Self {
        let tile = |table: &WarehouseTable| (table.destination.target.clone(), Tile::default());
        Self {
            connector: config.name.clone(),
            config: config.health.clone(),
            tiles: tables.iter().map(tile).collect(),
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

impl Subject for Board {
    fn problems(&self) -> Vec<String> {
        let problem = |(table, tile): &(TableName, Tile)| {
            let state = tile.state();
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
            .chain(self.tiles.iter().filter_map(problem))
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
        for (table, tile) in &self.tiles {
            if let Some(Stall { waits_for, .. }) = self.stall(&tile.state()) {
                let table = table.to_string();
                waits.sample(
                    &[("table", &table), ("dependency", waits_for.into())],
                    Some(1),
                );
            }
        }
        for (name, help, reading) in OF_EACH_TABLE {
            let mut family = metrics.family(name, help);
            for (table, tile) in &self.tiles {
                family.sample(&[("table", &table.to_string())], reading(&tile.state()));
            }
        }
    }
}
