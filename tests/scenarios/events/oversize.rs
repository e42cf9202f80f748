//! An event that the topic would refuse is never skipped.

use rowtide_rig::{Config, Rig};
use serde_json::json;

use crate::support::{T, assert_not_saved, begin_with, capture, last_change};

/// Inserts a row of 5 MB and a small one, and sees the first stop its table.
fn stop_at_a_large_row(rig: &Rig) -> Config {
    let config = begin_with(
        rig,
        "id int PRIMARY KEY, title varchar(9), body varchar(max) NULL",
    );
    rig.sql
        .exec("EXEC sys.sp_configure 'max text repl size', -1; RECONFIGURE");
    rig.sql.exec(
        "INSERT INTO dbo.t VALUES (7, 'large', REPLICATE(CAST('x' AS varchar(max)), 5000000)), \
         (8, 'small', 'x')",
    );

    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[
        T,
        r#"id = "7""#,
        "column is body",
        "1048588",
        "on_too_large",
    ]);
    assert_not_saved(rig, T, last_change(rig, T));
    config
}

#[test]
#[ignore = "needs topic settings: run `cargo xtask test`"]
fn an_oversized_event_arrives_whole_once_the_topic_takes_it() {
    let rig = Rig::start_on_real_kafka();
    let config = stop_at_a_large_row(&rig);

    rig.kafka
        .alter_topic(&rig.topic(T), "max.message.bytes", "6000000");
    rig.run_once(&config);

    rig.assert_delivered(T);
    rig.exec(&config, &["verify"]).expect_code(0);
}

#[test]
fn an_oversized_event_stops_its_table_until_the_operator_lets_the_value_go() {
    let rig = Rig::start();
    let config = stop_at_a_large_row(&rig);

    let omitting = config.clone().with("on_too_large", "omit");
    rig.run_once(&omitting);
    let mut events: Vec<_> = rig
        .messages(T)
        .iter()
        .map(|m| json!([m.after(), m.value["unavailable"]]))
        .collect();
    events.sort_by_key(|event| event[0]["id"].as_i64());
    let expected = [
        json!([{"id": 7, "title": "large", "body": null}, ["body"]]),
        json!([{"id": 8, "title": "small", "body": "x"}, null]),
    ];
    assert_eq!(events, expected);
    rig.exec(&omitting, &["verify"]).expect_code(0);
    rig.exec(&config, &["verify"]).expect_code(1);
}

in_modes!(a_value_that_no_event_could_hold_is_never_sent: net, all_with_old, change_tracking);
fn a_value_that_no_event_could_hold_is_never_sent(mode: &str) {
    let rig = Rig::start();
    rig.sql.exec(
        "EXEC sys.sp_configure 'max text repl size', -1; RECONFIGURE; \
         CREATE TABLE dbo.t (id int PRIMARY KEY, a varchar(max), b nvarchar(max), c varbinary(max))",
    );
    let insert = |id: i32, units: u32| {
        let text = format!("REPLICATE(CAST('x' AS varchar(max)), {units})");
        rig.sql.exec(format!(
            "INSERT INTO dbo.t VALUES ({id}, {text}, {text}, CAST({text} AS varbinary(max)))"
        ));
    };
    insert(1, 1_100_000);
    capture(&rig, T, mode);
    let relay = rig.source_relay();
    let config = rig
        .config()
        .source_through(&relay)
        .table(T)
        .with("mode", mode);

    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[r#"id = "1""#, "1048588"]);
    insert(2, 1_100_000);
    let config = config.with("on_too_large", "omit");
    rig.run_once(&config);

    let sent = relay.traffic().from_server;
    assert!(sent < 500_000, "the server sent {sent} bytes");
    let messages = rig.messages(T);
    assert!(messages.iter().any(|event| event.op() != "r"));
    for event in messages {
        assert_eq!(event.value["unavailable"], json!(["a", "b", "c"]));
    }
}

#[test]
fn text_that_fits_only_as_utf_8_arrives_whole_and_a_larger_value_can_be_hashed() {
    let rig = Rig::start();
    let config = begin_with(
        &rig,
        "id int PRIMARY KEY, body nvarchar(max), secret varchar(max)",
    );
    let config = config
        .with("hash_columns", vec!["secret"])
        .with("hash_key", "0123456789abcdef0123456789abcdef");
    rig.sql.exec(
        "EXEC sys.sp_configure 'max text repl size', -1; RECONFIGURE; \
         INSERT INTO dbo.t SELECT id, REPLICATE(CAST(N'x' AS nvarchar(max)), 900000), \
         REPLICATE(CAST('x' AS varchar(max)), 2000000 + id) FROM (VALUES (1), (2)) AS v (id)",
    );

    rig.run_once(&config.with("backfill", false));

    let rows = Vec::from_iter(rig.messages(T).iter().map(|event| event.after().clone()));
    assert_eq!(rows[0]["body"].as_str().map(str::len), Some(900_000));
    assert_ne!(rows[0]["secret"], rows[1]["secret"]);
}

#[test]
fn the_flat_format_cannot_omit_a_value() {
    let rig = Rig::start();
    let config = rig
        .config()
        .stream(T)
        .with("on_too_large", "omit")
        .set("kafka.format", "flat");

    rig.exec(&config, &["run"])
        .expect_code(2)
        .expect_log(&[T, "envelope"]);
}
