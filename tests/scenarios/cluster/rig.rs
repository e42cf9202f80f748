//! The rig's cluster does what other scenarios take it to do.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use rowtide_rig::Rig;
use rowtide_rig::kafka::{Cluster, NODES};
use rowtide_rig::wait::wait_until;

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_consumer_in_a_followers_rack_reads_from_that_follower() {
    let rig = Rig::start_on_three_brokers();
    let (cluster, topic) = (rig.cluster(), &rig.name);
    rig.kafka.create_topic(topic, 1, &[]);
    let follower = cluster.leader(topic, 0);
    let leader = follower % 3 + 1;
    cluster.move_leader(topic, 0, leader);
    let partition = cluster.partition(topic, 0);
    assert_eq!(partition.leader, Some(leader));
    assert_eq!(partition.in_sync, NODES);
    rig.kafka.produce(topic, b"key", b"value");

    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", rig.kafka.brokers())
        .set("group.id", topic)
        .set("client.rack", Cluster::rack(follower))
        .create()
        .unwrap();
    let mut start = TopicPartitionList::new();
    start
        .add_partition_offset(topic, 0, Offset::Offset(0))
        .unwrap();
    consumer.assign(&start).unwrap();
    wait_until("the record", || {
        matches!(consumer.poll(Duration::from_millis(100)), Some(Ok(_)))
    });

    let fetches = [leader, follower].map(|node| rig.kafka.proxy.fetches(topic, 0, node));
    assert_eq!(fetches, [0, 1]);
}
