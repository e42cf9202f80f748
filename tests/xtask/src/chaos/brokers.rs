//! The faults on brokers, which affect every lane. To add one, list it in [`FAULTS`].
//!
//! Each is injected while a connector's request is on its way to the node, so it must have an
//! effect. A node that was taken away stays away until every table has moved without it.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rowtide_rig::kafka::{self, Action, ApiKey, Cluster, Coordinator, NODES, NodeId, On};
use rowtide_rig::wait::poll;

use super::campaign::Campaign;
use super::schedule::Hold;
use super::timeline::{HANG_PAUSE_MAX, PAUSE_MAX, Time, Window, now};

/// Under this name the schedule counts these faults.
pub const BROKERS: &str = "brokers";
const HANG: &str = "broker paused";
/// How many faults the lanes may inject meanwhile. Each adds a retry to a table's pause.
const BRIEF_FAULTS: u32 = 6;
/// Long enough to show that a pause is over the limit.
const RECOVERY_TIMEOUT: Duration = HANG_PAUSE_MAX.saturating_add(Duration::from_secs(10));
const TRIGGER_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Fault {
    pub name: &'static str,
    /// How often it is chosen. A fault that takes longer is rarer.
    pub weight: u32,
    /// The requests that can trigger it.
    apis: &'static [ApiKey],
    inject: fn(&Cluster, NodeId, kafka::Fault, &mut StdRng),
    /// Brings the node back.
    pub restore: Option<fn(&Cluster, NodeId)>,
}

const WRITES: &[ApiKey] = &[ApiKey::Produce, ApiKey::EndTxn];

pub const FAULTS: &[Fault] = &[
    Fault {
        name: "broker killed",
        weight: 3,
        apis: WRITES,
        inject: |cluster, node, _held, _| cluster.kill(node),
        restore: Some(Cluster::restart),
    },
    Fault {
        name: "broker leaves cleanly",
        weight: 4,
        apis: WRITES,
        inject: |cluster, node, held, _| {
            held.release();
            cluster.stop(node);
        },
        restore: Some(Cluster::restart),
    },
    Fault {
        name: HANG,
        weight: 2,
        apis: WRITES,
        inject: |cluster, node, held, _| {
            cluster.pause(node);
            held.release();
        },
        restore: Some(Cluster::resume),
    },
    Fault {
        name: "leaders move",
        weight: 5,
        apis: &[ApiKey::Produce],
        inject: move_leaders,
        restore: None,
    },
    Fault {
        name: "transaction coordinator moves",
        weight: 4,
        apis: &[ApiKey::EndTxn, ApiKey::AddPartitionsToTxn],
        inject: |cluster, node, held, random| {
            cluster.move_coordinator(Coordinator::Transaction, other_than(node, random));
            held.release();
        },
        restore: None,
    },
    Fault {
        name: "group coordinator moves",
        weight: 2,
        apis: &[ApiKey::TxnOffsetCommit],
        inject: |cluster, node, held, random| {
            cluster.move_coordinator(Coordinator::Group, other_than(node, random));
            held.release();
        },
        restore: None,
    },
];

fn other_than(node: NodeId, random: &mut StdRng) -> NodeId {
    let others = Vec::from_iter(NODES.into_iter().filter(|other| *other != node));
    *others.choose(random).expect("another node")
}

/// Moves every partition of the connectors' topics that the node leads.
fn move_leaders(cluster: &Cluster, node: NodeId, held: kafka::Fault, random: &mut StdRng) {
    let led = (cluster.partitions().into_iter())
        .filter(|partition| partition.leader == Some(node) && !partition.topic.starts_with("__"));
    let moves = led.filter_map(|partition| {
        let to = *partition.followers().choose(random)?;
        Some((partition, to))
    });
    let moves = Vec::from_iter(moves);
    assert!(!moves.is_empty(), "the topics have no replicas to move to");
    cluster.move_leaders(&moves);
    held.release();
}

/// Injects the fault and waits for the tables to recover. `None` if no request came to trigger it.
pub fn inject(
    campaign: &Campaign,
    hold: &Hold,
    fault: &Fault,
    random: &mut StdRng,
) -> Option<(NodeId, Window)> {
    let (node, held) = intercept(campaign, fault, random)?;
    let (start, mut leaderless) = (now(), Vec::new());
    (fault.inject)(&campaign.cluster, node, held, random);
    hold.allow_brief_faults(BRIEF_FAULTS);
    let mut wait = |is_done: &dyn Fn(&[kafka::Partition]) -> bool| {
        poll(RECOVERY_TIMEOUT, Duration::from_millis(200), || {
            let partitions = campaign.cluster.partitions();
            if partitions.iter().any(|p| p.leader.is_none()) {
                leaderless.push(now());
            }
            is_done(&partitions)
        })
    };
    let has_moved = |since: Time| move |_: &[kafka::Partition]| campaign.has_moved_since(since);
    if fault.restore.is_some() {
        let is_gone = wait(&|all| all.iter().all(|p| p.leader != Some(node)));
        assert!(is_gone, "node {node} still leads a partition");
    }
    if wait(&has_moved(now())) && fault.restore.is_some() {
        // After an error a table looks its topic up again, perhaps at the leader that has gone.
        let failures = Vec::from_iter(campaign.lanes.iter().map(|l| l.fail_a_read(random)));
        wait(&|_| failures.iter().all(|failure| failure.hits() > 0));
        wait(&has_moved(now()));
    }
    hold.allow_brief_faults(0);
    campaign.schedule.count(BROKERS, fault.name);
    let window = Window {
        fault: fault.name,
        pause_max: match fault.name {
            HANG if !campaign.is_long => HANG_PAUSE_MAX,
            _ => PAUSE_MAX,
        },
        time: start..now(),
        leaderless,
    };
    Some((node, window))
}

/// Holds the first fitting request, or its reply, and says which node it was for. The lane
/// without transactions is spared, since a delayed request is a stated limit of its delivery.
fn intercept(
    campaign: &Campaign,
    fault: &Fault,
    random: &mut StdRng,
) -> Option<(NodeId, kafka::Fault)> {
    let api = *fault.apis.choose(random)?;
    let action = *[Action::HoldRequest, Action::HoldReply].choose(random)?;
    let lanes = campaign.lanes.iter();
    let lanes = lanes.filter(|lane| lane.delivery.is_exactly_once());
    let mut faults = Vec::from_iter(lanes.flat_map(|lane| {
        let on = |node| On::api(api).at(node).once();
        NODES.map(|node| (node, lane.rig.kafka.proxy.inject(on(node), action)))
    }));
    let first_hit = |faults: &[(_, kafka::Fault)]| faults.iter().position(|(_, t)| t.hits() > 0);
    poll(TRIGGER_TIMEOUT, Duration::from_millis(2), || {
        first_hit(&faults).is_some()
    });
    let caught = first_hit(&faults).map(|index| faults.swap_remove(index));
    faults.into_iter().for_each(|(_, fault)| fault.release());
    caught
}
