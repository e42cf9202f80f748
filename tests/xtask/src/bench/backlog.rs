//! What it costs to publish changes that are already captured, and to load a table.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};
use std::{process, thread};

use rowtide_rig::wait::{unwind_if_interrupted, wait_timeout};

use super::report::{FIRST_EVENT, Figures, PEAK, RATE};
use super::testbed::Variant::{
    AllChanges, Debezium, DebeziumFormat, NetChanges, Release1, SmallDebezium,
};
use super::testbed::{Instance, Job, TABLE, Testbed, cpu_seconds, insert, peak_mib};

const ROWS_PER_TRANSACTION: u32 = 100;
const TRANSACTIONS_PER_BATCH: usize = 100;

const STREAM: Job = Job {
    loads: false,
    poll_ms: Some(25),
};
const LOAD: Job = Job {
    loads: true,
    ..STREAM
};

pub fn compare(testbed: &Testbed) -> Figures {
    let (mut figures, rows) = (Figures::default(), testbed.options.changes);
    let mut measure = |phase, instances: &[Instance]| {
        for instance in instances {
            drain(testbed, instance, rows, phase, &mut figures);
        }
    };

    let variants = [
        Debezium,
        AllChanges,
        Release1,
        NetChanges,
        DebeziumFormat,
        SmallDebezium,
    ];
    let inserts_only = testbed.options.inserts_only;
    let instances = match inserts_only {
        true => testbed.instances(&[AllChanges, Release1], STREAM),
        false => testbed.instances(&variants, STREAM),
    };
    make_backlog(testbed, &instances, rows, |ids| insert(TABLE, ids));
    measure("Inserts", &instances);
    if inserts_only {
        return figures;
    }

    measure(
        "Initial load",
        &testbed.instances(&[Debezium, AllChanges, Release1], LOAD),
    );

    let instances = testbed.instances(&[Debezium, AllChanges, Release1], STREAM);
    make_backlog(testbed, &instances, rows, |ids| {
        let (first, last) = ids.into_inner();
        format!("UPDATE {TABLE} SET amount = amount + 1 WHERE id BETWEEN {first} AND {last};")
    });
    measure("Updates", &instances);
    figures
}

pub fn memory(testbed: &Testbed) -> Figures {
    let (mut figures, rows) = (Figures::default(), testbed.options.changes * 10);
    let instances = testbed.instances(&[AllChanges], STREAM);
    make_backlog(testbed, &instances, rows, |ids| insert(TABLE, ids));
    for instance in &instances {
        drain(
            testbed,
            instance,
            rows,
            "Ten times the inserts",
            &mut figures,
        );
    }
    figures
}

fn make_backlog(
    testbed: &Testbed,
    instances: &[Instance],
    rows: u32,
    change: impl Fn(RangeInclusive<u32>) -> String,
) {
    eprintln!("Making a backlog of {rows} changes");
    instances.iter().for_each(Instance::save_position);
    let firsts = Vec::from_iter((1..=rows).step_by(ROWS_PER_TRANSACTION as usize));
    let transaction = |&first: &u32| change(first..=rows.min(first + ROWS_PER_TRANSACTION - 1));
    for batch in firsts.chunks(TRANSACTIONS_PER_BATCH) {
        let sql = &testbed.rig.sql;
        sql.exec(String::from_iter(batch.iter().map(transaction)));
        sql.wait_for_capture();
    }
}

/// The clocks at the time when a topic was seen to have reached an offset.
struct Reading {
    offset: f64,
    seconds: f64,
    connector_cpu: f64,
    /// The CPU time of this process, nearly all of which is the stand-in's.
    own_cpu: f64,
}

fn drain(testbed: &Testbed, instance: &Instance, rows: u32, phase: &str, figures: &mut Figures) {
    let topic = instance.topic(TABLE);
    let started = Instant::now();
    let mut connector = instance.start();
    let mut reach = |wanted: u32, pause_ms| {
        let (mut offset, mut moved) = (0, Instant::now());
        while offset < wanted.into() {
            unwind_if_interrupted();
            assert!(connector.is_running() && moved.elapsed() < wait_timeout());
            thread::sleep(Duration::from_millis(pause_ms));
            let end = topic.end();
            if end > offset {
                (offset, moved) = (end, Instant::now());
            }
        }
        Reading {
            offset: offset as f64,
            seconds: started.elapsed().as_secs_f64(),
            connector_cpu: cpu_seconds(connector.id()),
            own_cpu: cpu_seconds(process::id()),
        }
    };
    let (first, half, end) = (reach(1, 10), reach(rows / 2, 50), reach(rows, 50));

    let mut records = 0;
    connector.wait_until("the last events", || {
        records = 0;
        testbed.rig.kafka.scan(&topic.name, |_| records += 1);
        records >= rows
    });
    assert_eq!(records, rows, "the records in {}", topic.name);
    let peak = peak_mib(&connector);
    connector.terminate().expect_code(0);
    testbed.rig.kafka.delete_topic(&topic.name);

    // Rates are measured on the second half, when the JVM has compiled Debezium's code.
    let thousands = (end.offset - half.offset) / 1e3;
    let cpu = end.connector_cpu - half.connector_cpu;
    let own_cpu = end.own_cpu - half.own_cpu;
    for (what, value) in [
        (RATE, thousands / cpu),
        ("CPU seconds from the start", end.connector_cpu),
        (
            "thousand events a second",
            thousands / (end.seconds - half.seconds),
        ),
        (
            "the stand-in's share of CPU, %",
            100.0 * own_cpu / (own_cpu + cpu),
        ),
        (PEAK, peak),
        (FIRST_EVENT, first.seconds),
    ] {
        figures.add(format!("{phase}: {what}"), instance.variant, value);
    }
}
