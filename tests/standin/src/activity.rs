//! What each application's connections hold open or wait for, and for how long.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// All that one application has had of one kind of span, such as a wait for a lock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spans {
    /// Those that have not ended, oldest first.
    pub open: Vec<Span>,
    /// How many there have been, with the open ones.
    pub count: u64,
    /// The longest so far, which may still be open.
    pub longest: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// The text of the request in which it began.
    pub statement: String,
    pub lasted: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    LockWait,
    /// One write to a client's socket.
    Send,
    Transaction,
}

impl Kind {
    /// Anything shorter is not reported. Every write takes a moment, even to a client that reads.
    fn least(self) -> Duration {
        Duration::from_millis(if self == Kind::Send { 100 } else { 0 })
    }
}

#[derive(Default)]
struct Log {
    /// Each with its number.
    open: Vec<(u64, Arc<str>, Instant)>,
    last_number: u64,
    ended: u64,
    longest: Duration,
}

type Logs = Arc<Mutex<HashMap<Kind, Log>>>;

/// By application.
#[derive(Default)]
pub(crate) struct Activity(Mutex<HashMap<String, Logs>>);

impl Activity {
    fn logs(&self, application: &str) -> Logs {
        self.0.lock().entry(application.into()).or_default().clone()
    }

    pub fn watch(&self, application: &str) -> Watcher {
        Watcher {
            logs: self.logs(application),
            statement: Mutex::default(),
        }
    }

    pub fn spans(&self, application: &str, kind: Kind) -> Spans {
        let logs = self.logs(application);
        let mut logs = logs.lock();
        let log = logs.entry(kind).or_default();
        let open: Vec<_> = log
            .open
            .iter()
            .map(|(_, statement, began)| Span {
                statement: statement.to_string(),
                lasted: began.elapsed(),
            })
            .filter(|span| span.lasted >= kind.least())
            .collect();
        Spans {
            count: log.ended + open.len() as u64,
            longest: open
                .iter()
                .map(|span| span.lasted)
                .fold(log.longest, Duration::max),
            open,
        }
    }
}

/// Reports for one connection. The default one, for a connection before its login, reports to nobody.
#[derive(Default)]
pub(crate) struct Watcher {
    logs: Logs,
    statement: Mutex<Arc<str>>,
}

impl Watcher {
    pub fn note_statement(&self, text: &str) {
        *self.statement.lock() = text.into();
    }

    pub fn open(&self, kind: Kind) -> OpenSpan {
        let mut logs = self.logs.lock();
        let log = logs.entry(kind).or_default();
        log.last_number += 1;
        log.open.push((
            log.last_number,
            self.statement.lock().clone(),
            Instant::now(),
        ));
        OpenSpan {
            logs: self.logs.clone(),
            kind,
            number: log.last_number,
        }
    }
}

/// Dropping it ends the span.
pub(crate) struct OpenSpan {
    logs: Logs,
    kind: Kind,
    number: u64,
}

impl Drop for OpenSpan {
    fn drop(&mut self) {
        let mut logs = self.logs.lock();
        let log = logs.entry(self.kind).or_default();
        for (_, _, began) in log
            .open
            .extract_if(.., |(number, ..)| *number == self.number)
        {
            let lasted = began.elapsed();
            if lasted >= self.kind.least() {
                log.ended += 1;
                log.longest = log.longest.max(lasted);
            }
        }
    }
}
