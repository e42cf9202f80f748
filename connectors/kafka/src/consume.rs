//! Reading a topic to its end.
//!
//! Invariant: a settled read sees every record that had committed when it began. An open
//! transaction hides whatever follows it, so the read first takes the true end offsets and waits
//! until no transaction before them is open.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use rowtide_core::{Error, Reading, Result};

use crate::cluster::{Cluster, Consumer, REQUEST_TIMEOUT};
use crate::errors::classify;

const SETTLE_POLL: Duration = Duration::from_millis(10);
/// Enough for the markers of a transaction that has just committed.
const GLANCE_WAIT: Duration = Duration::from_secs(1);
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Each partition's end offset, as far as this consumer may read.
pub fn ends(consumer: &Consumer, topic: &str, partitions: i32) -> Result<Vec<i64>> {
    let end = |partition| consumer.fetch_watermarks(topic, partition, REQUEST_TIMEOUT);
    let ends = (0..partitions).map(|partition| end(partition).map(|(_, high)| high));
    ends.collect::<Result<_, _>>()
        .map_err(|e| cannot_read(topic, &e))
}

/// Visits the committed records of partitions `0..partitions`, each partition in order.
pub fn read_committed(
    cluster: &Cluster,
    topic: &str,
    partitions: i32,
    reading: Reading,
    visit: impl FnMut(&BorrowedMessage) -> Result<()>,
) -> Result<()> {
    let from = vec![0; partitions.unsigned_abs() as usize];
    read_committed_from(cluster, topic, &from, reading, visit)
}

/// The same, from an offset in each partition.
pub fn read_committed_from(
    cluster: &Cluster,
    topic: &str,
    from: &[i64],
    reading: Reading,
    mut visit: impl FnMut(&BorrowedMessage) -> Result<()>,
) -> Result<()> {
    let partitions = from.len() as i32;
    let true_ends = ends(&cluster.uncommitted, topic, partitions)?;
    if true_ends == from {
        return Ok(());
    }
    let consumer = cluster.committed_reader()?;
    let deadline = Instant::now()
        + match reading {
            Reading::Settled => cluster.options.transaction_timeout + STALL_TIMEOUT,
            Reading::Glance => GLANCE_WAIT,
        };
    let is_settled = || {
        let stable = ends(&consumer, topic, partitions);
        stable.map(|stable| {
            stable
                .iter()
                .zip(&true_ends)
                .all(|(stable, end)| stable >= end)
        })
    };
    while !is_settled()? {
        match (Instant::now() < deadline, reading) {
            (true, _) => std::thread::sleep(SETTLE_POLL),
            (false, Reading::Glance) => break,
            (false, Reading::Settled) => {
                return Err(Error::transient(format!(
                    "a transaction is still open on topic {topic}. If that lasts, look for it with \
                     `kafka-transactions.sh find-hanging`"
                )));
            }
        }
    }
    let mut next = from.to_vec();
    let mut pass = |next: &mut Vec<i64>| {
        let spans: Vec<_> = next
            .iter()
            .zip(&true_ends)
            .map(|(from, end)| *from..*end)
            .collect();
        read_spans(&consumer, topic, spans, |record| {
            next[record.partition().unsigned_abs() as usize] = record.offset() + 1;
            visit(record)
        })
    };
    pass(&mut next)?;
    // A new leader can announce a partition's end early. So an end that no record reached counts
    // only if the broker has those offsets, and says so again.
    if reading == Reading::Settled && next != true_ends {
        if !is_settled()? {
            return Err(Error::transient(format!(
                "Kafka is still recovering topic {topic}"
            )));
        }
        pass(&mut next)?;
    }
    // Closing a consumer takes a tenth of a second, which nobody needs to wait for.
    std::thread::spawn(move || drop(consumer));
    Ok(())
}

/// Visits the records in each partition's span of offsets.
pub fn read_spans(
    consumer: &Consumer,
    topic: &str,
    spans: impl IntoIterator<Item = std::ops::Range<i64>>,
    mut visit: impl FnMut(&BorrowedMessage) -> Result<()>,
) -> Result<()> {
    let failed = |error: KafkaError| cannot_read(topic, &error);
    let mut assignment = TopicPartitionList::new();
    let mut unfinished = HashMap::new();
    for (partition, span) in (0..).zip(spans).filter(|(_, span)| !span.is_empty()) {
        let from = Offset::Offset(span.start);
        assignment
            .add_partition_offset(topic, partition, from)
            .map_err(failed)?;
        unfinished.insert(partition, span.end);
    }
    if unfinished.is_empty() {
        return Ok(());
    }
    consumer.assign(&assignment).map_err(failed)?;

    let mut last_progress = Instant::now();
    while !unfinished.is_empty() {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(message)) => {
                if let Some(&end) = unfinished.get(&message.partition()) {
                    if message.offset() < end {
                        visit(&message)?;
                    }
                    if message.offset() + 1 >= end {
                        unfinished.remove(&message.partition());
                    }
                }
                last_progress = Instant::now();
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => drop(unfinished.remove(&partition)),
            Some(Err(error)) => check_consumer_error(topic, &error)?,
            None => {}
        }
        if last_progress.elapsed() > STALL_TIMEOUT {
            return Err(Error::transient(format!(
                "Kafka stopped delivering topic {topic}"
            )));
        }
    }
    consumer.unassign().map_err(failed)
}

/// librdkafka recovers from most errors by itself.
pub fn check_consumer_error(topic: &str, error: &KafkaError) -> Result<()> {
    let skipped = matches!(
        error.rdkafka_error_code(),
        Some(RDKafkaErrorCode::BadCompression | RDKafkaErrorCode::BadMessage)
    );
    match cannot_read(topic, error) {
        error if skipped || !error.is_retriable() => Err(error),
        _ => Ok(()),
    }
}

pub fn cannot_read(topic: &str, error: &KafkaError) -> Error {
    classify(format_args!("cannot read topic {topic}"), error)
}
