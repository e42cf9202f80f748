//! One pass over a span of each partition.
//!
//! Invariant: a pass reports how far the consumer really got. A broker that is recovering may
//! announce a partition's end too early, and taking its word would skip events for good.

use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use rowtide_core::{Error, Result};

use crate::cluster::{Consumer, REQUEST_TIMEOUT};
use crate::consume::{cannot_read, check_consumer_error};

const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Visits the records from `next` up to `to`, and moves `next` past them and the markers after them.
pub fn pass(
    consumer: &Consumer,
    topic: &str,
    next: &mut [i64],
    to: &[i64],
    mut visit: impl FnMut(&BorrowedMessage) -> Result<()>,
) -> Result<()> {
    let failed = |error: KafkaError| cannot_read(topic, &error);
    let mut is_open: Vec<_> = next.iter().zip(to).map(|(next, to)| next < to).collect();
    let mut wanted = TopicPartitionList::new();
    for i in (0..to.len()).filter(|&i| is_open[i]) {
        let added = wanted.add_partition_offset(topic, i as i32, Offset::Offset(next[i]));
        added.map_err(failed)?;
    }
    // Left to itself, librdkafka can take a second to look up a new topic.
    let found = consumer.fetch_metadata(Some(topic), REQUEST_TIMEOUT);
    found.map_err(failed)?;
    consumer.assign(&wanted).map_err(failed)?;

    let mut heard_at = Instant::now();
    while is_open.contains(&true) {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(record)) => {
                let (i, offset) = (record.partition() as usize, record.offset());
                if record.topic() != topic || is_open.get(i) != Some(&true) {
                    continue;
                }
                if offset < next[i] {
                    return Err(Error::transient(format!(
                        "topic {topic} went back during a read"
                    )));
                }
                if offset < to[i] {
                    visit(&record)?;
                }
                next[i] = to[i].min(offset + 1);
                is_open[i] = next[i] < to[i];
                heard_at = Instant::now();
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => {
                let (i, positions) = (partition as usize, consumer.position().map_err(failed)?);
                if let Some(entry) = positions.find_partition(topic, partition) {
                    if let Offset::Offset(position) = entry.offset() {
                        next[i] = position.clamp(next[i], to[i]);
                    }
                    is_open[i] = false;
                }
            }
            Some(Err(error)) => check_consumer_error(topic, &error)?,
            None => {}
        }
        if heard_at.elapsed() > STALL_TIMEOUT {
            return Err(Error::transient(format!(
                "Kafka stopped delivering topic {topic}"
            )));
        }
    }
    consumer.unassign().map_err(failed)
}
