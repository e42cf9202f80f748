//! One connector with its servers, from the first write to the verdict.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rowtide_rig::kafka::NodeId;
use rowtide_rig::wait::{poll, unwind_if_interrupted};
use rowtide_rig::{Checkpoint, Config, Rig};

use super::check::{self, Verdict};
use super::faults::{FAULTS, Fault};
use super::loader::Loader;
use super::observer::Instance;
use super::servers::{Servers, any_rack};
use super::timeline::{clock, now};
use super::workload::{History, Pace, TABLES, Table, Writer};
use super::{Campaign, FailTogether};

pub const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(3);
const SESSION_TIMEOUT: Duration = Duration::from_secs(2);
const WORKERS: usize = 3;
/// How long a fault waits for its moment. One that misses it does not count.
pub const AIM_TIMEOUT: Duration = Duration::from_secs(10);
/// A connector that meets none of this many faults in a row has hung.
pub const MISSES_MAX: u32 = 15;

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
    pub servers: &'a Servers,
    pub rig: &'a Rig,
    pub random: StdRng,
    /// The copy that faults strike.
    pub connector: Instance<'a>,
    /// The other workers.
    pub peers: Vec<Instance<'a>>,
    delivery: Delivery,
    log: File,
}

pub fn run(campaign: &Campaign, servers: &Servers, mut random: StdRng) -> Vec<Verdict> {
    let _together = FailTogether;
    let (rig, observer, delivery) = (&servers.rig, &servers.observer, servers.delivery);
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
    let mut start = || start(servers, any_rack(&mut random), &mut random);
    let mut lane = Lane {
        peers: (0..peers).map(|_| start()).collect(),
        connector: start(),
        log: File::create(log).expect("a log file"),
        campaign,
        servers,
        rig,
        random,
        delivery,
    };
    let (histories, loader) = thread::scope(|scope| {
        let _together = FailTogether;
        scope.spawn(|| {
            let _together = FailTogether;
            observer.follow_checkpoints(rig, &campaign.cluster);
        });
        scope.spawn(|| {
            let _together = FailTogether;
            observer.probe();
        });
        let outcome = lane.write_under_attack(writer);
        lane.catch_up();
        observer.stop();
        outcome
    });
    let tables = TABLES.iter().zip(&histories);
    let verdicts = tables.map(|(table, history)| check::judge(rig, delivery, table, history));
    let verdicts = Vec::from_iter(verdicts.chain(loader.map(Loader::judge)));
    let has_reloaded = verdicts.iter().any(|table| table.reloads > 0);
    assert!(has_reloaded, "no cleanup led to a reload");
    verdicts
}

fn start<'a>(servers: &'a Servers, rack: Option<NodeId>, random: &mut StdRng) -> Instance<'a> {
    let config = config(servers, rack, random);
    servers
        .observer
        .connector
        .start(&servers.rig, config, "run")
}

/// Each start has other limits, so a position is resumed under limits that did not save it.
fn config(servers: &Servers, rack: Option<NodeId>, random: &mut StdRng) -> Config {
    let delivery = servers.delivery;
    let mut pick = |choices: [i64; 3]| choices[random.random_range(0..choices.len())];
    let config = servers
        .config(rack)
        .source_through(&servers.source)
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
    // A short timeout also shortens a pause, so some copies keep the default. A worker never does,
    // since the others would wait that long for each one that is killed.
    let config = match delivery != Delivery::ByWorkers && random.random() {
        true => config.unset("kafka.transaction_timeout"),
        false => config,
    };
    TABLES.iter().fold(config, |all, table| table.add_to(all))
}

