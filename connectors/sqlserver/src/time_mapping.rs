//! Marks the moment at which a read of a table ended, and finds a later place in the changes.
//!
//! The server takes a commit's time before it logs the commit. So a commit with a time after a clock
//! reading follows every commit that was visible at that reading. That is not so for an idle row of
//! `cdc.lsn_time_mapping`, whose `tran_id` is zero. It has the LSN that a scan of the log reached, and
//! the time at which that scan ended.

use rowtide_core::{Error, Feed, LoadEnd, Lsn, Point, Result};

use crate::catalog;
use crate::clock::local_time;
use crate::pool::Pool;
use crate::statement::Statement;

const IS_COMMIT: &str = "m.tran_id <> 0x00";

pub async fn mark_end(pool: &Pool, feed: Feed) -> Result<LoadEnd> {
    match feed {
        Feed::Cdc => local_time(pool).await.map(LoadEnd::Clock),
        Feed::Tracking => {
            let version = catalog::max_positions(pool, &[feed]).await?.of(feed);
            version
                .map(LoadEnd::Point)
                .ok_or_else(|| Error::stale("Change Tracking is off"))
        }
    }
}

/// Only a real commit counts. The statement reads the rows from `after` to that commit.
pub async fn first_commit_after(pool: &Pool, after: Lsn, clock: &str) -> Result<Option<Lsn>> {
    first_row_after(pool, after, clock, |_| IS_COMMIT.into()).await
}

/// An idle row counts too if the row before it is later than `clock`, since its scan then began
/// after `clock`.
pub async fn capture_past(pool: &Pool, after: Lsn, clock: &str) -> Result<Option<Lsn>> {
    let condition = |clock: &str| {
        format!(
            "({IS_COMMIT} OR (SELECT TOP (1) p.tran_end_time FROM cdc.lsn_time_mapping AS p \
             WHERE p.start_lsn < m.start_lsn ORDER BY p.start_lsn DESC) > {clock})"
        )
    };
    first_row_after(pool, after, clock, condition).await
}

/// Times in the future are ignored, because they were taken before the server's clock was set back.
async fn first_row_after(
    pool: &Pool,
    after: Lsn,
    clock: &str,
    condition: impl FnOnce(&str) -> String,
) -> Result<Option<Lsn>> {
    let mut statement = Statement::default();
    let after = statement.bind_point(Point::Lsn(after));
    let clock = format!("CAST({} AS datetime)", statement.bind(clock.to_owned()));
    let condition = condition(&clock);
    // The CASE keeps the server from seeking by time, which would read every idle row since `clock`.
    statement.text = format!(
        "SELECT TOP (1) m.start_lsn FROM cdc.lsn_time_mapping AS m WHERE m.start_lsn > {after} \
         AND CASE WHEN m.tran_end_time > {clock} AND m.tran_end_time <= GETDATE() AND {condition} \
         THEN 1 ELSE 0 END = 1 ORDER BY m.start_lsn"
    );
    pool.query_value(statement).await
}
