//! `kill -9`, and a second copy of the connector.

use std::cell::Cell;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rowtide_rig::kafka::{Action, ApiKey, On, View};
use rowtide_rig::wait::wait_for;
use rowtide_rig::{Replay, Rig, Signal, brief};
use serde_json::{Value, json};

use crate::support::{T, assert_inserted_once, begin, create, insert};

/// Read from its old start to a later end, the range nets key 9's insert against its delete.
/// Only a retry of exactly the saved range puts the delete in a range of its own.
fn delete_after_a_crash(delivery: &str) {
    let rig = Rig::start();
    let topic = rig.topic(T);
    let config = create(&rig, &[T]).set("kafka.delivery", delivery);
    rig.run_once(&config);
    insert(&rig, T, 9..=9);
    let acknowledgement = rig
        .kafka
        .proxy
        .inject(On::produce(&topic), Action::HoldReply);
    let mut connector = rig.run(&config);
    connector.wait_until("the event to reach the broker", || {
        acknowledgement.hits() > 0
    });
    connector.kill();
    drop(acknowledgement);
    assert_eq!(
        brief(&rig.read(&topic, View::Uncommitted)),
        json!([["c", { "id": 9, "v": "v9" }]])
    );

    rig.sql.exec("DELETE FROM dbo.t WHERE id = 9");
    rig.run_once(&config);

    for view in [View::Uncommitted, View::Settled] {
        let messages = rig.read(&topic, view);
        assert!(
            Replay::of(&messages).rows().is_empty(),
            "key 9 is live ({view:?}): {messages:#?}"
        );
    }
}

#[test]
fn net_changes_do_not_hide_a_delete_after_a_crash() {
    delete_after_a_crash("exactly-once");
}

#[test]
fn net_changes_do_not_hide_a_delete_after_a_crash_without_transactions() {
    delete_after_a_crash("at-least-once");
}

