//! `rowtide load` behind a lane's connector, with faults of its own. It also meets the lane's
//! broker and registry outages.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rowtide_rig::postgres::{PASSWORD, Postgres};
use rowtide_rig::wait::wait_until;
use rowtide_rig::{Config, Connector, Rig, Signal};
use serde_json::json;

use super::check::Verdict;
use super::lane::Lane;
use super::workload::{TABLES, Table};
use super::{FailTogether, Report};

/// Between faults, the loader gets up to this long to recover and be caught in a batch.
const RESPITE: Duration = Duration::from_secs(4);

type Fault = (&'static str, fn(&mut Loader));

const FAULTS: [Fault; 4] = [
    ("loader: kill -9", |loader| loader.restart()),
    ("loader: PostgreSQL crashes and recovers", |loader| {
        loader.postgres.restart()
    }),
    ("loader: PostgreSQL connections cut", |loader| {
        loader.cut_connections()
    }),
    ("loader: paused copy wakes beside a new one", |loader| {
        loader.wake_old_copy()
    }),
];

pub struct Loader<'a> {
    rig: &'a Rig,
    random: StdRng,
    process: Connector<'a>,
    postgres: Postgres,
    struck: BTreeMap<&'static str, u64>,
}

impl<'a> Loader<'a> {
    pub fn start(lane: &mut Lane<'a>) -> Self {
        let (rig, mut random) = (lane.rig, StdRng::seed_from_u64(lane.random.random()));
        let postgres = Postgres::start();
        Self {
            process: rig.spawn(&config(rig, &postgres, &mut random), &["load"]),
            struck: BTreeMap::new(),
            rig,
            random,
            postgres,
        }
    }

    /// Strikes with each fault in turn until the lane is done, and with each at least once.
    pub fn attack(&mut self, is_over: &AtomicBool) {
        let _together = FailTogether;
        for (name, strike) in FAULTS.iter().cycle() {
            if is_over.load(Ordering::Relaxed) && self.struck.len() == FAULTS.len() {
                return;
            }
            sleep(RESPITE.mul_f64(self.random.random()));
            self.wait_started();
            strike(self);
            *self.struck.entry(name).or_default() += 1;
        }
    }

    /// Restarts a copy that found a server down as it started. Any other exit is a failure.
    fn wait_started(&mut self) {
        wait_until("the loader to start", || {
            if !self.process.is_running() {
                let exit = self.process.finish();
                assert!(
                    !exit.stderr.contains(" started"),
                    "the loader exited by itself\n{exit}"
                );
                self.restart();
            }
            self.process.stderr().matches(" started").count() >= 2 * TABLES.len()
        });
    }

    fn start_copy(&mut self) -> Connector<'a> {
        let config = config(self.rig, &self.postgres, &mut self.random);
        let old = std::mem::replace(&mut self.process, self.rig.spawn(&config, &["load"]));
        let log = old.stderr();
        let stop = log.lines().find(|line| line.contains("stopped: "));
        assert!(stop.is_none(), "a warehouse table stopped: {stop:?}");
        old
    }

    fn restart(&mut self) {
        drop(self.start_copy());
    }

    fn cut_connections(&mut self) {
        self.postgres.database.exec(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
             WHERE application_name = 'rowtide'",
        );
    }

    /// The old copy wakes with batches in hand that the new one may have applied.
    fn wake_old_copy(&mut self) {
        self.process.signal(Signal::SIGSTOP);
        // Or a transaction that it has open would hold the new copy up for a minute.
        self.cut_connections();
        let mut old = self.start_copy();
        self.wait_started();
        old.signal(Signal::SIGCONT);
        sleep(RESPITE / 2);
    }

    /// Judges the warehouse, once the topics have stopped growing.
    pub fn judge(mut self, report: &mut Report) {
        self.restart();
        self.wait_started();
        self.process.terminate().expect_code(0);
        let config = config(self.rig, &self.postgres, &mut self.random);
        self.rig.exec(&config, &["load", "--once"]).expect_code(0);
        let mut verdict = Verdict {
            name: "warehouse",
            ..Verdict::default()
        };
        for table in &TABLES {
            self.compare(table, &mut verdict);
        }
        report.tables.push(verdict);
        report.faults.extend(self.struck);
    }

    fn compare(&self, table: &Table, verdict: &mut Verdict) {
        let name = table.name;
        let rows = |schema| format!("SELECT id, n FROM {schema}.{name} ORDER BY id");
        if self.postgres.database.rows(rows("mirror")) != self.rig.sql.rows(rows("dbo")) {
            verdict
                .flaws
                .push(format!("mirror.{name} differs from its source"));
        }

        let staged = self.postgres.database.rows(format!(
            "SELECT id, __position, __status FROM staging.{name}"
        ));
        let staged = staged
            .into_iter()
            .map(|row| json!(Vec::from_iter(row.values())).to_string());
        let messages = self.rig.messages(&table.full_name());
        let events = messages
            .iter()
            .filter(|message| message.record.value.is_some());
        let events = events.map(|event| {
            let status = match event.op() {
                "u" => 1,
                "d" => 2,
                _ => 0,
            };
            json!([event.key["id"], event.position(), status]).to_string()
        });
        let (mut staged, mut events) = (Vec::from_iter(staged), Vec::from_iter(events));
        staged.sort();
        events.sort();
        verdict.events += staged.len();
        if staged != events {
            let (rows, events) = (staged.len(), events.len());
            verdict.flaws.push(format!(
                "staging.{name} is not its topic: {rows} rows, {events} events"
            ));
        }
    }
}

/// A mirror and a staging table for each source table.
fn config(rig: &Rig, postgres: &Postgres, random: &mut StdRng) -> Config {
    let entries = TABLES.iter().flat_map(|table| {
        ["mirror", "staging"].map(|apply| {
            BTreeMap::from([
                ("source", table.full_name()),
                ("target", format!("{apply}.{}", table.name)),
                ("apply", apply.to_owned()),
            ])
        })
    });
    let batch_bytes = *[30_000, 200_000, 4 << 20].choose(random).expect("a size");
    (rig.config().unset("source"))
        .set("warehouse.url", postgres.database.url())
        .set("warehouse.password", PASSWORD)
        .set("warehouse.encrypt", false)
        .set("warehouse.poll_interval", "1s")
        .set("warehouse.batch_bytes", batch_bytes)
        .set("warehouse.tables", Vec::from_iter(entries))
}
