//! Each limit of `docs/limits.md`, just past it and under a cap on memory and CPU time.

mod config;
mod files;
mod http;
mod migrate;
mod open_files;
mod servers;
mod wide;
mod workers;

use rowtide_rig::{Config, Finished, Rig};

const CHECK: &[&str] = &["check", "--offline"];

/// Runs a command to its end under the caps.
#[track_caller]
fn capped(rig: &Rig, config: &Config, arguments: &[&str]) -> Finished {
    rig.spawn_capped(config, arguments).finish()
}

/// Asserts exit code 2, and a line of the log or of the output that holds all of `words`.
#[track_caller]
fn assert_refused(finished: &Finished, words: &[&str]) {
    let mut lines = finished.stderr.lines().chain(finished.stdout.lines());
    let is_named = lines.any(|line| words.iter().all(|word| line.contains(word)));
    assert!(
        is_named && finished.code == Some(2),
        "expected exit 2 and {words:?}, and got {:?}\n{finished}",
        finished.code
    );
}