/// Kills the connector once the broker has an event and before it has the checkpoint, runs it
/// again, and returns the positions of the committed events.
fn kill_before_the_checkpoint(rig: &Rig, delivery: &str) -> Vec<String> {
    let config = begin(rig, &[T]).set("kafka.delivery", delivery);
    insert(rig, T, 1..=1);
    let proxy = &rig.kafka.proxy;
    let event = proxy.inject(On::produce(&rig.topic(T)), Action::HoldReply);
    let mut connector = rig.run(&config);
    connector.wait_until("the event", || event.hits() > 0);
    let checkpoint = proxy.inject(On::produce(&rig.state_topic()), Action::HoldRequest);
    event.release();
    connector.wait_until("its checkpoint", || checkpoint.hits() > 0);
    connector.kill();
    drop(checkpoint);

    rig.run_once(&config);

    let messages = rig.messages(T);
    messages.iter().map(|m| m.position().to_owned()).collect()
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_kill_before_an_events_checkpoint_repeats_nothing() {
    let positions = kill_before_the_checkpoint(&Rig::start_on_real_kafka(), "exactly-once");
    assert_eq!(positions.len(), 1);
}

#[test]
fn a_kill_before_an_events_checkpoint_repeats_it_at_its_position_without_transactions() {
    let positions = kill_before_the_checkpoint(&Rig::start(), "at-least-once");
    assert_eq!(positions, [&*positions[0]; 2]);
}

/// Kills a run at its first request of `api`, the next run at its second, and so on until a run
/// has no more; each both before the broker sees the request and after it has acted.
fn kill_at_every(api: ApiKey) {
    const KEYS: i64 = 6;

    let rig = Rig::start_on_real_kafka();
    let config = begin(&rig, &[T]);
    // A round inserts some keys, updates the previous round's, and deletes those before.
    let mut rounds = 0;
    for action in [Action::HoldRequest, Action::HoldReply] {
        for earlier in 0.. {
            let first = rounds * KEYS;
            rig.sql.exec(format!(
                "DELETE FROM dbo.t WHERE id < {}; UPDATE dbo.t SET v = 'updated'",
                first - KEYS
            ));
            insert(&rig, T, first..=first + KEYS - 1);
            rig.sql.wait_for_capture();
            rounds += 1;

            let fault = rig.kafka.proxy.inject(On::api(api).after(earlier), action);
            let mut connector = rig.spawn(&config, &["run", "--once"]);
            let reached = wait_for("the request or the exit", || match fault.hits() {
                0 => (!connector.is_running()).then_some(false),
                _ => Some(true),
            });
            if !reached {
                assert!(earlier > 0, "a run sends no {api:?}");
                connector.finish().expect_code(0);
                break;
            }
            connector.kill();
            drop(fault);
            rig.run_once(&config);
        }
    }

    let history = |id: i64| {
        let events = [
            json!(["c", { "id": id, "v": format!("v{id}") }]),
            json!(["u", { "id": id, "v": "updated" }]),
            json!(["d", { "id": id }]),
            json!(["tombstone", { "id": id }]),
        ];
        let age = (rounds - id / KEYS) as usize;
        events.into_iter().take(if age < 3 { age } else { 4 })
    };
    assert_eq!(
        brief(&rig.messages(T)),
        (0..rounds * KEYS).flat_map(history).collect::<Value>()
    );
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_kill_while_fencing_repeats_nothing() {
    kill_at_every(ApiKey::InitProducerId);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_kill_while_opening_a_transaction_repeats_nothing() {
    kill_at_every(ApiKey::AddPartitionsToTxn);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_kill_at_any_write_repeats_nothing() {
    kill_at_every(ApiKey::Produce);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_kill_at_any_commit_repeats_nothing() {
    kill_at_every(ApiKey::EndTxn);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_kill_inside_a_large_transaction_loses_none_of_its_rest() {
    let rig = Rig::start_on_real_kafka();
    let config = begin(&rig, &[T]).set("kafka.batch_bytes", 65_536);
    insert(&rig, T, 1..=10_000);
    let topic = rig.topic(T);

    // Lets one write through at a time, so the kill cannot come too late.
    let next_write = || {
        rig.kafka
            .proxy
            .inject(On::produce(&topic).once(), Action::HoldReply)
    };
    let mut write = next_write();
    let mut connector = rig.run(&config);
    loop {
        connector.wait_until("a write", || write.hits() > 0);
        if rig.kafka.records(&topic, View::Committed).len() >= 4000 {
            break;
        }
        std::mem::replace(&mut write, next_write()).release();
    }
    connector.kill();
    drop(write);
    assert!(rig.kafka.records(&topic, View::Committed).len() < 10_000);
    rig.run_once(&config);

    assert_inserted_once(&rig, T, 1..=10_000);
}

/// Kills the connector again and again while it works through small writes.
fn kill_under_load(rig: &Rig, delivery: &str, kills: usize) -> i64 {
    let config = create(rig, &[T])
        .set("kafka.delivery", delivery)
        .set("kafka.batch_bytes", 1024);
    rig.run_once(&config);
    let mut random = StdRng::seed_from_u64(9);
    let last = Cell::new(0);
    let sent = || rig.kafka.records(&rig.topic(T), View::Uncommitted).len();
    for _ in 0..kills {
        let enough = sent() + random.random_range(1..60);
        let mut connector = rig.run(&config);
        connector.wait_until("more events", || {
            // A slow start must not leave a backlog that the last run needs minutes for.
            if last.get() < enough as i64 + 20 {
                insert(rig, T, last.get() + 1..=last.get() + 5);
                last.set(last.get() + 5);
            }
            sent() >= enough
        });
        connector.kill();
    }
    rig.run_once(&config);
    last.get()
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn kills_under_load_leave_each_event_once() {
    let rig = Rig::start_on_real_kafka();
    let last = kill_under_load(&rig, "exactly-once", 15);
    assert_inserted_once(&rig, T, 1..=last);
}

#[test]
fn kills_under_load_lose_nothing_without_transactions() {
    let rig = Rig::start();
    kill_under_load(&rig, "at-least-once", 5);
    rig.assert_replays(T);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_second_copy_fences_the_first() {
    let rig = Rig::start_on_real_kafka();
    let config = begin(&rig, &[T]);
    let mut first = rig.run(&config);
    insert(&rig, T, 1..=10);
    first.wait_caught_up(T);

    let mut second = rig.run(&config);
    second.wait_for_log(&["streaming", T]);
    insert(&rig, T, 11..=20);

    first.finish().expect_code(1).expect_log(&["fenced"]);
    second.wait_caught_up(T);
    second.stop();
    assert_inserted_once(&rig, T, 1..=20);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_copy_paused_in_mid_transaction_is_fenced_and_blocks_no_reader() {
    let rig = Rig::start_on_real_kafka();
    // Longer than any wait here, so only fencing can end the open transaction.
    let config = begin(&rig, &[T]).set("kafka.transaction_timeout", "10m");
    insert(&rig, T, 1..=10);
    let held = rig
        .kafka
        .proxy
        .inject(On::produce(&rig.topic(T)), Action::HoldReply);
    let mut paused = rig.run(&config);
    paused.wait_until("an open transaction", || held.hits() > 0);
    paused.signal(Signal::SIGSTOP);
    held.release();

    let mut second = rig.run(&config);
    second.wait_caught_up(T);
    assert_inserted_once(&rig, T, 1..=10);

    paused.signal(Signal::SIGCONT);
    paused.finish().expect_code(1).expect_log(&["fenced"]);
    insert(&rig, T, 11..=20);
    second.wait_caught_up(T);
    second.stop();
    assert_inserted_once(&rig, T, 1..=20);
}
