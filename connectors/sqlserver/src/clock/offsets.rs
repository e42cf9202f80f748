//! A time zone's offsets from UTC, as the server's `AT TIME ZONE` gives them.
//!
//! Converting each row on the server would cost more than reading it. So the offsets are read for
//! whole periods, each when a time first falls into it, and times are converted here.

use std::collections::{BTreeMap, BTreeSet};

use rowtide_core::Result;

use super::{DAY_MS, MINUTE_MS, from_unix_minutes, unix_minutes};
use crate::pool::Pool;
use crate::statement::Statement;

/// A period has this many days, and a day this many quarters of an hour, on which clocks change.
const STEPS: i64 = 96;
const PERIOD_MS: i64 = STEPS * DAY_MS;

/// The instants at which the zone's clocks show some time.
#[derive(Debug, PartialEq)]
pub enum Instants {
    One(i64),
    /// The clocks showed it twice, because they went back at the instant `change`.
    Two {
        first: i64,
        second: i64,
        change: i64,
    },
}

/// All times are in milliseconds since 1970.
#[derive(Default)]
pub struct Offsets {
    /// The offset from each instant on.
    since: BTreeMap<i64, i64>,
    periods: BTreeSet<i64>,
}

impl Offsets {
    /// Reads what [`Self::instants`] needs for this local time, unless that is known.
    pub async fn cover(&mut self, pool: &Pool, zone: &str, local: i64) -> Result<()> {
        for period in [local - DAY_MS, local + DAY_MS].map(|at| at.div_euclid(PERIOD_MS)) {
            if !self.periods.contains(&period) {
                self.read_period(pool, zone, period * PERIOD_MS).await?;
                self.periods.insert(period);
            }
        }
        Ok(())
    }

    async fn read_period(&mut self, pool: &Pool, zone: &str, start: i64) -> Result<()> {
        let days = sample(pool, zone, start, DAY_MS).await?;
        let mut samples = Vec::from_iter(days.first().copied());
        for pair in days.windows(2).filter(|pair| pair[0].1 != pair[1].1) {
            samples.extend(sample(pool, zone, pair[0].0, DAY_MS / STEPS).await?);
        }
        samples.dedup_by_key(|(_, offset)| *offset);
        self.since.extend(samples);
        Ok(())
    }

    fn at(&self, instant: i64) -> i64 {
        let latest = self.since.range(..=instant).next_back();
        latest.map_or(0, |(_, offset)| *offset)
    }

    /// A time that the clocks skipped can only come from a clock that had not yet moved.
    pub fn instants(&self, local: i64) -> Instants {
        let before = self.at(local - DAY_MS);
        let mut nearby = self.since.range(local - DAY_MS..=local + DAY_MS);
        let Some((&change, &after)) = nearby.find(|(_, offset)| **offset != before) else {
            return Instants::One(local - before);
        };
        let (first, second) = (local - before, local - after);
        match (first < change, second >= change) {
            (true, true) => Instants::Two {
                first,
                second,
                change,
            },
            (false, true) => Instants::One(second),
            (_, false) => Instants::One(first),
        }
    }
}

/// Returns evenly spaced instants, each with its offset. The statement reads no table.
async fn sample(pool: &Pool, zone: &str, start: i64, step: i64) -> Result<Vec<(i64, i64)>> {
    let mut statement = Statement::default();
    let [first, minutes] = [start, step].map(|ms| statement.bind(unix_minutes(ms)));
    let zone = statement.bind(zone.to_owned());
    let instant = from_unix_minutes(&format!("{first} + {minutes} * n.i"));
    let numbers = Vec::from_iter((0..=STEPS).map(|i| format!("({i})")));
    statement.text = format!(
        "SELECT DATEPART(TZOFFSET, TODATETIMEOFFSET({instant}, 0) AT TIME ZONE {zone}) \
         FROM (VALUES {}) AS n (i) ORDER BY n.i",
        numbers.join(", ")
    );
    let rows = pool.query(statement).await?.into_iter().zip(0..);
    rows.map(|(mut row, i)| Ok((start + i * step, i64::from(row.get::<i32>()?) * MINUTE_MS)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hour_that_the_clocks_repeat_has_two_instants() {
        const HOUR: i64 = 60 * MINUTE_MS;
        let (spring, autumn) = (10 * DAY_MS, 20 * DAY_MS);
        let offsets = Offsets {
            since: [(0, HOUR), (spring, 2 * HOUR), (autumn, HOUR)].into(),
            ..Offsets::default()
        };
        let twice = Instants::Two {
            first: autumn - HOUR,
            second: autumn,
            change: autumn,
        };

        for (local, expected) in [
            (spring + HOUR - 1, Instants::One(spring - 1)),
            (spring + HOUR, Instants::One(spring)),
            (spring + 2 * HOUR, Instants::One(spring)),
            (autumn + HOUR - 1, Instants::One(autumn - HOUR - 1)),
            (autumn + HOUR, twice),
            (autumn + 2 * HOUR, Instants::One(autumn + HOUR)),
        ] {
            assert_eq!(offsets.instants(local), expected, "{local}");
        }
    }
}
