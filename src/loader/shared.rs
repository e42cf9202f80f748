//! What all the tables' tasks use.

use std::sync::Arc;
use std::time::Duration;

use rowtide_core::topic::TopicReader;
use rowtide_core::warehouse::Warehouse;
use rowtide_core::{Error, ErrorKind};

use super::poller::Poller;
use super::publications::Publications;
use crate::pipeline::ONCE_TIMEOUT;
use crate::task::permits::Permits;
use crate::task::retry::Retry;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunKind {
    /// Runs until it is told to stop.
    Service,
    /// Each table ends when it has applied what its topic held at the start.
    Once,
    /// The same, and each table is reconciled whatever that takes.
    Reconcile,
}

pub struct Shared {
    pub reader: Box<dyn TopicReader>,
    pub publications: Publications,
    pub warehouse: Arc<dyn Warehouse>,
    pub poller: Poller,
    /// A task reads only while it holds a permit, which bounds the consumers and batches in memory.
    pub permits: Permits,
    pub kind: RunKind,
    pub poll_interval: Duration,
    pub batch_bytes: usize,
}

impl Shared {
    pub fn is_once(&self) -> bool {
        self.kind != RunKind::Service
    }

    /// A service waits for the connector to start a table, but a `--once` run does not.
    pub fn without_waiting(&self, error: Error) -> Error {
        match error.kind {
            ErrorKind::Transient if self.is_once() => Error::permanent(error.message),
            _ => error,
        }
    }

    pub fn retry(&self) -> Retry {
        Retry::new(self.is_once().then_some(ONCE_TIMEOUT))
    }
}

/// How often the checkpoints and the requests for repairs are read.
pub fn state_interval(poll_interval: Duration) -> Duration {
    (8 * poll_interval).clamp(Duration::from_millis(250), Duration::from_secs(30))
}
