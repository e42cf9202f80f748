//! Finds where the clocks went back, among the commits of the hour that they showed twice.
//!
//! Commit times rise with LSNs, apart from small steps back. So the second pass through the hour
//! begins at the first commit that is minutes earlier than one before it. Both statements read only
//! that hour of `cdc.lsn_time_mapping`, which has an index on `tran_end_time`.

use std::ops::Range;

use rowtide_core::{Lsn, Point, Result};

use super::{from_unix_minutes, unix_minutes};
use crate::pool::Pool;
use crate::statement::Statement;

/// Commits in neighbouring minutes can be out of order without any change of the clocks.
const STEP_BACK_MINUTES: i32 = 2;

#[derive(Clone, Copy)]
pub enum SecondPass {
    BeginsAt(Lsn),
    /// The times do not step back up to this commit, as in a database that was idle.
    UnseenThrough(Lsn),
}

/// The commits whose times are in one minute of the hour, in either pass.
struct Minute {
    number: i32,
    first: Lsn,
    last: Lsn,
}

/// `hour` is in local time.
pub async fn find_second_pass(pool: &Pool, hour: Range<i64>) -> Result<SecondPass> {
    let (start, end) = (unix_minutes(hour.start), unix_minutes(hour.end));
    let minutes = minutes(pool, start..end).await?;
    let is_stepped_back_from = |later: &&Minute| {
        let mut earlier = minutes.iter();
        earlier.any(|m| m.number + STEP_BACK_MINUTES <= later.number && m.last > later.first)
    };
    let newest = minutes.iter().map(|minute| minute.last).max();
    let unseen = SecondPass::UnseenThrough(newest.unwrap_or(Lsn::ZERO));
    let Some(later) = minutes.iter().rfind(is_stepped_back_from) else {
        return Ok(unseen);
    };

    let mut statement = Statement::default();
    let earlier = start..start + later.number - STEP_BACK_MINUTES + 1;
    let commits = commits_in(&mut statement, earlier);
    let after = statement.bind_point(Point::Lsn(later.first));
    statement.text = format!("SELECT MIN(start_lsn) {commits} AND start_lsn > {after}");
    let first = pool.query_one(statement).await?.optional()?;
    Ok(first.map_or(unseen, SecondPass::BeginsAt))
}

async fn minutes(pool: &Pool, hour: Range<i32>) -> Result<Vec<Minute>> {
    let mut statement = Statement::default();
    let start = from_unix_minutes(&statement.bind(hour.start));
    let commits = commits_in(&mut statement, hour);
    statement.text = format!(
        "SELECT x.number, MIN(x.start_lsn), MAX(x.start_lsn) FROM \
         (SELECT DATEDIFF(minute, {start}, tran_end_time) AS number, start_lsn {commits}) AS x \
         GROUP BY x.number ORDER BY x.number"
    );
    let rows = pool.query(statement).await?.into_iter();
    rows.map(|mut row| {
        Ok(Minute {
            number: row.get()?,
            first: row.get()?,
            last: row.get()?,
        })
    })
    .collect()
}

fn commits_in(statement: &mut Statement, minutes: Range<i32>) -> String {
    let [from, to] = [minutes.start, minutes.end].map(|at| from_unix_minutes(&statement.bind(at)));
    format!("FROM cdc.lsn_time_mapping WHERE tran_end_time >= {from} AND tran_end_time < {to}")
}
