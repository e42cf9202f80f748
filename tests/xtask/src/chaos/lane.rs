//! One connector with its servers, from the first write to the verdict.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rowtide_rig::kafka::View;
use rowtide_rig::wait::unwind_if_interrupted;
use rowtide_rig::{Checkpoint, Config, Connector, Rig, Setup};
use serde_json::Value;

use super::faults::{FAULTS, Fault};
use super::loader::Loader;
use super::workload::{Pace, TABLES, Table, Writer};
use super::{Campaign, FailTogether, Report, check};

pub const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(3);
const SESSION_TIMEOUT: Duration = Duration::from_secs(2);
const WORKERS: usize = 3;
/// How long a fault waits for its moment. One that misses it does not count.
const AIM_TIMEOUT: Duration = Duration::from_secs(10);
/// A connector that meets none of this many faults in a row has hung.
const MISSES_MAX: u32 = 15;
const REPORT_EVERY: u64 = 25;

#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    ExactlyOnce,
    AtLeastOnce,
    /// Exactly once, by workers that share the tables.
    ByWorkers,
}

impl Delivery {
    pub fn name(self) -> &'static str {
        match self {
            Self::ExactlyOnce => "exactly-once",
            Self::AtLeastOnce => "at-least-once",
            Self::ByWorkers => "workers",
        }
    }

    pub fn is_exactly_once(self) -> bool {
        self != Self::AtLeastOnce
    }
}

pub struct Lane<'a> {
    pub campaign: &'a Campaign,
    pub rig: &'a Rig,
    pub random: StdRng,
    /// The copy that faults strike.
    pub connector: Connector<'a>,
    /// The other workers.
    pub peers: Vec<Connector<'a>>,
    delivery: Delivery,
    log: File,
}

pub fn run(campaign: &Campaign, delivery: Delivery, mut random: StdRng) -> Report {
    let _together = FailTogether;
    let rig = &Rig::start_with(Setup {
        broker: Some(&campaign.broker.read().expect("a broker")),
        ..Setup::default()
    });
    // Change Tracking is read in another way where it can have a snapshot.
    if delivery == Delivery::ExactlyOnce {
        rig.sql
            .exec("ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON");
    }
    let writer = Writer::new(rig.sql.session(), StdRng::seed_from_u64(random.random()));
    let log = campaign.logs.join(delivery.name()).with_extension("log");
    let peers = match delivery {
        Delivery::ByWorkers => WORKERS - 1,
        _ => 0,
    };
    let mut lane = Lane {
        peers: (0..peers)
            .map(|_| rig.run(&config(rig, delivery, &mut random)))
            .collect(),
        connector: rig.run(&config(rig, delivery, &mut random)),
        log: File::create(log).expect("a log file"),
        campaign,
        rig,
        random,
        delivery,
    };
    // Every change is owed from here on.
    lane.wait_until("every table to start", |lane| {
        TABLES.iter().all(|table| lane.checkpoint(table).is_some())
    });

    let (pace, mut report) = (Pace::default(), Report::default());
    let mut loader = (delivery == Delivery::ExactlyOnce).then(|| Loader::start(&mut lane));
    let histories = thread::scope(|scope| {
        let _together = FailTogether;
        if let Some(loader) = &mut loader {
            scope.spawn(|| loader.attack(&pace.is_over));
        }
        let writer = scope.spawn(|| {
            let _together = FailTogether;
            writer.run(&pace)
        });
        lane.attack(&pace, &mut report);
        pace.is_over.store(true, Ordering::Relaxed);
        writer.join().expect("the writer")
    });
    let _broker_stays_up = campaign.broker.read().expect("a broker");
    lane.catch_up();
    for (table, history) in TABLES.iter().zip(&histories) {
        let verdict = check::judge(rig, delivery, table, history);
        report.tables.push(verdict);
    }
    if let Some(loader) = loader {
        loader.judge(&mut report);
    }
    let has_reloaded = report.tables.iter().any(|table| table.reloads > 0);
    assert!(has_reloaded, "no cleanup led to a reload");
    report
}

/// Each start has other limits, so a position is resumed under limits that did not save it.
fn config(rig: &Rig, delivery: Delivery, random: &mut StdRng) -> Config {
    let mut pick = |choices: [i64; 3]| choices[random.random_range(0..choices.len())];
    let config = rig
        .config()
        .set("source.poll_interval", "100ms")
        .set("source.connections", pick([3, 6, 9]))
        .set("source.query_timeout", "3s")
        .set("source.range_changes", pick([300, 2000, 50_000]))
        .set("source.chunk_rows", pick([100, 500, 10_000]))
        .set("kafka.batch_bytes", pick([30_000, 200_000, 4 << 20]))
        .set("workers.enabled", delivery == Delivery::ByWorkers)
        .set("workers.session_timeout", format!("{SESSION_TIMEOUT:?}"))
        .set(
            "kafka.transaction_timeout",
            format!("{TRANSACTION_TIMEOUT:?}"),
        );
    let config = match delivery {
        Delivery::ByWorkers => config,
        _ => config.set("kafka.delivery", delivery.name()),
    };
    TABLES.iter().fold(config, |all, table| table.add_to(all))
}

