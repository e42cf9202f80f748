//! Waiting on conditions, with one deadline for the whole rig.

use std::fmt::Display;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, panic, thread};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// The payload with which a wait unwinds after [`interrupt`].
pub struct Interrupted;

/// How long any wait may take. It only ends a test that is failing.
pub fn wait_timeout() -> Duration {
    static TIMEOUT: LazyLock<Duration> = LazyLock::new(|| {
        let seconds = env::var("ROWTIDE_TEST_PATIENCE").map_or(90, |seconds| {
            seconds
                .parse()
                .expect("ROWTIDE_TEST_PATIENCE is a number of seconds")
        });
        Duration::from_secs(seconds)
    });
    *TIMEOUT
}

/// Polls until `probe` gives a value, and panics with `what` once [`wait_timeout`] runs out.
#[track_caller]
pub fn wait_for<T>(what: impl Display, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + wait_timeout();
    let mut pause = Duration::from_millis(2);
    loop {
        unwind_if_interrupted();
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

/// Polls until `condition` holds, and panics with `what` once [`wait_timeout`] runs out.
#[track_caller]
pub fn wait_until(what: impl Display, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// For a moment that may never come. Says whether `is_done` held before the time was up.
pub fn poll(timeout: Duration, interval: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + timeout;
    while Instant::now() < deadline {
        unwind_if_interrupted();
        if is_done() {
            return true;
        }
        thread::sleep(interval);
    }
    false
}

/// Makes every wait unwind, so that destructors stop the servers and child processes.
pub fn interrupt() {
    INTERRUPTED.store(true, Ordering::Relaxed);
}

pub(crate) fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// For loops that have no deadline and so cannot use [`wait_for`].
pub fn unwind_if_interrupted() {
    if is_interrupted() && !thread::panicking() {
        panic::resume_unwind(Box::new(Interrupted));
    }
}
