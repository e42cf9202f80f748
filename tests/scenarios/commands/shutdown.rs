//! A signal lets the batch in flight finish.

use rowtide_rig::kafka::{Action, On};
use rowtide_rig::{Rig, Signal};

use crate::support::{T, assert_inserted_once, begin, insert, last_change};

fn drains_on(signal: Signal) {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    insert(&rig, T, 1..=100);
    let change = last_change(&rig, T);
    let held = rig
        .kafka
        .proxy
        .inject(On::produce(&rig.topic(T)), Action::HoldRequest);
    let mut connector = rig.run(&config);
    connector.wait_until("events in flight", || held.hits() > 0);

    connector.signal(signal);
    held.release();
    connector.finish().expect_code(0);

    assert!(rig.checkpoint(T).lsn() >= Some(change));
    assert_inserted_once(&rig, T, 1..=100);
    rig.run_once(&config);
    assert_inserted_once(&rig, T, 1..=100);
}

#[test]
fn sigterm_commits_the_batch_in_flight() {
    drains_on(Signal::SIGTERM);
}

#[test]
fn sigint_commits_the_batch_in_flight() {
    drains_on(Signal::SIGINT);
}

#[test]
fn a_stop_inside_a_large_transaction_resumes_without_a_repeat() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]).set("kafka.batch_bytes", 8192);
    insert(&rig, T, 1..=3000);
    let held = rig
        .kafka
        .proxy
        .inject(On::produce(&rig.topic(T)).after(6), Action::HoldReply);
    let mut connector = rig.run(&config);
    connector.wait_until("some batches", || held.hits() > 0);

    connector.signal(Signal::SIGTERM);
    held.release();
    connector.finish().expect_code(0);
    rig.run_once(&config);

    assert_inserted_once(&rig, T, 1..=3000);
}
