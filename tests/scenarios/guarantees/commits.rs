//! Transactions that outlast their producer's knowledge of them.

use rowtide_rig::Rig;
use rowtide_rig::kafka::{Action, On, View};

use crate::support::{T, assert_inserted_once, begin, create, insert};

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_commit_request_that_arrives_after_its_retry_commits_nothing() {
    let rig = Rig::start_on_real_kafka();
    let config = create(&rig, &[T]).with("mode", "all");
    let mut connector = rig.run(&config);
    connector.wait_started(T);
    let proxy = &rig.kafka.proxy;
    let late = proxy.inject(On::end_txn().once(), Action::DelayRequest);
    insert(&rig, T, 1..=3);
    connector.wait_caught_up(T);
    assert_eq!(late.hits(), 1);

    let checkpoint = proxy.inject(On::produce(&rig.state_topic()), Action::HoldRequest);
    insert(&rig, T, 4..=6);
    connector.wait_for_messages(&rig.topic(T), View::Uncommitted, 6);
    connector.wait_until("the next checkpoint", || checkpoint.hits() > 0);
    late.deliver();
    connector.kill();
    drop(checkpoint);
    rig.run_once(&config);

    assert_inserted_once(&rig, T, 1..=6);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_single_run_after_a_killed_worker_ends_only_once_its_events_can_be_read() {
    let rig = Rig::start_on_real_kafka();
    let config = begin(&rig, &[T]).set("kafka.partitions", 1);
    let workers = config.clone().set("workers.enabled", true);
    let mut worker = rig.run(&workers.set("kafka.transaction_timeout", "8s"));
    let events = On::produce(&rig.topic(T));
    let events = rig.kafka.proxy.inject(events, Action::HoldReply);
    insert(&rig, T, 1..=3);
    worker.wait_until("events in an open transaction", || events.hits() > 0);
    worker.kill();
    drop(events);

    rig.run_once(&config);

    assert_eq!(rig.read(&rig.topic(T), View::Committed).len(), 3);
}
