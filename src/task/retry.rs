//! Back-off between tries.
//!
//! Invariant: the pauses grow until the task makes lasting progress, whatever else it commits.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use rowtide_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::activity::{Activity, Progress};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A catalog that has moved settles at once. An error that outlasts this many looks is no race.
const STALE_TRIES_MAX: u32 = 4;

/// The pauses for one run of failures.
pub struct Retry {
    /// How long failures may go on; `None` for ever.
    patience: Option<Duration>,
    pauses: ExponentialBackoff,
    failing_since: Option<Instant>,
    stale_tries: u32,
    activity: Activity,
    /// The count of lasting steps with which this run of failures began.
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
    pub fn new(patience: Option<Duration>) -> Self {
        Self {
            patience,
            pauses: pauses(),
            failing_since: None,
            stale_tries: 0,
            activity: Activity::default(),
            lasting_steps: 0,
        }
    }

    /// Records its failures in `activity`, and goes by the progress that is noted there.
    #[must_use]
    pub fn of(self, activity: Activity) -> Self {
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
            (self.pauses, self.stale_tries, self.failing_since) = (pauses(), 0, None);
        }
    }

    /// Begins a new run of tries, in which only a success ends the trouble.
    pub fn start_over(&mut self) {
        self.reset_after_progress();
        (self.pauses, self.stale_tries, self.failing_since) = (pauses(), 0, Some(Instant::now()));
    }

    /// Waits before the next try, or gives the error back if there is to be none.
    pub async fn pause(&mut self, error: Error) -> Result<()> {
        self.reset_after_progress();
        self.stale_tries = if error.kind == ErrorKind::Stale {
            self.stale_tries + 1
        } else {
            0
        };
        if !error.is_retriable() {
            return Err(error);
        }
        if self.stale_tries > STALE_TRIES_MAX {
            return Err(Error::permanent(error.message));
        }
        self.check_patience(&error.message)?;
        let pause = self.pauses.next().unwrap_or(LONGEST_PAUSE);
        match error.kind {
            // The next look at the catalog usually has a better explanation.
            ErrorKind::Stale => debug!("looking again: {error}"),
            _ => {
                self.activity.fail(&error);
                warn!("{error} (next try in {pause:.0?})");
            }
        }
        sleep(pause).await;
        self.activity.begin_try();
        Ok(())
    }

    pub fn check_patience(&mut self, trouble: &str) -> Result<()> {
        self.reset_after_progress();
        let since = *self.failing_since.get_or_insert_with(Instant::now);
        match self.patience.filter(|patience| since.elapsed() > *patience) {
            Some(patience) => Err(Error::permanent(format!(
                "gave up after {patience:?}: {trouble}"
            ))),
            None => Ok(()),
        }
    }

    /// Repeats a call to a server that has answered before.
    pub async fn persist<T, F>(&mut self, call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.start_over();
        self.first_contact(call).await
    }

    /// Repeats a first call to a server. No answer at all means a wrong address, and is final.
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
