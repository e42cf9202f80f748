//! Three Apache Kafka nodes on loopback, in three racks, with Kafka's own replication settings.
//!
//! Each node is a broker and a controller, so the cluster needs two of them to work.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{panic, thread};

use super::broker::{Broker, Extras, Ports};
use super::{NodeId, join};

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
    pub fn heal(&self) {
        let serving = self.serving();
        thread::scope(|scope| {
            for node in NODES.into_iter().filter(|node| !serving.contains(node)) {
                scope.spawn(move || self.bring_back(node, Broker::revive));
            }
        });
        self.wait_in_sync();
        self.elect_preferred_leaders();
    }

    /// The nodes that are neither down nor paused.
    pub fn serving(&self) -> BTreeSet<NodeId> {
        lock(&self.serving).clone()
    }

    pub(super) fn address(&self, node: NodeId) -> SocketAddr {
        self.addresses[index(node)]
    }

    #[track_caller]
    pub(super) fn assert_alone(&self) {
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

fn index(node: NodeId) -> usize {
    let index = NODES.iter().position(|known| *known == node);
    index.expect("the nodes are 1, 2 and 3")
}

/// A scenario that fails must leave the cluster usable for the next.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
