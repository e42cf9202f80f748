//! Reads whole topics straight from the broker, past the proxy and its faults.

use std::collections::{BTreeSet, HashMap};
use std::iter;
use std::net::SocketAddr;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, Headers};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::node::client_config;
use crate::wait::{wait_for, wait_until};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// Bounded, so that a wait still meets its deadline while errors keep coming.
const ERRORS_PER_POLL: usize = 200;

/// Which records a read returns. The mock cluster shows every record in every view.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum View {
    /// Read-committed, once the transactions now open have ended. Kafka answers a commit
    /// before it writes the markers, so only this view is sure to show a commit just made.
    Settled,
    /// Read-committed, up to the first open transaction.
    Committed,
    /// Everything, open and aborted transactions included.
    Uncommitted,
}

/// A record as the broker holds it.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub partition: i32,
    pub offset: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, String)>,
}

fn as_text(header: Header<&[u8]>) -> (String, String) {
    let value = String::from_utf8_lossy(header.value.unwrap_or_default());
    (header.key.into(), value.into())
}

pub(super) struct Reader {
    committed: Log,
    uncommitted: Log,
}

impl Reader {
    pub(super) fn new(nodes: &[SocketAddr]) -> Self {
        Self {
            committed: Log::new(nodes, "read_committed"),
            uncommitted: Log::new(nodes, "read_uncommitted"),
        }
    }

    pub(super) fn topics(&self) -> Vec<String> {
        let metadata = wait_for("the list of topics", || {
            self.uncommitted
                .consumer
                .fetch_metadata(None, CALL_TIMEOUT)
                .ok()
        });
        metadata
            .topics()
            .iter()
            .map(|topic| topic.name().to_owned())
            .collect()
    }

    /// Zero for a topic that does not exist.
    pub(super) fn partitions(&self, topic: &str) -> i32 {
        wait_for(format_args!("the metadata of {topic}"), || {
            let metadata = self
                .uncommitted
                .consumer
                .fetch_metadata(Some(topic), CALL_TIMEOUT)
                .ok()?;
            let topic = metadata.topics().first()?;
            match topic.error() {
                None => i32::try_from(topic.partitions().len()).ok(),
                Some(RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART) => Some(0),
                Some(_) => None,
            }
        })
    }

    pub(super) fn read(&mut self, topic: &str, view: View) -> Vec<Record> {
        let partitions = self.partitions(topic);
        if view == View::Settled {
            self.wait_for_open_transactions(topic, partitions);
        }
        match view {
            View::Settled | View::Committed => self.committed.read(topic, partitions),
            View::Uncommitted => self.uncommitted.read(topic, partitions),
        }
    }

    pub(super) fn scan(&self, topic: &str, visit: impl FnMut(Record)) {
        let partitions = self.partitions(topic);
        self.wait_for_open_transactions(topic, partitions);
        self.committed
            .fetch(topic, &mut vec![0; partitions as usize], visit);
    }

    fn wait_for_open_transactions(&self, topic: &str, partitions: i32) {
        for partition in 0..partitions {
            let (_, end) = self.uncommitted.offsets(topic, partition);
            wait_until(
                format_args!("the open transaction in {topic} to end"),
                || self.committed.offsets(topic, partition).1 >= end,
            );
        }
    }
}

/// One isolation level's view. It keeps what it has read, so that polling a topic is cheap.
struct Log {
    consumer: BaseConsumer,
    topics: HashMap<String, Topic>,
}

#[derive(Default)]
struct Topic {
    records: Vec<Vec<Record>>,
    next: Vec<i64>,
}

impl Log {
    fn new(nodes: &[SocketAddr], isolation: &str) -> Self {
        let consumer = client_config(nodes)
            // Required for `assign`; the group is never joined.
            .set("group.id", "rig")
            .set("isolation.level", isolation)
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("auto.offset.reset", "error")
            .set("fetch.wait.max.ms", "5")
            .set("fetch.error.backoff.ms", "10")
            .set("fetch.queue.backoff.ms", "10")
            .create();
        Self {
            consumer: consumer.expect("a consumer"),
            topics: HashMap::new(),
        }
    }

    fn offsets(&self, topic: &str, partition: i32) -> (i64, i64) {
        wait_for(format_args!("the offsets of {topic}"), || {
            // Refreshes the client's cache, which may still say that the topic is missing.
            let offsets = self
                .consumer
                .fetch_watermarks(topic, partition, CALL_TIMEOUT);
            offsets
                .inspect_err(|_| drop(self.consumer.fetch_metadata(Some(topic), CALL_TIMEOUT)))
                .ok()
        })
    }

    fn read(&mut self, topic: &str, partitions: i32) -> Vec<Record> {
        let mut known = self.topics.remove(topic).unwrap_or_default();
        known.records.resize(partitions as usize, Vec::new());
        known.next.resize(partitions as usize, 0);
        self.fetch(topic, &mut known.next, |record| {
            known.records[record.partition as usize].push(record);
        });
        let records = known.records.concat();
        self.topics.insert(topic.to_owned(), known);
        records
    }

    /// Reads each partition from its offset in `next` to its end, and moves that offset.
    fn fetch(&self, topic: &str, next: &mut [i64], mut visit: impl FnMut(Record)) {
        let mut assignment = TopicPartitionList::new();
        let mut unfinished = BTreeSet::new();
        for (partition, next) in (0..).zip(&mut *next) {
            let (start, end) = self.offsets(topic, partition);
            assert!(
                start <= *next,
                "{topic} dropped unread records; the mock keeps 5 MiB a partition"
            );
            if end > *next {
                assignment
                    .add_partition_offset(topic, partition, Offset::Offset(*next))
                    .expect("an offset");
                unfinished.insert(partition);
                *next = end;
            }
        }
        if unfinished.is_empty() {
            return;
        }
        self.consumer.assign(&assignment).expect("an assignment");
        while !unfinished.is_empty() {
            let poll = || {
                let queued = iter::from_fn(|| self.consumer.poll(Duration::from_millis(100)));
                // An outage leaves many connection errors in the queue, which are no reason to
                // pause.
                queued
                    .take(ERRORS_PER_POLL)
                    .find_map(|polled| match polled {
                        Ok(message) => Some(Ok(message)),
                        Err(KafkaError::PartitionEOF(partition)) => Some(Err(partition)),
                        Err(_) => None,
                    })
            };
            match poll().unwrap_or_else(|| wait_for(format_args!("the end of {topic}"), poll)) {
                Ok(message) => {
                    let next = &mut next[message.partition() as usize];
                    *next = (*next).max(message.offset() + 1);
                    visit(Record {
                        partition: message.partition(),
                        offset: message.offset(),
                        key: message.key().map(<[u8]>::to_vec),
                        value: message.payload().map(<[u8]>::to_vec),
                        headers: message
                            .headers()
                            .into_iter()
                            .flat_map(Headers::iter)
                            .map(as_text)
                            .collect(),
                    });
                }
                Err(ended) => drop(unfinished.remove(&ended)),
            }
        }
        self.consumer.unassign().expect("an empty assignment");
    }
}
