//! The cases in which the table is written while a connector runs.

use std::thread;
use std::time::{Duration, Instant};

use rowtide_rig::Process;
use rowtide_rig::kafka::View;

use super::report::{Figures, percentile};
use super::testbed::Variant::{AllChanges, Debezium, NetChanges};
use super::testbed::{Instance, Job, TABLE, Testbed, insert, peak_mib};

const WARM_UP: Duration = Duration::from_secs(10);
const MEASURED: Duration = Duration::from_secs(20);

/// Commits at a steady pace, whatever the connector does.
#[derive(Clone, Copy)]
struct Pace {
    commits_per_second: u32,
    rows_per_commit: u32,
}

const TRICKLE: Pace = Pace {
    commits_per_second: 10,
    rows_per_commit: 1,
};
const THOUSAND_A_SECOND: Pace = Pace {
    commits_per_second: 100,
    rows_per_commit: 10,
};

impl Pace {
    fn commits_in(self, time: Duration) -> u32 {
        self.commits_per_second * time.as_secs() as u32
    }
}

struct Writer<'a> {
    testbed: &'a Testbed<'a>,
    /// When the commit of the row with each id was sent.
    sent: Vec<Instant>,
}

impl<'a> Writer<'a> {
    fn new(testbed: &'a Testbed) -> Self {
        let sent = Vec::new();
        Self { testbed, sent }
    }

    fn commit(&mut self, rows: u32) {
        let first = self.sent.len() as u32;
        self.sent.extend(vec![Instant::now(); rows as usize]);
        let statement = insert(TABLE, first..=first + rows - 1);
        self.testbed.rig.sql.exec(statement);
    }

    fn write(&mut self, pace: Pace, time: Duration) {
        let started = Instant::now();
        for commit in 1..=pace.commits_in(time) {
            self.commit(pace.rows_per_commit);
            let due = Duration::from_secs(commit.into()) / pace.commits_per_second;
            thread::sleep(due.saturating_sub(started.elapsed()));
        }
        let taken = started.elapsed();
        assert!(taken < time * 21 / 20, "the writer fell behind: {taken:?}");
    }

    /// Starts the connector, and returns once it has published one change.
    fn start(&mut self, instance: &Instance) -> Process {
        self.testbed.rig.sql.wait_for_capture();
        instance.save_position();
        self.commit(1);
        let (mut connector, topic) = (instance.start(), instance.topic(TABLE));
        connector.wait_until("the first event", || topic.end() > 0);
        connector
    }
}

pub fn statements(testbed: &Testbed) -> Figures {
    let (mut figures, mut writer) = (Figures::default(), Writer::new(testbed));
    testbed.add_tables(100);
    for (poll_ms, polling) in [(None, "as by default"), (Some(250), "every 250 ms")] {
        let job = Job {
            loads: false,
            poll_ms,
        };
        for instance in testbed.instances(&[Debezium, NetChanges], job) {
            let sent = || -> u64 {
                let all = testbed.rig.standin().statements().into_iter();
                let own = all.filter(|s| s.application == instance.variant.application());
                own.map(|statement| statement.count).sum()
            };
            let mut connector = writer.start(&instance);
            writer.write(TRICKLE, Duration::from_secs(2));
            let before = sent();
            writer.write(TRICKLE, MEASURED);
            let rate = (sent() - before) as f64 / MEASURED.as_secs_f64();
            connector.terminate().expect_code(0);
            let what = format!("Statements a second, polling {polling}");
            figures.add(what, instance.variant, rate);
        }
    }
    figures
}

pub fn latency(testbed: &Testbed) -> Figures {
    let (mut figures, mut writer) = (Figures::default(), Writer::new(testbed));
    let pace = THOUSAND_A_SECOND;
    let rows_in = |time| (pace.commits_in(time) * pace.rows_per_commit) as usize;
    for poll_ms in [250, 25] {
        let job = Job {
            loads: false,
            poll_ms: Some(poll_ms),
        };
        for instance in testbed.instances(&[Debezium, AllChanges], job) {
            let (mut connector, topic) = (writer.start(&instance), instance.topic(TABLE));
            let first_measured = writer.sent.len() + rows_in(WARM_UP);
            let expected = 1 + rows_in(WARM_UP + MEASURED);
            let arrivals = thread::scope(|scope| {
                let consumer = scope.spawn(|| topic.follow(expected));
                writer.write(pace, WARM_UP + MEASURED);
                consumer.join().expect("every event")
            });
            connector.terminate().expect_code(0);

            let delay_ms = |(arrived, record): (Instant, _)| {
                let key = testbed.rig.decode(record).key;
                let id = key["id"].as_u64().expect("an id") as usize;
                (id >= first_measured).then(|| (arrived - writer.sent[id]).as_secs_f64() * 1e3)
            };
            let delays = Vec::from_iter(arrivals.into_iter().filter_map(delay_ms));
            assert_eq!(delays.len(), rows_in(MEASURED));
            for percent in [50, 99] {
                let what = format!("Polling every {poll_ms} ms: p{percent}, ms");
                figures.add(what, instance.variant, percentile(delays.clone(), percent));
            }
        }
    }
    figures
}

/// One pass, since a second would meet the first one's topics in the broker.
pub fn many_tables(testbed: &Testbed) -> Figures {
    let (mut figures, mut writer) = (Figures::default(), Writer::new(testbed));
    let (rig, tables) = (&testbed.rig, testbed.add_tables(999));
    let job = Job {
        loads: true,
        poll_ms: None,
    };
    let instance = testbed.instance(NetChanges, job);
    let config = instance.config().set("kafka.partitions", 1);
    let mut topic = instance.topic(TABLE);
    for (id, phase) in [(1, "first start"), (2, "restart")] {
        let row = |table: &String| rig.sql.exec(insert(table, id..=id));
        tables.iter().for_each(row);
        rig.sql.wait_for_capture();
        let mut end_of = |table: &str| {
            topic.name = instance.topic_name(table);
            topic.end()
        };
        let ends = Vec::from_iter(tables.iter().map(|table| end_of(table)));

        let started = Instant::now();
        let mut connector = rig.run(&config);
        for (table, end) in tables.iter().zip(ends) {
            connector.wait_until(table, || end_of(table) > end);
        }
        let what = format!("1,000 tables, {phase}: until each has published a row, s");
        figures.add(what, NetChanges, started.elapsed().as_secs_f64());

        writer.write(THOUSAND_A_SECOND, MEASURED);
        connector.wait_until("the busy table's events", || {
            let records = rig
                .kafka
                .records(&instance.topic_name(TABLE), View::Committed);
            records.len() >= writer.sent.len()
        });
        let what = format!("1,000 tables, {phase}: peak memory, MiB");
        figures.add(what, NetChanges, peak_mib(&connector));
        connector.terminate().expect_code(0);
    }
    figures
}
