//! How each table is doing, for `/readyz` and `/metrics`. Alerts depend on every name here.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use chrono::{DateTime, Utc};
use rowtide_core::TableName;

use crate::http::{Metrics, Subject};

#[derive(Clone, Default)]
pub struct State {
    pub events: u64,
    pub rows: u64,
    pub unavailable: u64,
    pub errors: u64,
    /// `None` until the topic has been looked at.
    pub lag_offsets: Option<u64>,
    /// When the table last held everything that its topic did.
    pub current_at: Option<DateTime<Utc>>,
    /// The error that is being retried, or that stopped the table.
    pub trouble: Option<String>,
    pub is_stopped: bool,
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
    pub connector: String,
    pub tiles: Vec<(TableName, Tile)>,
}

type Reading = fn(&State) -> Option<u64>;

#[rustfmt::skip]
const OF_EACH_TABLE: [(&str, &str, Reading); 7] = [
    ("warehouse_events_total", "Events applied.", |s| Some(s.events)),
    ("warehouse_rows_total", "Rows inserted, updated or deleted.", |s| Some(s.rows)),
    ("warehouse_unavailable_values_total", "Values that events lacked, written as NULL.", |s| Some(s.unavailable)),
    ("warehouse_errors_total", "Faults, retried or not.", |s| Some(s.errors)),
    ("warehouse_stopped", "1 if the table needs an operator.", |s| Some(s.is_stopped.into())),
    ("warehouse_lag_offsets", "Offsets that were not applied at the last look.", |s| s.lag_offsets),
    ("warehouse_current_timestamp_seconds", "When the table last held all that its topic did.", |s| {
        s.current_at?.timestamp().try_into().ok()
    }),
];

impl Subject for Board {
    fn problems(&self) -> Vec<String> {
        let problem = |(table, tile): &(TableName, Tile)| {
            let state = tile.state();
            match (&state.trouble, state.is_stopped) {
                (Some(trouble), true) => Some(format!("{table} stopped: {trouble}")),
                (Some(trouble), false) => Some(format!("{table}: {trouble}")),
                (None, _) => state
                    .lag_offsets
                    .is_none()
                    .then(|| format!("{table} is starting")),
            }
        };
        self.tiles.iter().filter_map(problem).collect()
    }

    fn measure(&self, metrics: &mut Metrics) {
        let metrics = metrics.of_connector(&self.connector);
        let mut ready = metrics.family("warehouse_ready", "1 if /readyz answers 200.");
        ready.sample(&[], Some(u8::from(self.problems().is_empty())));
        for (name, help, reading) in OF_EACH_TABLE {
            let mut family = metrics.family(name, help);
            for (table, tile) in &self.tiles {
                family.sample(&[("table", &table.to_string())], reading(&tile.state()));
            }
        }
    }
}
