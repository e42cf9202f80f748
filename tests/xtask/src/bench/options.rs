//! The arguments of `cargo xtask bench`.

use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Case {
    /// CPU, memory and start-up, on inserts, an initial load and updates.
    Backlog,
    /// Statements a second, with 100 idle tables and a busy one.
    Idle,
    /// From a commit to a read-committed consumer, at 1,000 changes a second.
    Latency,
    /// rowtide's start-up and memory with 1,000 tables.
    Tables,
    /// rowtide's memory on a backlog ten times as long.
    Memory,
}

#[derive(Args)]
pub struct Options {
    /// All, if none is named.
    pub cases: Vec<Case>,
    /// The changes in a backlog, in transactions of 100.
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(100_000..=5_000_000))]
    pub changes: u32,
    /// How often each measurement is repeated. The median counts.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..100))]
    pub passes: u32,
    /// Leaves Debezium out.
    #[arg(long)]
    pub alone: bool,
    /// Also measures release 1 in the backlog case, in turn with today's binary.
    #[arg(long)]
    pub against_release_1: bool,
    /// Measures only inserts in the backlog case, and only in `all-with-old` mode.
    #[arg(long, requires = "alone")]
    pub inserts_only: bool,
    /// Options for Debezium's JVM, where it is not given a small heap.
    #[arg(
        long,
        default_value = "-Xmx3g -Xmn1g -XX:+UseSerialGC",
        allow_hyphen_values = true
    )]
    pub jvm: String,
    /// Where the backlog's chart goes. By default, `target/xtask/benchmark.svg`.
    #[arg(long)]
    pub chart: Option<PathBuf>,
}
