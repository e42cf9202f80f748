//! Of two commands at the same moment, each says what became of it.

use rowtide_rig::kafka::{Action, On};
use rowtide_rig::{Finished, Rig};

use crate::support::{T, assert_mentions, command, loaded};

/// Holds `resync` at its request, runs `state set` whole, and lets `resync` end.
fn resync_around_a_move(hold: Action) -> (Finished, String) {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=3);
    let post = On::produce(&rig.state_topic()).once();
    let held = rig.kafka.proxy.inject(post, hold);
    let mut resync = rig.spawn(&config, &["resync", T]);
    resync.wait_until("its request", || held.hits() > 0);
    let set = command(&rig, &config, "state set dbo.t --latest --apply");
    held.release();
    (resync.finish(), set)
}

#[test]
fn the_later_request_names_the_one_that_it_replaced() {
    let (resync, set) = resync_around_a_move(Action::HoldRequest);

    assert_mentions(set, &["Requested"]);
    assert_mentions(resync.expect_code(0).stdout, &["replaced", "state set"]);
}

#[test]
fn the_earlier_request_fails_and_names_the_one_that_replaced_it() {
    let (resync, set) = resync_around_a_move(Action::HoldReply);

    assert_mentions(set, &["replaces", "resync"]);
    resync
        .expect_code(1)
        .expect_log(&[T, "replaced this one", "state set"]);
}

#[test]
fn a_resync_does_not_undo_a_move_that_came_while_it_looked_at_the_table() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=3);
    let registry = rig.registry.relay();
    let before = registry.unanswered();
    registry.silence();
    let mut resync = rig.spawn(&config, &["resync", T]);
    resync.wait_until("its look", || registry.unanswered() > before);
    command(&rig, &config, "state set dbo.t --latest --apply");
    registry.resume();

    resync.finish().expect_code(1).expect_log(&["would undo"]);
}
