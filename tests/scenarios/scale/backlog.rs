//! A long backlog is read and committed in bounded steps.

use rowtide_rig::Rig;
use rowtide_rig::kafka::{Action, On, View};

use crate::support::{T, assert_inserted_once, begin, insert};

#[test]
fn a_backlog_is_checkpointed_range_by_range() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]).set("source.range_changes", 100);
    for first in (1..=1000).step_by(25) {
        insert(&rig, T, first..=first + 24);
    }
    rig.run_once(&config);

    assert_inserted_once(&rig, T, 1..=1000);
    let commits: Vec<_> = rig
        .messages(T)
        .iter()
        .map(|event| event.source()["commit_lsn"].as_str().unwrap().parse().ok())
        .collect();
    let positions: Vec<_> = rig
        .checkpoints(T, View::Settled)
        .iter()
        .map(|checkpoint| checkpoint.lsn())
        .collect();
    for step in positions.windows(2) {
        assert!(step[0] <= step[1], "the position went back: {step:?}");
        let changes = commits
            .iter()
            .filter(|&&commit| step[0] < commit && commit <= step[1])
            .count();
        // A range ends at a commit, so it may run over by one transaction.
        assert!(changes <= 125, "{changes} changes in the one step {step:?}");
    }
    assert!(
        positions[0] < *commits.iter().min().unwrap() && positions.last() >= commits.iter().max()
    );
}

#[test]
fn one_large_transaction_is_committed_in_batches_inside_its_saved_range() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]).set("kafka.batch_bytes", 16_384);
    insert(&rig, T, 1..=3000);
    rig.sql.wait_for_capture();
    let commit = rig
        .kafka
        .proxy
        .inject(On::end_txn().after(4), Action::HoldRequest);
    let mut connector = rig.spawn(&config, &["run", "--once"]);
    connector.wait_until("a fifth commit", || commit.hits() > 0);

    let sent = rig.read(&rig.topic(T), View::Uncommitted).len();
    assert!((1..3000).contains(&sent), "{sent} events were sent");
    assert!(
        rig.checkpoints(T, View::Uncommitted)
            .pop()
            .unwrap()
            .has_range()
    );

    commit.release();
    connector.finish().expect_code(0);
    assert_inserted_once(&rig, T, 1..=3000);
    assert!(!rig.checkpoint(T).has_range());
}
