//! Finds the changed tables among many, with one statement for a few hundred of them.

use std::time::Duration;

use rowtide_core::{ChangeRange, Error, Feed, Result};
use tokio::time::timeout;

use crate::errors::if_available;
use crate::pool::Pool;
use crate::statement::Statement;
use crate::{cdc, tracking};

/// This stays well below the server's limit of 2,100 parameters, and is quick to compile.
const RANGES_PER_STATEMENT: usize = 250;

/// A schema lock on one table blocks the whole statement. The other tables must not wait for long.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// Says for each range whether it is known to have no changes.
pub async fn find_unchanged(pool: &Pool, ranges: &[ChangeRange]) -> Result<Vec<bool>> {
    let mut unchanged = vec![true; ranges.len()];
    let results = unchanged.chunks_mut(RANGES_PER_STATEMENT);
    for (ranges, unchanged) in ranges.chunks(RANGES_PER_STATEMENT).zip(results) {
        let result = timeout(PROBE_TIMEOUT, pool.query(select_changed(ranges))).await;
        let result = result.unwrap_or_else(|_| Err(Error::stale("the probe is blocked")));
        let Some(rows) = if_available(result)? else {
            // One table is gone, denied or locked. Each table's own read will show which.
            unchanged.fill(false);
            continue;
        };
        for mut row in rows {
            let index = row.get::<i32>()?.unsigned_abs() as usize;
            if let Some(unchanged) = unchanged.get_mut(index) {
                *unchanged = false;
            }
        }
    }
    Ok(unchanged)
}

/// Selects the index of each range that has a change.
fn select_changed(ranges: &[ChangeRange]) -> Statement {
    let mut statement = Statement::default();
    let branches = ranges.iter().enumerate().map(|(index, range)| {
        let changes = match range.after.feed() {
            Feed::Cdc => cdc::changes_in(&mut statement, range, ""),
            Feed::Tracking => tracking::changes_after(&mut statement, range),
        };
        format!("SELECT {index} WHERE EXISTS (SELECT 1 {changes})")
    });
    statement.text = branches.collect::<Vec<_>>().join(" UNION ALL ");
    statement
}
