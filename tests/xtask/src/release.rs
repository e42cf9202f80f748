//! Builds release 1 from this repository's history, for the upgrade scenarios and the benchmark.
//!
//! Invariant: the source and its `Cargo.lock` are the commit's own, and the build shares the
//! compiled dependencies with today's without replacing any of today's crates or binaries.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::cache;
use crate::child::{self, build_rowtide, cargo, workspace};

/// Names the binary of release 1.
pub const RELEASE_1_VARIABLE: &str = "ROWTIDE_TEST_RELEASE_1";
const RELEASE_1: &str = "991fa4fb246b67e11d4bbc36a1c9a68f49768425";

/// The debug binary, which is built on first use.
pub fn first() -> Result<PathBuf> {
    cached("release-1", build_rowtide(), "debug/rowtide")
}

/// The release binary, which is built on first use with the same command as today's.
pub fn first_optimised() -> Result<PathBuf> {
    let mut build = cargo("build");
    build.args(["--release", "--bin", "rowtide"]);
    cached("release-1-optimised", build, "release/rowtide")
}

/// `binary` is the path in the target folder at which `command` puts it.
fn cached(name: &str, command: Command, binary: &str) -> Result<PathBuf> {
    let folder = cache::cached_for(name, RELEASE_1.as_bytes(), |folder| {
        fs::create_dir(folder)?;
        let source = TempDir::new_in(folder)?;
        export(source.path())?;
        let target = build(source.path(), command)?;
        fs::copy(target.join(binary), folder.join("rowtide"))?;
        Ok(())
    })?;
    Ok(folder.join("rowtide"))
}

fn export(source: &Path) -> Result<()> {
    let archive = source.join("source.tar");
    let mut git = Command::new("git");
    git.current_dir(workspace())
        .args(["archive", RELEASE_1, "--output"]);
    child::run(git.arg(&archive)).with_context(|| {
        format!(
            "the upgrade scenarios need commit {RELEASE_1:.7} of this repository's history. \
             If the clone is shallow, run `git fetch --unshallow`"
        )
    })?;
    child::run(
        Command::new("tar")
            .current_dir(source)
            .arg("-xf")
            .arg(archive),
    )
}

/// Returns the target folder.
fn build(source: &Path, mut cargo: Command) -> Result<PathBuf> {
    let output = source.join("target");
    cargo
        .current_dir(source)
        .arg("--locked")
        // Dependencies are found in today's target folder, and the binary is put elsewhere.
        .env("CARGO_BUILD_BUILD_DIR", cache::target()?)
        .env("CARGO_TARGET_DIR", &output)
        // Both workspaces have the same members at the same relative paths, so Cargo would give
        // their files the same names. It adds a wrapper's name to the hash of members alone.
        .env("RUSTC_WORKSPACE_WRAPPER", "env")
        .env("CARGO_INCREMENTAL", "0");
    child::run(&mut cargo)?;
    Ok(output)
}
