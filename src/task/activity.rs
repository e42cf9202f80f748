//! Whether a task is making progress. In `run` and in the loader, back-off and readiness both
//! depend on this.
//!
//! Invariant: a task's stall timer runs whenever the task is not idle, and only progress resets it.
//! So any long wait counts as a stall, wherever it is in the code, even if it raises no error.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use rowtide_core::wait::{Dependency, Waits};
use rowtide_core::{Error, Result};
use tokio::time::Instant;

use crate::terminal::format_duration;

/// Together with the pause between two polls, this makes a stall show in readiness within 20 s.
pub const STALL_AFTER: Duration = Duration::from_secs(15);
/// Errors that a retry fixes within this time are counted, and do not make the task unready.
const FAILURE_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The present attempt has advanced, but a failure would undo that.
    Provisional,
    /// Work is done that no later attempt has to repeat, or no work is left.
    Lasting,
}

/// The progress and the errors of one task. The task writes it, and its status holds a clone.
#[derive(Clone, Debug)]
pub struct Activity {
    /// What a stall is blamed on if no call names a dependency.
    usual: Dependency,
    waits: Waits,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    /// When the stall timer was last started or reset. `None` while the task is idle.
    timer_start: Option<Instant>,
    /// The holders of the permit that it waits for, and since when it has waited.
    queued: Option<(Holders, Instant)>,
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

/// Why a task is making no progress.
#[derive(Clone, Debug, PartialEq)]
pub struct Stall {
    pub waits_for: Dependency,
    pub lasted: Duration,
    pub error: Option<String>,
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lasted, cause) = (format_duration(self.lasted), self.waits_for.in_words());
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

    /// Runs `work` with the stall timer on. After an error the timer keeps running. A panic becomes
    /// an error that needs an operator.
    pub async fn track<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.state().timer_start.get_or_insert_with(Instant::now);
        let work = AssertUnwindSafe(self.waits.clone().record(work));
        let value = work.catch_unwind().await.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            Err(internal_error(text.unwrap_or("a task panicked")))
        })?;
        self.mark_idle();
        Ok(value)
    }

    /// Stops the stall timer while the task waits for work.
    pub async fn idle<T>(&self, wait: impl Future<Output = T>) -> T {
        self.mark_idle();
        let value = wait.await;
        self.state().timer_start = Some(Instant::now());
        value
    }

    pub fn mark_idle(&self) {
        self.state().timer_start = None;
    }

    pub fn note(&self, progress: Progress) {
        let (mut state, now) = (self.state(), Instant::now());
        state.timer_start = state.timer_start.map(|_| now);
        if progress == Progress::Lasting {
            state.lasting_steps += 1;
            state.failure = None;
        }
        // One attempt at a large initial load can take hours, so steady provisional progress also
        // clears a failure.
        state
            .failure
            .take_if(|failure| now - *failure.recovering_since.get_or_insert(now) >= STALL_AFTER);
    }

    /// Preparing a table counts as progress unless the table is failing. A thousand tables are
    /// prepared one after another before any of them reads, and that is not a stall.
    pub fn note_preparation(&self) {
        if self.error().is_none() {
            self.note(Progress::Provisional);
        }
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

    /// From now on a stall is blamed on the task's next call, and no longer on the one that failed.
    pub(super) fn begin_attempt(&self) {
        self.waits.forget_failure();
    }

    /// Rises with each lasting progress.
    pub(super) fn lasting_steps(&self) -> u64 {
        self.state().lasting_steps
    }

    pub fn errors(&self) -> u64 {
        self.state().errors
    }

    /// The newest error, unless progress has followed it.
    pub fn error(&self) -> Option<String> {
        Some(self.state().failure.as_ref()?.newest.clone())
    }

    /// `Some` if its attempts keep failing, or if it has made no progress for `limit`.
    pub fn stall(&self, limit: Duration) -> Option<Stall> {
        let stalled_for = self.timer_start().map(|since| since.elapsed());
        let state = self.state();
        let failure = state.failure.as_ref();
        let failing_for = failure
            .filter(|f| f.is_persistent)
            .map(|f| f.began.elapsed());
        Some(Stall {
            lasted: stalled_for.filter(|time| *time > limit).max(failing_for)?,
            waits_for: match (&state.queued, failing_for) {
                (Some(_), None) => Dependency::Permit,
                _ => self.waits.dependency().unwrap_or(self.usual),
            },
            error: failure.map(|failure| failure.newest.clone()),
        })
    }

    /// Time spent waiting for a permit does not count while the permit's holders make progress.
    fn timer_start(&self) -> Option<Instant> {
        self.timer_start_beyond(&[])
    }

    /// A cancelled read gives its permit back a moment later, so a task can wait for a limit that it
    /// holds. The limits that have been `visited` are therefore not followed again.
    fn timer_start_beyond(&self, visited: &[Holders]) -> Option<Instant> {
        let (since, queued) = {
            let state = self.state();
            (state.timer_start?, state.queued.clone())
        };
        let is_new = |limit: &Holders| !visited.iter().any(|seen| Arc::ptr_eq(&seen.0, &limit.0));
        let excluded = queued
            .filter(|(holders, _)| is_new(holders))
            .map(|(holders, at)| holders.progressed_at(visited).saturating_duration_since(at));
        Some(since + excluded.unwrap_or_default())
    }

    pub(super) fn join_queue(&self, holders: &Holders) {
        self.state().queued = Some((holders.clone(), Instant::now()));
    }

    pub(super) fn leave_queue(&self) {
        let since = self.timer_start();
        let mut state = self.state();
        (state.timer_start, state.queued) = (since, None);
    }
}

/// The tasks that hold the permits of one limit.
#[derive(Clone, Debug)]
pub(super) struct Holders(Arc<Mutex<HolderList>>);

#[derive(Clone, Debug)]
struct HolderList {
    present: Vec<Activity>,
    /// The last progress of the tasks that have given their permits back.
    past_progress: Instant,
}

impl Holders {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(HolderList {
            present: Vec::new(),
            past_progress: Instant::now(),
        })))
    }

    pub fn add(&self, holder: &Activity) {
        self.list().present.push(holder.clone());
    }

    pub fn remove(&self, holder: &Activity) {
        let progress = holder.timer_start();
        let mut list = self.list();
        // A task is listed once for each of its permits.
        let is_holder = |other: &Activity| Arc::ptr_eq(&other.state, &holder.state);
        if let Some(index) = list.present.iter().position(is_holder) {
            list.present.swap_remove(index);
        }
        list.past_progress = progress.into_iter().fold(list.past_progress, Instant::max);
    }

    fn progressed_at(&self, visited: &[Self]) -> Instant {
        // The list is copied, because a holder may wait for another limit, whose list is locked next.
        let list = self.list().clone();
        let visited = [visited, std::slice::from_ref(self)].concat();
        let present = list.present.iter();
        let present = present.filter_map(|holder| holder.timer_start_beyond(&visited));
        present.fold(list.past_progress, Instant::max)
    }

    fn list(&self) -> MutexGuard<'_, HolderList> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn internal_error(cause: impl fmt::Display) -> Error {
    Error::permanent(format!(
        "internal error: {cause}. Nothing is lost; please report it"
    ))
}

#[cfg(test)]
mod tests;
