//! Finds the changed tables among many, with one statement for a few hundred of them.

use std::time::Duration;

use rowtide_core::{ChangeRange, Error, ErrorKind, Feed, Result};
use tokio::time::timeout;

use crate::pool::Pool;
use crate::statement::Statement;
use crate::{cdc, tracking};

/// Well inside the server's 2,100 parameters, and quick to compile.
const WATCHES_PER_STATEMENT: usize = 250;

/// A schema lock on one table blocks the whole probe, which must not hold up the others for long.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn quiet(pool: &Pool, watches: &[ChangeRange]) -> Result<Vec<bool>> {
    let mut quiet = vec![true; watches.len()];
    let answers = quiet.chunks_mut(WATCHES_PER_STATEMENT);
    for (watches, quiet) in watches.chunks(WATCHES_PER_STATEMENT).zip(answers) {
        let answer = timeout(PROBE_TIMEOUT, pool.lookup(changed(watches))).await;
        match answer.unwrap_or_else(|_| Err(Error::stale("the probe is blocked"))) {
            Ok(rows) => {
                for mut row in rows {
                    if let Some(quiet) = quiet.get_mut(row.get::<i32>()?.unsigned_abs() as usize) {
                        *quiet = false;
                    }
                }
            }
            // One table is gone, denied or locked. Each table's own read will show which.
            Err(error) if matches!(error.kind, ErrorKind::Stale | ErrorKind::Permanent) => {
                quiet.fill(false);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(quiet)
}

/// Selects the index of each watch that has a change.
fn changed(watches: &[ChangeRange]) -> Statement {
    let mut statement = Statement::default();
    let branches = watches.iter().enumerate().map(|(index, watch)| {
        let changes = match watch.after.feed() {
            Feed::Cdc => cdc::changes_in(&mut statement, watch, ""),
            Feed::Tracking => tracking::changes_after(&mut statement, watch),
        };
        format!("SELECT {index} WHERE EXISTS (SELECT 1 {changes})")
    });
    statement.text = branches.collect::<Vec<_>>().join(" UNION ALL ");
    statement
}