impl<'a> Lane<'a> {
    fn write_under_attack(
        &mut self,
        writer: Writer,
    ) -> ([History; TABLES.len()], Option<Loader<'a>>) {
        // Every change is owed from here on.
        self.wait_until("every table to start", |lane| {
            TABLES.iter().all(|table| lane.checkpoint(table).is_some())
        });
        let (pace, connector) = (Pace::default(), &self.servers.observer.connector);
        let mut loader = Loader::start(self);
        let histories = thread::scope(|scope| {
            let _together = FailTogether;
            let writer = scope.spawn(|| {
                let _together = FailTogether;
                writer.run(&pace, connector)
            });
            let loader = loader
                .as_mut()
                .map(|loader| scope.spawn(|| loader.attack()));
            self.attack(&pace);
            // The loader's faults need events to strike.
            while loader.as_ref().is_some_and(|loader| !loader.is_finished()) {
                self.rest();
            }
            pace.is_over.store(true, Ordering::Relaxed);
            writer.join().expect("the writer")
        });
        (histories, loader)
    }

    fn attack(&mut self, pace: &Pace) {
        let Campaign {
            schedule,
            size,
            lanes,
            ..
        } = self.campaign;
        let (faults, changes) = (
            size.faults.max(1),
            size.changes.div_ceil(lanes.len() as u64),
        );
        let applies = |fault: &&Fault| (fault.applies)(self.delivery);
        let kinds: Vec<_> = FAULTS.iter().filter(applies).collect();
        let mut untried = kinds.clone();
        untried.shuffle(&mut self.random);
        let mut misses = 0;
        while !self.campaign.has_enough_faults()
            || pace.written.load(Ordering::Relaxed) < changes
            || !untried.is_empty()
        {
            let wanted = changes * faults.min(schedule.total() + 1) / faults;
            pace.wanted.store(wanted, Ordering::Relaxed);
            let turn = schedule.take_turn();
            if turn.is_none() && !schedule.take_brief_turn() {
                self.rest();
                continue;
            }
            let is_allowed = |fault: &&Fault| fault.is_brief || turn.is_some();
            let weight = |fault: &&Fault| fault.weight * u32::from(is_allowed(fault));
            let any = *kinds
                .choose_weighted(&mut self.random, weight)
                .expect("a fault");
            let fault = untried.iter().copied().find(is_allowed).unwrap_or(any);
            self.turn_to_next_worker();
            let (name, started) = (fault.name, now());
            let has_struck = (fault.strike)(self);
            let (at, took) = (clock(started), now().saturating_sub(started));
            self.note(&format!("==== {at} {name}: {has_struck} in {took:.1?}\n"));
            if has_struck {
                untried.retain(|other| other.name != name);
                schedule.count(self.delivery.name(), name);
            }
            misses = if has_struck { 0 } else { misses + 1 };
            assert!(misses < MISSES_MAX, "the connector has hung");
        }
    }

    fn rest(&mut self) {
        unwind_if_interrupted();
        self.supervise();
        thread::sleep(Duration::from_millis(20));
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
        let config = config(self.servers, None, &mut self.random);
        self.rig.run_once(&config.set("workers.enabled", false));
    }

    fn turn_to_next_worker(&mut self) {
        if let Some(next) = self.peers.pop() {
            self.peers
                .insert(0, std::mem::replace(&mut self.connector, next));
        }
    }

    /// Starts another copy, and returns the one that it replaces.
    pub fn start_copy(&mut self) -> Instance<'a> {
        let rack = any_rack(&mut self.random);
        self.start_copy_in(rack)
    }

    pub fn start_copy_in(&mut self, rack: Option<NodeId>) -> Instance<'a> {
        let copy = start(self.servers, rack, &mut self.random);
        std::mem::replace(&mut self.connector, copy)
    }

    /// Kills a copy if it still runs, and keeps its log. No fault here may stop a table.
    pub fn retire(&mut self, copy: Instance) {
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
        poll(AIM_TIMEOUT, Duration::from_millis(5), || {
            self.supervise();
            has_come(self)
        })
    }

    pub fn wait_until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) {
        rowtide_rig::wait::wait_until(what, || {
            self.supervise();
            condition(self)
        });
    }

    pub fn checkpoint(&self, table: &Table) -> Option<Checkpoint> {
        self.servers.observer.checkpoint(table)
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
