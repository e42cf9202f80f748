//! `cargo xtask bench-load`: the loader's speed and memory, on PostgreSQL and Apache Kafka.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, ValueEnum};
use rowtide_rig::kafka::Broker;
use rowtide_rig::postgres::{Database, PASSWORD, Postgres};
use rowtide_rig::wait::unwind_if_interrupted;
use rowtide_rig::{Config, Rig, Setup};
use tempfile::TempDir;

use super::report::percentile;
use super::testbed::cpu_seconds;
use crate::{child, tools};

const COLUMNS: &str = "id int PRIMARY KEY, name nvarchar(50), email varchar(80), grade int, \
                       salary decimal(12, 2), hired datetime2(3)";
const VALUES: &str = "value, CONCAT(N'Name ', value), CONCAT('user', value, '@example.com'), \
                      value % 7, value * 1.25, DATEADD(minute, value, '2020-01-01')";

const IDLE_TARGETS: u32 = 100;
/// This takes in one of each idle table's heartbeats.
const IDLE_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// A full run, against COPY and against increments.
    Speed,
    /// The CPU time of a loader that has nothing to do.
    Idle,
    /// The memory of a reconcile, and of `verify --warehouse`, on one large table.
    Reconcile,
}

#[derive(Args)]
pub struct Options {
    /// All of them by default.
    cases: Vec<Case>,
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u32).range(100..))]
    reconcile_rows: u32,
    #[arg(long, default_value_t = 20)]
    tables: u32,
    /// In each table.
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(100..))]
    rows: u32,
    /// Adds a column with so many copies of one letter, which compress well.
    #[arg(long)]
    padding: Option<u32>,
    /// How often all but the first full run is repeated. The median counts.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..100))]
    passes: u32,
}

struct Bench<'a> {
    options: &'a Options,
    tables: u32,
    rows: u32,
    rig: &'a Rig,
    warehouse: &'a Database,
    config: Config,
    /// The most that a command other than `run` has had resident, in bytes.
    loader_peak: u64,
}

pub fn run(options: &Options) -> Result<()> {
    child::continue_optimised()?;
    let broker = Broker::start_strict(&tools::kafka_jars()?);
    for &case in Case::value_variants() {
        if options.cases.is_empty() || options.cases.contains(&case) {
            run_case(options, case, &broker)?;
        }
    }
    Ok(())
}

fn run_case(options: &Options, case: Case, broker: &Broker) -> Result<()> {
    let rig = &Rig::start_with(Setup {
        broker: Some(broker),
        ..Setup::default()
    });
    let postgres = Postgres::start_with(&[]);
    let (tables, rows) = match case {
        Case::Speed => (options.tables, options.rows),
        Case::Idle => (IDLE_TARGETS, 100),
        Case::Reconcile => (1, options.reconcile_rows),
    };
    let entry = BTreeMap::from([("source", "dbo.dim*"), ("target", "dw.{table}")]);
    let mut bench = Bench {
        config: (rig.config().table("dbo.dim*"))
            .unset("source.poll_interval")
            // Past the rig's proxy.
            .set("kafka.brokers", broker.address().to_string())
            .set("warehouse.url", postgres.database.url())
            .set("warehouse.password", PASSWORD)
            .set("warehouse.encrypt", false)
            .set("warehouse.tables", vec![entry]),
        warehouse: &postgres.database,
        loader_peak: 0,
        options,
        tables,
        rows,
        rig,
    };
    println!("{tables} dimensions of {rows} rows");
    bench.fill_source();
    let full = bench.run_and_load("full");
    bench.expect("active", rows);
    match case {
        Case::Speed => {
            bench.compare_with_copy()?;
            bench.compare_with_increments(full);
        }
        Case::Idle => bench.watch_idle_loader(),
        Case::Reconcile => bench.reconcile(),
    }
    println!("the loader's peak: {} MiB", bench.loader_peak >> 20);
    Ok(())
}

