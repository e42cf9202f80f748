//! A child process whose output is captured and which never outlives its handle.

use std::fmt;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{io, thread};

pub use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::wait::wait_for;

pub struct Process {
    label: String,
    child: Child,
    output: TempDir,
}

/// The exit code and the output of a process that has ended.
pub struct Finished {
    /// `None` if a signal ended the process.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    #[track_caller]
    pub fn spawn(label: impl Into<String>, command: &mut Command) -> Self {
        Self::spawn_with(label.into(), command, Stdio::from)
    }

    /// Like [`Process::spawn`], but stderr is a terminal, whose bytes are captured.
    #[track_caller]
    pub fn spawn_on_terminal(label: impl Into<String>, command: &mut Command) -> Self {
        Self::spawn_with(label.into(), command.env("TERM", "xterm"), |mut log| {
            let terminal = nix::pty::openpty(None, None).expect("a terminal");
            // The copy ends, with an error, once the terminal's other side is closed.
            thread::spawn(move || io::copy(&mut File::from(terminal.master), &mut log));
            terminal.slave.into()
        })
    }

    #[track_caller]
    fn spawn_with(
        label: String,
        command: &mut Command,
        stderr: impl FnOnce(File) -> Stdio,
    ) -> Self {
        // Files rather than pipes: a child can never block on a reader that is busy elsewhere.
        let output = TempDir::new().expect("a temporary directory");
        let file = |name| File::create(output.path().join(name)).expect("an output file");
        let spawned = command
            .stdin(Stdio::null())
            .stdout(file("stdout"))
            .stderr(stderr(file("stderr")))
            .spawn();
        match spawned {
            Ok(child) => Self {
                label,
                child,
                output,
            },
            Err(error) => panic!("cannot start {:?}: {error}", command.get_program()),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn output_folder(&self) -> &Path {
        self.output.path()
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    /// The most memory that the running process has had resident, in bytes. Linux only.
    #[track_caller]
    pub fn peak_memory(&self) -> u64 {
        self.try_peak_memory().expect("a running process")
    }

    pub fn try_peak_memory(&self) -> Option<u64> {
        self.status_bytes("VmHWM:")
    }

    /// The peak without the pages of the binary and its libraries, which grow with the program's
    /// code, and are twice as many in an unoptimised build.
    #[track_caller]
    pub fn peak_data_memory(&self) -> u64 {
        let mapped_files = self.status_bytes("RssFile:").expect("a running process");
        self.peak_memory() - mapped_files
    }

    fn status_bytes(&self, field: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        let value = status.lines().find_map(|line| line.strip_prefix(field))?;
        Some(value.split_whitespace().next()?.parse::<u64>().ok()? << 10)
    }

    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    /// After SIGSTOP it returns only once every thread has stopped, which takes a while on a busy
    /// machine.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // Once reaped, the id may belong to another process.
        assert!(self.is_running(), "`{}` exited before {signal}", self.label);
        let id = Pid::from_raw(self.id().cast_signed());
        nix::sys::signal::kill(id, signal).expect("kill");
        if signal == Signal::SIGSTOP {
            let flags = WaitPidFlag::WUNTRACED | WaitPidFlag::WNOHANG;
            let status = wait_for(format_args!("`{}` to pause", self.label), || {
                let status = waitpid(id, Some(flags)).expect("the child's status");
                (status != WaitStatus::StillAlive).then_some(status)
            });
            assert_eq!(status, WaitStatus::Stopped(id, signal), "{}", self.label);
        }
    }

    /// Like [`wait_for`], but fails at once if the process exits first.
    #[track_caller]
    pub fn wait_for<T>(
        &mut self,
        what: impl fmt::Display,
        mut probe: impl FnMut() -> Option<T>,
    ) -> T {
        let outcome = wait_for(&what, || {
            let exited = self.status();
            probe().map(Ok).or(exited.map(Err))
        });
        match outcome {
            Ok(value) => value,
            Err(status) => panic!("`{}` ended ({status}) while waiting for {what}", self.label),
        }
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: impl fmt::Display, mut condition: impl FnMut() -> bool) {
        self.wait_for(what, || condition().then_some(()));
    }

    /// Waits for a line of stderr that holds all of `words`, and returns it.
    #[track_caller]
    pub fn wait_for_log(&mut self, words: &[&str]) -> String {
        let path = self.output.path().join("stderr");
        self.wait_for(format_args!("a log line with {words:?}"), || {
            let log = fs::read(&path).expect("the log");
            lines_with(&String::from_utf8_lossy(&log), words)
                .first()
                .map(ToString::to_string)
        })
    }

    /// Waits for `count` whole lines of stdout, and returns all that there are.
    #[track_caller]
    pub fn wait_for_output(&mut self, count: usize) -> Vec<String> {
        let path = self.output.path().join("stdout");
        self.wait_for(format_args!("{count} lines of output"), || {
            let output = fs::read(&path).expect("the output");
            let output = String::from_utf8_lossy(&output);
            let whole = output
                .split_inclusive('\n')
                .filter_map(|line| line.strip_suffix('\n'));
            Some(whole.map(String::from).collect::<Vec<_>>()).filter(|lines| lines.len() >= count)
        })
    }

    /// Waits for the process to exit.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        let status = wait_for(format!("`{}` to exit", self.label), || self.status());
        Finished {
            code: status.code(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    /// As [`Process::finish`], with the CPU time that all its threads used, to 10 ms. No other
    /// wait may have seen the exit. Linux only.
    #[track_caller]
    pub fn finish_timed(&mut self) -> (Finished, Duration) {
        // The kernel keeps the times of a process that has exited until it is reaped.
        let ticks = wait_for(format!("`{}` to exit", self.label), || {
            let stat = fs::read_to_string(format!("/proc/{}/stat", self.id()));
            let stat = stat.expect("a process that has not been reaped");
            let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
            let (state, user_and_system) = (fields[0], &fields[11..=12]);
            let ticks = user_and_system
                .iter()
                .map(|field| field.parse::<u64>().ok());
            ticks.sum::<Option<u64>>().filter(|_| state == "Z")
        });
        (self.finish(), Duration::from_millis(10 * ticks))
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn terminate(&mut self) -> Finished {
        self.signal(Signal::SIGTERM);
        self.finish()
    }

    /// Sends SIGKILL and waits for the exit.
    #[track_caller]
    pub fn kill(&mut self) -> Finished {
        self.signal(Signal::SIGKILL);
        self.finish()
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the child's status")
    }

    fn read(&self, name: &str) -> String {
        let bytes = fs::read(self.output.path().join(name)).expect("an output file");
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the child is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() && !crate::wait::is_interrupted() {
            eprintln!(
                "---- stderr of `{}` ----\n{}",
                self.label,
                last_lines(&self.stderr())
            );
        }
    }
}

impl Finished {
    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "wrong exit code\n{self}");
        self
    }

    /// Asserts that one line of stderr holds all of `words`, and returns the first such line.
    #[track_caller]
    pub fn expect_log(&self, words: &[&str]) -> &str {
        match self.log_lines(words).first() {
            Some(line) => line,
            None => panic!("no log line holds {words:?}\n{self}"),
        }
    }

    /// The lines of stderr that hold all of `words`.
    pub fn log_lines(&self, words: &[&str]) -> Vec<&str> {
        lines_with(&self.stderr, words)
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (stdout, stderr) = (last_lines(&self.stdout), last_lines(&self.stderr));
        write!(f, "---- stdout ----\n{stdout}\n---- stderr ----\n{stderr}")
    }
}

fn lines_with<'a>(text: &'a str, words: &[&str]) -> Vec<&'a str> {
    text.lines()
        .filter(|line| words.iter().all(|word| line.contains(word)))
        .collect()
}

fn last_lines(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(40)..].join("\n")
}
