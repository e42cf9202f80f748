//! Choosing, replacing and hashing columns, and choosing the key.

use rowtide_rig::kafka::View;
use rowtide_rig::{Config, Replay, Rig, brief};
use serde_json::{Value, json};

use crate::support::{T, assert_exact, capture, command, ids};

/// HMAC-SHA-256 under the key `first key`, from Python's `hmac`.
const HASH_OF_V1: &str = "e914219a5b393f74f3d3def162a0aab2c2905b0c5ee1382f3957743ee0a4b288";
const HASH_OF_7: &str = "9c80fa0c32bf139e9f861f73b2f948ef3c0f4e1bbde2ddb05ae93c6b42645520";

fn create(rig: &Rig, mode: &str) -> Config {
    rig.sql.exec(
        "CREATE TABLE dbo.t (id int PRIMARY KEY, code varchar(9) NOT NULL, v varchar(50), n int)",
    );
    rig.sql.exec("INSERT INTO dbo.t VALUES (1, 'a', 'v1', 7)");
    capture(rig, T, mode);
    rig.config().table(T).with("mode", mode)
}

/// The same row by load and by stream.
fn both_ways(rig: &Rig, config: &Config) -> [Value; 2] {
    rig.run_once(config);
    rig.sql.exec("UPDATE dbo.t SET v = 'secret'");
    rig.sql.exec("UPDATE dbo.t SET v = 'v1', code = 'b'");
    rig.sql.exec("UPDATE dbo.t SET code = 'a'");
    rig.run_once(config);
    let messages = rig.messages(T);
    assert!(!format!("{messages:?}").contains("secret"), "{messages:?}");
    [messages.first(), messages.last()].map(|message| message.unwrap().after().clone())
}

fn replacing(column: &str) -> std::collections::BTreeMap<String, &'static str> {
    [(column.to_owned(), "***")].into()
}

in_modes!(an_excluded_column_is_in_no_event_and_no_schema: net_with_mask, all_with_old, change_tracking);
fn an_excluded_column_is_in_no_event_and_no_schema(mode: &str) {
    let rig = Rig::start();
    let config = create(&rig, mode).with("exclude_columns", vec!["V"]);

    let row = json!({ "id": 1, "code": "a", "n": 7 });
    assert_eq!(both_ways(&rig, &config), [row.clone(), row]);
    let schema = rig.registry.latest(&format!("{}-value", rig.topic(T)));
    for text in [schema.to_string(), format!("{:?}", rig.messages(T))] {
        assert!(!text.contains("\"v\""), "{text}");
    }
}

#[test]
fn included_columns_come_with_the_key() {
    let rig = Rig::start();
    let config = create(&rig, "all").with("include_columns", vec!["n"]);

    let row = json!({ "id": 1, "n": 7 });
    assert_eq!(both_ways(&rig, &config), [row.clone(), row]);
}

in_modes!(a_hash_is_keyed_and_the_same_by_load_and_by_stream: net, all_with_old, change_tracking);
fn a_hash_is_keyed_and_the_same_by_load_and_by_stream(mode: &str) {
    let rig = Rig::start();
    let key_file = rig.file("first key\n");
    let config = create(&rig, mode)
        .with("hash_columns", vec!["v", "n"])
        .with("hash_key_file", key_file.to_str().unwrap());

    let row = json!({ "id": 1, "code": "a", "v": HASH_OF_V1, "n": HASH_OF_7 });
    assert_eq!(both_ways(&rig, &config), [row.clone(), row]);

    rig.sql.exec("UPDATE dbo.t SET n = NULL");
    let run = rig.run_once(&config);
    assert!(rig.messages(T).pop().unwrap().after()["n"].is_null());
    assert!(!run.stderr.contains("first key"));
}

#[test]
fn a_replaced_column_shows_no_value_in_either_image() {
    let rig = Rig::start();
    let config = create(&rig, "all-with-old").with("replace_columns", replacing("v"));

    let row = json!({ "id": 1, "code": "a", "v": "***", "n": 7 });
    assert_eq!(both_ways(&rig, &config), [row.clone(), row]);
    rig.sql.exec("DELETE FROM dbo.t");
    rig.run_once(&config);
    assert!(!format!("{:?}", rig.messages(T)).contains("v1"));
}

