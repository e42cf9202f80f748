//! Positions that operators give by a time, or keep in another tool's table.

use chrono::NaiveDateTime;
use rowtide_core::{CaptureId, Error, Lsn, Result, Resume, Serial, TableName, TableSchema, quote};

use crate::SqlServer;
use crate::statement::{Param, Statement};

/// More rows than any real state table has; a wrong table is not read whole.
const STATE_ROWS_MAX: i64 = 100_000;

impl SqlServer {
    /// The last captured commit before a time on the server's clock.
    pub async fn last_commit_before(&self, time: NaiveDateTime) -> Result<Option<Lsn>> {
        let statement = Statement::new(
            "SELECT sys.fn_cdc_map_time_to_lsn(N'largest less than', CAST(@P1 AS datetime))",
            [Param::Text(
                time.format("%Y-%m-%dT%H:%M:%S%.3f").to_string(),
            )],
        );
        self.pool.lookup_one(statement).await?.maybe()
    }

    /// Where to continue inside a commit that was published up to `last`, if any of it may be left.
    pub async fn place_in(
        &self,
        table: &TableSchema,
        capture: &CaptureId,
        commit: Lsn,
        last: Serial,
    ) -> Result<Option<Resume>> {
        crate::cdc::place_in(&self.pool, table, capture, commit, last).await
    }

    /// Two columns of a table, as text.
    pub async fn read_pairs(
        &self,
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
        let rows = self
            .pool
            .lookup(Statement::new(text, [Param::Long(STATE_ROWS_MAX + 1)]))
            .await?;
        if rows.len() as i64 > STATE_ROWS_MAX {
            return Err(Error::permanent(format!(
                "it has more than {STATE_ROWS_MAX} rows, the limit for a table of positions"
            )));
        }
        rows.into_iter()
            .map(|mut row| Ok((row.get()?, row.maybe()?)))
            .collect()
    }
}
