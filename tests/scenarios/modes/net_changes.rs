//! Net changes become events.

use rowtide_rig::kafka::{Action, On};
use rowtide_rig::{Rig, assert_no_repeats, brief};
use serde_json::{Value, json};

use crate::support::{
    COLUMNS, T, assert_inserted_once, begin, begin_with, create, insert, last_change,
};

#[test]
fn inserts_updates_and_deletes_become_events() {
    let rig = Rig::start();
    let mut connector = rig.run(&create(&rig, &[T]));
    connector.wait_started(T);

    for statement in [
        "INSERT INTO dbo.t VALUES (1, 'a'), (2, 'b')",
        "UPDATE dbo.t SET v = 'c' WHERE id = 1",
        "DELETE FROM dbo.t WHERE id = 2",
    ] {
        rig.sql.exec(statement);
        connector.wait_caught_up(T);
    }
    let log = connector.stop();

    let messages = rig.messages(T);
    assert_eq!(
        brief(&messages),
        json!([
            ["c", { "id": 1, "v": "a" }],
            ["u", { "id": 1, "v": "c" }],
            ["c", { "id": 2, "v": "b" }],
            ["d", { "id": 2 }],
            ["tombstone", { "id": 2 }],
        ])
    );
    let delete = messages.iter().find(|message| message.op() == "d").unwrap();
    assert_eq!(delete.before(), &json!({ "id": 2, "v": "b" }));
    assert_no_repeats(&messages);
    rig.assert_replays(T);
    log.expect_log(&["streaming", T]);
    assert_eq!(log.stdout, "");
}

#[test]
fn an_event_says_where_it_came_from() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    insert(&rig, T, 1..=1);
    rig.run_once(&config);

    let event = &rig.messages(T)[0];
    let source = event.source();
    assert_eq!(event.key, json!({ "id": 1 }));
    assert_eq!(event.before(), &Value::Null);
    assert_eq!(source["db"], rig.server.login.database);
    assert_eq!(
        (&source["schema"], &source["table"]),
        (&json!("dbo"), &json!("t"))
    );
    assert_eq!(source["commit_lsn"], last_change(&rig, T).to_string());
    assert_eq!(source["reprocessing"], false);
    assert!(
        event.value["ts_ms"].is_i64() && source["ts_ms"].is_i64(),
        "{event:?}"
    );
    let topic = rig.topic(T);
    assert_eq!(
        rig.registry.subjects(),
        [format!("{topic}-key"), format!("{topic}-value")]
    );
}

#[test]
fn without_a_load_a_new_table_starts_at_the_current_position() {
    let rig = Rig::start();
    let config = create(&rig, &[T]);
    insert(&rig, T, 1..=3);
    rig.run_once(&config);
    insert(&rig, T, 4..=4);
    rig.run_once(&config);

    assert_eq!(
        brief(&rig.messages(T)),
        json!([["c", { "id": 4, "v": "v4" }]])
    );
}

#[test]
fn a_restart_repeats_nothing_and_misses_nothing() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    insert(&rig, T, 1..=10);
    let mut connector = rig.run(&config);
    connector.wait_caught_up(T);
    connector.stop();

    insert(&rig, T, 11..=20);
    rig.run_once(&config);
    rig.run_once(&config);

    assert_inserted_once(&rig, T, 1..=20);
}

#[test]
fn once_stops_at_the_position_current_at_its_start() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    insert(&rig, T, 1..=5);
    rig.sql.wait_for_capture();
    let held = rig
        .kafka
        .proxy
        .inject(On::produce(&rig.topic(T)), Action::HoldReply);
    let mut connector = rig.spawn(&config, &["run", "--once"]);
    connector.wait_until("the first events", || held.hits() > 0);

    insert(&rig, T, 6..=10);
    rig.sql.wait_for_capture();
    held.release();
    connector.finish().expect_code(0);

    assert_eq!(rig.messages(T).len(), 5);
    rig.run_once(&config);
    assert_inserted_once(&rig, T, 1..=10);
}

#[test]
fn a_hundred_updates_of_each_key_net_to_one_event() {
    let rig = Rig::start();
    let config = create(&rig, &[T]);
    insert(&rig, T, 1..=100);
    rig.run_once(&config);
    for round in 1..=100 {
        rig.sql
            .exec(format!("UPDATE dbo.t SET v = 'round {round}'"));
    }
    rig.run_once(&config);

    let expected: Value = (1..=100)
        .map(|id| json!(["u", { "id": id, "v": "round 100" }]))
        .collect();
    assert_eq!(brief(&rig.messages(T)), expected);
}

