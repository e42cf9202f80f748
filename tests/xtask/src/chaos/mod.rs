//! `cargo xtask chaos`: the real binary under random writes and faults.
//!
//! Three lanes share a broker: one for each delivery, and one of several workers. Each has its own
//! stand-in, proxy, registry and connector. A seed decides what is written and broken, but real
//! time decides when.

mod check;
mod faults;
mod lane;
mod loader;
mod workload;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::RwLock;
use std::time::Instant;
use std::{env, fs, thread};

use anyhow::{Result, ensure};
use clap::Args;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rowtide_rig::kafka::Broker;
use rowtide_rig::sql::SERVER_VARIABLE;
use rowtide_rig::wait;

use crate::child::{self, cargo};
use crate::tools;
use lane::Delivery;

const DELIVERIES: [Delivery; 3] = [
    Delivery::ExactlyOnce,
    Delivery::AtLeastOnce,
    Delivery::ByWorkers,
];

#[derive(Args)]
pub struct Options {
    /// Go on until this many faults have struck, and each kind at least once.
    #[arg(long, default_value_t = Self::short().faults)]
    faults: u64,
    /// Go on until this many rows have been inserted, updated or deleted.
    #[arg(long, default_value_t = Self::short().changes)]
    changes: u64,
    /// Decides the writes and the faults. Random by default.
    #[arg(long)]
    seed: Option<u64>,
}

impl Options {
    pub fn short() -> Self {
        Self {
            faults: 45,
            changes: 20_000,
            seed: Some(1),
        }
    }
}

/// What the lanes share.
pub struct Campaign {
    /// Whoever holds it for reading keeps the other lanes from killing it.
    broker: RwLock<Broker>,
    logs: PathBuf,
    faults_per_lane: u64,
    changes_per_lane: u64,
}

/// What a lane did and found.
#[derive(Default)]
pub struct Report {
    faults: BTreeMap<&'static str, u64>,
    tables: Vec<check::Verdict>,
}

/// Stops every other thread's waits if this one fails.
pub struct FailTogether;

impl Drop for FailTogether {
    fn drop(&mut self) {
        if thread::panicking() {
            wait::interrupt();
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        env::var_os(SERVER_VARIABLE).is_none(),
        "the campaign plants its faults in the stand-in: unset {SERVER_VARIABLE}"
    );
    if env::var_os("ROWTIDE_TEST_BINARY").is_none() {
        child::run(cargo("test").args(["--test", "scenarios", "--no-run"]))?;
    }
    let logs = tools::folder()?.join("chaos");
    fs::create_dir_all(&logs)?;
    let seed = options.seed.unwrap_or_else(|| rand::random::<u32>().into());
    eprintln!("Chaos with --seed {seed}; logs are in {}", logs.display());

    let started = Instant::now();
    let lanes = DELIVERIES.len() as u64;
    let campaign = &Campaign {
        broker: RwLock::new(Broker::start_strict(&tools::kafka_jars()?)),
        faults_per_lane: options.faults.div_ceil(lanes),
        changes_per_lane: options.changes.div_ceil(lanes),
        logs,
    };
    let mut random = StdRng::seed_from_u64(seed);
    let reports = thread::scope(|scope| {
        let lanes = DELIVERIES.map(|delivery| {
            let random = StdRng::seed_from_u64(random.random());
            scope.spawn(move || lane::run(campaign, delivery, random))
        });
        lanes.map(|lane| lane.join())
    });
    let reports: Vec<_> = reports.into_iter().flatten().collect();
    ensure!(
        reports.len() == DELIVERIES.len(),
        "the campaign with --seed {seed} broke off"
    );
    print(&reports);
    let tables = || reports.iter().flat_map(|report| &report.tables);
    let flaws: usize = tables().map(|table| table.flaws.len()).sum();
    println!(
        "\n{} faults, {} changes, {flaws} flaws, {} s, --seed {seed}",
        reports.iter().flat_map(|r| r.faults.values()).sum::<u64>(),
        tables().map(|table| table.changes).sum::<usize>(),
        started.elapsed().as_secs(),
    );
    ensure!(flaws == 0, "the topics do not keep the promise");
    Ok(())
}

fn print(reports: &[Report]) {
    const FLAWS_SHOWN: usize = 3;

    for (delivery, report) in DELIVERIES.iter().zip(reports) {
        println!("\n{}", delivery.name());
        for (name, count) in &report.faults {
            println!("  {count:>5}  {name}");
        }
        println!("  table            changes   events  aborted  repeats  reloads    flaws");
        for table in &report.tables {
            let figures = [
                table.changes,
                table.events,
                table.aborted,
                table.repeats,
                table.reloads,
                table.flaws.len(),
            ];
            let figures = figures.map(|figure| format!("{figure:>9}")).concat();
            println!("  {:<15}{figures}", table.name);
            for flaw in table.flaws.iter().take(FLAWS_SHOWN) {
                println!("    {flaw}");
            }
        }
    }
}
