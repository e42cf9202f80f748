//! Where events go: topic names, settings and partitions.

use std::collections::BTreeSet;

use rowtide_rig::kafka::View;
use rowtide_rig::{Replay, Rig, brief};
use serde_json::json;

use crate::support::{T, assert_not_saved, begin, create, insert, last_change};

const BY_OPERATION: &str = "{name}.{table}.{op}";
const SEVEN_DAYS_MS: &str = "604800000";

#[test]
fn op_in_the_template_gives_each_operation_a_topic_without_tombstones() {
    let rig = Rig::start();
    let config = create(&rig, &[T]).set("kafka.topic", BY_OPERATION);
    rig.run_once(&config);
    insert(&rig, T, 1..=2);
    rig.run_once(&config);
    rig.sql
        .exec("UPDATE dbo.t SET v = 'new' WHERE id = 1; DELETE FROM dbo.t WHERE id = 2");
    rig.run_once(&config);

    let read = |operation| brief(&rig.read(&format!("{}.t.{operation}", rig.name), View::Settled));
    assert_eq!(
        read("insert"),
        json!([["c", { "id": 1, "v": "v1" }], ["c", { "id": 2, "v": "v2" }]])
    );
    assert_eq!(read("update"), json!([["u", { "id": 1, "v": "new" }]]));
    assert_eq!(read("delete"), json!([["d", { "id": 2 }]]));
}

#[test]
fn a_table_can_name_its_own_topic() {
    let rig = Rig::start();
    let topic = format!("{}-chosen", rig.name);
    let config = create(&rig, &[T]).with("topic", &*topic);
    rig.run_once(&config);
    insert(&rig, T, 1..=3);
    rig.run_once(&config);

    Replay::of(&rig.read(&topic, View::Settled)).assert_equals(&rig.sql, T);
    assert_eq!(rig.kafka.partitions(&rig.topic(T)), 0);
}

#[test]
fn keys_are_partitioned_as_java_clients_do() {
    let rig = Rig::start();
    let config = create(&rig, &[T]).set("kafka.partitions", 7);
    rig.run_once(&config);
    insert(&rig, T, 1..=100);
    rig.run_once(&config);

    let records = rig.kafka.records(&rig.topic(T), View::Settled);
    for record in &records {
        let hash = murmur2::murmur2(record.key.as_ref().unwrap(), murmur2::KAFKA_SEED);
        assert_eq!(record.partition.cast_unsigned(), (hash & 0x7fff_ffff) % 7);
    }
    assert_eq!(
        records
            .iter()
            .map(|record| record.partition)
            .collect::<BTreeSet<_>>()
            .len(),
        7
    );
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn keyed_topics_and_the_state_topic_are_compacted_and_op_topics_are_not() {
    let rig = Rig::start_on_real_kafka();
    let config = create(&rig, &[T, "dbo.split"]).with("topic", BY_OPERATION);
    rig.run_once(&config);

    let keyed = rig.kafka.topic_settings(&rig.topic(T));
    assert_eq!(keyed["cleanup.policy"], "compact");
    assert_eq!(keyed["min.compaction.lag.ms"], SEVEN_DAYS_MS);
    assert_eq!(keyed["delete.retention.ms"], SEVEN_DAYS_MS);
    assert_eq!(
        rig.kafka.topic_settings(&rig.state_topic())["cleanup.policy"],
        "compact"
    );
    assert_eq!(
        rig.kafka
            .topic_settings(&format!("{}.split.delete", rig.name))["cleanup.policy"],
        "delete"
    );
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_state_topic_that_can_expire_is_refused() {
    let rig = Rig::start_on_real_kafka();
    rig.kafka.create_topic(
        &rig.state_topic(),
        1,
        &[("cleanup.policy", "compact,delete")],
    );

    let refused = rig.try_run_once(&create(&rig, &[T])).expect_code(1);

    refused.expect_log(&[&rig.state_topic(), "cleanup.policy"]);
    assert_eq!(rig.checkpoints(T, View::Uncommitted), []);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_changed_partition_count_stops_the_table_before_a_key_moves() {
    let rig = Rig::start_on_real_kafka();
    let config = begin(&rig, &[T]);
    insert(&rig, T, 1..=10);
    rig.run_once(&config);
    rig.kafka.grow_topic(&rig.topic(T), 5);
    rig.sql.exec("DELETE FROM dbo.t");

    rig.try_run_once(&config)
        .expect_code(1)
        .expect_log(&[T, "partition"]);

    assert_eq!(rig.read(&rig.topic(T), View::Uncommitted).len(), 10);
    assert_not_saved(&rig, T, last_change(&rig, T));
}
