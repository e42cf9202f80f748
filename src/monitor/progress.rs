//! How fast each table has gone of late.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rowtide_core::TableName;

use crate::pipeline::status::PipelineStatus;

pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
pub const SAMPLES: usize = 60;

#[derive(Default)]
pub struct Progress(BTreeMap<TableName, Track>);

#[derive(Default)]
struct Track {
    sampled_events: u64,
    /// Events a second, oldest first.
    rates: VecDeque<f64>,
}

impl Progress {
    /// Is called every [`SAMPLE_INTERVAL`].
    pub fn sample(&mut self, state: &PipelineStatus) {
        self.0.retain(|name, _| state.tables.contains_key(name));
        for (name, table) in &state.tables {
            let track = self.0.entry(name.clone()).or_default();
            let earlier = std::mem::replace(&mut track.sampled_events, table.events);
            if track.rates.len() == SAMPLES {
                track.rates.pop_front();
            }
            let added = table.events.saturating_sub(earlier);
            track
                .rates
                .push_back(added as f64 / SAMPLE_INTERVAL.as_secs_f64());
        }
    }

    /// Oldest first, with zeros for the time before the table started.
    pub fn rates(&self, table: &TableName) -> [f64; SAMPLES] {
        let mut rates = [0.0; SAMPLES];
        let known = self
            .0
            .get(table)
            .into_iter()
            .flat_map(|track| track.rates.iter().rev());
        for (rate, known) in rates.iter_mut().rev().zip(known) {
            *rate = *known;
        }
        rates
    }
}
