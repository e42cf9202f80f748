//! Counts a table's rows in three ways: from the catalog, from the table and from its changes.

use std::ops::RangeInclusive;

use rowtide_core::{CaptureId, Feed, Lsn, Point, Result, RowCount, Storage, TableName};

use crate::cdc::change_table;
use crate::decode::{Cells, ServerTime};
use crate::pool::{Pool, no_row};
use crate::statement::Statement;

/// A heap or a clustered index holds each row once.
const PARTITIONS: &str =
    "FROM sys.partitions AS p WHERE p.object_id = @P1 AND p.index_id IN (0, 1)";

const OTHER_OWNER: &str = "\
SELECT p.object_id FROM sys.partitions AS p WHERE p.hobt_id = @P2 AND p.object_id <> @P1";

/// `datetime` has steps of 3 ms, and a commit is stamped a moment before it can be seen.
const CLOCK_MARGIN_MS: i32 = 10;

pub async fn estimate(pool: &Pool, object_id: i32) -> Result<u64> {
    let text = format!("SELECT SUM(p.[rows]) {PARTITIONS}");
    let rows = pool.query_value::<i64>(Statement::new(&text, [object_id]));
    Ok(rows.await?.unwrap_or(0).unsigned_abs())
}

pub async fn exact(pool: &Pool, table: &TableName, feed: Feed) -> Result<RowCount> {
    let count = format!("SELECT @rows = COUNT_BIG(*) FROM {}", table.quoted());
    let row = pool
        .query_large(timed(feed, &count, "").as_str())
        .await?
        .pop();
    row_count(&mut row.ok_or_else(no_row)?)
}

pub async fn storage(pool: &Pool, object_id: i32) -> Result<Storage> {
    let count = format!(
        "DECLARE @ids nvarchar(40), @filled int; \
         SELECT @ids = CAST(SUM(CAST(p.hobt_id AS decimal(38, 0))) AS nvarchar(40)), \
         @filled = SUM(CASE WHEN p.[rows] > 0 THEN 1 ELSE 0 END), @rows = SUM(p.[rows]) {PARTITIONS}"
    );
    let text = timed(Feed::Cdc, &count, ", @ids, @filled");
    let mut row = pool.query_one(Statement::new(&text, [object_id])).await?;
    Ok(Storage {
        count: row_count(&mut row)?,
        ids: row.get()?,
        filled_partitions: row.get::<i32>()?.unsigned_abs(),
    })
}

/// Runs `count`, which sets `@rows`, between two readings of the server's clock.
fn timed(feed: Feed, count: &str, other_results: &str) -> String {
    let max_lsn = match feed {
        Feed::Cdc => "sys.fn_cdc_get_max_lsn()",
        Feed::Tracking => "NULL",
    };
    format!(
        "DECLARE @max_lsn binary(10) = {max_lsn}; DECLARE @began datetime = GETDATE(), @rows bigint; \
         {count}; SELECT @rows, @max_lsn, @began, GETDATE(){other_results}"
    )
}

fn row_count(row: &mut Cells) -> Result<RowCount> {
    Ok(RowCount {
        rows: row.get::<i64>()?.unsigned_abs(),
        max_lsn: row.optional()?.unwrap_or(Lsn::ZERO),
        began: row.get::<ServerTime>()?.text(),
        ended: row.get::<ServerTime>()?.text(),
    })
}

/// The sum of several partitions' ids is no partition's id, so it finds nothing.
pub async fn has_given_away(pool: &Pool, object_id: i32, storage: &Storage) -> Result<bool> {
    let Ok(hobt_id) = storage.ids.parse::<i64>() else {
        return Ok(false);
    };
    let statement = Statement::new(OTHER_OWNER, [i64::from(object_id), hobt_id]);
    Ok(!pool.query(statement).await?.is_empty())
}

/// A transaction that was open during either count may or may not be in it. Its inserts raise only
/// the upper bound, and its deletes lower only the lower one.
pub async fn added(
    pool: &Pool,
    capture: &CaptureId,
    from: &RowCount,
    to: &RowCount,
) -> Result<RangeInclusive<i64>> {
    let mut statement = Statement::default();
    let [from_lsn, to_lsn] = [from, to].map(|at| statement.bind_point(Point::Lsn(at.max_lsn)));
    let mut clock = |text: &String, sign: i32| {
        let (text, margin) = (statement.bind(text.clone()), sign * CLOCK_MARGIN_MS);
        format!("DATEADD(millisecond, {margin}, CAST({text} AS datetime))")
    };
    let (from_began, from_ended) = (clock(&from.began, -1), clock(&from.ended, 1));
    let (to_began, to_ended) = (clock(&to.began, -1), clock(&to.ended, 1));
    let table = change_table(capture);
    statement.text = format!(
        "SELECT SUM(CASE WHEN x.is_certain = 1 OR x.step < 0 THEN x.step ELSE 0 END), \
         SUM(CASE WHEN x.is_certain = 1 OR x.step > 0 THEN x.step ELSE 0 END) FROM \
         (SELECT CAST(CASE c.[__$operation] WHEN 2 THEN 1 ELSE -1 END AS bigint) AS step, \
         CASE WHEN m.tran_begin_time > {from_ended} \
         AND (m.start_lsn <= {to_lsn} OR m.tran_end_time < {to_began}) THEN 1 ELSE 0 END AS is_certain \
         FROM {table} AS c JOIN cdc.lsn_time_mapping AS m ON m.start_lsn = c.[__$start_lsn] \
         WHERE c.[__$start_lsn] > {from_lsn} AND c.[__$operation] IN (1, 2) \
         AND m.tran_end_time >= {from_began} AND m.tran_begin_time <= {to_ended}) AS x"
    );
    let mut row = pool
        .query_large(statement)
        .await?
        .pop()
        .ok_or_else(no_row)?;
    Ok(row.optional()?.unwrap_or(0)..=row.optional()?.unwrap_or(0))
}
