//! Finds and moves the leaders and coordinators of a [`Cluster`].
//!
//! A call that changes the cluster returns only when every serving node reports the change.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, ElectLeadersRequest, FindCoordinatorRequest,
    MetadataResponse, TopicName,
};
use kafka_protocol::protocol::Request;

use super::wire::{call, metadata};
use super::{Cluster, NodeId};
use crate::wait::{wait_for, wait_until};

/// With Kafka's codes. Each internal topic has one partition, so one node coordinates every group,
/// and one every transaction.
#[derive(Clone, Copy, Debug)]
pub enum Coordinator {
    Group = 0,
    Transaction = 1,
}

impl Coordinator {
    pub const BOTH: [Self; 2] = [Self::Group, Self::Transaction];

    fn topic(self) -> &'static str {
        match self {
            Self::Group => "__consumer_offsets",
            Self::Transaction => "__transaction_state",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Partition {
    pub topic: String,
    pub index: i32,
    pub leader: Option<NodeId>,
    /// The preferred leader is the first.
    pub replicas: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
}

impl Partition {
    /// The replicas in sync, but for the leader.
    pub fn followers(&self) -> Vec<NodeId> {
        let in_sync = self.in_sync.iter().copied();
        in_sync.filter(|node| Some(*node) != self.leader).collect()
    }

    fn is(&self, topic: &str, index: i32) -> bool {
        self.topic == topic && self.index == index
    }
}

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

    pub(super) fn elect_preferred_leaders(&self) {
        let everywhere = ElectLeadersRequest::default().with_topic_partitions(None);
        wait_until("the preferred leaders", || {
            self.submit(2, &everywhere);
            self.all_report(|partition| partition.leader == partition.replicas.first().copied())
        });
    }

    /// Kafka creates them on first use, which it cannot do while a node is away.
    pub(super) fn create_internal_topics(&self) {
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

fn partitions(metadata: MetadataResponse) -> Vec<Partition> {
    let ids = |nodes: &[BrokerId]| nodes.iter().map(|node| node.0).collect::<Vec<_>>();
    let mut all = Vec::new();
    for topic in metadata.topics {
        let name = topic.name.unwrap_or_default();
        for partition in topic.partitions {
            let mut in_sync = ids(&partition.isr_nodes);
            in_sync.sort_unstable();
            all.push(Partition {
                topic: name.to_string(),
                index: partition.partition_index,
                leader: Some(partition.leader_id.0).filter(|node| *node >= 0),
                replicas: ids(&partition.replica_nodes),
                in_sync,
            });
        }
    }
    all
}
