//! Reads a table's own rows in chunks, for an initial load.
//!
//! Invariant: a chunk holds committed rows only (never `NOLOCK`), takes no table lock, and starts
//! right after the previous one in the server's order of the key.

use std::sync::Arc;

use rowtide_core::{
    ChangeRow, Cursor, Error, Feed, LoadEnd, Lsn, Point, Result, RowKind, TableSchema,
};

use crate::batches::{Decoded, OrderedRead};
use crate::clock::local_time;
use crate::decode::Cells;
use crate::pool::Pool;
use crate::statement::Statement;
use crate::types::{SelectFrom, select_list};
use crate::{catalog, keys};

pub struct Chunk {
    pub table: Arc<TableSchema>,
    pub after: Option<Cursor>,
    pub rows_max: u32,
}

impl OrderedRead for Chunk {
    type SortValues = ();

    fn table(&self) -> &TableSchema {
        &self.table
    }

    fn statement(&self) -> Result<Statement> {
        let table = self.table();
        let columns = select_list(table, "t", SelectFrom::Table);
        let rows = format!("{columns} FROM {} AS t", table.name.quoted());
        if table.identity.is_empty() {
            return Ok(format!("SELECT {rows}").as_str().into());
        }
        let mut statement = Statement::default();
        let top = statement.bind(i64::from(self.rows_max));
        let mut filter = String::new();
        if let Some(cursor) = &self.after {
            let bounds = keys::identity_bounds(&mut statement, table, "t", cursor)?;
            filter = format!(" WHERE {}", keys::after(&bounds));
        }
        let order = keys::identity_order(table, "t");
        statement.text = format!("SELECT TOP ({top}) {rows}{filter} ORDER BY {order}");
        Ok(statement)
    }

    fn decode(&self, mut cells: Cells) -> Result<Decoded<()>> {
        let row = ChangeRow {
            kind: RowKind::Load,
            commit: None,
            commit_ms: None,
            change_lsn: None,
            changed: None,
            values: cells.row(&self.table)?,
        };
        Ok(Decoded::Row(row, ()))
    }

    fn cursor(&self, row: &ChangeRow, (): &()) -> Cursor {
        keys::identity_cursor(&self.table, &row.values)
    }
}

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
