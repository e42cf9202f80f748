//! The partitions and coordinators of a cluster, as its metadata describes them.

use kafka_protocol::messages::{BrokerId, MetadataResponse};

use super::NodeId;

/// With Kafka's codes. Each internal topic has one partition, so one node coordinates every group,
/// and one every transaction.
#[derive(Clone, Copy, Debug)]
pub enum Coordinator {
    Group = 0,
    Transaction = 1,
}

impl Coordinator {
    pub const BOTH: [Self; 2] = [Self::Group, Self::Transaction];

    pub(super) fn topic(self) -> &'static str {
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

    pub(super) fn is(&self, topic: &str, index: i32) -> bool {
        self.topic == topic && self.index == index
    }
}

pub(super) fn partitions(metadata: MetadataResponse) -> Vec<Partition> {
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
