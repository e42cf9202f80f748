//! `cargo xtask layout`: checks that imports run one way, and that a type's methods are in one file.

mod modules;
mod rules;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

/// The folders that are checked, besides `connectors/*/src`.
const FOLDERS: [&str; 4] = ["src", "tests/rig/src", "tests/scenarios", "tests/xtask/src"];

#[derive(clap::Args)]
pub struct Options {
    /// Folders with a lib.rs or a main.rs, to check instead of the workspace's.
    folders: Vec<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let folders = match options.folders.as_slice() {
        [] => workspace_folders().context("run this at the root of the workspace")?,
        named => named.to_vec(),
    };
    let mut violations = Vec::new();
    for folder in folders {
        violations.extend(rules::violations(&folder)?);
    }
    for violation in &violations {
        println!("{violation}\n");
    }
    ensure!(violations.is_empty(), "violations: {}", violations.len());
    Ok(())
}

fn workspace_folders() -> Result<Vec<PathBuf>> {
    let mut folders = Vec::from(FOLDERS.map(PathBuf::from));
    for connector in fs::read_dir("connectors")? {
        folders.push(connector?.path().join("src"));
    }
    folders.sort();
    Ok(folders)
}
