//! `cargo xtask bench-load`: the loader's speed and memory, on PostgreSQL and Apache Kafka.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use rowtide_rig::kafka::Broker;
use rowtide_rig::postgres::{Database, PASSWORD, Postgres};
use rowtide_rig::wait::unwind_if_interrupted;
use rowtide_rig::{Config, Rig, Setup};
use tempfile::TempDir;

use super::report::percentile;
use crate::{child, tools};

const COLUMNS: &str = "id int PRIMARY KEY, name nvarchar(50), email varchar(80), grade int, \
                       salary decimal(12, 2), hired datetime2(3)";
const VALUES: &str = "value, CONCAT(N'Name ', value), CONCAT('user', value, '@example.com'), \
                      value % 7, value * 1.25, DATEADD(minute, value, '2020-01-01')";

#[derive(Args)]
pub struct Options {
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
    rig: &'a Rig,
    warehouse: &'a Database,
    config: Config,
    /// The most that any `load` has had resident, in bytes.
    loader_peak: u64,
}

pub fn run(options: &Options) -> Result<()> {
    child::continue_optimised()?;
    let broker = Broker::start_strict(&tools::kafka_jars()?);
    let rig = &Rig::start_with(Setup {
        broker: Some(&broker),
        ..Setup::default()
    });
    let postgres = Postgres::start_with(&[]);
    let entry = |i| {
        BTreeMap::from([
            ("source", format!("dbo.dim{i}")),
            ("target", format!("dw.dim{i}")),
        ])
    };
    let entries = Vec::from_iter((0..options.tables).map(entry));
    let mut bench = Bench {
        config: (rig.config().table("dbo.dim*"))
            .unset("source.poll_interval")
            // Past the rig's proxy.
            .set("kafka.brokers", broker.address().to_string())
            .set("warehouse.url", postgres.database.url())
            .set("warehouse.password", PASSWORD)
            .set("warehouse.encrypt", false)
            .set("warehouse.tables", entries),
        warehouse: &postgres.database,
        loader_peak: 0,
        options,
        rig,
    };
    println!("{} dimensions of {} rows", options.tables, options.rows);
    bench.fill_source();
    let full = bench.run_and_load("full");
    bench.expect("active", options.rows);
    bench.compare_with_copy()?;
    bench.compare_with_increments(full);
    println!("the loader's peak: {} MiB", bench.loader_peak >> 20);
    Ok(())
}

impl Bench<'_> {
    /// The statement for each table, whose name stands for `{}`.
    fn each(&self, statement: &str) -> impl Iterator<Item = String> {
        (0..self.options.tables).map(move |i| statement.replace("{}", &format!("dim{i}")))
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
        let (sql, rows) = (&self.rig.sql, self.options.rows);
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
    fn time(&mut self, config: &Config, command: &str) -> f64 {
        let started = Instant::now();
        let mut process = self.rig.spawn(config, &[command, "--once"]);
        while process.is_running() {
            unwind_if_interrupted();
            let peak = process.try_peak_memory().filter(|_| command == "load");
            self.loader_peak = self.loader_peak.max(peak.unwrap_or_default());
            thread::sleep(Duration::from_millis(5));
        }
        let seconds = started.elapsed().as_secs_f64();
        process.finish().expect_code(0);
        seconds
    }

    fn run_and_load(&mut self, label: &str) -> [f64; 2] {
        let config = self.config.clone();
        let [run, load] = ["run", "load"].map(|command| self.time(&config, command));
        println!("{label}: run {run:.2} s, load {load:.2} s");
        [run, load]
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
                let seconds = self.time(config, "load");
                self.expect("active", self.options.rows);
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
            let (grade, rows) = (100 + pass, self.options.rows / 100);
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
