//! An event that the topic would refuse is never skipped.

use rowtide_rig::{Config, Rig};
use serde_json::json;

use crate::support::{T, assert_not_saved, begin_with, last_change};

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
