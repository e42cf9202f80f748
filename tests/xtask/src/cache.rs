//! Folders under `target/xtask` that keep what is slow to fetch or to build.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

/// Cargo's target directory.
pub fn target() -> Result<PathBuf> {
    let running = env::current_exe()?;
    let target = running.ancestors().nth(2).map(Path::to_owned);
    target.context("xtask runs from the target directory")
}

/// `target/xtask`, made if it is missing.
pub fn folder() -> Result<PathBuf> {
    let folder = target()?.join("xtask");
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// Fills `target/xtask/<name>` unless it was last filled for the same `version`.
pub fn cached_for(
    name: &str,
    version: &[u8],
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let folder = folder()?.join(name);
    let stamp = folder.join("pins");

    let lock = fs::File::create(folder.with_extension("lock"))?;
    lock.lock()?;
    if !fs::read(&stamp).is_ok_and(|filled_for| filled_for == version) {
        eprintln!("Preparing {name} in {}", folder.display());
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fill(&folder)?;
        fs::write(stamp, version)?;
    }
    Ok(folder)
}
