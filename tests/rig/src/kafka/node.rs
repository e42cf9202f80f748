//! The ids, addresses and defaults that every kind of broker in the rig has.

use std::net::SocketAddr;

use rdkafka::ClientConfig;

/// More than one, so that every scenario exercises partitioning.
pub const DEFAULT_PARTITIONS: i32 = 3;

pub type NodeId = i32;

pub(super) fn join(addresses: &[SocketAddr]) -> String {
    Vec::from_iter(addresses.iter().map(SocketAddr::to_string)).join(",")
}

pub(super) fn client_config(brokers: &[SocketAddr]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", join(brokers))
        .set("client.id", "rig")
        .set("allow.auto.create.topics", "false")
        .set("reconnect.backoff.max.ms", "200");
    config
}
