//! One suite for all six modes. Each scenario ends by comparing the replayed topic with the table.

use rowtide_rig::kafka::{Action, On};
use rowtide_rig::{Message, Replay, Rig, brief};
use serde_json::{Value, json};

use crate::support::{
    COLUMNS, News, OTHER, T, TRACKING, Writer, assert_exact, capture, create_filled, event, filled,
    ids, insert, is_reprocessing, killable, loaded,
};

in_modes!(a_load_is_followed_by_inserts_updates_and_deletes);
fn a_load_is_followed_by_inserts_updates_and_deletes(mode: &str) {
    let rig = Rig::start();
    let config = loaded(&rig, mode, 1..=2);
    let rows = json!([event("r", 1, "v1"), event("r", 2, "v2")]);
    assert_eq!(brief(&rig.messages(T)), rows);
    rig.run_once(&config);
    let mut news = News::from_now(&rig, T);

    rig.sql.exec("UPDATE dbo.t SET v = 'new' WHERE id = 1");
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
    insert(&rig, T, 3..=3);
    rig.run_once(&config);

    let messages = news.take();
    let inserted = if mode == "net-with-merge" { "u" } else { "c" };
    assert_eq!(
        brief(&messages),
        json!([
            event("u", 1, "new"),
            ["d", { "id": 2 }],
            ["tombstone", { "id": 2 }],
            event(inserted, 3, "v3"),
        ])
    );
    let of = |id: i64| messages.iter().find(|m| m.key["id"] == id).unwrap();
    let (update, delete) = (of(1), of(2));
    let old = (mode == "all-with-old").then(|| json!({ "id": 1, "v": "v1" }));
    assert_eq!(*update.before(), json!(old));
    let has_mask = matches!(mode, "net-with-mask" | "all" | "all-with-old");
    assert_eq!(update.value["changed"], json!(has_mask.then_some(["v"])));
    let is_tracked = mode == TRACKING;
    assert_eq!(delete.before()["v"], json!((!is_tracked).then_some("v2")));
    assert_eq!(delete.value["unavailable"] == json!(["v"]), is_tracked);
    assert_eq!(update.source()["version"].is_i64(), is_tracked);
    assert_eq!(update.source()["commit_lsn"].is_null(), is_tracked);
    assert!(!is_reprocessing(update) && !is_reprocessing(delete));
    assert_exact(&rig, T);
}

in_modes!(only_the_all_modes_keep_values_in_between);
fn only_the_all_modes_keep_values_in_between(mode: &str) {
    let rig = Rig::start();
    let config = loaded(&rig, mode, 1..=1);
    rig.run_once(&config);
    let mut news = News::from_now(&rig, T);
    rig.sql.exec(
        "BEGIN TRANSACTION; UPDATE dbo.t SET v = 'a'; UPDATE dbo.t SET v = 'b'; \
         UPDATE dbo.t SET v = 'c'; COMMIT TRANSACTION",
    );
    rig.run_once(&config);

    // The events' own fields restore their order.
    let mut messages = news.take();
    messages.reverse();
    messages.sort_by_key(|message| message.position().to_owned());
    let values: Value = messages.iter().map(|m| m.after()["v"].clone()).collect();
    match mode.starts_with("all") {
        true => assert_eq!(values, json!(["a", "b", "c"])),
        false => assert_eq!(values, json!(["c"])),
    }
    assert_exact(&rig, T);
}

in_modes!(deferred_updates_lose_no_row_when_read_a_row_at_a_time);
fn deferred_updates_lose_no_row_when_read_a_row_at_a_time(mode: &str) {
    let rig = Rig::start();
    rig.sql.exec(format!("CREATE TABLE {T} ({COLUMNS})"));
    rig.sql.exec("CREATE UNIQUE INDEX by_v ON dbo.t (v)");
    insert(&rig, T, 1..=3);
    capture(&rig, T, mode);
    let config = rig.config().table(T).with("mode", mode);
    let config = config.set("kafka.batch_bytes", 1);
    rig.run_once(&config);

    for update in ["v = 'a' + v", "id = id + 1"] {
        rig.sql.exec(format!("UPDATE dbo.t SET {update}"));
        rig.run_once(&config);
        assert_exact(&rig, T);
    }
}

in_modes!(a_kill_inside_a_transaction_loses_none_of_its_rest);
fn a_kill_inside_a_transaction_loses_none_of_its_rest(mode: &str) {
    let rig = Rig::start();
    let config = killable(&rig, filled(&rig, mode, 1..=6)).set("kafka.batch_bytes", 1);
    rig.run_once(&config);
    rig.run_once(&config);
    rig.sql.exec("UPDATE dbo.t SET v = 'new'");
    let third = On::produce(&rig.topic(T)).after(2);
    let third = rig.kafka.proxy.inject(third, Action::HoldRequest);
    let mut connector = rig.run(&config);
    connector.wait_until("a third write", || third.hits() > 0);
    connector.kill();
    drop(third);

    rig.run_once(&config);

    let mut updated = ids(&rig.messages(T), "u");
    updated.dedup();
    assert_eq!(updated, [1, 2, 3, 4, 5, 6]);
    rig.assert_delivered(T);
}

