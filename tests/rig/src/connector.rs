//! Running the `rowtide` binary against a rig.

use std::env;
use std::io::Write;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use tempfile::NamedTempFile;

use crate::kafka::View;
use crate::message::Message;
use crate::process::{Finished, Process};
use crate::state::Checkpoint;
use crate::{ClosedPort, Config, Rig};

/// A running `rowtide`. Its waits fail at once if it exits.
pub struct Connector<'rig> {
    process: Process,
    rig: &'rig Rig,
}

impl Rig {
    /// The binary with no settings at all, for scenarios on how it is configured.
    pub fn command(&self) -> Command {
        self.isolate(Command::new(binary()))
    }

    /// As [`Rig::command`], in the place of a shell that has run `prelude`, such as `ulimit -n 32`.
    pub fn command_after(&self, prelude: &str) -> Command {
        let mut shell = Command::new("sh");
        let script = format!("{prelude} && exec \"$0\" \"$@\"");
        shell.arg("-c").arg(script).arg(binary());
        self.isolate(shell)
    }

    /// As [`Rig::command`], but the system ends it once it takes 512 MiB or 30 s of CPU time.
    pub fn capped_command(&self) -> Command {
        self.capped_command_after("true")
    }

    /// As [`Rig::command_after`], under the caps of [`Rig::capped_command`].
    pub fn capped_command_after(&self, prelude: &str) -> Command {
        let caps = "ulimit -c 0 && ulimit -d 524288 && ulimit -t 30";
        let mut command = self.command_after(&format!("{caps} && {prelude}"));
        // Stacks count as memory, and by default there is one for each core.
        command.env("TOKIO_WORKER_THREADS", "2");
        command
    }

    /// As [`Rig::spawn`], under the caps of [`Rig::capped_command`].
    #[track_caller]
    pub fn spawn_capped(&self, config: &Config, arguments: &[&str]) -> Connector<'_> {
        self.spawn_from(self.capped_command(), config, arguments)
    }

    /// Starts `<command> <arguments> --config <file>`.
    #[track_caller]
    pub fn spawn_from(
        &self,
        mut command: Command,
        config: &Config,
        arguments: &[&str],
    ) -> Connector<'_> {
        let file = self.file(config.to_string());
        self.spawn_command(command.args(arguments).arg("--config").arg(file))
    }

    /// Gives a command none of this process's settings, and no default that leads off loopback.
    pub fn isolate(&self, mut command: Command) -> Command {
        for (name, _) in
            env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("ROWTIDE_"))
        {
            command.env_remove(name);
        }
        command
            .current_dir(self.folder.path())
            .env_remove("RUST_LOG")
            .env_remove("RUST_BACKTRACE");
        // Nothing may leave loopback: not through a proxy, nor for a managed identity's default.
        static NOWHERE: LazyLock<ClosedPort> = LazyLock::new(ClosedPort::reserve);
        for proxy in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"] {
            command.env_remove(proxy).env_remove(proxy.to_lowercase());
        }
        command
            .env("IDENTITY_ENDPOINT", format!("http://{}", NOWHERE.address()))
            .env_remove("IDENTITY_HEADER");
        if let Some(filter) = env::var_os("ROWTIDE_TEST_LOG") {
            command.env("RUST_LOG", filter);
        }
        command
    }

    /// Writes a file that lasts as long as the rig.
    pub fn file(&self, contents: impl AsRef<[u8]>) -> PathBuf {
        let mut file =
            NamedTempFile::with_suffix_in(".toml", &self.folder).expect("a temporary file");
        file.write_all(contents.as_ref()).expect("a writable file");
        file.into_temp_path().keep().expect("a kept file")
    }

    #[track_caller]
    pub fn spawn_command(&self, command: &mut Command) -> Connector<'_> {
        let arguments: Vec<_> = command
            .get_args()
            .map(|argument| argument.to_string_lossy())
            .collect();
        let label = format!("rowtide {}", arguments.join(" "));
        Connector {
            process: Process::spawn(label, command),
            rig: self,
        }
    }

    /// Starts `rowtide <arguments> --config <file>`.
    #[track_caller]
    pub fn spawn(&self, config: &Config, arguments: &[&str]) -> Connector<'_> {
        self.spawn_from(self.command(), config, arguments)
    }

    /// Runs `rowtide <arguments> --config <file>` to its end.
    #[track_caller]
    pub fn exec(&self, config: &Config, arguments: &[&str]) -> Finished {
        self.spawn(config, arguments).finish()
    }

    /// Starts `rowtide run`.
    #[track_caller]
    pub fn run(&self, config: &Config) -> Connector<'_> {
        self.spawn(config, &["run"])
    }

    /// Lets capture catch up, if the database has CDC, then expects `run --once` to succeed.
    #[track_caller]
    pub fn run_once(&self, config: &Config) -> Finished {
        self.try_run_once(config).expect_code(0)
    }

    /// Like [`Rig::run_once`], whatever the exit code.
    #[track_caller]
    pub fn try_run_once(&self, config: &Config) -> Finished {
        self.let_capture_catch_up();
        self.exec(config, &["run", "--once"])
    }

    /// Waits for capture, if the database has CDC.
    #[track_caller]
    pub fn let_capture_catch_up(&self) {
        if !self.sql.value("SELECT OBJECT_ID(N'rig.marker')").is_null() {
            self.sql.wait_for_capture();
        }
    }
}

