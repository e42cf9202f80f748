//! Back-off between tries.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use rowtide_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A catalog that has moved settles at once. An error that outlasts this many looks is no race.
const STALE_TRIES_MAX: u32 = 4;

type Report = Box<dyn Fn(Option<&Error>) + Send + Sync>;

/// The pauses for one run of failures.
pub struct Retry {
    /// How long failures may go on; `None` for ever.
    patience: Option<Duration>,
    pauses: ExponentialBackoff,
    failing_since: Option<Instant>,
    stale_tries: u32,
    report: Report,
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
            report: Box::new(|_| {}),
        }
    }

    /// Tells of each failure, and of the success that ends them.
    #[must_use]
    pub fn reporting(self, report: impl Fn(Option<&Error>) + Send + Sync + 'static) -> Self {
        Self {
            report: Box::new(report),
            ..self
        }
    }

    pub fn succeeded(&mut self) {
        if self.failing_since.take().is_some() {
            (self.report)(None);
        }
        (self.pauses, self.stale_tries) = (pauses(), 0);
    }

    /// Begins a new run of tries, in which only a success ends the trouble.
    pub fn start_over(&mut self) {
        (self.pauses, self.stale_tries, self.failing_since) = (pauses(), 0, Some(Instant::now()));
    }

    /// Waits before the next try, or gives the error back if there is to be none.
    pub async fn pause(&mut self, error: Error) -> Result<()> {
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
                (self.report)(Some(&error));
                warn!("{error} (next try in {pause:.0?})");
            }
        }
        sleep(pause).await;
        Ok(())
    }

    pub fn check_patience(&mut self, trouble: &str) -> Result<()> {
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
