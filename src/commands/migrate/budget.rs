//! The limits on what a connector's lists spell out. A short expression can stand for billions of
//! names, so they are counted before any is written.

use rowtide_core::{Error, Result};

/// As in the config that `run` reads.
const CONFIG_MIB_MAX: usize = 4;
const ENTRIES_MAX: usize = 10_000;

const NAMES_MAX: usize = 100_000;
/// Each of these may have to be tried on every table that a column list names.
const PATTERNS_MAX: usize = 1000;

#[derive(Default)]
pub struct Budget {
    names: usize,
    bytes: usize,
}

impl Budget {
    pub fn spend(&mut self, names: usize, bytes: usize) -> Result<()> {
        self.names = self.names.saturating_add(names);
        self.bytes = self.bytes.saturating_add(bytes);
        within(self.names, NAMES_MAX, "names of tables and columns")?;
        check_bytes(self.bytes)
    }
}

pub fn check_bytes(bytes: usize) -> Result<()> {
    within(bytes.div_ceil(1 << 20), CONFIG_MIB_MAX, "MiB of text")
}

pub fn check_entries(entries: usize) -> Result<()> {
    within(entries, ENTRIES_MAX, "[[tables]] entries")
}

pub fn check_patterns(patterns: usize) -> Result<()> {
    within(patterns, PATTERNS_MAX, "table names with wildcards")
}

fn within(count: usize, limit: usize, unit: &str) -> Result<()> {
    match count <= limit {
        true => Ok(()),
        false => Err(Error::config(format!(
            "spelt out, its lists pass the limit of {limit} {unit}. Name the tables with a few wide \
             patterns, or divide them among several connectors"
        ))),
    }
}
