//! Three Apache Kafka nodes on loopback, in three racks, with Kafka's own replication settings.
//!
//! Each node is a broker and a controller, so the cluster needs two of them to work.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{panic, thread};

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, ElectLeadersRequest, FindCoordinatorRequest,
    TopicName,
};
use kafka_protocol::protocol::Request;

use super::broker::{Broker, Extras, Ports};
use super::node::{NodeId, join};
use super::partition::{Coordinator, Partition, partitions};
use super::wire::{call, metadata};
use crate::wait::{wait_for, wait_until};

pub const NODES: [NodeId; 3] = [1, 2, 3];

const SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";

pub struct Cluster {
    brokers: Vec<Mutex<Broker>>,
    addresses: Vec<SocketAddr>,
    /// The nodes that are neither down nor paused.
    serving: Mutex<BTreeSet<NodeId>>,
    /// Set while several scenarios may be using the cluster.
    pub(super) is_shared: AtomicBool,
}

impl Cluster {
    /// Starts a cluster that creates no topic unless asked to.
    pub fn start_strict(jars: &Path) -> Self {
        Self::start(jars, "auto.create.topics.enable=false")
    }

    /// `settings` are further lines of each node's `server.properties`.
    pub fn start(jars: &Path, settings: &str) -> Self {
        let ports = NODES.map(Ports::reserve);
        let voters = ports.each_ref().map(Ports::voter).join(",");
        // None serves until a second has joined it.
        let brokers = thread::scope(|scope| {
            let starts = ports.map(|ports| {
                let settings = format!(
                    "controller.quorum.voters={voters}
broker.rack={rack}
replica.selector.class={SELECTOR}
{settings}",
                    rack = Self::rack(ports.node)
                );
                scope.spawn(move || Broker::start_node(jars, ports, &settings, &Extras::default()))
            });
            starts.map(|start| start.join())
        });
        let brokers = brokers.map(|broker| broker.unwrap_or_else(|e| panic::resume_unwind(e)));
        let cluster = Self {
            addresses: brokers.iter().map(Broker::address).collect(),
            brokers: brokers.map(Mutex::new).into(),
            serving: Mutex::new(NODES.into()),
            is_shared: false.into(),
        };
        cluster.create_internal_topics();
        cluster.wait_in_sync();
        cluster
    }

    /// The node's `broker.rack`, which a consumer names in `client.rack` to read from it.
    pub fn rack(node: NodeId) -> String {
        format!("rack{node}")
    }

    /// The nodes' own addresses, in the order of [`NODES`].
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// The same, as a value of `kafka.brokers` that leads past the proxy.
    pub fn brokers(&self) -> String {
        join(&self.addresses)
    }

    /// Ends a node with SIGKILL. It stays the leader of its partitions until its session expires.
    #[track_caller]
    pub fn kill(&self, node: NodeId) {
        self.take_out(node).kill();
    }

    /// Sends SIGTERM, and waits until the node has handed its partitions over and exited.
    #[track_caller]
    pub fn stop(&self, node: NodeId) {
        self.take_out(node).stop();
    }

    /// Sends SIGSTOP: the node's connections stay open, and get no answer.
    #[track_caller]
    pub fn pause(&self, node: NodeId) {
        self.take_out(node).pause();
    }

    /// Wakes a paused node, and waits until it is in sync.
    pub fn resume(&self, node: NodeId) {
        self.bring_back(node, Broker::resume);
        self.wait_in_sync();
    }

    /// Starts a node that was killed or stopped, and waits until it is in sync.
    pub fn restart(&self, node: NodeId) {
        self.bring_back(node, Broker::restart);
        self.wait_in_sync();
    }

    /// Brings every node back, and gives each partition its preferred leader.
    pub fn reset(&self) {
        let serving = self.serving();
        thread::scope(|scope| {
            for node in NODES.into_iter().filter(|node| !serving.contains(node)) {
                scope.spawn(move || self.bring_back(node, Broker::resume_or_restart));
            }
        });
        self.wait_in_sync();
        self.elect_preferred_leaders();
    }

    /// The nodes that are neither down nor paused.
    pub fn serving(&self) -> BTreeSet<NodeId> {
        lock(&self.serving).clone()
    }

    fn address(&self, node: NodeId) -> SocketAddr {
        self.addresses[index(node)]
    }

    #[track_caller]
    fn assert_alone(&self) {
        assert!(
            !self.is_shared.load(Ordering::SeqCst),
            "this would disturb other scenarios: use `Rig::start_alone_on_three_brokers`"
        );
    }

    #[track_caller]
    fn take_out(&self, node: NodeId) -> MutexGuard<'_, Broker> {
        self.assert_alone();
        lock(&self.serving).remove(&node);
        lock(&self.brokers[index(node)])
    }

    fn bring_back(&self, node: NodeId, start: fn(&mut Broker)) {
        start(&mut lock(&self.brokers[index(node)]));
        lock(&self.serving).insert(node);
    }
}

// These methods find and move leaders and coordinators. One that changes the cluster returns only
// when every serving node reports the change.
impl Cluster {
    /// Every partition of every topic, as the first serving node that answers knows it.
    pub fn partitions(&self) -> Vec<Partition> {
        wait_for("the cluster's metadata", || {
            let mut nodes = self.serving().into_iter();
            nodes.find_map(|node| metadata(self.address(node)).ok().map(partitions))
        })
    }

