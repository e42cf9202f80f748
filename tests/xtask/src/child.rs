//! Runs other programs so that a signal to xtask stops them and all that they started.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rowtide_rig::wait::unwind_if_interrupted;

use crate::cache;

pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.ancestors().nth(2).expect("xtask is in tests/xtask")
}

/// Always with `--workspace`: one set of features means that dependencies are compiled once.
pub fn cargo(subcommand: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo
        .current_dir(workspace())
        .args([subcommand, "--workspace"]);
    cargo
}

/// Builds the binary from the dependencies that `cargo test --workspace` compiles.
pub fn build_rowtide() -> Command {
    let mut build = cargo("build");
    // There are no examples, but asking for them turns on the features of the dev-dependencies.
    build.args(["--quiet", "--bin", "rowtide", "--examples"]);
    build
}

pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    let child = command.stdin(Stdio::null()).process_group(0).spawn();
    let mut group =
        Group(child.with_context(|| format!("cannot run {program}; is it installed?"))?);
    loop {
        if let Some(status) = group.0.try_wait()? {
            ensure!(status.success(), "{program} failed ({status})");
            return Ok(());
        }
        unwind_if_interrupted();
        thread::sleep(Duration::from_millis(50));
    }
}

/// Replaces a debug build of this program, which holds the stand-in, with a release build.
pub fn continue_optimised() -> Result<()> {
    if !cfg!(debug_assertions) {
        return Ok(());
    }
    run(cargo("build").arg("--release"))?;
    let optimised = cache::folder()?.with_file_name("release/rowtide-xtask");
    let failure = Command::new(optimised).args(env::args_os().skip(1)).exec();
    Err(failure.into())
}

/// The leader of a process group.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        // The id is ours only until the leader is reaped.
        if let Ok(None) = self.0.try_wait() {
            let _ = killpg(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGKILL);
            let _ = self.0.wait();
        }
    }
}
