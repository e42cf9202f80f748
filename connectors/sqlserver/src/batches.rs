//! Streams one ordered query as batches.
//!
//! Invariant: a batch is marked `last` only after the response ended without an error, which the
//! server may send after any number of rows. Other batches end where the query can resume.

use async_stream::try_stream;
use futures_util::TryStreamExt;
use rowtide_core::{ChangeRow, Cursor, Result, RowBatch, RowKind, RowStream, TableSchema};

use crate::decode::Cells;
use crate::errors::classify;
use crate::pool::{Pool, within};
use crate::statement::Statement;

const BEGIN_SNAPSHOT: [&str; 2] = [
    "SET TRANSACTION ISOLATION LEVEL SNAPSHOT",
    "BEGIN TRANSACTION",
];
const END_SNAPSHOT: [&str; 2] = [
    "COMMIT TRANSACTION",
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
];

pub trait OrderedRead: Send + Sync + 'static {
    /// What a row's cursor needs beside the row.
    type Place: Send;

    fn table(&self) -> &TableSchema;

    fn statement(&self) -> Result<Statement>;

    /// `None` for a row that makes no event.
    fn decode(&self, cells: Cells) -> Result<Option<(ChangeRow, Self::Place)>>;

    fn cursor(&self, row: &ChangeRow, place: &Self::Place) -> Cursor;

    fn wants_snapshot(&self) -> bool {
        false
    }
}

pub fn read(pool: Pool, read: impl OrderedRead, batch_bytes: usize) -> RowStream {
    Box::pin(try_stream! {
        let limit = pool.query_timeout();
        let query = read.statement()?.into_query();
        let mut lease = within(limit, pool.lease()).await?;
        let session = lease.session();
        for statement in BEGIN_SNAPSHOT.into_iter().filter(|_| read.wants_snapshot()) {
            within(limit, session.run(statement)).await?;
        }

        let sent = async { query.query(&mut session.client).await.map_err(classify) };
        let mut response = within(limit, sent).await?.into_row_stream();
        let (mut rows, mut weight, mut last_place) = (Vec::new(), 0, None);
        let cursor = |rows: &[ChangeRow], place: &Option<_>| match (rows.last(), place) {
            (Some(row), Some(place)) => read.cursor(row, place),
            _ => Cursor::new(),
        };
        while let Some(cells) = response.try_next().await.map_err(classify)? {
            let Some((row, place)) = read.decode(Cells::new(cells))? else { continue };
            if weight >= batch_bytes && may_cut(&rows, &row, read.table()) {
                let cursor = cursor(&rows, &last_place);
                let next = Vec::with_capacity(rows.len());
                yield RowBatch { rows: std::mem::replace(&mut rows, next), cursor, last: false };
                weight = 0;
            }
            weight += row.weight();
            rows.push(row);
            last_place = Some(place);
        }
        drop(response);

        for statement in END_SNAPSHOT.into_iter().filter(|_| read.wants_snapshot()) {
            within(limit, session.run(statement)).await?;
        }
        session.reusable = true;
        drop(lease);
        yield RowBatch { cursor: cursor(&rows, &last_place), rows, last: true };
    })
}

/// An update's two images stay together, and so do the delete and insert that the server writes
/// for a deferred update.
fn may_cut(rows: &[ChangeRow], next: &ChangeRow, table: &TableSchema) -> bool {
    rows.last().is_some_and(|last| match last.kind {
        RowKind::Before => false,
        RowKind::Delete if next.kind != RowKind::Delete => {
            last.commit != next.commit || !last.has_same_key(next, &table.identity)
        }
        _ => true,
    })
}