#[test]
fn shaping_that_cannot_be_honoured_publishes_nothing() {
    let rig = Rig::start();
    let config = create(&rig, "net");
    let with = |key, columns: &[&str]| config.clone().with(key, columns.to_vec());
    let keyed = |columns| with("key_columns", columns).with("mode", "all");
    let refusals = [
        (with("exclude_columns", &["id"]), 1, "part of the key"),
        (
            with("hash_columns", &["id"]).with("hash_key", "k"),
            1,
            "part of the key",
        ),
        (
            config.clone().with("replace_columns", replacing("id")),
            1,
            "part of the key",
        ),
        (with("exclude_columns", &["typo"]), 1, "typo"),
        (
            config.clone().with("replace_columns", replacing("typo")),
            1,
            "typo",
        ),
        (keyed(&["v"]), 1, "can be NULL"),
        (
            keyed(&["code"]).with("exclude_columns", vec!["code"]),
            1,
            "part of the key",
        ),
        (with("hash_columns", &["v"]), 2, "hash_key"),
        (with("key_columns", &["code"]), 2, "mode = \"all\""),
        (
            with("include_columns", &["v"]).with("exclude_columns", vec!["n"]),
            2,
            "not both",
        ),
    ];

    for (config, code, advice) in refusals {
        let refused = rig.exec(&config, &["run", "--once"]);
        refused.expect_code(code).expect_log(&[T, advice]);
    }

    assert_eq!(rig.read(&rig.topic(T), View::Uncommitted).len(), 0);
}

in_modes!(a_chosen_key_that_changes_is_a_delete_and_an_insert: all, all_with_old);
fn a_chosen_key_that_changes_is_a_delete_and_an_insert(mode: &str) {
    let rig = Rig::start();
    let config = create(&rig, mode).with("key_columns", vec!["code"]);
    let config = config.with("include_columns", vec!["id"]);
    rig.run_once(&config);
    rig.sql.exec("UPDATE dbo.t SET code = 'b'");
    rig.run_once(&config);

    assert_eq!(
        brief(&rig.messages(T)),
        json!([
            ["r", { "id": 1, "code": "a" }],
            ["d", { "code": "a" }],
            ["tombstone", { "code": "a" }],
            ["c", { "id": 1, "code": "b" }],
        ])
    );
}

in_modes!(rows_that_swap_their_chosen_keys_both_stay: all, all_with_old);
fn rows_that_swap_their_chosen_keys_both_stay(mode: &str) {
    let rig = Rig::start();
    let config = create(&rig, mode).with("key_columns", vec!["code"]);
    rig.sql.exec("CREATE UNIQUE INDEX by_code ON dbo.t (code)");
    rig.sql.exec("INSERT INTO dbo.t VALUES (2, 'b', 'v2', 8)");
    rig.run_once(&config);

    rig.sql
        .exec("UPDATE dbo.t SET code = CASE code WHEN 'a' THEN 'b' ELSE 'a' END");
    assert_eq!(rig.run_once(&config).log_lines(&["WARN"]), [""; 0]);

    assert_exact(&rig, T);
}

#[test]
fn a_chosen_key_gives_a_heap_deletes_and_a_resync() {
    let rig = Rig::start();
    rig.sql
        .exec("CREATE TABLE dbo.t (id int NOT NULL, v varchar(50))");
    crate::support::insert(&rig, T, 1..=3);
    capture(&rig, T, "all");
    let config = rig.config().table(T).with("mode", "all");
    let config = config.with("key_columns", vec!["id"]);
    rig.run_once(&config)
        .expect_log(&["WARN", T, "unique index"]);
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
    rig.sql.clean_up("dbo_t");

    command(&rig, &config, "resync dbo.t");
    rig.run_once(&config);

    let messages = rig.messages(T);
    assert_eq!(ids(&messages, "d"), [2]);
    Replay::of(&messages).assert_equals(&rig.sql, T);
}
