//! Metadata and offsets, while brokers come and go.
//!
//! librdkafka sends such a request to one broker, which it picks from what it has cached, and waits
//! for that broker alone. It may keep a leader that has left for 15 minutes. So the first tries here
//! are short, and the leaders are looked up again after each failure.

use std::time::{Duration, Instant};

use rdkafka::client::Client;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use rowtide_core::Result;

use crate::cluster::{Consumer, REQUEST_TIMEOUT};
use crate::errors::{cannot_read, classify};

const SHORT_TRY: Duration = Duration::from_secs(2);
/// After this, one try gets all the time that is left, so that a slow broker can answer too.
const SHORT_TRIES_END: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_millis(100);

/// Repeats a request, which is given its timeout, for up to [`REQUEST_TIMEOUT`].
pub fn persist<T>(mut request: impl FnMut(Duration) -> KafkaResult<T>) -> KafkaResult<T> {
    let started = Instant::now();
    let left = || REQUEST_TIMEOUT.saturating_sub(started.elapsed());
    loop {
        let is_early = started.elapsed() < SHORT_TRIES_END;
        match request(if is_early { SHORT_TRY } else { left() }) {
            Err(error) if classify("", &error).is_retriable() && left() > 2 * PAUSE => {
                std::thread::sleep(PAUSE);
            }
            answer => return answer,
        }
    }
}

/// Also renews the leaders that the client has cached.
pub fn metadata<C: ClientContext>(client: &Client<C>, topic: &str) -> KafkaResult<Metadata> {
    persist(|timeout| client.fetch_metadata(Some(topic), timeout))
}

/// Renews the cached leaders, if a broker answers soon.
pub fn refresh(consumer: &Consumer, topic: &str) {
    let _ = consumer.fetch_metadata(Some(topic), SHORT_TRY);
}

/// Each partition's end offset, as far as this consumer may read.
pub fn ends(consumer: &Consumer, topic: &str, partitions: i32) -> Result<Vec<i64>> {
    offsets(consumer, topic, partitions, Offset::End)
}

/// The offset of each partition's oldest record.
pub fn starts(consumer: &Consumer, topic: &str, partitions: i32) -> Result<Vec<i64>> {
    offsets(consumer, topic, partitions, Offset::Beginning)
}

/// This takes one request for each broker, where watermarks take two for each partition.
fn offsets(consumer: &Consumer, topic: &str, partitions: i32, edge: Offset) -> Result<Vec<i64>> {
    let ask = |timeout| {
        let mut wanted = TopicPartitionList::new();
        wanted.add_partition_range(topic, 0, partitions - 1);
        wanted.set_all_offsets(edge)?;
        let found = consumer.offsets_for_times(wanted, timeout)?;
        let entries = found.elements().into_iter();
        let offsets = entries.map(|entry| match entry.error().map(|()| entry.offset())? {
            Offset::Offset(offset) => Ok(offset),
            _ => Err(KafkaError::OffsetFetch(Code::OffsetNotAvailable)),
        });
        offsets.collect::<KafkaResult<_>>()
    };
    persist(|timeout| ask(timeout).inspect_err(|_| refresh(consumer, topic)))
        .map_err(|error| cannot_read(topic, &error))
}
