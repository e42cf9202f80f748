//! Builds release 1 from this repository's history, for the upgrade scenarios.
//!
//! Invariant: the source and its `Cargo.lock` are the commit's own, and the build shares the
//! compiled dependencies with today's without replacing any of today's crates or binaries.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::cache;
use crate::child::{self, build_rowtide, workspace};

/// Names the binary of release 1.
pub const RELEASE_1_VARIABLE: &str = "ROWTIDE_TEST_RELEASE_1";
const RELEASE_1: &str = "991fa4fb246b67e11d4bbc36a1c9a68f49768425";

/// The binary, which is built on first use.
pub fn first() -> Result<PathBuf> {
    let folder = cache::cached_for("release-1", RELEASE_1.as_bytes(), |folder| {
        fs::create_dir(folder)?;
        let source = TempDir::new_in(folder)?;
        export(source.path())?;
        fs::copy(build(source.path())?, folder.join("rowtide"))?;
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

fn build(source: &Path) -> Result<PathBuf> {
    let output = source.join("target");
    let mut cargo = build_rowtide();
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
    Ok(output.join("debug/rowtide"))
}
