//! Topics of each format: with a key, without one, and split by operation.

use std::collections::HashSet;

use rowtide_rig::kafka::View;
use rowtide_rig::{Message, Rig};
use serde_json::{Value, json};

use super::{Release1, assert_verified};
use crate::support::{capture, command};

const KEYED: &str = "dbo.keyed";
const KEYLESS: &str = "dbo.keyless";
const SPLIT: &str = "dbo.split";
const MODE: &str = "all-with-old";
/// Every row has these values, so that both releases must encode them alike.
const CONSTANTS: [(&str, &str, &str); 6] = [
    ("price", "decimal(9, 2)", "-1234.50"),
    ("seen", "datetime2(3)", "'2024-02-29T23:59:59.123'"),
    ("zoned", "datetimeoffset(0)", "'2024-02-29T12:00:00+05:30'"),
    (
        "tag",
        "uniqueidentifier",
        "'6F9619FF-8B86-D011-B42D-00C04FC964FF'",
    ),
    ("photo", "varbinary(9)", "0x00FF"),
    ("town", "nvarchar(9)", "N'Zürich'"),
];

cases! {
    envelope_topics_go_on: topics_go_on("envelope"),
    flat_topics_go_on: topics_go_on("flat"),
    debezium_topics_go_on: topics_go_on("debezium"),
}

fn topics_go_on(format: &str) {
    let rig = Rig::start_on_real_kafka();
    let columns = CONSTANTS.map(|(name, sql_type, _)| format!("{name} {sql_type}"));
    let (columns, values) = (columns.join(", "), CONSTANTS.map(|(.., v)| v).join(", "));
    let mut config = rig.config().set("kafka.format", format);
    for (table, key) in [
        (KEYED, "PRIMARY KEY"),
        (KEYLESS, ""),
        (SPLIT, "PRIMARY KEY"),
    ] {
        rig.sql.exec(format!(
            "CREATE TABLE {table} (id int {key}, v varchar(9), {columns}); \
             INSERT INTO {table} VALUES (1, 'a', {values}), (2, 'a', {values})"
        ));
        capture(&rig, table, MODE);
        config = config.table(table).with("mode", MODE);
    }
    let config = config.with("topic", "{name}.{database}.{schema}.{table}.{op}");
    let change = |statements: &str| {
        for table in [KEYED, KEYLESS, SPLIT] {
            rig.sql.exec(statements.replace("{table}", table));
        }
    };
    Release1(&rig).run_once(&config);
    change("UPDATE {table} SET v = 'old' WHERE id = 1");
    Release1(&rig).run_once(&config);

    change("UPDATE {table} SET v = 'new' WHERE id = 1; DELETE FROM {table} WHERE id = 2");
    change(&format!("INSERT INTO {{table}} VALUES (3, 'a', {values})"));
    rig.run_once(&config);

    let split = ["insert", "update", "delete"].map(|op| format!("{}.{op}", rig.topic(SPLIT)));
    let split = split.map(|topic| rig.read(&topic, View::Settled)).concat();
    let keyed = rig.messages(KEYED);
    assert_history(&keyed, 1);
    assert_history(&rig.messages(KEYLESS), 0);
    assert_history(&split, 0);
    // Kafka knows a key by its bytes and its partition, and the three rows have kept theirs.
    let keys = keyed.iter().map(|m| (&m.record.key, m.record.partition));
    assert_eq!(keys.collect::<HashSet<_>>().len(), 3);
    assert_verified(&rig, &config, &[KEYED]);
    let printed = command(&rig, &config, "tail dbo.keyed");
    assert_eq!(printed.lines().count(), keyed.len());
}

/// Asserts that each change is there once, with the values that it left alone.
#[track_caller]
fn assert_history(messages: &[Message], tombstones: usize) {
    let events = messages.iter().filter(|message| !message.is_tombstone());
    let mut events: Vec<_> = events.map(operation_and_row).collect();
    events.sort_by_key(|(_, row)| row["id"].as_i64());
    let history = events
        .iter()
        .map(|(op, row)| json!([op, row["id"], row["v"]]));

    let expected = json!([
        ["insert", 1, "a"],
        ["update", 1, "old"],
        ["update", 1, "new"],
        ["insert", 2, "a"],
        ["delete", 2, "a"],
        ["insert", 3, "a"],
    ]);
    assert_eq!(history.collect::<Value>(), expected);
    assert_eq!(messages.len() - events.len(), tombstones);
    for (column, ..) in CONSTANTS {
        let first = &events[0].1[column];
        let is_kept = events.iter().all(|(_, row)| row[column] == *first);
        assert!(is_kept && !first.is_null(), "{column}: {messages:#?}");
    }
}

/// Accepts an event of any format, and counts a loaded row as an insert.
fn operation_and_row(event: &Message) -> (&'static str, &Value) {
    match event.value["__status"].as_u64() {
        Some(status) => (
            ["insert", "update", "delete"][status as usize],
            &event.value,
        ),
        None => match event.op() {
            "d" => ("delete", event.before()),
            "u" => ("update", event.after()),
            _ => ("insert", event.after()),
        },
    }
}
