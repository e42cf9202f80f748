//! `cargo xtask chaos`: the real binary under random writes and faults.
//!
//! One run is called a campaign. It has three lanes, which share three brokers. A lane is a
//! connector with its own stand-in, proxy and registry: one delivers exactly once, one at least
//! once, and one has several workers. A seed decides what is written and broken, but real time
//! decides when.

mod brokers;
mod campaign;
mod check;
mod delivery;
mod driver;
mod faults;
mod holds;
mod lane;
mod loader;
mod observer;
mod report;
mod schedule;
mod servers;
mod tables;
mod timeline;
mod warehouse_check;
mod workload;

use std::time::Instant;
use std::{env, fs, thread};

use anyhow::{Result, bail, ensure};
use clap::Args;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rowtide_rig::kafka::Cluster;
use rowtide_rig::sql::SERVER_VARIABLE;

use crate::cache;
use crate::child::{self, cargo};
use crate::tools;
use campaign::{Campaign, LONG, SHORT, Size};
use delivery::DELIVERIES;
use schedule::Schedule;
use servers::Servers;

#[derive(Args)]
pub struct Options {
    /// Run 3,000 faults, 100 of them on brokers, and a million changes, on a release build.
    #[arg(long, conflicts_with = "Size")]
    long: bool,
    #[command(flatten)]
    size: Size,
    /// Decides the writes and the faults. Random by default.
    #[arg(long)]
    seed: Option<u64>,
}

impl Options {
    pub fn short() -> Self {
        Self {
            long: false,
            size: SHORT,
            seed: Some(1),
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        env::var_os(SERVER_VARIABLE).is_none(),
        "the campaign plants its faults in the stand-in: unset {SERVER_VARIABLE}"
    );
    if env::var_os("ROWTIDE_TEST_BINARY").is_none() {
        match options.long {
            true => child::continue_optimised()?,
            false => child::run(cargo("test").args(["--test", "scenarios", "--no-run"]))?,
        }
    }
    let logs = cache::folder()?.join("chaos");
    fs::create_dir_all(&logs)?;
    let seed = options.seed.unwrap_or_else(|| rand::random::<u32>().into());
    eprintln!("Chaos with --seed {seed}; logs are in {}", logs.display());

    let started = Instant::now();
    let cluster = Cluster::start_strict(&tools::kafka_jars()?);
    let campaign = &Campaign {
        lanes: DELIVERIES.map(|delivery| Servers::start(&cluster, delivery)),
        cluster,
        schedule: Schedule::default(),
        size: if options.long { LONG } else { options.size },
        is_long: options.long,
        logs,
    };
    let mut random = StdRng::seed_from_u64(seed);
    let mut fork = || StdRng::seed_from_u64(random.random());
    let (verdicts, windows) = thread::scope(|scope| {
        let lanes = campaign.lanes.each_ref().map(|servers| {
            let random = fork();
            scope.spawn(move || driver::run(campaign, servers, random))
        });
        let random = fork();
        let holds = scope.spawn(move || holds::run(campaign, random));
        let verdicts: Result<Vec<_>, _> = lanes.map(|lane| lane.join()).into_iter().collect();
        (verdicts, holds.join())
    });
    let (Ok(verdicts), Ok(windows)) = (verdicts, windows) else {
        bail!("the campaign with --seed {seed} broke off");
    };
    let flaws = report::print(campaign, &verdicts, &windows);
    let seconds = started.elapsed().as_secs();
    println!("{flaws} flaws, {seconds} s, --seed {seed}");
    ensure!(flaws == 0, "the product does not keep its promises");
    Ok(())
}
