//! When each table last got anywhere, and how fast it has gone of late.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use chrono::{DateTime, Utc};
use rowtide_core::{Point, TableName};

use crate::pipeline::board::{Phase, State, TableState};

pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
pub const SAMPLES: usize = 60;

#[derive(Default)]
pub struct Progress(BTreeMap<TableName, Track>);

#[derive(Default)]
struct Track {
    place: Place,
    moved_at: Option<DateTime<Utc>>,
    sampled_events: u64,
    /// Events a second, oldest first.
    rates: VecDeque<f64>,
}

type Place = (Phase, Option<Point>, u64);

fn place(table: &TableState) -> Place {
    (table.phase, table.position, table.events)
}

impl Progress {
    pub fn note(&mut self, state: &State, now: DateTime<Utc>) {
        self.0.retain(|name, _| state.tables.contains_key(name));
        for (name, table) in &state.tables {
            let track = self.0.entry(name.clone()).or_default();
            if track.moved_at.is_none() || track.place != place(table) {
                (track.place, track.moved_at) = (place(table), Some(now));
            }
        }
    }

    /// Is called every [`SAMPLE_INTERVAL`].
    pub fn sample(&mut self, state: &State, now: DateTime<Utc>) {
        self.note(state, now);
        for track in self.0.values_mut() {
            let (.., events) = track.place;
            let added = events.saturating_sub(std::mem::replace(&mut track.sampled_events, events));
            if track.rates.len() == SAMPLES {
                track.rates.pop_front();
            }
            track
                .rates
                .push_back(added as f64 / SAMPLE_INTERVAL.as_secs_f64());
        }
    }

    pub fn moved_at(&self, table: &TableName) -> Option<DateTime<Utc>> {
        self.0.get(table)?.moved_at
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
