//! Finds the positions that an operator gives as a time, or keeps in another tool's table.

use chrono::NaiveDateTime;
use rowtide_core::{CaptureId, Error, Lsn, Result, Resume, Serial, TableName, TableSchema, quote};

use crate::cdc;
use crate::source::SqlServer;
use crate::statement::Statement;

/// No real table of positions has this many rows. The limit keeps a wrong table from being read
/// whole.
const STATE_ROWS_MAX: i64 = 100_000;

/// Returns the last captured commit before a time on the server's clock.
pub async fn last_commit_before(server: &SqlServer, time: NaiveDateTime) -> Result<Option<Lsn>> {
    let statement = Statement::new(
        "SELECT sys.fn_cdc_map_time_to_lsn(N'largest less than', CAST(@P1 AS datetime))",
        [time.format("%Y-%m-%dT%H:%M:%S%.3f").to_string()],
    );
    server.pool.query_one(statement).await?.optional()
}

/// Finds where to resume inside a commit that Debezium has published up to `last`, if any row is
/// left.
pub async fn resume_in_commit(
    server: &SqlServer,
    table: &TableSchema,
    capture: &CaptureId,
    commit: Lsn,
    last: Serial,
) -> Result<Option<Resume>> {
    cdc::resume_in_commit(&server.pool, table, capture, commit, last).await
}

/// Reads two columns of a table as text.
pub async fn read_pairs(
    server: &SqlServer,
    table: &TableName,
    name_column: &str,
    value_column: &str,
) -> Result<Vec<(String, Option<String>)>> {
    let (name, value) = (quote(name_column), quote(value_column));
    let text = format!(
        "SELECT TOP (@P1) CAST({name} AS nvarchar(4000)), CAST({value} AS nvarchar(4000)) \
         FROM {} WHERE {name} IS NOT NULL",
        table.quoted()
    );
    let statement = Statement::new(&text, [STATE_ROWS_MAX + 1]);
    let rows = server.pool.query(statement).await?;
    if rows.len() as i64 > STATE_ROWS_MAX {
        return Err(Error::permanent(format!(
            "it has more than {STATE_ROWS_MAX} rows, the limit for a table of positions"
        )));
    }
    rows.into_iter()
        .map(|mut row| Ok((row.get()?, row.optional()?)))
        .collect()
}
