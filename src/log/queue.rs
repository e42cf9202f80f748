//! Queues log lines, and writes them to standard error on a separate thread.
//!
//! Invariant: logging never blocks and never fails. If the queue is full, or the write to standard
//! error fails, the line is dropped and counted.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder};

use crate::terminal::BARS;

const LINES_MAX: usize = 16_384;
/// How long each step of [`finish`] waits for the queue to empty.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(1);

static QUEUE: LazyLock<NonBlocking> = LazyLock::new(|| {
    let builder = NonBlockingBuilder::default().buffered_lines_limit(LINES_MAX);
    let (queue, guard) = builder.finish(StandardError::default());
    // Dropping the guard flushes the queue, but prints an error on standard output if the queue is
    // full. So `finish` flushes instead.
    std::mem::forget(guard);
    queue
});
static LOGGED: AtomicUsize = AtomicUsize::new(0);
static WRITTEN: AtomicUsize = AtomicUsize::new(0);
/// Counts the lines that were taken from the queue but not written.
static DISCARDED: AtomicUsize = AtomicUsize::new(0);
/// While this is set, queued lines are discarded, so that the final line need not wait for them.
static IS_DISCARDING: AtomicBool = AtomicBool::new(false);

/// A writer to the queue. Each call of `write` must pass one whole line.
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
    let handled = WRITTEN.load(SeqCst) + dropped_lines();
    LOGGED.load(SeqCst).saturating_sub(handled)
}

/// Flushes the queue before the process exits, and then the lines that `log_last` adds. If standard
/// error is read too slowly, the earlier lines are discarded to make way for those.
pub fn finish(log_last: impl FnOnce()) {
    if !wait_until_empty() {
        IS_DISCARDING.store(true, SeqCst);
        if !wait_until_empty() {
            return;
        }
        IS_DISCARDING.store(false, SeqCst);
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
    /// How many dropped lines have been reported in a warning.
    reported: usize,
}

impl StandardError {
    /// Warns of dropped lines only once the queue is empty, so that the warning is not dropped too.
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
        // `suspend` holds a lock that table tasks also take to update their bars. A write to a pipe
        // can block, so the lock is taken only for a terminal.
        let is_written = !IS_DISCARDING.load(SeqCst)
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