impl Bench<'_> {
    /// The statement for each table, whose name stands for `{}`.
    fn each(&self, statement: &str) -> impl Iterator<Item = String> {
        (0..self.tables).map(move |i| statement.replace("{}", &format!("dim{i}")))
    }

    fn exec_on_each(&self, statement: &str) -> String {
        let script: String = self.each(statement).map(|one| one + ";\n").collect();
        self.warehouse.exec(script)
    }

    #[track_caller]
    fn expect(&self, filter: &str, rows: u32) {
        let counts = self.exec_on_each(&format!("SELECT count(*) FROM dw.{{}} WHERE {filter}"));
        let is_whole = counts.lines().all(|count| count == rows.to_string());
        assert!(is_whole, "wrong counts of {filter}:\n{counts}");
    }

    fn fill_source(&self) {
        let (sql, rows) = (&self.rig.sql, self.rows);
        let (mut columns, mut values) = (COLUMNS.to_owned(), VALUES.to_owned());
        if let Some(bytes) = self.options.padding {
            columns += ", padding varchar(max)";
            values += &format!(", REPLICATE(CAST('a' AS varchar(max)), {bytes})");
        }
        for name in self.each("dbo.{}") {
            sql.exec(format!("CREATE TABLE {name} ({columns})"));
            sql.exec(format!(
                "INSERT INTO {name} SELECT {values} FROM GENERATE_SERIES(1, {rows})"
            ));
            sql.enable_capture(&name, "@supports_net_changes = 1");
        }
        sql.wait_for_capture();
    }

    /// A command's seconds, from its start to its exit.
    fn time(&mut self, config: &Config, line: &str) -> f64 {
        let started = Instant::now();
        let mut process = self.rig.spawn(config, &Vec::from_iter(line.split(' ')));
        while process.is_running() {
            unwind_if_interrupted();
            let peak = process
                .try_peak_memory()
                .filter(|_| !line.starts_with("run"));
            self.loader_peak = self.loader_peak.max(peak.unwrap_or_default());
            thread::sleep(Duration::from_millis(5));
        }
        let seconds = started.elapsed().as_secs_f64();
        process.finish().expect_code(0);
        seconds
    }

    fn run_and_load(&mut self, label: &str) -> [f64; 2] {
        let config = self.config.clone();
        let [run, load] = ["run --once", "load --once"].map(|line| self.time(&config, line));
        println!("{label}: run {run:.2} s, load {load:.2} s");
        [run, load]
    }

    /// The connector runs too, so the loader meets its checkpoints.
    fn watch_idle_loader(&mut self) {
        let _connector = self.rig.run(&self.config);
        let mut loader = self.rig.spawn(&self.config, &["load"]);
        let begun =
            "SELECT count(*) FROM dw.rowtide_loads WHERE outcome = 'running' AND batches > 0";
        loader.wait_until("every table", || {
            self.warehouse.exec(begun).trim() == self.tables.to_string()
        });
        let (before, began) = (cpu_seconds(loader.id()), Instant::now());
        while began.elapsed() < IDLE_TIME {
            unwind_if_interrupted();
            thread::sleep(Duration::from_millis(100));
        }
        let share = (cpu_seconds(loader.id()) - before) / began.elapsed().as_secs_f64();
        println!("idle: {:.1}% of a core", 100.0 * share);
        self.loader_peak = self.loader_peak.max(loader.peak_memory());
        loader.stop();
    }

    /// One row in a hundred is missing, one is altered, and as many are extra.
    fn reconcile(&mut self) {
        self.exec_on_each("DELETE FROM dw.{} WHERE id % 100 = 1");
        self.exec_on_each("UPDATE dw.{} SET grade = -1 WHERE id % 100 = 2");
        self.exec_on_each("INSERT INTO dw.{} (id) SELECT -id FROM dw.{} WHERE id % 100 = 3");
        // Without its tables, `verify` leaves the source alone.
        let (config, loaded) = (self.config.clone().unset("tables"), self.loader_peak);
        let mut peaks = vec![loaded];
        for line in ["load --reconcile", "verify --warehouse"] {
            self.loader_peak = 0;
            let seconds = self.time(&config, line);
            println!("{line}: {seconds:.1} s, {} MiB", self.loader_peak >> 20);
            peaks.push(self.loader_peak);
        }
        self.loader_peak = peaks.into_iter().max().unwrap_or_default();
        self.expect("active AND grade >= 0", self.rows);
        self.expect("NOT active", (self.rows + 97) / 100);
    }

    /// Both fill the same emptied tables. COPY reads files, on one connection.
    fn compare_with_copy(&mut self) -> Result<()> {
        let folder = TempDir::new()?;
        let file = folder.path().join("{}").display().to_string();
        self.exec_on_each(&format!("\\copy dw.{{}} TO '{file}'"));
        let configs = [
            self.config.clone(),
            self.config.clone().set("warehouse.connections", 1),
        ];
        let mut passes = Vec::new();
        for _ in 0..self.options.passes {
            self.empty_warehouse();
            let started = Instant::now();
            self.exec_on_each(&format!("\\copy dw.{{}} FROM '{file}'"));
            let copy = started.elapsed().as_secs_f64();
            let [load, single] = configs.each_ref().map(|config| {
                self.empty_warehouse();
                let seconds = self.time(config, "load --once");
                self.expect("active", self.rows);
                seconds
            });
            println!("COPY {copy:.2} s, load {load:.2} s, on one connection {single:.2} s");
            passes.push([copy, load, single]);
        }
        let [copy, load, single] = medians(&passes);
        let (load, single) = (copy / load, copy / single);
        println!("load has {load:.2} of COPY's speed, and {single:.2} on one connection");
        Ok(())
    }

    fn empty_warehouse(&self) {
        self.exec_on_each("TRUNCATE dw.{}");
        self.warehouse
            .exec("DELETE FROM dw.rowtide_loads; CHECKPOINT");
    }

    fn compare_with_increments(&mut self, [full_run, full_load]: [f64; 2]) {
        // Autovacuum would have done this between two nightly runs.
        self.warehouse.exec("VACUUM ANALYZE; CHECKPOINT");
        let mut passes = Vec::new();
        for pass in 0..self.options.passes {
            let (grade, rows) = (100 + pass, self.rows / 100);
            let filter = format!("id % 100 = {} AND id <= {}", pass + 1, rows * 100);
            let update = format!("UPDATE dbo.{{}} SET grade = {grade} WHERE {filter}");
            self.each(&update).for_each(|one| self.rig.sql.exec(one));
            self.rig.sql.wait_for_capture();
            passes.push(self.run_and_load("1% changed"));
            self.expect(&format!("grade = {grade}"), rows);
        }
        let [run, load] = medians(&passes);
        let (both, alone) = ((full_run + full_load) / (run + load), full_load / load);
        println!("an increment is {both:.1} times as fast as a full run, and its load {alone:.1}");
    }
}

fn medians<const N: usize>(passes: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|i| percentile(passes.iter().map(|pass| pass[i]).collect(), 50))
}
