//! Finds where a load's overlap with the changes ends.

use rowtide_core::{Error, Feed, LoadEnd, Lsn, Point, Result};

use crate::catalog;
use crate::clock::local_time;
use crate::pool::Pool;
use crate::statement::Statement;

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

/// The server takes a commit's time before it logs the commit. So a commit with a time after
/// `clock` follows every commit that was visible at `clock`. Times in the future are ignored,
/// because they were taken before the server's clock was set back.
pub async fn first_commit_after(pool: &Pool, after: Lsn, clock: &str) -> Result<Option<Lsn>> {
    let mut statement = Statement::default();
    let after = statement.bind_point(Point::Lsn(after));
    let clock = statement.bind(clock.to_owned());
    statement.text = format!(
        "SELECT MIN(start_lsn) FROM cdc.lsn_time_mapping WHERE start_lsn > {after} \
         AND tran_end_time > CAST({clock} AS datetime) AND tran_end_time <= GETDATE()"
    );
    pool.query_one(statement).await?.optional()
}
