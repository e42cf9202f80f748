//! Topics and subjects that Debezium filled, and the other commands on them.

use rowtide_rig::{Config, Rig};
use serde_json::{Value, json};

use super::{create, outline};
use crate::support::{COLUMNS, T, command};

const COMPACT: [(&str, &str); 1] = [("cleanup.policy", "compact")];

fn framed(id: usize, datum: &[u8]) -> Vec<u8> {
    [&[0], &u32::try_from(id).unwrap().to_be_bytes()[..], datum].concat()
}

/// The key of `id` 1 as Debezium left it in [`T`]'s topic, with the key field `field`.
fn leave_key(rig: &Rig, field: Value) -> Vec<u8> {
    let topic = rig.topic(T);
    let schema = json!({"type": "record", "name": "Key", "namespace": topic, "fields": [field]});
    let key = framed(
        rig.registry.register(&format!("{topic}-key"), &schema),
        &[2],
    );
    rig.kafka.create_topic(&topic, 1, &COMPACT);
    rig.kafka.produce(&topic, &key, b"");
    key
}

fn streaming(rig: &Rig) -> Config {
    create(rig, COLUMNS, "(1, 'a')").with("initial_load", false)
}

/// Has a table go on in a topic that another program filled.
fn take_over(rig: &Rig, config: &Config, table: &str) {
    command(rig, config, &format!("state set {table} --latest --apply"));
}

#[test]
fn debeziums_schemas_keep_their_ids_and_keys_their_partitions() {
    let rig = Rig::start();
    let (table, topic) = ("dbo.Emp", rig.topic("dbo.Emp"));
    let recorded = include_str!("emp_schemas.json").replace("server1.testDB.dbo.Emp", &topic);
    let recorded: Value = recorded.parse().unwrap();
    let subject = |part| format!("{topic}-{part}");
    let [key_id, value_id] =
        ["key", "value"].map(|part| rig.registry.register(&subject(part), &recorded[part]));
    rig.kafka.create_topic(&topic, 5, &COMPACT);
    rig.sql.create_captured(
        table,
        "EmpID int PRIMARY KEY, FirstName nvarchar(50) NOT NULL, LastName nvarchar(50) NOT NULL, \
         Phone varchar(20) NULL, Salary decimal(10,2) NOT NULL",
    );
    let row = |id| format!("({id}, N'Li', N'王', NULL, 0)");
    rig.sql.insert(table, (1..=20).map(row));

    rig.run_once(&rig.config().set("kafka.format", "debezium").table(table));

    let messages = rig.messages(table);
    assert_eq!(messages.len(), 20);
    for message in messages {
        let key = framed(key_id, &[message.key["EmpID"].as_u64().unwrap() as u8 * 2]);
        let hash = murmur2::murmur2(&key, murmur2::KAFKA_SEED) & 0x7fff_ffff;
        assert_eq!(message.record.partition.unsigned_abs(), hash % 5);
        assert_eq!(message.record.key, Some(key));
        assert!(
            message
                .record
                .value
                .unwrap()
                .starts_with(&framed(value_id, &[]))
        );
    }
}

#[test]
fn a_key_schema_that_differs_only_in_spelling_is_kept() {
    let rig = Rig::start();
    let config = streaming(&rig);
    let with_default = json!({"type": "int", "connect.default": 0});
    let key = leave_key(
        &rig,
        json!({"name": "id", "type": with_default, "default": 0}),
    );
    take_over(&rig, &config, T);
    rig.run_once(&config);

    rig.sql.exec("UPDATE dbo.t SET v = 'b'");
    rig.run_once(&config);

    let records = rig
        .kafka
        .records(&rig.topic(T), rowtide_rig::kafka::View::Settled);
    assert_eq!((records.len(), records[1].key.as_ref()), (2, Some(&key)));
    assert_eq!(
        rig.registry
            .versions(&format!("{}-key", rig.topic(T)))
            .len(),
        1
    );
}

