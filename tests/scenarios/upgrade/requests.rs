//! Requests that were made with release 1. Today's connector carries each out once.

use rowtide_rig::{Config, Rig};
use serde_json::{Value, json};

use super::{Release1, assert_verified, loaded};
use crate::support::Store::{self, ControlTable, Kafka};
use crate::support::{
    News, T, TRACKING, assert_exact, capture, event, filled, insert, last_change, shown,
};

cases! {
    a_resync_waits_in_the_state_topic: a_reload(Kafka, "resync dbo.t"),
    a_resync_waits_in_the_control_table: a_reload(ControlTable, "resync dbo.t"),
    a_reset_waits: a_reload(Kafka, "state reset dbo.t --apply"),
    a_move_waits_in_the_state_topic: a_rewind(Kafka, "net"),
    a_move_waits_in_the_control_table: a_rewind(ControlTable, TRACKING),
    a_repair_waits: a_repair(),
    a_resync_waits_for_a_table_that_never_ran: a_first_load(),
    a_move_waits_for_a_table_that_takes_a_filled_topic_over: a_take_over(),
    a_table_that_release_1_has_reset_is_loaded_into_its_topic: a_finished_reset(),
}

/// Runs today's connector twice, and asserts what it has published in all.
#[track_caller]
fn assert_publishes(rig: &Rig, config: &Config, expected: &Value) {
    let mut news = News::from_now(rig, T);
    rig.run_once(config);
    rig.run_once(config);

    assert_eq!(news.brief(), *expected);
    assert!(shown(rig, config, T)["pending_request"].is_null());
    assert_exact(rig, T);
    assert_verified(rig, config, &[T]);
}

/// Deletes row 2, and has release 1 pass over that change.
fn miss_a_delete(rig: &Rig, config: &Config) {
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
    rig.sql.wait_for_capture();
    let old = Release1(rig);
    old.command(config, "state set dbo.t --latest --apply");
    old.run_once(config);
}

fn row_1_without_row_2() -> Value {
    json!([event("r", 1, "v1"), ["d", { "id": 2 }], ["tombstone", { "id": 2 }]])
}

fn a_reload(store: Store, request: &str) {
    let rig = Rig::start_on_real_kafka();
    let config = loaded(&rig, store, "net", 2);
    miss_a_delete(&rig, &config);

    Release1(&rig).command(&config, request);

    assert_publishes(&rig, &config, &row_1_without_row_2());
}

fn a_rewind(store: Store, mode: &str) {
    let rig = Rig::start_on_real_kafka();
    let config = loaded(&rig, store, mode, 1);
    insert(&rig, T, 2..=2);
    let place = match mode {
        TRACKING => format!("--version {}", rig.sql.current_version()),
        _ => format!("--lsn {}", last_change(&rig, T)),
    };
    insert(&rig, T, 3..=3);
    let old = Release1(&rig);
    old.run_once(&config);

    old.command(&config, &format!("state set dbo.t {place} --apply"));

    assert_publishes(&rig, &config, &json!([event("c", 3, "v3")]));
}

fn a_repair() {
    let rig = Rig::start_on_real_kafka();
    let config = loaded(&rig, Kafka, "net", 2);
    miss_a_delete(&rig, &config);

    // With no connector to answer it, the command fails and its request waits.
    let mut verify = Release1(&rig).spawn(&config, &["verify", "--repair"]);
    verify.finish().expect_code(1);

    let deletion = json!([["d", { "id": 2 }], ["tombstone", { "id": 2 }]]);
    assert_publishes(&rig, &config, &deletion);
}

fn a_first_load() {
    let rig = Rig::start_on_real_kafka();
    let config = filled(&rig, "net", 1..=1).with("initial_load", false);

    Release1(&rig).command(&config, "resync dbo.t");

    assert_publishes(&rig, &config, &json!([event("r", 1, "v1")]));
}

fn a_take_over() {
    let rig = Rig::start_on_real_kafka();
    let config = filled(&rig, "net", 1..=1).with("topic", rig.topic(T));
    let old = Release1(&rig);
    old.run_once(&config.clone().set("name", format!("{}-before", rig.name)));

    old.command(&config, "state set dbo.t --latest --apply");
    insert(&rig, T, 2..=2);

    assert_publishes(&rig, &config, &json!([event("c", 2, "v2")]));
}

/// Without capture, release 1 cannot start the table again after it has forgotten its position.
fn a_finished_reset() {
    let rig = Rig::start_on_real_kafka();
    let config = loaded(&rig, Kafka, "net", 2);
    rig.sql.disable_capture(T);
    let old = Release1(&rig);
    old.command(&config, "state reset dbo.t --apply");
    old.spawn(&config, &["run", "--once"]).finish();
    assert!(!rig.checkpoint(T).has_position());

    rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
    capture(&rig, T, "net");

    assert_publishes(&rig, &config, &row_1_without_row_2());
}
