//! The cases in which the table is written while a connector runs.

use std::thread;
use std::time::{Duration, Instant};

use rowtide_rig::Process;
use rowtide_rig::kafka::View;

use super::report::{Figures, PEAK, percentile};
use super::testbed::Variant::{Debezium, NetChanges, Release1, Rowtide};
use super::testbed::{Instance, Job, TABLE, Testbed, insert, peak_mib};

/// The fraction of the golden ratio, whose multiples spread evenly between 0 and 1.
const SPREAD: f64 = 0.618_033_988_75;

const WARM_UP: Duration = Duration::from_secs(10);
const MEASURED: Duration = Duration::from_secs(20);

const TOPICS_PER_LOOK: usize = 100;
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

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

    fn rows_in(self, time: Duration) -> usize {
        (self.commits_in(time) * self.rows_per_commit) as usize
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

    /// Each commit has a place of its own in its interval. At fixed intervals they would meet a
    /// connector's polls at a few phases only, and its latency would depend on when it started.
    fn write(&mut self, pace: Pace, time: Duration) {
        let started = Instant::now();
        for commit in (0..pace.commits_in(time)).map(f64::from) {
            let place = commit + (commit * SPREAD).fract();
            let due = Duration::from_secs_f64(place / f64::from(pace.commits_per_second));
            thread::sleep(due.saturating_sub(started.elapsed()));
            self.commit(pace.rows_per_commit);
        }
        thread::sleep(time.saturating_sub(started.elapsed()));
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

    /// Writes through a warm-up and then the measured time. Returns the measured rows' delays in
    /// milliseconds, and what `count` gave before and after them.
    fn time<T>(
        &mut self,
        instance: &Instance,
        pace: Pace,
        count: impl Fn() -> T,
    ) -> (Vec<f64>, [T; 2]) {
        let (mut connector, topic) = (self.start(instance), instance.topic(TABLE));
        let first_measured = self.sent.len() + pace.rows_in(WARM_UP);
        let expected = 1 + pace.rows_in(WARM_UP + MEASURED);
        let (counts, arrivals) = thread::scope(|scope| {
            let consumer = scope.spawn(|| topic.follow(expected));
            let counts = [WARM_UP, MEASURED].map(|time| {
                self.write(pace, time);
                count()
            });
            (counts, consumer.join().expect("every event"))
        });
        connector.terminate().expect_code(0);

        let delay_ms = |(arrived, record): (Instant, _)| {
            let key = self.testbed.rig.decode(record).key;
            let id = key["id"].as_u64().expect("an id") as usize;
            (id >= first_measured).then(|| (arrived - self.sent[id]).as_secs_f64() * 1e3)
        };
        let delays = Vec::from_iter(arrivals.into_iter().filter_map(delay_ms));
        assert_eq!(delays.len(), pace.rows_in(MEASURED));
        (delays, counts)
    }
}

/// How many statements this kind of connector has sent so far.
fn statements_of(instance: &Instance) -> u64 {
    let all = instance.testbed.rig.standin().statements().into_iter();
    let own = all.filter(|s| s.application == instance.variant.application());
    own.map(|statement| statement.count).sum()
}

fn per_second(count: u64) -> f64 {
    count as f64 / MEASURED.as_secs_f64()
}

fn add_latency(figures: &mut Figures, what: &str, instance: &Instance, delays: &[f64]) {
    for percent in [50, 99] {
        let value = percentile(delays.into(), percent);
        figures.add(format!("{what}: p{percent}, ms"), instance.variant, value);
    }
}

pub fn statements(testbed: &Testbed) -> Figures {
    let (mut figures, mut writer) = (Figures::default(), Writer::new(testbed));
    testbed.add_tables(100);
    for (poll_ms, polling) in [(None, "as by default"), (Some(250), "every 250 ms")] {
        let job = Job {
            poll_ms,
            ..Job::DEFAULT
        };
        for instance in testbed.instances(&[Debezium, NetChanges], job) {
            let mut connector = writer.start(&instance);
            writer.write(TRICKLE, Duration::from_secs(2));
            let before = statements_of(&instance);
            writer.write(TRICKLE, MEASURED);
            let rate = per_second(statements_of(&instance) - before);
            connector.terminate().expect_code(0);
            let what = format!("Statements a second, polling {polling}");
            figures.add(what, instance.variant, rate);
        }
    }
    figures
}

pub fn latency(testbed: &Testbed) -> Figures {
    let (mut figures, mut writer) = (Figures::default(), Writer::new(testbed));
    for poll_ms in [250, 25] {
        let job = Job {
            poll_ms: Some(poll_ms),
            ..Job::LIKE_DEBEZIUM
        };
        for instance in testbed.instances(&[Debezium, Rowtide], job) {
            let (delays, _) = writer.time(&instance, THOUSAND_A_SECOND, || ());
            let what = format!("Polling every {poll_ms} ms");
            add_latency(&mut figures, &what, &instance, &delays);
        }
    }
    figures
}

pub fn traffic(testbed: &Testbed) -> Figures {
    let (mut figures, mut writer) = (Figures::default(), Writer::new(testbed));
    let count = testbed.options.tables.unwrap_or(300);
    testbed.add_tables(count - 1);
    for instance in testbed.instances(&[Debezium, Rowtide, Release1], Job::DEFAULT) {
        let instance = instance.relayed();
        let counts = || (instance.relay().traffic(), statements_of(&instance));
        let (delays, [before, after]) = writer.time(&instance, TRICKLE, counts);
        let bytes = after.0 - before.0;
        for (what, value) in [
            ("kB/s to SQL Server", per_second(bytes.to_server) / 1e3),
            ("kB/s from SQL Server", per_second(bytes.from_server) / 1e3),
            ("kB/s in all", per_second(bytes.total()) / 1e3),
            ("statements a second", per_second(after.1 - before.1)),
        ] {
            figures.add(format!("{count} tables: {what}"), instance.variant, value);
        }
        add_latency(
            &mut figures,
            &format!("{count} tables, latency"),
            &instance,
            &delays,
        );
    }
    figures
}

/// One pass, since a second would meet the first one's topics in the broker. Release 1 does meet
/// those of today's binary.
pub fn many_tables(testbed: &Testbed) -> Figures {
    let (mut figures, mut writer) = (Figures::default(), Writer::new(testbed));
    let count = testbed.options.tables.unwrap_or(4000);
    let (rig, tables) = (&testbed.rig, testbed.add_tables(count - 1));
    let job = Job {
        loads: true,
        ..Job::DEFAULT
    };
    let mut id = 0;
    for variant in [Rowtide, Release1]
        .into_iter()
        .filter(|v| testbed.measures(*v))
    {
        let instance = testbed.instance(variant, job);
        let mut watcher = instance.topic(TABLE);
        let topics = Vec::from_iter(tables.iter().map(|table| instance.topic_name(table)));
        for (phase, has_topics) in [("first start", false), ("restart", true)] {
            id += 1;
            let row = |table: &String| rig.sql.exec(insert(table, id..=id));
            tables.iter().for_each(row);
            rig.sql.wait_for_capture();
            let groups = topics.chunks(TOPICS_PER_LOOK);
            let ends = Vec::from_iter(groups.clone().map(|group| match has_topics {
                true => watcher.ends_of(group).expect("the topics' ends"),
                false => vec![0; group.len()],
            }));

            let started = Instant::now();
            let mut connector = instance.start();
            for (group, before) in groups.zip(ends) {
                connector.wait_until(&group[0], || {
                    let ends = watcher.ends_of(group).unwrap_or_else(|| {
                        // A consumer remembers for minutes that a topic was missing.
                        watcher = instance.topic(TABLE);
                        before.clone()
                    });
                    let has_grown = ends.iter().zip(&before).all(|(now, before)| now > before);
                    if !has_grown {
                        thread::sleep(LOOK_INTERVAL);
                    }
                    has_grown
                });
            }
            let what = format!("{count} tables, {phase}: until each has published a row, s");
            figures.add(what, variant, started.elapsed().as_secs_f64());

            writer.write(THOUSAND_A_SECOND, MEASURED);
            connector.wait_until("the busy table's events", || {
                let records = rig
                    .kafka
                    .records(&instance.topic_name(TABLE), View::Committed);
                records.len() >= writer.sent.len()
            });
            let what = format!("{count} tables, {phase}: {PEAK}");
            figures.add(what, variant, peak_mib(&connector));
            connector.terminate().expect_code(0);
        }
    }
    figures
}
