//! Turns the server's local times into UTC. CDC records a commit's time with no offset.
//!
//! Invariant: where the server's zone is known, a commit gets its right time or none. What the
//! server says about the zone is kept, so a steady stream of changes sends no query from here.

mod offsets;
mod repeated_hour;
mod server_clock;
mod zone;

pub use server_clock::{Clock, commit_times_in_utc, local_time};

const MINUTE_MS: i64 = 60_000;
const DAY_MS: i64 = 1440 * MINUTE_MS;

/// T-SQL for the time that is this many minutes after the start of 1970.
fn from_unix_minutes(minutes: &str) -> String {
    format!("DATEADD(minute, {minutes}, CAST('19700101' AS datetime))")
}

/// An `int` holds the minutes of the next four thousand years.
fn unix_minutes(ms: i64) -> i32 {
    i32::try_from(ms.div_euclid(MINUTE_MS)).unwrap_or(i32::MAX)
}
