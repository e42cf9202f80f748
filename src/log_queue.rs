//! Carries log lines to standard error, on a thread of its own.
//!
//! Invariant: logging never waits and never fails. A line that finds the queue full, or that
//! standard error refuses, is dropped and counted.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder};

use crate::terminal::BARS;

const LINES_MAX: usize = 16_384;
/// How long each step of an exit waits for the reader of the log.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(1);

static QUEUE: LazyLock<NonBlocking> = LazyLock::new(|| {
    let builder = NonBlockingBuilder::default().buffered_lines_limit(LINES_MAX);
    let (queue, guard) = builder.finish(StandardError::default());
    // Dropped with a full queue, the guard would complain on standard output. `finish` does its job.
    std::mem::forget(guard);
    queue
});
static LOGGED: AtomicUsize = AtomicUsize::new(0);
static WRITTEN: AtomicUsize = AtomicUsize::new(0);
/// Lines that left the queue and were not written.
static DISCARDED: AtomicUsize = AtomicUsize::new(0);
/// Lines are discarded until this is cleared, so that the last one need not wait behind them.
static SKIPS_BACKLOG: AtomicBool = AtomicBool::new(false);

/// Takes one whole line with each write.
pub struct LogQueue;

impl Write for LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        LOGGED.fetch_add(1, SeqCst);
        QUEUE.clone().write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn dropped_lines() -> usize {
    QUEUE.error_counter().dropped_lines() + DISCARDED.load(SeqCst)
}

fn waiting_lines() -> usize {
    let settled = WRITTEN.load(SeqCst) + dropped_lines();
    LOGGED.load(SeqCst).saturating_sub(settled)
}

/// Gives the reader a moment to take the waiting lines, and then those that `log_last` adds.
pub fn finish(log_last: impl FnOnce()) {
    if !wait_until_empty() {
        SKIPS_BACKLOG.store(true, SeqCst);
        if !wait_until_empty() {
            return;
        }
        SKIPS_BACKLOG.store(false, SeqCst);
    }
    log_last();
    wait_until_empty();
}

fn wait_until_empty() -> bool {
    let deadline = Instant::now() + EXIT_TIMEOUT;
    while waiting_lines() > 0 {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(EXIT_POLL_INTERVAL);
    }
    true
}

#[derive(Default)]
struct StandardError {
    /// The dropped lines that the log has told of.
    reported: usize,
}

impl StandardError {
    /// Tells of dropped lines once the reader has caught up, when the warning is sure of a place.
    fn report_dropped(&mut self) {
        let dropped = dropped_lines();
        if dropped > self.reported && waiting_lines() <= 1 {
            let count = dropped - std::mem::replace(&mut self.reported, dropped);
            tracing::warn!("{count} log lines were dropped, because the log was not being read");
        }
    }
}

impl Write for StandardError {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let write = || io::stderr().write_all(line).is_ok();
        // Tables take the bars' lock too, so it must not be held while a pipe is full.
        let is_written = !SKIPS_BACKLOG.load(SeqCst)
            && match io::stderr().is_terminal() {
                true => BARS.suspend(write),
                false => write(),
            };
        if is_written {
            self.report_dropped();
            WRITTEN.fetch_add(1, SeqCst);
        } else {
            DISCARDED.fetch_add(1, SeqCst);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
