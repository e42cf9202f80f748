//! Running release 1 against a rig.

use std::env;
use std::process::Command;

use rowtide_rig::{Config, Connector, Rig};

pub struct Release1<'rig>(pub &'rig Rig);

impl<'rig> Release1<'rig> {
    /// As [`Rig::spawn`].
    #[track_caller]
    pub fn spawn(&self, config: &Config, arguments: &[&str]) -> Connector<'rig> {
        let binary = env::var_os("ROWTIDE_TEST_RELEASE_1");
        let command = Command::new(binary.expect("release 1: run `cargo xtask test`"));
        self.0
            .spawn_from(self.0.isolate(command), config, arguments)
    }

    /// Runs a command whose arguments hold no spaces, and expects success.
    #[track_caller]
    pub fn command(&self, config: &Config, line: &str) {
        let arguments = Vec::from_iter(line.split(' '));
        self.spawn(config, &arguments).finish().expect_code(0);
    }

    /// As [`Rig::run_once`].
    #[track_caller]
    pub fn run_once(&self, config: &Config) {
        self.0.let_capture_catch_up();
        self.command(config, "run --once");
    }
}
