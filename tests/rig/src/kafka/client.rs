//! One scenario's view of Kafka: it reads and manages topics, and has the proxy that injects
//! faults.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use kafka_protocol::messages::{GroupId, LeaveGroupRequest};
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{FutureProducer, FutureRecord};

use super::cluster::Cluster;
use super::mock::Mock;
use super::node::{client_config, join};
use super::proxy::Proxy;
use super::reader::{Reader, Record, View};
use super::wire::call;
use crate::net::runtime;
use crate::wait::{wait_timeout, wait_until};

/// Names a running one-node cluster (`address:port`) to use in place of the mock.
pub const BROKER_VARIABLE: &str = "ROWTIDE_TEST_KAFKA";

/// The last version that names one member and no more.
const LEAVE_VERSION: i16 = 2;

pub struct Kafka {
    // Declared first, so that its clients close while the mock still runs.
    reader: OnceLock<Mutex<Reader>>,
    pub proxy: Proxy,
    nodes: Vec<SocketAddr>,
    real: bool,
}

impl Kafka {
    pub fn mock() -> Self {
        let mock = Mock::start();
        Self::behind_proxy(&[mock.address()], Some(mock))
    }

    pub fn real(broker: SocketAddr) -> Self {
        Self::behind_proxy(&[broker], None)
    }

    pub fn on_cluster(cluster: &Cluster) -> Self {
        Self::behind_proxy(cluster.addresses(), None)
    }

    fn behind_proxy(nodes: &[SocketAddr], mock: Option<Mock>) -> Self {
        Self {
            reader: OnceLock::new(),
            real: mock.is_none(),
            proxy: Proxy::start(nodes, mock),
            nodes: nodes.to_vec(),
        }
    }

    /// Whether the broker hides aborted transactions and fences producers, as the mock does not.
    pub fn is_real(&self) -> bool {
        self.real
    }

    /// The addresses to give to clients: the proxy's.
    pub fn brokers(&self) -> String {
        join(self.proxy.addresses())
    }

    /// The first broker's own address, past the proxy.
    pub fn broker(&self) -> SocketAddr {
        self.nodes[0]
    }

    /// Every topic's name. A real broker is shared, so it lists other scenarios' too.
    pub fn topics(&self) -> Vec<String> {
        self.reader().topics()
    }

    /// Zero for a topic that does not exist.
    pub fn partitions(&self, topic: &str) -> i32 {
        self.reader().partitions(topic)
    }

    /// A topic's records by partition, then offset. A missing topic has none.
    pub fn records(&self, topic: &str, view: View) -> Vec<Record> {
        self.reader().read(topic, view)
    }

    /// Shows `visit` the records of [`View::Settled`] and keeps none, for topics of any size.
    pub fn scan(&self, topic: &str, visit: impl FnMut(Record)) {
        self.reader().scan(topic, visit);
    }

    /// Creates a topic that has a replica on every broker.
    pub fn create_topic(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let replicas = TopicReplication::Fixed(self.nodes.len() as i32);
        let mut new = NewTopic::new(topic, partitions, replicas);
        new.config = settings.to_vec();
        let results = runtime().block_on(self.admin().create_topics([&new], &AdminOptions::new()));
        results
            .expect("an answer to CreateTopics")
            .remove(0)
            .expect("a new topic");
        wait_until(format_args!("topic {topic}"), || {
            self.partitions(topic) == partitions
        });
    }

    /// Deletes a topic. The mock cluster cannot.
    pub fn delete_topic(&self, topic: &str) {
        let results =
            runtime().block_on(self.admin().delete_topics(&[topic], &AdminOptions::new()));
        results
            .expect("an answer to DeleteTopics")
            .remove(0)
            .expect("a deleted topic");
        // The old reader has cached the deleted topic's records.
        *self.reader() = Reader::new(&self.nodes);
        wait_until(format_args!("{topic} to go"), || {
            self.partitions(topic) == 0
        });
    }

