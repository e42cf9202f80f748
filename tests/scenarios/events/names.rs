//! Names that are legal in SQL Server but not in Avro or Kafka.

use rowtide_rig::kafka::View;
use rowtide_rig::{Message, Replay, Rig, Setup, brief};
use serde_json::json;

use crate::support::{COLUMNS, T, assert_inserted_once, begin_with, insert, row_fields};

/// The one topic that the table's checkpoint names, and its records, which must replay.
#[track_caller]
fn replayed_topic(rig: &Rig, table: &str) -> (String, Vec<Message>) {
    let [topic] = <[String; 1]>::try_from(rig.checkpoint(table).topics()).expect("one topic");
    let messages = rig.read(&topic, View::Settled);
    Replay::of(&messages).assert_equals(&rig.sql, table);
    (topic, messages)
}

#[test]
fn an_erp_table_gets_legal_names_that_stay_the_same() {
    const ITEM: &str = "dbo.[Acme Ltd$Item$1]";

    let rig = Rig::start();
    rig.sql.create_captured(
        ITEM,
        "[No_ 1] nvarchar(20) PRIMARY KEY, [Unit Price (LCY)] int NULL",
    );
    let config = rig.config().stream(ITEM);
    rig.run_once(&config);
    rig.sql.exec(format!("INSERT INTO {ITEM} VALUES (N'A', 1)"));
    rig.run_once(&config);
    let (topic, _) = replayed_topic(&rig, ITEM);
    rig.sql
        .exec(format!("UPDATE {ITEM} SET [Unit Price (LCY)] = 2"));
    rig.run_once(&config);

    let (topic_after_restart, messages) = replayed_topic(&rig, ITEM);
    assert_eq!(topic_after_restart, topic);
    let hash = topic
        .strip_prefix(&rig.topic("dbo.Acme_Ltd_Item_1-"))
        .expect(&topic);
    assert!(
        hash.len() == 8 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()),
        "{topic}"
    );
    assert_eq!(
        brief(&messages),
        json!([["c", { "No__1": "A", "Unit_Price__LCY_": 1 }], ["u", { "No__1": "A", "Unit_Price__LCY_": 2 }]])
    );
    assert_eq!(messages[0].source()["table"], "Acme Ltd$Item$1");
    assert_eq!(row_fields(&rig, &topic)[0]["rowtide.column"], "No_ 1");
    assert_eq!(rig.registry.versions(&format!("{topic}-value")).len(), 1);
}

#[test]
fn columns_whose_avro_names_would_clash_all_arrive() {
    let rig = Rig::start();
    let config = begin_with(
        &rig,
        "id int PRIMARY KEY, [a b] int, [a_b] int, [a-b] int, [1st] int, [größe] int, [x]]y'z] int, [select] int",
    );
    rig.sql
        .exec("INSERT INTO dbo.t VALUES (1, 2, 3, 4, 5, 6, 7, 8)");
    rig.run_once(&config);

    rig.assert_replays(T);
    let messages = rig.messages(T);
    let row = messages[0].after().as_object().unwrap();
    assert_eq!(row.len(), 8);
    assert_eq!(row["a_b"], 2, "a later column never renames an earlier one");
    assert!(
        row.keys()
            .any(|name| name.to_lowercase() == "gr_u00f6_u00dfe"),
        "{row:?}"
    );
}

#[test]
fn columns_that_differ_only_in_case_are_both_found() {
    for collation in ["Latin1_General_CS_AS", "Turkish_CS_AS"] {
        let rig = Rig::start_with(Setup {
            collation: Some(collation),
            ..Setup::default()
        });
        let config = begin_with(&rig, "ID int PRIMARY KEY, A int, a int");
        rig.sql.exec("INSERT INTO dbo.t VALUES (1, 2, 3)");
        rig.run_once(&config);

        assert_eq!(
            brief(&rig.messages(T)),
            json!([["c", { "ID": 1, "A": 2, "a": 3 }]]),
            "{collation}"
        );
    }
}

#[test]
fn a_turkish_database_keeps_the_dotted_and_the_dotless_i_apart() {
    let rig = Rig::start_with(Setup {
        collation: Some("Turkish_CI_AS"),
        ..Setup::default()
    });
    let config = begin_with(&rig, "ID int PRIMARY KEY, id int");
    rig.sql.exec("INSERT INTO dbo.t VALUES (1, 2)");
    rig.run_once(&config);

    assert_eq!(
        brief(&rig.messages(T)),
        json!([["c", { "ID": 1, "id": 2 }]])
    );
}

#[test]
fn a_custom_capture_instance_is_found_in_the_catalog() {
    let rig = Rig::start();
    rig.sql.exec(format!("CREATE TABLE {T} ({COLUMNS})"));
    rig.sql.enable_capture(
        T,
        "@supports_net_changes = 1, @capture_instance = N'orders_v7'",
    );
    let config = rig.config().stream(T);
    rig.run_once(&config);
    insert(&rig, T, 1..=3);
    rig.run_once(&config);

    assert_inserted_once(&rig, T, 1..=3);
}

/// Streams two tables with different rows, and asserts that each has a topic to itself.
fn assert_kept_apart(rig: &Rig, tables: [&str; 2]) {
    let mut config = rig.config();
    for (number, table) in tables.into_iter().enumerate() {
        rig.sql.exec(format!("CREATE TABLE {table} ({COLUMNS})"));
        rig.sql.enable_capture(
            table,
            &format!("@supports_net_changes = 1, @capture_instance = N'instance{number}'"),
        );
        config = config.stream(table);
    }
    rig.run_once(&config);
    insert(rig, tables[0], 1..=2);
    insert(rig, tables[1], 2..=4);
    rig.run_once(&config);

    let [(first, _), (second, _)] = tables.map(|table| replayed_topic(rig, table));
    assert_ne!(first, second);
}

#[test]
fn tables_whose_topics_kafka_takes_for_the_same_get_one_each() {
    let rig = Rig::start();
    rig.sql.exec("CREATE SCHEMA a_b");
    rig.sql.exec("CREATE SCHEMA a");
    assert_kept_apart(&rig, ["a_b.c", "a.b_c"]);
}

#[test]
fn tables_that_differ_only_in_illegal_characters_get_a_topic_each() {
    assert_kept_apart(&Rig::start(), ["dbo.[注文]", "dbo.[顧客]"]);
}
