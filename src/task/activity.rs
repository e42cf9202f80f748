//! Whether a task's work shrinks. Back-off and readiness both go by this, in `run` and in `load`.
//!
//! Invariant: a task's clock runs whenever it is not idle, and only progress sets it back. So a
//! wait needs no error and no timeout to count as a stall, wherever in the code it is.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use rowtide_core::wait::{Dependency, Waits};
use rowtide_core::{Error, Result};
use tokio::time::Instant;

use super::permits::Permits;
use crate::terminal::brief;

/// With the pause between two polls, this keeps readiness within 20 s of the truth.
pub const STALL_AFTER: Duration = Duration::from_secs(15);
/// A fault that a retry or two mends is only counted.
const FAILURE_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The present try is getting on, but a failure would take that back.
    Provisional,
    /// Work is done that no later try has to do again, or none is left.
    Lasting,
}

/// One table's task, or one that serves all tables.
#[derive(Clone, Debug)]
pub struct Activity {
    /// What it waits for unless a call says otherwise.
    usual: Dependency,
    waits: Waits,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    /// Since when it has had work and made no progress. `None` while it is idle.
    still_since: Option<Instant>,
    /// The permits that it waits for, and since when.
    queued: Option<(Permits, Instant)>,
    failure: Option<Failure>,
    errors: u64,
    lasting_steps: u64,
}

/// The errors since the last lasting progress.
#[derive(Debug)]
struct Failure {
    newest: String,
    began: Instant,
    is_persistent: bool,
    /// The first provisional progress after the newest error.
    recovering_since: Option<Instant>,
}

/// Why a task's work does not shrink.
#[derive(Clone, Debug, PartialEq)]
pub struct Stall {
    pub waits_for: Dependency,
    pub lasted: Duration,
    pub error: Option<String>,
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lasted, cause) = (brief(self.lasted), self.waits_for.in_words());
        write!(f, "no progress for {lasted}, waiting for {cause}")?;
        self.error.iter().try_for_each(|e| write!(f, ": {e}"))
    }
}

impl Default for Activity {
    fn default() -> Self {
        Self::new(Dependency::Source)
    }
}

impl Activity {
    /// It starts idle.
    pub fn new(usual: Dependency) -> Self {
        Self {
            usual,
            waits: Waits::default(),
            state: Arc::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` against the clock, which goes on after an error. A panic becomes an error that
    /// needs an operator.
    pub async fn watch<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.state().still_since.get_or_insert_with(Instant::now);
        let work = AssertUnwindSafe(self.waits.clone().record(work));
        let value = work.catch_unwind().await.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            Err(internal_error(text.unwrap_or("a task panicked")))
        })?;
        self.rest();
        Ok(value)
    }

    /// Stops the clock while the task waits for work.
    pub async fn idle<T>(&self, wait: impl Future<Output = T>) -> T {
        self.rest();
        let value = wait.await;
        self.state().still_since = Some(Instant::now());
        value
    }

    pub fn rest(&self) {
        self.state().still_since = None;
    }

    pub fn note(&self, progress: Progress) {
        let (mut state, now) = (self.state(), Instant::now());
        state.still_since = state.still_since.map(|_| now);
        if progress == Progress::Lasting {
            state.lasting_steps += 1;
            state.failure = None;
        }
        // One try at a large load can take hours, and is healthy long before it ends.
        state
            .failure
            .take_if(|failure| now - *failure.recovering_since.get_or_insert(now) >= STALL_AFTER);
    }

    pub fn fail(&self, error: &Error) {
        let mut state = self.state();
        let earlier = state.failure.take();
        let began = earlier.as_ref().map_or_else(Instant::now, |f| f.began);
        state.errors += 1;
        state.failure = Some(Failure {
            newest: error.message.clone(),
            began,
            is_persistent: began.elapsed() >= FAILURE_GRACE
                || !error.is_retriable()
                || earlier.is_some_and(|earlier| earlier.is_persistent),
            recovering_since: None,
        });
    }

    /// From here on the task waits for whatever it calls next, and no longer for what failed.
    pub(crate) fn begin_try(&self) {
        self.waits.forget_failure();
    }

    /// Rises with each lasting progress.
    pub(crate) fn lasting_steps(&self) -> u64 {
        self.state().lasting_steps
    }

    pub fn errors(&self) -> u64 {
        self.state().errors
    }

    /// The newest error, unless progress has followed it.
    pub fn error(&self) -> Option<String> {
        Some(self.state().failure.as_ref()?.newest.clone())
    }

    /// `Some` if its tries keep failing, or if it has made no progress for `limit`.
    pub fn stall(&self, limit: Duration) -> Option<Stall> {
        let still_for = self.still_since().map(|since| since.elapsed());
        let state = self.state();
        let failure = state.failure.as_ref();
        let failing_for = failure
            .filter(|f| f.is_persistent)
            .map(|f| f.began.elapsed());
        Some(Stall {
            lasted: still_for.filter(|time| *time > limit).max(failing_for)?,
            waits_for: match (&state.queued, failing_for) {
                (Some(_), None) => Dependency::Permit,
                _ => self.waits.dependency().unwrap_or(self.usual),
            },
            error: failure.map(|failure| failure.newest.clone()),
        })
    }

    /// Time in a queue does not count, for as long as the tables ahead made progress.
    pub(crate) fn still_since(&self) -> Option<Instant> {
        let (since, queued) = {
            let state = self.state();
            (state.still_since?, state.queued.clone())
        };
        let excused = queued.map(|(permits, at)| permits.moved_at().saturating_duration_since(at));
        Some(since + excused.unwrap_or_default())
    }

    pub(crate) fn join_queue(&self, permits: &Permits) {
        self.state().queued = Some((permits.clone(), Instant::now()));
    }

    pub(crate) fn leave_queue(&self) {
        let since = self.still_since();
        let mut state = self.state();
        (state.still_since, state.queued) = (since, None);
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }
}

pub fn internal_error(cause: impl fmt::Display) -> Error {
    Error::permanent(format!(
        "internal error: {cause}. Nothing is lost; please report it"
    ))
}

#[cfg(test)]
mod tests;
