//! Waiting for another session, while watching the client.

use std::time::{Duration, Instant};

use crate::activity::{Kind, OpenSpan};
use crate::context::State;
use crate::error::{Result, SqlError};
use crate::tds::packet::Interruption;
use crate::tds::token::Reply;

/// How long a wait goes without looking at the client.
const GLANCE: Duration = Duration::from_millis(20);

/// One statement's wait for a lock, which LOCK_TIMEOUT limits.
pub struct Wait {
    deadline: Option<Instant>,
    span: Option<OpenSpan>,
}

impl Wait {
    pub fn new(state: &State) -> Self {
        let timeout = state.options.lock_timeout_ms.map(Duration::from_millis);
        Self {
            deadline: timeout.map(|timeout| Instant::now() + timeout),
            span: None,
        }
    }

    /// Lets tests see it, from now until it is dropped.
    pub fn show(&mut self, reply: &Reply) {
        self.span
            .get_or_insert_with(|| reply.wire.watcher.open(Kind::LockWait));
    }

    /// `attempt` may block for as long as it is told.
    pub fn until<T>(
        &self,
        reply: &mut Reply,
        attempt: impl Fn(Duration) -> Option<T>,
    ) -> Result<T> {
        loop {
            let left = self
                .deadline
                .map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if let Some(found) = attempt(left.map_or(GLANCE, |left| left.min(GLANCE))) {
                return Ok(found);
            }
            if left.is_some_and(|left| left <= GLANCE) {
                return Err(timed_out());
            }
            watch_client(reply)?;
        }
    }
}

pub fn timed_out() -> SqlError {
    error!(1222, "Lock request time out period exceeded.")
}

/// Fails if the client has cancelled its request or gone.
pub fn watch_client(reply: &mut Reply) -> Result<()> {
    match reply.wire.interruption() {
        Some(Interruption::Attention) => Err(SqlError::cancelled()),
        Some(Interruption::Closed) => Err(SqlError::disconnected()),
        None => Ok(()),
    }
}