    /// Waits for the partition to exist.
    #[track_caller]
    pub fn partition(&self, topic: &str, index: i32) -> Partition {
        wait_for(format_args!("partition {index} of {topic}"), || {
            self.partitions().into_iter().find(|p| p.is(topic, index))
        })
    }

    /// Waits for the partition to have a leader that is serving.
    #[track_caller]
    pub fn leader(&self, topic: &str, index: i32) -> NodeId {
        wait_for(format_args!("a leader of {topic}"), || {
            let leader = self.partition(topic, index).leader;
            leader.filter(|node| self.serving().contains(node))
        })
    }

    #[track_caller]
    pub fn coordinator(&self, of: Coordinator) -> NodeId {
        self.leader(of.topic(), 0)
    }

    /// Makes one of the partition's replicas its preferred leader, and elects it.
    #[track_caller]
    pub fn move_leader(&self, topic: &str, index: i32, to: NodeId) {
        self.move_leaders(&[(self.partition(topic, index), to)]);
    }

    #[track_caller]
    pub fn move_coordinator(&self, of: Coordinator, to: NodeId) {
        self.assert_alone();
        self.move_leader(of.topic(), 0, to);
    }

    /// As [`Cluster::move_leader`], for several partitions at the same moment.
    #[track_caller]
    pub fn move_leaders(&self, moves: &[(Partition, NodeId)]) {
        let (mut orders, mut elections) = (BTreeMap::new(), BTreeMap::new());
        for (partition, to) in moves {
            let (topic, index) = (&partition.topic, partition.index);
            let mut replicas = partition.replicas.clone();
            assert!(replicas.contains(to), "node {to} lacks {partition:?}");
            replicas.sort_by_key(|node| node != to);
            let order = ReassignablePartition::default()
                .with_partition_index(index)
                .with_replicas(Some(replicas.into_iter().map(BrokerId).collect()));
            orders.entry(topic).or_insert_with(Vec::new).push(order);
            elections.entry(topic).or_insert_with(Vec::new).push(index);
        }
        let name = |topic: &String| TopicName(topic.clone().into());
        let orders = orders.into_iter().map(|(topic, partitions)| {
            ReassignableTopic::default()
                .with_name(name(topic))
                .with_partitions(partitions)
        });
        let reorder = AlterPartitionReassignmentsRequest::default().with_topics(orders.collect());
        let elections = elections.into_iter().map(|(topic, partitions)| {
            TopicPartitions::default()
                .with_topic(name(topic))
                .with_partitions(partitions)
        });
        let elect = ElectLeadersRequest::default().with_topic_partitions(Some(elections.collect()));
        wait_until(format_args!("the leaders to move: {moves:?}"), || {
            self.submit(0, &reorder);
            self.submit(2, &elect);
            self.all_report(|now| {
                let mut moves = moves.iter().filter(|(p, _)| now.is(&p.topic, p.index));
                moves.all(|(_, to)| now.leader == Some(*to))
            })
        });
    }

    /// Waits until the serving nodes, and no others, lead the partitions and are in sync.
    #[track_caller]
    pub fn wait_in_sync(&self) {
        wait_until("the serving nodes to be in sync", || {
            let serving = self.serving();
            self.all_report(|partition| {
                let replicas = partition.replicas.iter();
                let mut wanted: Vec<_> = replicas.filter(|n| serving.contains(n)).collect();
                wanted.sort();
                let is_led = partition.leader.is_some_and(|n| serving.contains(&n));
                wanted.is_empty() || is_led && partition.in_sync.iter().eq(wanted)
            })
        });
    }

    fn elect_preferred_leaders(&self) {
        let everywhere = ElectLeadersRequest::default().with_topic_partitions(None);
        wait_until("the preferred leaders", || {
            self.submit(2, &everywhere);
            self.all_report(|partition| partition.leader == partition.replicas.first().copied())
        });
    }

    /// Kafka creates them on first use, which it cannot do while a node is away.
    fn create_internal_topics(&self) {
        wait_until("the coordinators", || {
            let found = Coordinator::BOTH.map(|kind| {
                let request = FindCoordinatorRequest::default()
                    .with_key("rig".into())
                    .with_key_type(kind as i8);
                call(self.address(1), 3, &request).is_ok_and(|found| found.error_code == 0)
            });
            found == [true; 2]
        });
    }

    /// Ignores the answer, since the caller repeats the request until it sees the effect.
    fn submit(&self, version: i16, request: &impl Request) {
        if let Some(node) = self.serving().first() {
            drop(call(self.address(*node), version, request));
        }
    }

    /// Whether every serving node lists the others, and only partitions that are as `wanted`.
    fn all_report(&self, wanted: impl Fn(&Partition) -> bool) -> bool {
        let serving = self.serving();
        serving.iter().all(|node| {
            metadata(self.address(*node)).is_ok_and(|metadata| {
                let is_listed = |node: &NodeId| metadata.brokers.iter().any(|b| b.node_id == *node);
                serving.iter().all(is_listed) && partitions(metadata).iter().all(&wanted)
            })
        })
    }
}

fn index(node: NodeId) -> usize {
    let index = NODES.iter().position(|known| *known == node);
    index.expect("the nodes are 1, 2 and 3")
}

/// A scenario that fails must leave the cluster usable for the next.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
