//! Follows a connector while it fills a topic.

use std::time::{Duration, Instant};
use std::{process, thread};

use rowtide_rig::kafka::View;
use rowtide_rig::wait::{unwind_if_interrupted, wait_timeout};
use rowtide_rig::{Config, Process};

use super::testbed::{Instance, TABLE, cpu_seconds, peak_mib};
use super::topic::Topic;

/// The clocks at the time when a topic was seen to have reached an offset.
pub struct Reading {
    pub offset: f64,
    /// Since the connector was started.
    pub seconds: f64,
    pub connector_cpu: f64,
    /// The CPU time of this process, nearly all of which is the stand-in's.
    pub own_cpu: f64,
}

/// A running connector, and its topic of [`TABLE`].
pub struct Progress<'a> {
    instance: &'a Instance<'a>,
    topic: Topic,
    started: Instant,
    connector: Process,
}

impl<'a> Progress<'a> {
    pub fn start(instance: &'a Instance, config: &Config, view: View) -> Self {
        Self {
            instance,
            topic: instance.topic_named(instance.topic_name(TABLE), view),
            started: Instant::now(),
            connector: instance.start_with(config),
        }
    }

    /// Waits until the topic's end offsets add up to `wanted`, and looks every `pause_ms`.
    pub fn reach(&mut self, wanted: u32, pause_ms: u64) -> Reading {
        let (mut offset, mut moved) = (0, Instant::now());
        while offset < wanted.into() {
            unwind_if_interrupted();
            assert!(self.connector.is_running() && moved.elapsed() < wait_timeout());
            thread::sleep(Duration::from_millis(pause_ms));
            let end = self.topic.end();
            if end > offset {
                (offset, moved) = (end, Instant::now());
            }
        }
        Reading {
            offset: offset as f64,
            seconds: self.started.elapsed().as_secs_f64(),
            connector_cpu: cpu_seconds(self.connector.id()),
            own_cpu: cpu_seconds(process::id()),
        }
    }

    /// Checks that the topic has exactly `rows` records, and ends the connector. Returns its peak
    /// memory in MiB.
    pub fn finish(mut self, rows: u32) -> f64 {
        let (kafka, topic) = (&self.instance.testbed.rig.kafka, &self.topic.name);
        let mut records = 0;
        self.connector.wait_until("the last events", || {
            records = 0;
            kafka.scan(topic, |_| records += 1);
            records >= rows
        });
        assert_eq!(records, rows, "the records in {topic}");
        let peak = peak_mib(&self.connector);
        self.connector.terminate().expect_code(0);
        kafka.delete_topic(topic);
        peak
    }
}
