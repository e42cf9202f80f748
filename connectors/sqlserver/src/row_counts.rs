//! Counts a table's rows in three ways: from the catalog, from the table and from its changes.

use std::ops::RangeInclusive;

use rowtide_core::{CaptureId, Error, Feed, Lsn, Point, Result, RowCount, Storage, TableName};

use crate::cdc::change_table;
use crate::clock::local_time;
use crate::decode::{Cells, ServerTime};
use crate::pool::Pool;
use crate::statement::Statement;

/// A heap or a clustered index holds each row once. During an online rebuild, a partition is also
/// listed with its copy, which has a later id and so far fewer rows.
const PARTITIONS: &str = "\
(SELECT MIN(hobt_id) AS id, MAX([rows]) AS [rows] FROM sys.partitions \
WHERE object_id = @P1 AND index_id IN (0, 1) GROUP BY partition_number) AS p";

const OTHER_TABLES_PARTITIONS: &str = "\
SELECT hobt_id, [rows] FROM sys.partitions \
WHERE object_id <> @P1 AND hobt_id >= @P2 AND hobt_id <= @P3";

/// `datetime` has steps of 3 ms, and a commit is stamped a moment before it can be seen.
const CLOCK_MARGIN_MS: i32 = 10;

pub async fn estimate(pool: &Pool, object_id: i32) -> Result<u64> {
    let text = format!("SELECT SUM(p.[rows]) FROM {PARTITIONS}");
    let rows = pool.query_value::<i64>(Statement::new(&text, [object_id]));
    Ok(rows.await?.unwrap_or(0).unsigned_abs())
}

pub async fn exact(pool: &Pool, table: &TableName, feed: Feed) -> Result<RowCount> {
    let text = timed(feed, &format!("COUNT_BIG(*) FROM {}", table.quoted()));
    // The count cannot resume, so it waits for a locked row as long as for any other.
    let text = format!("SET LOCK_TIMEOUT -1; {text}");
    let mut row = pool.query_large_one(text.as_str()).await?;
    row_count(&mut row, local_time(pool).await?)
}

pub async fn storage(pool: &Pool, object_id: i32) -> Result<Storage> {
    let selection = format!(
        "p.[rows], p.id, t.modify_date FROM {PARTITIONS} \
         JOIN sys.tables AS t ON t.object_id = @P1 ORDER BY p.id"
    );
    let text = format!("{}; SELECT GETDATE()", timed(Feed::Cdc, &selection));
    let mut partitions = pool
        .query_prepared(Statement::new(&text, [object_id]))
        .await?;
    let ended = partitions.pop().map(|mut row| row.get::<ServerTime>());
    let ended = ended
        .transpose()?
        .map(|time| time.text())
        .unwrap_or_default();
    let (mut filled, mut empty, mut rows, mut last) = (Vec::new(), Vec::new(), 0, None);
    for mut row in partitions {
        let count = row_count(&mut row, ended.clone())?;
        match count.rows {
            0 => empty.push(row.get()?),
            _ => filled.push(row.get()?),
        }
        rows += count.rows;
        last = Some((count, row.get::<ServerTime>()?));
    }
    let (count, modified) = last.ok_or_else(|| Error::stale("the table is gone"))?;
    Ok(Storage {
        filled: filled.into(),
        empty: empty.into(),
        modified: modified.text(),
        count: RowCount { rows, ..count },
    })
}

/// Selects the max LSN and the clock from just before the query, and then what `selection` has.
fn timed(feed: Feed, selection: &str) -> String {
    let max_lsn = match feed {
        Feed::Cdc => "sys.fn_cdc_get_max_lsn()",
        Feed::Tracking => "NULL",
    };
    format!(
        "DECLARE @max_lsn binary(10) = {max_lsn}; DECLARE @began datetime = GETDATE(); \
         SELECT @max_lsn, @began, {selection}"
    )
}

fn row_count(row: &mut Cells, ended: String) -> Result<RowCount> {
    Ok(RowCount {
        max_lsn: row.optional()?.unwrap_or(Lsn::ZERO),
        began: row.get::<ServerTime>()?.text(),
        rows: row.get::<i64>()?.unsigned_abs(),
        ended,
    })
}

/// `partitions` is in ascending order.
pub async fn given_away(
    pool: &Pool,
    object_id: i32,
    partitions: &[i64],
) -> Result<Vec<(i64, u64)>> {
    let mut found = Vec::new();
    let Some((first, last)) = partitions.first().zip(partitions.last()) else {
        return Ok(found);
    };
    let statement = Statement::new(OTHER_TABLES_PARTITIONS, [object_id.into(), *first, *last]);
    for mut row in pool.query(statement).await? {
        let id = row.get()?;
        if partitions.binary_search(&id).is_ok() {
            found.push((id, row.get::<i64>()?.unsigned_abs()));
        }
    }
    Ok(found)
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
    let mut row = pool.query_large_one(statement).await?;
    Ok(row.optional()?.unwrap_or(0)..=row.optional()?.unwrap_or(0))
}
