//! What workers that share a connector's tables need from Kafka.
//!
//! Invariant: terms that own the same table never both commit. Whatever an earlier one committed
//! shows in a settled read of the later one's store.

use std::sync::Arc;

use async_trait::async_trait;

use crate::{Result, Sink, StateStore, TableName};

#[async_trait]
pub trait Group: Send {
    /// Joins the group if need be, and waits a bounded time for a share of the tables.
    async fn next_assignment(&mut self) -> Result<Arc<dyn Assignment>>;

    /// A sink whose opening fences a connector that runs alone.
    fn lone_sink(&self) -> Arc<dyn Sink>;
}

/// A share of the tables, until the group divides them anew. Dropping it hands them back.
#[async_trait]
pub trait Assignment: Send + Sync {
    fn owns(&self, table: &TableName) -> bool;

    /// Its commits fail once the tables have been divided anew.
    fn sink(&self) -> Arc<dyn Sink>;

    /// Saves in the transactions of [`Assignment::sink`].
    fn store(&self) -> Arc<dyn StateStore>;

    async fn revocation(&self) -> Revocation;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Revocation {
    /// The group waits a little for the last commits.
    Revoked,
    /// The group has gone on without this worker.
    Lost,
}
