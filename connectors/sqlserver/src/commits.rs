//! Reads commits with their times, which a restore replaces although it uses their positions again.

use std::sync::atomic::{AtomicBool, Ordering};

use rowtide_core::{Feed, Point, Result, Witness};

use crate::decode::ServerTime;
use crate::errors::if_available;
use crate::pool::Pool;
use crate::statement::Statement;

#[derive(Default)]
pub struct Commits {
    /// The server has refused `sys.dm_tran_commit_table`. Asking again would fill its audit.
    hides_tracked: AtomicBool,
}

impl Commits {
    /// The last commit at or before each point. The points must be of one feed.
    pub async fn last(&self, pool: &Pool, points: &[Point]) -> Result<Vec<Option<Witness>>> {
        let mut found = vec![None; points.len()];
        let rows = match points.first().map(|point| point.feed()) {
            Some(Feed::Cdc) => pool.query_prepared(select(points)).await?,
            Some(Feed::Tracking) if !self.hides_tracked.load(Ordering::Relaxed) => {
                let rows = if_available(pool.query_prepared(select(points)).await)?;
                self.hides_tracked.store(rows.is_none(), Ordering::Relaxed);
                rows.unwrap_or_default()
            }
            _ => Vec::new(),
        };
        for mut row in rows {
            let index = row.get::<i32>()?.unsigned_abs() as usize;
            let commit = match points[0].feed() {
                Feed::Cdc => Point::Lsn(row.get()?),
                Feed::Tracking => Point::Version(row.get()?),
            };
            let time = row.optional::<ServerTime>()?;
            let time = time.map(|time| time.text()).unwrap_or_default();
            if let Some(witness) = found.get_mut(index) {
                *witness = Some(Witness { commit, time });
            }
        }
        Ok(found)
    }
}

/// Each branch is one seek in the index of the commits.
fn select(points: &[Point]) -> Statement {
    let mut statement = Statement::default();
    let branches = points.iter().enumerate().map(|(index, point)| {
        let (table, commit, time) = match point.feed() {
            Feed::Cdc => ("cdc.lsn_time_mapping", "start_lsn", "tran_end_time"),
            Feed::Tracking => ("sys.dm_tran_commit_table", "commit_ts", "commit_time"),
        };
        let point = statement.bind_point(*point);
        format!(
            "SELECT {index}, x.{commit}, x.{time} FROM (SELECT TOP (1) {commit}, {time} \
             FROM {table} WHERE {commit} <= {point} ORDER BY {commit} DESC) AS x"
        )
    });
    statement.text = branches.collect::<Vec<_>>().join(" UNION ALL ");
    statement
}
