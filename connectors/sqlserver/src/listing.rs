//! A result from the catalog that is sent again only when it has changed.
//!
//! Invariant: the server hashes each row, and the kept result is the answer only if the sum of those
//! hashes is still that of its own rows. So it is as new as if it had been read again.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rowtide_core::Result;

use crate::decode::Cells;
use crate::pool::Pool;

/// The parts of a query.
pub struct Query<'a> {
    pub columns: &'a str,
    /// Arguments for `CONCAT` that change whenever one of the columns does.
    pub hashed: &'a str,
    /// What follows `FROM`.
    pub rows: &'a str,
    pub order: &'a str,
}

impl Query<'_> {
    /// Five bytes of each hash leave room in a `bigint` for the sum of eight million.
    fn hash(&self) -> String {
        let hashed = self.hashed;
        format!("CAST(CAST(HASHBYTES('SHA2_256', CONCAT({hashed})) AS binary(5)) AS bigint)")
    }
}

pub struct Listing<T>(Mutex<Option<(i64, Arc<T>)>>);

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Listing<T> {
    /// Returns `None` at once if open DDL has locked one of the rows, or if `decode` does.
    pub async fn read<F: Future<Output = Result<Option<T>>>>(
        &self,
        pool: &Pool,
        query: &Query<'_>,
        decode: impl FnOnce(Vec<Cells>) -> F,
    ) -> Result<Option<Arc<T>>> {
        let (hash, rows, kept) = (query.hash(), query.rows, self.kept().clone());
        if let Some((known_sum, value)) = kept {
            let text = format!("SELECT SUM(x.hash) FROM (SELECT {hash} AS hash FROM {rows}) AS x");
            let Some(mut sums) = pool.query_unless_locked(text.as_str()).await? else {
                return Ok(None);
            };
            let sum = sums.pop().map(|mut row| row.optional()).transpose()?;
            if sum.map(Option::unwrap_or_default) == Some(known_sum) {
                return Ok(Some(value));
            }
        }
        let Query { columns, order, .. } = query;
        let text = format!("SELECT {hash}, {columns} FROM {rows} ORDER BY {order}");
        let Some(mut rows) = pool.query_unless_locked(text.as_str()).await? else {
            return Ok(None);
        };
        let sum = rows.iter_mut().map(Cells::get::<i64>).sum::<Result<_>>()?;
        let value = decode(rows).await?.map(Arc::new);
        *self.kept() = value.clone().map(|value| (sum, value));
        Ok(value)
    }

    fn kept(&self) -> MutexGuard<'_, Option<(i64, Arc<T>)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
