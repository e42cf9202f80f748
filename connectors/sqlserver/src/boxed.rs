//! Runs queries on the heap, for callers that nest deeply.
//!
//! A query's future takes tens of kilobytes, and a debug build copies it into the frame of every
//! caller, which can overflow the stack.

use futures_util::future::BoxFuture;
use rowtide_core::Result;

use crate::decode::{Cells, FromValue};
use crate::pool::Pool;
use crate::statement::Statement;

pub fn query(pool: &Pool, statement: impl Into<Statement>) -> BoxFuture<'_, Result<Vec<Cells>>> {
    Box::pin(pool.query(statement.into()))
}

pub fn query_one(pool: &Pool, statement: impl Into<Statement>) -> BoxFuture<'_, Result<Cells>> {
    Box::pin(pool.query_one(statement.into()))
}

pub fn query_value<T: FromValue + 'static>(
    pool: &Pool,
    statement: impl Into<Statement>,
) -> BoxFuture<'_, Result<Option<T>>> {
    Box::pin(pool.query_value(statement.into()))
}
