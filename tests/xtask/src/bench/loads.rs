//! The initial load of one table from far away, and over connections of a limited speed.

use std::time::{Duration, SystemTime};

use rowtide_rig::Config;
use rowtide_rig::kafka::DEFAULT_PARTITIONS;
use rowtide_rig::kafka::View;

use super::progress::Progress;
use super::report::{Figures, PEAK};
use super::testbed::Variant::{self, Debezium, Release1, Rowtide};
use super::testbed::{Instance, Job, TABLE, Testbed};

const LOAD: Job = Job {
    loads: true,
    ..Job::DEFAULT
};

/// One of them is kept for polls, so these are one reader and four.
const CONNECTIONS: [u32; 2] = [2, 5];

const SPANS: [&str; 2] = ["first to last event", "whole run"];

struct Load {
    /// Thousands of rows a second, over each of [`SPANS`].
    speeds: [f64; 2],
    peak_mib: f64,
}

/// Both distances go through the same proxies, so that only the delay differs.
pub fn distance(testbed: &Testbed) -> Figures {
    testbed.fill();
    let (mut figures, far_ms) = (Figures::default(), testbed.options.round_trip_ms);
    for variant in testbed.turns(&[Debezium, Rowtide, Release1]) {
        let loads = [0, far_ms].map(|ms| {
            let instance = testbed.instance(variant, LOAD);
            let instance = instance.at_distance(Duration::from_millis(ms));
            if variant == Debezium {
                // Its pipelined requests can fail for ever on a topic that is still being created.
                let kafka = &testbed.rig.kafka;
                kafka.create_topic(&instance.topic_name(TABLE), DEFAULT_PARTITIONS, &[]);
            }
            load(&instance, &instance.config())
        });
        let names = ["nearby".into(), format!("{far_ms} ms away")];
        compare(&mut figures, variant, names, &loads);
    }
    figures
}

pub fn parallel(testbed: &Testbed) -> Figures {
    testbed.fill();
    let mut figures = Figures::default();
    for variant in testbed.turns(&[Rowtide, Release1]) {
        let loads = CONNECTIONS.map(|connections| {
            let instance = testbed.instance(variant, LOAD).relayed();
            let speed = testbed.options.connection_kb_per_second * 1000;
            instance.relay().limit_speed(speed);
            let config = instance.config().set("source.connections", connections);
            load(&instance, &config)
        });
        let names = ["on one reader", "on four readers"].map(String::from);
        compare(&mut figures, variant, names, &loads);
    }
    figures
}

fn load(instance: &Instance, config: &Config) -> Load {
    let rows = instance.testbed.options.rows;
    let mut progress = Progress::start(instance, config, View::Committed);
    let (whole_run, ended) = (progress.reach(rows, 20).seconds, SystemTime::now());
    // A consumer sees the first event only with its whole transaction, which can last for seconds.
    let events = ended.duration_since(instance.topic(TABLE).first_sent());
    let seconds = [events.expect("a steady clock").as_secs_f64(), whole_run];
    Load {
        speeds: seconds.map(|seconds| f64::from(rows) / seconds / 1e3),
        peak_mib: progress.finish(rows),
    }
}

/// The ratio is taken within a pass, since the machine's speed drifts between passes.
fn compare(figures: &mut Figures, variant: Variant, names: [String; 2], loads: &[Load; 2]) {
    for (index, span) in SPANS.into_iter().enumerate() {
        for (name, load) in names.iter().zip(loads) {
            let what = format!("A load {name}, {span}: thousand rows a second");
            figures.add(what, variant, load.speeds[index]);
        }
        let what = format!("Its speed {} over its speed {}, {span}", names[1], names[0]);
        figures.add(
            what,
            variant,
            loads[1].speeds[index] / loads[0].speeds[index],
        );
    }
    for (name, load) in names.iter().zip(loads) {
        figures.add(format!("A load {name}: {PEAK}"), variant, load.peak_mib);
    }
}