impl<'a> Lane<'a> {
    fn attack(&mut self, pace: &Pace, report: &mut Report) {
        let (faults, changes) = (
            self.campaign.faults_per_lane.max(1),
            self.campaign.changes_per_lane,
        );
        let applies = |fault: &&Fault| (fault.applies)(self.delivery);
        let kinds: Vec<_> = FAULTS.iter().filter(applies).collect();
        let mut untried = kinds.clone();
        untried.shuffle(&mut self.random);
        let (mut struck, mut misses) = (0, 0);
        while struck < faults
            || pace.written.load(Ordering::Relaxed) < changes
            || !untried.is_empty()
        {
            let wanted = changes * faults.min(struck + 1) / faults;
            pace.wanted.store(wanted, Ordering::Relaxed);
            let any = kinds.choose_weighted(&mut self.random, |fault| fault.weight);
            let fault = *untried.last().unwrap_or(any.expect("a fault"));
            self.turn_to_next_worker();
            let started = Instant::now();
            let has_struck = (fault.strike)(self);
            let (name, took) = (fault.name, started.elapsed());
            self.note(&format!("==== {name}: {has_struck} in {took:.1?}\n"));
            if !has_struck {
                // An outage that another lane began costs one miss.
                drop(self.campaign.broker.read());
                misses += 1;
                assert!(misses < MISSES_MAX, "the connector has hung");
                continue;
            }
            untried.pop();
            (struck, misses) = (struck + 1, 0);
            *report.faults.entry(name).or_default() += 1;
            if struck % REPORT_EVERY == 0 {
                let (name, written) = (self.delivery.name(), &pace.written);
                eprintln!("{name}: {struck} faults, {written:?} changes");
            }
        }
    }

    /// The copy that met the last faults must get to the end by itself.
    fn catch_up(&mut self) {
        let sql = &self.rig.sql;
        sql.wait_for_capture();
        for table in &TABLES {
            let name = table.full_name();
            let last_version = || {
                let changes = format!("CHANGETABLE(CHANGES {name}, 0) AS c");
                sql.value(format!("SELECT MAX(c.SYS_CHANGE_VERSION) FROM {changes}"))
            };
            let (version, lsn) = match table.is_tracked() {
                true => (last_version().as_i64(), None),
                false => (None, sql.last_change(&name)),
            };
            self.wait_until(&format!("{name} to catch up"), |lane| {
                lane.checkpoint(table).is_some_and(|checkpoint| {
                    let stream = &checkpoint.0["stream"];
                    stream["load"].is_null()
                        && stream["position"]["version"].as_i64() >= version
                        && checkpoint.lsn() >= lsn
                })
            });
        }
        for _ in 0..=self.peers.len() {
            self.turn_to_next_worker();
            assert_no_stop(&self.connector.terminate().expect_code(0).stderr);
        }
        // Cleanup may have left a table with no change to wait for, and a gap still to find.
        let config = config(self.rig, self.delivery, &mut self.random);
        self.rig.run_once(&config.set("workers.enabled", false));
    }

    fn turn_to_next_worker(&mut self) {
        if let Some(next) = self.peers.pop() {
            self.peers
                .insert(0, std::mem::replace(&mut self.connector, next));
        }
    }

    /// Starts another copy, and returns the one that it replaces.
    pub fn start_copy(&mut self) -> Connector<'a> {
        let config = config(self.rig, self.delivery, &mut self.random);
        std::mem::replace(&mut self.connector, self.rig.run(&config))
    }

    /// Kills a copy if it still runs, and keeps its log. No fault here may stop a table.
    pub fn retire(&mut self, copy: Connector) {
        let log = copy.stderr();
        drop(copy);
        self.note(&log);
        assert_no_stop(&log);
    }

    pub fn restart(&mut self) {
        let old = self.start_copy();
        self.retire(old);
    }

    /// Restarts a copy that found a server down as it started. Any other exit is a failure.
    fn supervise(&mut self) {
        for _ in 0..=self.peers.len() {
            self.turn_to_next_worker();
            self.supervise_one();
        }
    }

    fn supervise_one(&mut self) {
        if !self.connector.is_running() {
            let exit = self.connector.finish();
            let last_line = exit.stderr.lines().last().unwrap_or_default();
            assert!(
                last_line.contains("cannot reach") && !exit.stderr.contains("streaming to"),
                "the connector exited by itself\n{exit}"
            );
            self.restart();
        }
    }

    /// Waits for the moment that a fault aims at, and says whether it came.
    pub fn aim(&mut self, mut has_come: impl FnMut(&Self) -> bool) -> bool {
        let deadline = Instant::now() + AIM_TIMEOUT;
        while Instant::now() < deadline {
            unwind_if_interrupted();
            self.supervise();
            if has_come(self) {
                return true;
            }
            thread::sleep(Duration::from_millis(5));
        }
        false
    }

    pub fn wait_until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) {
        rowtide_rig::wait::wait_until(what, || {
            self.supervise();
            condition(self)
        });
    }

    /// The newest committed checkpoint. The rig's own call parses every older one too.
    pub fn checkpoint(&self, table: &Table) -> Option<Checkpoint> {
        let (rig, name) = (self.rig, table.full_name());
        let key = Some(rig.checkpoint_key(&name).into_bytes());
        let records = rig.kafka.records(&rig.state_topic(), View::Committed);
        let stored = records.into_iter().rfind(|r| r.key == key)?.value?;
        let mut stored: Value = serde_json::from_slice(&stored).expect("a JSON checkpoint");
        Some(Checkpoint(stored["state"].take()))
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).expect("a choice")
    }

    pub fn has_transactions(&self) -> bool {
        self.delivery.is_exactly_once()
    }

    fn note(&mut self, text: &str) {
        self.log.write_all(text.as_bytes()).expect("a log file");
    }
}

fn assert_no_stop(log: &str) {
    let stop = log.lines().find(|line| line.contains(" stopped: "));
    assert!(stop.is_none(), "a table stopped: {stop:?}");
}

impl Drop for Lane<'_> {
    fn drop(&mut self) {
        let copies = self.peers.iter().chain([&self.connector]);
        self.note(&copies.map(|copy| copy.stderr()).collect::<String>());
    }
}
