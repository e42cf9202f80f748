//! The checks that scenarios end with can fail.

use rowtide_rig::{Replay, Rig, assert_no_repeats};
use serde_json::json;

const T: &str = "dbo.t";

/// Publishes `(id, value, position)` as envelopes; a missing value is a delete.
fn rig_with_events(events: &[(u8, Option<u8>, u8)]) -> Rig {
    let rig = Rig::start();
    let record = |name, fields| json!({ "type": "record", "name": name, "fields": fields });
    let id = json!({ "name": "id", "type": "int" });
    let row = record(
        "Row",
        json!([id, { "name": "a_b", "type": "int", "rowtide.column": "a b" }]),
    );
    let source = record("Source", json!([{ "name": "position", "type": "string" }]));
    let envelope =
        json!([{ "name": "after", "type": ["null", row] }, { "name": "source", "type": source }]);
    let key_schema = rig.registry.register("key", &record("Key", json!([id]))) as u8;
    let value_schema = rig
        .registry
        .register("value", &record("Envelope", envelope)) as u8;

    rig.kafka.create_topic(&rig.topic(T), 1, &[]);
    for &(id, value, position) in events {
        // Avro writes a small number, a union's branch or a length as twice itself.
        let after = value.map_or(vec![0], |value| vec![2, id * 2, value * 2]);
        let value = [
            &[0, 0, 0, 0, value_schema],
            &after[..],
            &[2, b'0' + position],
        ]
        .concat();
        rig.kafka
            .produce(&rig.topic(T), &[0, 0, 0, 0, key_schema, id * 2], &value);
    }
    rig
}

#[test]
fn missing_extra_and_altered_rows_are_all_found() {
    let rig = rig_with_events(&[
        (1, Some(9), 1),
        (1, Some(1), 2),
        (2, Some(2), 3),
        (3, Some(9), 4),
        (5, Some(5), 5),
        (5, None, 6),
    ]);
    rig.sql
        .exec("CREATE TABLE dbo.t (id int PRIMARY KEY, [a b] int)");
    rig.sql
        .exec("INSERT INTO dbo.t VALUES (1, 1), (3, 3), (4, 4)");

    let differences = Replay::of(&rig.messages(T)).differences(&rig.sql, T, &["id", "a b"]);

    assert_eq!(
        differences,
        [
            r#"only in the topic: {"id":2,"a b":2}"#,
            r#"only in the table: {"id":3,"a b":3}"#,
            r#"only in the topic: {"id":3,"a b":9}"#,
            r#"only in the table: {"id":4,"a b":4}"#,
        ]
    );
}

#[test]
#[should_panic(expected = "2 rows of dbo.t differ")]
fn a_column_that_the_topic_lacks_is_a_difference_even_when_null() {
    let rig = rig_with_events(&[(1, Some(1), 1)]);
    rig.sql
        .exec("CREATE TABLE dbo.t (id int PRIMARY KEY, [a b] int, c int NULL)");
    rig.sql.exec("INSERT INTO dbo.t VALUES (1, 1, NULL)");
    rig.assert_replays(T);
}

#[test]
#[should_panic(expected = "repeated")]
fn a_repeated_event_is_found() {
    let rig = rig_with_events(&[(1, Some(1), 1), (2, Some(2), 2), (1, Some(1), 1)]);
    assert_no_repeats(&rig.messages(T));
}