impl Connector<'_> {
    /// Waits until the table has a committed position: changes from then on are published.
    #[track_caller]
    pub fn wait_started(&mut self, table: &str) -> Checkpoint {
        self.wait_for_checkpoint(table, Checkpoint::has_position)
    }

    #[track_caller]
    pub fn wait_for_checkpoint(
        &mut self,
        table: &str,
        wanted: impl Fn(&Checkpoint) -> bool,
    ) -> Checkpoint {
        let rig = self.rig;
        self.process
            .wait_for(format_args!("a checkpoint of {table}"), || {
                rig.checkpoints(table, View::Committed)
                    .pop()
                    .filter(&wanted)
            })
    }

    /// Waits until the table's load, and every change made so far, are published and checkpointed.
    #[track_caller]
    pub fn wait_caught_up(&mut self, table: &str) -> Checkpoint {
        let sql = &self.rig.sql;
        let (lsn, version) = if sql.is_tracked(table) {
            (None, sql.last_version(table))
        } else {
            sql.wait_for_capture();
            (sql.last_change(table), None)
        };
        self.wait_for_checkpoint(table, |saved| {
            saved.has_position()
                && !saved.is_loading()
                && saved.lsn() >= lsn
                && saved.version() >= version
        })
    }

    /// Waits until a topic shows at least `count` records, tombstones included.
    ///
    /// On the mock cluster, and without transactions, a record shows before its checkpoint is
    /// saved, and a kill then repeats it. Before a kill, use [`Connector::wait_caught_up`].
    #[track_caller]
    pub fn wait_for_messages(&mut self, topic: &str, view: View, count: usize) -> Vec<Message> {
        let rig = self.rig;
        self.process
            .wait_until(format_args!("{count} records in {topic}"), || {
                rig.kafka.records(topic, view).len() >= count
            });
        rig.read(topic, view)
    }

    /// How many tables a worker says that it has. `None` while they are being divided.
    pub fn share(&self) -> Option<usize> {
        let log = self.stderr();
        let (_, news) = log.rsplit_once("this worker ")?;
        news.strip_prefix("has ")?.split(' ').next()?.parse().ok()
    }

    /// Sends SIGTERM and expects a clean exit.
    #[track_caller]
    pub fn stop(mut self) -> Finished {
        self.process.terminate().expect_code(0)
    }
}

impl From<Connector<'_>> for Process {
    fn from(connector: Connector) -> Self {
        connector.process
    }
}

impl Deref for Connector<'_> {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Connector<'_> {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// `ROWTIDE_TEST_BINARY`, or the binary that Cargo built beside the running test or xtask.
fn binary() -> PathBuf {
    if let Some(path) = env::var_os("ROWTIDE_TEST_BINARY") {
        return std::path::absolute(path).expect("a path");
    }
    let running = env::current_exe().expect("the running executable");
    let mut candidates = running
        .ancestors()
        .skip(1)
        .take(2)
        .map(|folder| folder.join("rowtide"));
    candidates
        .find(|path| path.is_file())
        .expect("`cargo build` has built rowtide")
}
