//! A position is saved only once the broker has every event before it.

use rowtide_rig::kafka::{Action, Broker, On, ResponseError, View};
use rowtide_rig::{Rig, Setup};

use crate::support::{
    OTHER, T, assert_inserted_once, assert_not_saved, begin, create, insert, last_change,
};

const DELIVERIES: [&str; 2] = ["exactly-once", "at-least-once"];

#[test]
fn the_position_waits_for_a_broker_that_is_down() {
    for delivery in DELIVERIES {
        let rig = Rig::start();
        let mut connector = rig.run(&create(&rig, &[T]).set("kafka.delivery", delivery));
        connector.wait_started(T);
        let held = rig
            .kafka
            .proxy
            .inject(On::produce(&rig.topic(T)), Action::HoldRequest);
        insert(&rig, T, 1..=20);
        connector.wait_until("events in flight", || held.hits() > 0);

        rig.kafka.proxy.down();
        drop(held);
        connector.wait_until("attempts to reconnect", || {
            rig.kafka.proxy.turned_away() >= 4
        });
        assert_not_saved(&rig, T, last_change(&rig, T));

        rig.kafka.proxy.up();
        connector.wait_caught_up(T);
        connector.stop();
        rig.assert_delivered(T);
    }
}

#[test]
fn the_position_waits_for_a_broker_that_refuses_the_events() {
    for delivery in DELIVERIES {
        let rig = Rig::start();
        let mut connector = rig.run(&create(&rig, &[T]).set("kafka.delivery", delivery));
        connector.wait_started(T);
        // The state topic stays writable, so nothing but the product holds the checkpoint back.
        let refusal = rig.kafka.proxy.inject(
            On::produce(&rig.topic(T)),
            Action::Refuse(ResponseError::NotEnoughReplicas),
        );
        insert(&rig, T, 1..=20);
        connector.wait_until("retries", || refusal.hits() >= 9);
        assert_not_saved(&rig, T, last_change(&rig, T));

        drop(refusal);
        connector.wait_caught_up(T);
        connector.stop();
        rig.assert_delivered(T);
    }
}

#[test]
fn a_topic_that_is_refused_for_good_stops_its_table_alone() {
    let rig = Rig::start();
    let config = begin(&rig, &[T, OTHER]);
    insert(&rig, T, 1..=20);
    insert(&rig, OTHER, 1..=20);
    let refusal = rig.kafka.proxy.inject(
        On::produce(&rig.topic(T)),
        Action::Refuse(ResponseError::TopicAuthorizationFailed),
    );

    rig.try_run_once(&config)
        .expect_code(1)
        .expect_log(&["ERROR", T]);
    assert_not_saved(&rig, T, last_change(&rig, T));
    rig.assert_delivered(OTHER);

    drop(refusal);
    rig.run_once(&config);
    rig.assert_delivered(T);
}

#[test]
fn a_lost_acknowledgement_loses_and_repeats_nothing() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    insert(&rig, T, 1..=20);
    let lost = rig
        .kafka
        .proxy
        .inject(On::produce(&rig.topic(T)).once(), Action::DropReply);

    rig.run_once(&config);

    assert_eq!(lost.hits(), 1);
    rig.assert_delivered(T);
}

#[test]
fn a_running_connector_does_not_need_the_registry() {
    let rig = Rig::start();
    let mut connector = rig.run(&begin(&rig, &[T]));
    insert(&rig, T, 1..=1);
    connector.wait_caught_up(T);

    rig.registry.down();
    insert(&rig, T, 2..=5);
    connector.wait_caught_up(T);

    connector.stop();
    assert_inserted_once(&rig, T, 1..=5);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_commit_that_is_lost_or_refused_repeats_nothing() {
    let faults = [
        Action::DropRequest,
        Action::DropReply,
        Action::Refuse(ResponseError::ConcurrentTransactions),
    ];
    let rig = Rig::start_on_real_kafka();
    let mut connector = rig.run(&create(&rig, &[T]));
    connector.wait_started(T);

    let mut last = 0;
    // The first commit saves the range, and the second publishes it.
    for (action, earlier) in faults
        .into_iter()
        .flat_map(|action| [(action, 0), (action, 1)])
    {
        let fault = rig
            .kafka
            .proxy
            .inject(On::end_txn().after(earlier).once(), action);
        insert(&rig, T, last + 1..=last + 10);
        last += 10;
        connector.wait_until("the fault", || fault.hits() == 1);
        connector.wait_caught_up(T);
    }

    connector.stop();
    assert_inserted_once(&rig, T, 1..=last);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_broker_that_is_killed_in_mid_transaction_gets_each_event_once() {
    let mut broker = Broker::start_for_test();
    let rig = Rig::start_with(Setup {
        broker: Some(&broker),
        ..Setup::default()
    });
    // The restart outlasts the transaction, so the product has to start that over.
    let mut connector = rig.run(&create(&rig, &[T]).set("kafka.transaction_timeout", "5s"));
    connector.wait_started(T);
    let held = rig
        .kafka
        .proxy
        .inject(On::produce(&rig.topic(T)).after(1), Action::HoldRequest);
    insert(&rig, T, 1..=20);
    connector.wait_until("events in flight", || held.hits() > 0);
    let change = last_change(&rig, T);

    broker.kill();
    rig.kafka.proxy.down();
    drop(held);
    broker.restart();
    assert_not_saved(&rig, T, change);
    assert_eq!(rig.read(&rig.topic(T), View::Committed).len(), 0);

    rig.kafka.proxy.up();
    connector.wait_caught_up(T);
    connector.stop();
    assert_inserted_once(&rig, T, 1..=20);
}