in_modes!(random_writes_through_a_load_and_restarts_replay_to_the_table);
fn random_writes_through_a_load_and_restarts_replay_to_the_table(mode: &str) {
    let rig = Rig::start();
    let config = filled(&rig, mode, 1..=40)
        .set("source.chunk_rows", 3)
        .set("source.range_changes", 7)
        .set("kafka.batch_bytes", 1024);
    let mut writer = Writer::over(&rig, 50);
    for _ in 0..3 {
        let enough = rig.messages(T).len() + 40;
        let mut connector = rig.run(&config);
        connector.wait_until("more events", || {
            writer.write();
            writer.write();
            rig.messages(T).len() >= enough
        });
        connector.stop();
    }
    rig.run_once(&config);

    assert_exact(&rig, T);
}

in_modes!(the_flat_format_gives_each_row_a_status);
fn the_flat_format_gives_each_row_a_status(mode: &str) {
    let rig = Rig::start();
    let config = filled(&rig, mode, 1..=2).set("kafka.format", "flat");
    rig.run_once(&config);
    rig.sql.exec("UPDATE dbo.t SET v = 'new' WHERE id = 1");
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
    insert(&rig, T, 3..=3);
    rig.run_once(&config);

    let messages = rig.messages(T);
    let statuses = |id: i64| -> Value {
        let history = messages.iter().filter(|message| message.key["id"] == id);
        history.map(|m| m.value["__status"].clone()).collect()
    };
    assert_eq!(statuses(1), json!([0, 1]));
    assert_eq!(statuses(2), json!([0, 2, null]));
    assert_eq!(statuses(3), json!([u8::from(mode == "net-with-merge")]));
    let fields: Vec<_> = messages[0].value.as_object().unwrap().keys().collect();
    assert_eq!(fields, ["id", "v", "__status", "__position", "__ts_ms"]);
    assert_exact(&rig, T);
}

#[test]
fn one_config_mixes_change_tracking_with_cdc() {
    let rig = Rig::start();
    create_filled(&rig, OTHER, TRACKING, 1..=3);
    let config = filled(&rig, "net", 1..=3).table(OTHER);
    let mut connector = rig.run(&config.with("mode", TRACKING));
    for table in [T, OTHER] {
        connector.wait_caught_up(table);
        rig.sql.exec(format!("DELETE FROM {table} WHERE id = 2"));
    }

    for table in [T, OTHER] {
        connector.wait_caught_up(table);
        assert_eq!(ids(&rig.messages(table), "d"), [2]);
        assert_exact(&rig, table);
    }
    connector.stop();
}

#[test]
fn a_change_of_mode_within_cdc_goes_on_without_a_load() {
    let rig = Rig::start();
    let mut config = loaded(&rig, "net", 1..=2);
    for mode in ["all-with-old", "net-with-mask"] {
        rig.sql.exec(format!("UPDATE dbo.t SET v = '{mode}'"));
        config = config.with("mode", mode);
        rig.run_once(&config).expect_log(&["mode changed", mode]);
    }

    let messages = rig.messages(T);
    assert_eq!(ids(&messages, "r"), [1, 2]);
    assert_eq!(ids(&messages, "u"), [1, 1, 2, 2]);
    assert_exact(&rig, T);
}

#[test]
fn a_move_from_cdc_to_change_tracking_takes_a_resync() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=3).with("mode", TRACKING);
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
    rig.sql.enable_tracking(T);

    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "gap", "mode", "rowtide resync"]);
    rig.exec(&config, &["resync", T]).expect_code(0);
    rig.run_once(&config);

    assert_eq!(ids(&rig.messages(T), "d"), [2]);
    assert_exact(&rig, T);
}

in_modes!(a_table_without_a_key_is_a_history_of_rows: all, all_with_old);
fn a_table_without_a_key_is_a_history_of_rows(mode: &str) {
    let rig = Rig::start();
    rig.sql.exec("CREATE TABLE dbo.t (id int, v varchar(50))");
    rig.sql.exec("INSERT INTO dbo.t VALUES (1, 'a'), (1, 'a')");
    capture(&rig, T, mode);
    let config = rig.config().table(T).with("mode", mode);
    let config = config.set("source.chunk_rows", 1);
    rig.run_once(&config);
    rig.sql.exec("INSERT INTO dbo.t VALUES (2, 'b'), (2, 'b')");
    rig.sql.exec("DELETE TOP (1) FROM dbo.t WHERE id = 2");
    rig.run_once(&config);

    let messages = rig.messages(T);
    let mut operations: Vec<_> = messages.iter().map(Message::op).collect();
    operations.sort_unstable();
    assert_eq!(operations, ["c", "c", "d", "r", "r"]);
    assert!(messages.iter().all(|message| message.key.is_null()));
    if rig.kafka.is_real() {
        let settings = rig.kafka.topic_settings(&rig.topic(T));
        assert_eq!(settings["cleanup.policy"], "delete");
    }
    Replay::of(&messages).assert_equals(&rig.sql, T);

    // Only the old image tells which row an update replaces.
    if mode == "all-with-old" {
        rig.sql
            .exec("UPDATE TOP (1) dbo.t SET v = 'c' WHERE id = 1");
        rig.run_once(&config);
        rig.assert_replays(T);
    }
}

#[test]
fn a_table_without_a_key_is_refused_in_net_mode_with_the_fix() {
    let rig = Rig::start();
    rig.sql.exec("CREATE TABLE dbo.t (id int, v varchar(50))");
    capture(&rig, T, "all");

    let refused = rig.try_run_once(&rig.config().table(T)).expect_code(1);

    refused.expect_log(&[T, "mode = \"all\""]);
}
