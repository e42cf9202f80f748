//! A read-committed view of one topic, cheap enough to use while measuring.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use rowtide_rig::kafka::Record;
use rowtide_rig::wait::{unwind_if_interrupted, wait_timeout};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Topic {
    pub name: String,
    consumer: BaseConsumer,
}

impl Topic {
    pub fn new(broker: SocketAddr, name: String) -> Self {
        let consumer = ClientConfig::new()
            .set("bootstrap.servers", broker.to_string())
            // Required for `assign`; the group is never joined.
            .set("group.id", "bench")
            .set("enable.auto.commit", "false")
            .set("isolation.level", "read_committed")
            .create();
        Self {
            name,
            consumer: consumer.expect("a consumer"),
        }
    }

    /// The sum of the committed end offsets, which counts transactions' markers too.
    pub fn end(&self) -> i64 {
        let end_of = |partition| {
            let offsets = (self.consumer).fetch_watermarks(&self.name, partition, CALL_TIMEOUT);
            offsets.map_or(0, |(_, end)| end)
        };
        self.partitions().into_iter().map(end_of).sum()
    }

    /// Reads from the start, and returns each record's key with the time of its arrival.
    pub fn follow(&self, count: usize) -> Vec<(Instant, Record)> {
        let mut assignment = TopicPartitionList::new();
        for partition in self.partitions() {
            let added = assignment.add_partition_offset(&self.name, partition, Offset::Beginning);
            added.expect("an offset");
        }
        self.consumer.assign(&assignment).expect("an assignment");
        let next = |_| {
            unwind_if_interrupted();
            let polled = self.consumer.poll(wait_timeout()).expect("another record");
            let message = polled.expect("a readable topic");
            let record = Record {
                partition: message.partition(),
                offset: message.offset(),
                key: message.key().map(<[u8]>::to_vec),
                value: None,
                headers: Vec::new(),
            };
            (Instant::now(), record)
        };
        (0..count).map(next).collect()
    }

    /// None, for a topic that does not exist yet.
    fn partitions(&self) -> Vec<i32> {
        let metadata = self.consumer.fetch_metadata(Some(&self.name), CALL_TIMEOUT);
        let metadata = metadata.expect("the topic's metadata");
        let partitions = metadata.topics().iter().flat_map(|t| t.partitions());
        partitions.map(|partition| partition.id()).collect()
    }
}
