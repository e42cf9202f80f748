//! Cleans up after a test binary that ends without running destructors, as it does when it is
//! killed, and always for a static.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::process::Process;

/// A shell that runs a script when its input closes, which happens when this process ends. Dropping
/// the watchdog kills the shell, so the script does not run.
pub(crate) struct Watchdog(Child);

impl Watchdog {
    /// Must be dropped with the process, whose id may then be given to another.
    pub fn killing(process: &Process) -> Self {
        let id = process.id().to_string();
        let arguments = [process.output_folder().as_os_str(), id.as_ref()];
        Self::start(r#"kill -9 "$2"; rm -rf "$1""#, &arguments)
    }

    /// Waits a moment first, for the end of a process that writes to the folder.
    pub fn removing(folder: &Path) -> Self {
        Self::start(r#"sleep 1; rm -rf "$1""#, &[folder.as_os_str()])
    }

    fn start(script: &str, arguments: &[&OsStr]) -> Self {
        let shell = Command::new("sh")
            .args(["-c", &format!("read -r line; {script}"), "watchdog"])
            .args(arguments)
            // In our own group, Ctrl-C would end it too.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        Self(shell.expect("a shell"))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // Both fail only if the shell is already gone.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
