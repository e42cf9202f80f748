//! Change Tracking's commit table: one row for each version.

use super::Store;
use crate::error::Result;

pub const CREATE: &str = "CREATE TABLE IF NOT EXISTS commits (version INTEGER PRIMARY KEY, time)";

pub fn record(store: &Store, version: i64, time: i64) -> Result<()> {
    store.execute(
        "INSERT INTO main.commits VALUES (?, ?)",
        &row![version, time],
    )
}

pub fn clear(store: &Store) -> Result<()> {
    store.run("DELETE FROM main.commits")
}

/// A query for the version and the time of each commit up to `last`.
pub fn until(last: i64) -> String {
    format!("(SELECT version AS c1, time AS c2 FROM main.commits WHERE version <= {last})")
}
