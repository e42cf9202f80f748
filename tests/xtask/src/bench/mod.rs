//! `cargo xtask bench`: rowtide and Debezium in turn, on one stand-in and one Apache Kafka.
//!
//! `docs/performance.md` has the method.

mod backlog;
mod chart;
pub mod growth;
mod live;
pub mod loader;
mod report;
mod stage;
mod topic;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use rowtide_rig::kafka::Broker;

use self::stage::Stage;
use crate::{child, tools};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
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
    cases: Vec<Case>,
    /// The changes in a backlog, in transactions of 100.
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(100_000..=5_000_000))]
    changes: u32,
    /// How often each measurement is repeated. The median counts.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..100))]
    passes: u32,
    /// Leaves Debezium out.
    #[arg(long)]
    alone: bool,
    /// Options for Debezium's JVM, where it is not given a small heap.
    #[arg(
        long,
        default_value = "-Xmx3g -Xmn1g -XX:+UseSerialGC",
        allow_hyphen_values = true
    )]
    jvm: String,
    /// Where the backlog's chart goes. By default, `target/xtask/benchmark.svg`.
    #[arg(long)]
    chart: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    child::continue_optimised()?;
    let (jars, debezium) = (tools::kafka_jars()?, tools::debezium()?);
    let is_wanted = |case: &&Case| options.cases.is_empty() || options.cases.contains(case);
    for case in Case::value_variants().iter().filter(is_wanted) {
        let broker = Broker::start_strict(&jars);
        let stage = &Stage::new(options, &broker, &debezium);
        let figures = match case {
            Case::Backlog => backlog::compare(stage),
            Case::Idle => live::statements(stage),
            Case::Latency => live::latency(stage),
            Case::Tables => live::many_tables(stage),
            Case::Memory => backlog::memory(stage),
        };
        report::print(&figures);
        if *case == Case::Backlog && !options.alone {
            let default = tools::folder()?.join("benchmark.svg");
            let path = options.chart.clone().unwrap_or(default);
            chart::draw(&figures, &path)?;
            println!("The chart is in {}", path.display());
        }
    }
    Ok(())
}