#[test]
fn a_topic_whose_keys_would_change_is_refused() {
    let rig = Rig::start();
    let config = streaming(&rig);
    leave_key(&rig, json!({"name": "code", "type": "int"}));
    let (json, moved) = (format!("{}.json", rig.name), format!("{}.moved", rig.name));
    rig.kafka.create_topic(&json, 1, &COMPACT);
    rig.kafka.produce(&json, br#"{"id":1}"#, b"{}");
    rig.kafka.create_topic(&moved, 2, &COMPACT);
    let mut keys = (0..).map(|id| framed(1, &[id]));
    let elsewhere = keys.find(|key| murmur2::murmur2(key, murmur2::KAFKA_SEED) % 2 == 1);
    rig.kafka.produce(&moved, &elsewhere.unwrap(), b"");
    let mut config = config;
    for (table, topic) in [("dbo.json", &json), ("dbo.moved", &moved)] {
        rig.sql.create_captured(table, COLUMNS);
        config = config.stream(table).with("topic", &**topic);
    }
    for table in [T, "dbo.json", "dbo.moved"] {
        take_over(&rig, &config, table);
    }

    let stopped = rig.try_run_once(&config).expect_code(1);

    stopped.expect_log(&["dbo.t", "another key schema"]);
    stopped.expect_log(&["dbo.json", "not Confluent's Avro"]);
    stopped.expect_log(&["dbo.moved", "other partitions"]);
    let checked = rig.exec(&config, &["check"]).expect_code(1);
    assert!(checked.stdout.contains("another key schema"), "{checked}");
}

#[test]
fn older_keys_in_other_partitions_get_a_warning() {
    let rig = Rig::start();
    let (config, topic) = (streaming(&rig), format!("{}.grown", rig.name));
    rig.kafka.create_topic(&topic, 2, &COMPACT);
    for partition in [1, 0] {
        let mut keys = (0..).map(|id| framed(1, &[id]));
        let key = keys.find(|key| murmur2::murmur2(key, murmur2::KAFKA_SEED) % 2 == partition);
        rig.kafka.produce(&topic, &key.unwrap(), b"");
    }

    let config = config.with("topic", &*topic);
    take_over(&rig, &config, T);

    let ended = rig.try_run_once(&config);

    ended.expect_log(&["WARN", &topic, "keys in other partitions"]);
}

#[test]
fn verify_repairs_and_resync_sweeps() {
    let rig = Rig::start();
    let columns = "id int, g uniqueidentifier, at datetime2(7), v decimal(5,1) NOT NULL, \
                   PRIMARY KEY (id, g, at)";
    let row = |id| format!("({id}, '6f9619ff-8b86-d011-b42d-00c04fc964ff', '2024-02-29', 1)");
    let config = create(&rig, columns, &[1, 2, 3].map(row).join(", "));
    rig.run_once(&config);
    let miss = |change: &str| {
        rig.sql.exec(change);
        rig.sql.wait_for_capture();
        command(&rig, &config, "state set dbo.t --latest --apply");
    };

    miss("DELETE FROM dbo.t WHERE id = 1");
    rig.run_once(&config);
    command(&rig, &config, "resync dbo.t");
    rig.run_once(&config);
    let swept = &rig.messages(T)[3..];
    let expected = json!([
        ["r", 2, null],
        ["r", 3, null],
        ["d", 1, null],
        ["tombstone", 1, null]
    ]);
    assert_eq!(outline(swept), expected);
    assert_eq!(swept[2].before()["v"], "0.0");

    miss("UPDATE dbo.t SET v = 2 WHERE id = 2");
    let mut connector = rig.run(&config);
    connector.wait_caught_up(T);
    let found = rig.exec(&config, &["verify"]).expect_code(1);
    assert!(found.stdout.contains("6F9619FF"), "{found}");
    rig.exec(&config, &["verify", "--repair"]);
    command(&rig, &config, "verify");
    connector.stop();
    let repaired = &rig.messages(T)[7..];
    assert_eq!(outline(repaired), json!([["r", 2, null]]));
    assert_eq!(repaired[0].after()["v"], "2.0");
}