    /// Replaces a topic with an empty, compacted one that has as many partitions.
    pub fn recreate_topic(&self, topic: &str) {
        let partitions = self.partitions(topic);
        self.delete_topic(topic);
        self.create_topic(topic, partitions, &[("cleanup.policy", "compact")]);
    }

    /// Raises a topic's partition count. The mock cluster cannot.
    pub fn grow_topic(&self, topic: &str, partitions: i32) {
        let grown = NewPartitions::new(topic, partitions as usize);
        let results = runtime().block_on(
            self.admin()
                .create_partitions([&grown], &AdminOptions::new()),
        );
        results
            .expect("an answer to CreatePartitions")
            .remove(0)
            .expect("new partitions");
        wait_until(format_args!("{topic} to grow"), || {
            self.partitions(topic) == partitions
        });
    }

    /// A topic's settings. The mock cluster has none to describe.
    pub fn topic_settings(&self, topic: &str) -> BTreeMap<String, String> {
        let resource = ResourceSpecifier::Topic(topic);
        let results = runtime().block_on(
            self.admin()
                .describe_configs([&resource], &AdminOptions::new()),
        );
        let described = results
            .expect("an answer to DescribeConfigs")
            .remove(0)
            .expect("a topic");
        described
            .entries
            .into_iter()
            .filter_map(|entry| Some((entry.name, entry.value?)))
            .collect()
    }

    /// Changes one of a topic's settings. The mock cluster cannot.
    pub fn alter_topic(&self, topic: &str, key: &str, value: &str) {
        // AlterConfigs resets whatever it does not name.
        let settings = self.topic_settings(topic);
        let mut altered = AlterConfig::new(ResourceSpecifier::Topic(topic));
        altered.entries = settings.iter().map(|(k, v)| (&**k, &**v)).collect();
        let results = runtime().block_on(
            self.admin()
                .alter_configs([&altered.set(key, value)], &AdminOptions::new()),
        );
        results
            .expect("an answer to AlterConfigs")
            .remove(0)
            .expect("an altered topic");
        wait_until(format_args!("{key} of {topic} to change"), || {
            self.topic_settings(topic)[key] == value
        });
    }

    /// Writes one record to partition 0, outside any transaction.
    pub fn produce(&self, topic: &str, key: &[u8], value: &[u8]) {
        self.produce_to(topic, 0, key, value);
    }

    pub fn produce_to(&self, topic: &str, partition: i32, key: &[u8], value: &[u8]) {
        let producer: FutureProducer = client_config(&self.nodes).create().expect("a producer");
        let record = FutureRecord::to(topic)
            .partition(partition)
            .key(key)
            .payload(value);
        runtime()
            .block_on(producer.send(record, wait_timeout()))
            .expect("a delivery");
    }

    /// Removes every member of a group, as the end of its session would. None is told.
    pub fn evict_members(&self, group: &str) {
        let list = self
            .admin()
            .inner()
            .fetch_group_list(Some(group), wait_timeout());
        let list = list.expect("a list of groups");
        for member in list.groups().iter().flat_map(|group| group.members()) {
            let request = LeaveGroupRequest::default()
                .with_group_id(GroupId(group.to_owned().into()))
                .with_member_id(member.id().to_owned().into());
            // Only the group's coordinator accepts it.
            let has_left = self.nodes.iter().any(|node| {
                call(*node, LEAVE_VERSION, &request).is_ok_and(|reply| reply.error_code == 0)
            });
            assert!(has_left, "no broker evicted {}", member.id());
        }
    }

    /// For calls that the rig does not wrap. It connects through the proxy.
    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        client_config(self.proxy.addresses())
            .create()
            .expect("an admin client")
    }

    fn reader(&self) -> MutexGuard<'_, Reader> {
        let reader = self
            .reader
            .get_or_init(|| Mutex::new(Reader::new(&self.nodes)));
        reader.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