#[test]
fn a_row_that_comes_and_goes_within_a_range_is_never_published() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    insert(&rig, T, 1..=2);
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
    rig.run_once(&config);

    assert_inserted_once(&rig, T, 1..=1);
    assert!(rig.checkpoint(T).lsn() >= Some(last_change(&rig, T)));
}

#[test]
fn shifting_every_key_deletes_only_the_key_that_is_gone() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]).set("kafka.batch_bytes", 1);
    insert(&rig, T, 1..=3);
    rig.run_once(&config);
    rig.sql.exec("UPDATE dbo.t SET id = id + 1");
    rig.run_once(&config);

    let messages = rig.messages(T);
    let deleted: Vec<_> = messages
        .iter()
        .filter(|message| message.op() == "d")
        .map(|message| &message.key)
        .collect();
    assert_eq!(deleted, [&json!({ "id": 1 })]);
    rig.assert_replays(T);
}

#[test]
fn a_composite_key_keeps_its_own_order() {
    let rig = Rig::start();
    let config = begin_with(
        &rig,
        "v int NULL, a int NOT NULL, flag bit NOT NULL, PRIMARY KEY (flag, a)",
    );
    rig.sql
        .exec("INSERT INTO dbo.t VALUES (10, 1, 0), (20, 1, 1)");
    rig.run_once(&config);

    let mut keys: Vec<_> = rig
        .messages(T)
        .iter()
        .map(|message| message.key.to_string())
        .collect();
    keys.sort();
    assert_eq!(keys, [r#"{"flag":false,"a":1}"#, r#"{"flag":true,"a":1}"#]);
    rig.assert_replays(T);
}

#[test]
fn at_least_once_needs_no_transactions() {
    let rig = Rig::start();
    let commits = rig.kafka.proxy.inject(On::end_txn(), Action::DropRequest);
    let config = create(&rig, &[T]).set("kafka.delivery", "at-least-once");
    rig.run_once(&config);
    insert(&rig, T, 1..=10);
    rig.run_once(&config);
    rig.run_once(&config);

    assert_inserted_once(&rig, T, 1..=10);
    assert_eq!(commits.hits(), 0);
}

/// SQL Server logs an update of a uniquely indexed column as a delete and an insert.
fn deferred_update_keeps_its_rows(rig: &Rig, update: &str) {
    rig.sql.exec(format!("CREATE TABLE {T} ({COLUMNS})"));
    rig.sql.exec("CREATE UNIQUE INDEX by_v ON dbo.t (v)");
    insert(rig, T, 1..=3);
    rig.sql.enable_capture(T, "@supports_net_changes = 1");
    // The smallest batches put a cut wherever the product allows one.
    let config = rig.config().stream(T).set("kafka.batch_bytes", 1);
    rig.run_once(&config);
    rig.sql.exec(update);
    rig.run_once(&config);

    let expected: Value = (1..=3)
        .map(|id| json!(["u", { "id": id, "v": format!("v{id}x") }]))
        .collect();
    assert_eq!(brief(&rig.messages(T)), expected);
}

const UPDATE: &str = "UPDATE dbo.t SET v = v + 'x'";

#[test]
fn an_update_of_a_uniquely_indexed_column_loses_no_row() {
    deferred_update_keeps_its_rows(&Rig::start(), UPDATE);
}

#[test]
fn a_merge_update_is_one_upsert() {
    let merge = "MERGE dbo.t AS t USING (VALUES (1, 'v1x'), (2, 'v2x'), (3, 'v3x')) AS s (id, v) \
                 ON t.id = s.id WHEN MATCHED THEN UPDATE SET v = s.v;";
    deferred_update_keeps_its_rows(&Rig::start(), merge);
}

mod standin {
    use rowtide_rig::Setup;
    use rowtide_rig::standin::Options;

    use super::*;

    #[test]
    fn an_old_net_function_that_returns_a_key_twice_loses_no_row() {
        let standin = Options {
            old_net_bodies: true,
            ..Options::default()
        };
        let rig = Rig::start_with(Setup {
            standin,
            ..Setup::default()
        });
        assert!(
            rig.server.standin().is_some(),
            "only the stand-in has old net functions"
        );
        deferred_update_keeps_its_rows(&rig, UPDATE);
    }
}
