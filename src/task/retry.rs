//! Back-off between attempts.
//!
//! Invariant: the pauses grow until the task makes lasting progress. Other commits, such as one
//! that only pins a range, do not reset them.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use rowtide_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::activity::{Activity, Progress};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// An error that a change of the catalog caused is gone once the catalog is read again. One that
/// survives this many reads has another cause.
const STALE_ATTEMPTS_MAX: u32 = 4;

/// The pauses of one task.
pub struct Retry {
    /// How long failures may go on. `None` means for ever.
    timeout: Option<Duration>,
    pauses: ExponentialBackoff,
    failing_since: Option<Instant>,
    stale_attempts: u32,
    activity: Activity,
    /// The count of lasting steps when the present series of failures began.
    lasting_steps: u64,
}

fn pauses() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(FIRST_PAUSE)
        .with_max_delay(LONGEST_PAUSE)
        .without_max_times()
        .build()
}

impl Retry {
    pub fn new(timeout: Option<Duration>) -> Self {
        Self {
            timeout,
            pauses: pauses(),
            failing_since: None,
            stale_attempts: 0,
            activity: Activity::default(),
            lasting_steps: 0,
        }
    }

    /// Records its failures in `activity`, and resets its pauses on the progress recorded there.
    #[must_use]
    pub fn with_activity(self, activity: Activity) -> Self {
        Self { activity, ..self }
    }

    pub fn activity(&self) -> Activity {
        self.activity.clone()
    }

    pub fn succeeded(&self) {
        self.activity.note(Progress::Lasting);
    }

    fn reset_after_progress(&mut self) {
        let steps = self.activity.lasting_steps();
        if std::mem::replace(&mut self.lasting_steps, steps) != steps {
            (self.pauses, self.stale_attempts, self.failing_since) = (pauses(), 0, None);
        }
    }

    /// Starts again from the shortest pause, and counts the timeout from now.
    pub fn start_over(&mut self) {
        self.reset_after_progress();
        (self.pauses, self.stale_attempts, self.failing_since) =
            (pauses(), 0, Some(Instant::now()));
    }

    /// Waits before the next attempt, or returns the error if there will be none.
    pub async fn pause(&mut self, error: Error) -> Result<()> {
        self.reset_after_progress();
        self.stale_attempts = if error.kind == ErrorKind::Stale {
            self.stale_attempts + 1
        } else {
            0
        };
        if !error.is_retriable() {
            return Err(error);
        }
        if self.stale_attempts > STALE_ATTEMPTS_MAX {
            return Err(Error::permanent(error.message));
        }
        self.check_timeout(&error.message)?;
        let pause = self.pauses.next().unwrap_or(LONGEST_PAUSE);
        match error.kind {
            // The next read of the catalog usually gives a better explanation, so this is no warning.
            ErrorKind::Stale => debug!("looking again: {error}"),
            _ => {
                self.activity.fail(&error);
                warn!("{error} (next try in {pause:.0?})");
            }
        }
        sleep(pause).await;
        self.activity.begin_attempt();
        Ok(())
    }

    /// Fails if the task has gone without lasting progress for longer than its timeout.
    pub fn check_timeout(&mut self, last_error: &str) -> Result<()> {
        self.reset_after_progress();
        let since = *self.failing_since.get_or_insert_with(Instant::now);
        match self.timeout.filter(|timeout| since.elapsed() > *timeout) {
            Some(timeout) => Err(Error::permanent(format!(
                "gave up after {timeout:?}: {last_error}"
            ))),
            None => Ok(()),
        }
    }

    /// Repeats a call to a server that has answered before.
    pub async fn repeat<T, F>(&mut self, call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.start_over();
        self.first_contact(call).await
    }

    /// Repeats a first call to a server. No answer at all suggests a wrong address, and is not retried.
    pub async fn first_contact<T, F>(&mut self, mut call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            match call().await {
                Ok(value) => {
                    self.succeeded();
                    self.reset_after_progress();
                    return Ok(value);
                }
                Err(error)
                    if error.kind == ErrorKind::Unreachable && self.failing_since.is_none() =>
                {
                    return Err(error);
                }
                Err(error) => self.pause(error).await?,
            }
        }
    }
}
