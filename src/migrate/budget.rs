//! Limits what a connector's lists expand to. A short regular expression can stand for billions of
//! names, so they are counted before any is built.

use rowtide_core::{Error, Result};

/// These two are also the limits of the config that `run` reads.
const CONFIG_MIB_MAX: usize = 4;
const ENTRIES_MAX: usize = 10_000;

const NAMES_MAX: usize = 100_000;
/// Each pattern may have to be matched against every table that a column list names.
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
        check_limit(self.names, NAMES_MAX, "names of tables and columns")?;
        check_bytes(self.bytes)
    }
}

pub fn check_bytes(bytes: usize) -> Result<()> {
    check_limit(bytes.div_ceil(1 << 20), CONFIG_MIB_MAX, "MiB of text")
}

/// The syntax tree of an expression takes up to 330 times the memory of its text.
pub fn check_expression(expression: &str) -> Result<()> {
    match expression.len() <= 1 << 20 {
        true => Ok(()),
        false => Err(Error::config(
            "a list passes the limit of 1 MiB in one regular expression. Divide the expression \
             into several, with commas between them",
        )),
    }
}

pub fn check_entries(entries: usize) -> Result<()> {
    check_limit(entries, ENTRIES_MAX, "[[tables]] entries")
}

pub fn check_patterns(patterns: usize) -> Result<()> {
    check_limit(patterns, PATTERNS_MAX, "table names with wildcards")
}

fn check_limit(count: usize, limit: usize, unit: &str) -> Result<()> {
    match count <= limit {
        true => Ok(()),
        false => Err(Error::config(format!(
            "spelt out, its lists pass the limit of {limit} {unit}. Name the tables with a few wide \
             patterns, or divide them among several connectors"
        ))),
    }
}
