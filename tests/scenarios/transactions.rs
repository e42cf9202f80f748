//! A transaction coordinator that answers late, or never.

use std::collections::BTreeSet;

use rowtide_rig::Rig;
use rowtide_rig::kafka::{Action, ApiKey, On, View};

use crate::common::{T, assert_inserted_once, create, insert};

/// librdkafka repeats a commit whose connection broke, under the same producer epoch. The first
/// request can then commit the next transaction's events without their checkpoint.
#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_commit_request_that_arrives_in_the_next_transaction_loses_nothing() {
    let rig = Rig::start_on_real_kafka();
    let proxy = &rig.kafka.proxy;
    let config = create(&rig, &[T]).with("mode", "all");
    rig.run_once(&config);
    insert(&rig, T, 1..=10);
    rig.sql.wait_for_capture();

    let late = proxy.inject(On::end_txn().once(), Action::HoldRequest);
    let mut connector = rig.run(&config);
    connector.wait_until("a commit", || late.hits() > 0);
    proxy.down();
    proxy.up();
    connector.wait_caught_up(T);

    let checkpoint = proxy.inject(On::produce(&rig.state_topic()), Action::HoldRequest);
    insert(&rig, T, 11..=20);
    connector.wait_until("the next checkpoint", || checkpoint.hits() > 0);
    late.release();
    connector.wait_for_messages(&rig.topic(T), View::Committed, 20);
    connector.kill();
    drop(checkpoint);
    rig.run_once(&config);

    rig.assert_replays(T);
    // A repeat has the position of its original, so a consumer can drop it.
    let messages = rig.messages(T);
    let positions: BTreeSet<_> = messages.iter().map(|m| m.position()).collect();
    assert_eq!(positions.len(), 20);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_coordinator_that_falls_silent_in_mid_transaction_is_reported_and_outlasted() {
    for api in [ApiKey::AddPartitionsToTxn, ApiKey::EndTxn] {
        let rig = Rig::start_on_real_kafka();
        let mut connector = rig.run(&create(&rig, &[T]).set("kafka.transaction_timeout", "3s"));
        connector.wait_started(T);

        let silence = rig.kafka.proxy.inject(On::api(api), Action::HoldRequest);
        insert(&rig, T, 1..=10);
        connector.wait_until("a request to the coordinator", || silence.hits() > 0);
        connector.wait_for_log(&["WARN", "next try"]);
        drop(silence);

        connector.wait_caught_up(T);
        connector.stop();
        assert_inserted_once(&rig, T, 1..=10);
    }
}
