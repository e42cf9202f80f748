//! Implements [`Source`] by passing each call to the module that has its SQL.

use std::sync::Arc;

use async_trait::async_trait;
use rowtide_core::{
    CaptureId, ChangeQuery, ChangeRange, Cursor, Database, Description, Feed, LoadEnd, Lsn,
    MaxPositions, Point, RangeEnd, RangeRead, Result, RowStream, Source, TableFacts, TableName,
    TableSchema,
};

use crate::options::ConnectOptions;
use crate::pool::Pool;
use crate::{batches, catalog, cdc, describe, initial_load, probe, tracking};

/// A database to read from. It connects on first use.
pub struct SqlServer {
    pub(crate) pool: Pool,
}

impl SqlServer {
    pub fn new(options: ConnectOptions) -> Self {
        Self {
            pool: Pool::new(options),
        }
    }
}

#[async_trait]
impl Source for SqlServer {
    async fn database(&self) -> Result<Database> {
        catalog::database(&self.pool).await
    }

    async fn max_positions(&self, feeds: &[Feed]) -> Result<MaxPositions> {
        catalog::max_positions(&self.pool, feeds).await
    }

    async fn table_names(&self) -> Result<Vec<TableName>> {
        catalog::table_names(&self.pool).await
    }

    async fn catalog(&self, feed: Feed, object_id: Option<i32>) -> Result<Vec<TableFacts>> {
        catalog::captured_tables(&self.pool, feed, object_id).await
    }

    async fn probe(&self, ranges: &[ChangeRange]) -> Result<Vec<bool>> {
        probe::find_unchanged(&self.pool, ranges).await
    }

    async fn describe(&self, table: &TableFacts, capture: &CaptureId) -> Result<Description> {
        describe::describe(&self.pool, table, capture).await
    }

    async fn range_end(&self, range: &ChangeRange, changes_max: u32) -> Result<RangeEnd> {
        match range.after {
            Point::Lsn(_) => cdc::range_end(&self.pool, range, changes_max).await,
            Point::Version(after) => Ok(tracking::range_end(after, range.to, changes_max)),
        }
    }

    fn read_changes(&self, read: RangeRead) -> RowStream {
        let (pool, batch_bytes) = (self.pool.clone(), read.batch_bytes);
        match read.query {
            ChangeQuery::Tracked { .. } => {
                batches::read(pool, tracking::TrackedRead(read), batch_bytes)
            }
            _ => batches::read(pool, cdc::CdcRead(read), batch_bytes),
        }
    }

    fn read_table(
        &self,
        table: Arc<TableSchema>,
        after: Option<Cursor>,
        rows_max: u32,
        batch_bytes: usize,
    ) -> RowStream {
        let chunk = initial_load::Chunk {
            table,
            after,
            rows_max,
        };
        batches::read(self.pool.clone(), chunk, batch_bytes)
    }

    async fn estimate_rows(&self, object_id: i32) -> Result<u64> {
        initial_load::estimate_rows(&self.pool, object_id).await
    }

    async fn mark_load_end(&self, feed: Feed) -> Result<LoadEnd> {
        initial_load::mark_end(&self.pool, feed).await
    }

    async fn first_commit_after(&self, after: Lsn, clock: &str) -> Result<Option<Lsn>> {
        initial_load::first_commit_after(&self.pool, after, clock).await
    }
}
