//! Values that other connectors changed, and those that cannot be carried.

use rowtide_rig::{Replay, Rig, Setup, brief};
use serde_json::{Value, json};

use crate::support::{T, begin_with};

fn rig_with_collation(collation: &str) -> Rig {
    Rig::start_with(Setup {
        collation: Some(collation),
        ..Setup::default()
    })
}

#[test]
fn null_does_not_become_the_column_default() {
    let rig = Rig::start();
    let config = begin_with(&rig, "id int PRIMARY KEY, n int NULL DEFAULT 7");
    rig.sql
        .exec("INSERT INTO dbo.t VALUES (1, NULL); INSERT INTO dbo.t (id) VALUES (2)");
    rig.run_once(&config);
    rig.sql.exec("UPDATE dbo.t SET n = NULL WHERE id = 2");
    rig.run_once(&config);

    assert_eq!(
        brief(&rig.messages(T)),
        json!([["c", { "id": 1, "n": null }], ["c", { "id": 2, "n": 7 }], ["u", { "id": 2, "n": null }]])
    );
}

#[test]
fn a_value_withheld_from_a_delete_is_listed_as_unavailable() {
    let rig = Rig::start();
    let config = begin_with(
        &rig,
        "id int PRIMARY KEY, body text NOT NULL, note varchar(10) NULL",
    );
    for statement in [
        "INSERT INTO dbo.t VALUES (1, 'first', NULL)",
        "UPDATE dbo.t SET body = 'second'",
        "DELETE FROM dbo.t",
    ] {
        rig.sql.exec(statement);
        rig.run_once(&config);
    }

    let [insert, update, delete, _tombstone] = &rig.messages(T)[..] else {
        panic!("{:#?}", rig.messages(T))
    };
    assert_eq!(
        (&insert.after()["body"], &update.after()["body"]),
        (&json!("first"), &json!("second"))
    );
    assert_eq!(
        insert.value["unavailable"].as_array().map_or(0, Vec::len),
        0
    );
    assert_eq!(
        delete.before(),
        &json!({ "id": 1, "body": null, "note": null })
    );
    assert_eq!(delete.value["unavailable"], json!(["body"]));
}

#[test]
fn a_row_older_than_its_not_null_column_can_be_deleted() {
    let rig = Rig::start();
    rig.sql
        .exec("CREATE TABLE dbo.t (id int PRIMARY KEY); INSERT INTO dbo.t VALUES (1)");
    rig.sql
        .exec("ALTER TABLE dbo.t ADD flag bit NOT NULL DEFAULT 1");
    rig.sql.enable_capture(T, "@supports_net_changes = 1");
    let config = rig.config().stream(T);
    rig.run_once(&config);
    rig.sql.exec("DELETE FROM dbo.t");
    rig.run_once(&config);

    assert_eq!(
        brief(&rig.messages(T)),
        json!([["d", { "id": 1 }], ["tombstone", { "id": 1 }]])
    );
}

#[test]
fn sql_variant_is_refused_at_the_start_until_it_is_excluded() {
    let rig = Rig::start();
    rig.sql.create_captured(
        T,
        "id int PRIMARY KEY, anything sql_variant NULL, n int NULL",
    );
    let config = rig.config().stream(T);

    rig.try_run_once(&config).expect_code(1).expect_log(&[
        T,
        "anything",
        "sql_variant",
        "exclude_columns",
    ]);
    assert!(!rig.checkpoint(T).has_position());

    let config = config.with("exclude_columns", vec!["anything"]);
    rig.run_once(&config);
    rig.sql.exec("INSERT INTO dbo.t VALUES (1, 7, 8)");
    rig.run_once(&config);
    assert_eq!(brief(&rig.messages(T)), json!([["c", { "id": 1, "n": 8 }]]));
}

#[test]
fn a_computed_column_is_left_out_rather_than_published_as_null() {
    let rig = Rig::start();
    let columns = "id int PRIMARY KEY, a int, b int, total AS a * b PERSISTED";
    rig.sql.create_captured(T, columns);
    for id in [1, 2] {
        rig.sql
            .exec(format!("INSERT INTO dbo.t (id, a, b) VALUES ({id}, 2, 3)"));
        rig.run_once(&rig.config().table(T));
    }

    assert_eq!(
        brief(&rig.messages(T)),
        json!([["r", { "id": 1, "a": 2, "b": 3 }], ["c", { "id": 2, "a": 2, "b": 3 }]])
    );
}

#[test]
fn a_computed_key_is_refused_in_favour_of_change_tracking() {
    let rig = Rig::start();
    rig.sql.create_captured(
        T,
        "a int NOT NULL, b int NOT NULL, total AS a * b PERSISTED NOT NULL, PRIMARY KEY (total)",
    );

    rig.try_run_once(&rig.config().stream(T))
        .expect_code(1)
        .expect_log(&[T, "total", "change-tracking"]);
}

#[test]
fn rowversion_is_eight_bytes_that_follow_the_row() {
    let rig = Rig::start();
    let config = begin_with(&rig, "id int PRIMARY KEY, n int, stamp rowversion");
    for statement in [
        "INSERT INTO dbo.t (id, n) VALUES (1, 1)",
        "UPDATE dbo.t SET n = 2",
    ] {
        rig.sql.exec(statement);
        rig.run_once(&config);
        rig.assert_replays(T);
    }

    let stamps: Vec<_> = rig
        .messages(T)
        .iter()
        .map(|message| message.after()["stamp"].as_str().unwrap().to_owned())
        .collect();
    assert!(
        stamps[0] < stamps[1] && stamps[0].len() == "0x".len() + 16,
        "{stamps:?}"
    );
}

#[test]
fn keys_that_differ_only_in_the_seventh_digit_stay_apart() {
    let rig = Rig::start();
    let config = begin_with(&rig, "moment datetime2(7) PRIMARY KEY");
    rig.sql.exec(
        "INSERT INTO dbo.t VALUES ('9999-12-31T23:59:59.9999998'), ('9999-12-31T23:59:59.9999999')",
    );
    rig.run_once(&config);

    let mut keys: Vec<_> = rig
        .messages(T)
        .into_iter()
        .map(|message| message.key["moment"].clone())
        .collect();
    keys.sort_by_key(Value::to_string);
    assert_eq!(
        keys,
        ["9999-12-31T23:59:59.9999998", "9999-12-31T23:59:59.9999999"]
    );
    rig.assert_replays(T);
}

#[test]
fn a_lone_surrogate_is_replaced_and_reported() {
    let rig = Rig::start();
    let config = begin_with(&rig, "id int PRIMARY KEY, v nvarchar(10) NULL");
    rig.sql
        .exec("INSERT INTO dbo.t VALUES (1, N'a' + NCHAR(0xD800) + N'b'), (2, N'next')");

    rig.run_once(&config).expect_log(&["WARN", T, "surrogate"]);

    assert_eq!(
        brief(&rig.messages(T)),
        json!([["c", { "id": 1, "v": "a\u{fffd}b" }], ["c", { "id": 2, "v": "next" }]])
    );
}

#[test]
fn keys_that_differ_only_in_a_lone_surrogate_stay_apart() {
    let rig = Rig::start();
    let config = begin_with(
        &rig,
        "id nvarchar(10) COLLATE Latin1_General_BIN2 PRIMARY KEY, n int",
    );
    // The last two are what a careless escape of the first would turn it into.
    rig.sql.exec(
        "INSERT INTO dbo.t VALUES (NCHAR(0xD800), 1), (NCHAR(0xD801), 2), (NCHAR(0xFFFD), 3), \
         (NCHAR(0xFFFD) + N'D800', 4), (NCHAR(0xFFFD) + N'd800', 5)",
    );
    rig.run_once(&config);
    Replay::of(&rig.messages(T)).assert_equals_on(&rig.sql, T, &["n"]);

    rig.sql.exec("DELETE FROM dbo.t WHERE n = 2");
    rig.run_once(&config);

    let messages = rig.messages(T);
    Replay::of(&messages).assert_equals_on(&rig.sql, T, &["n"]);
    let deleted = messages
        .iter()
        .find(|message| message.is_tombstone())
        .unwrap();
    assert_eq!(
        deleted.key["id"].as_str().unwrap().to_uppercase(),
        "\u{fffd}D801"
    );
}

#[test]
fn varchar_is_read_in_its_own_code_page() {
    for (collation, text) in [
        ("SQL_Latin1_General_CP850_CI_AS", "Ñandú"),
        ("Greek_CI_AS", "Ωμέγα"),
        ("Chinese_PRC_CI_AS", "潮汐"),
    ] {
        let rig = rig_with_collation(collation);
        let config = begin_with(&rig, "id int PRIMARY KEY, v varchar(20) NULL");
        rig.sql
            .exec(format!("INSERT INTO dbo.t VALUES (1, N'{text}')"));
        rig.run_once(&config);

        assert_eq!(
            brief(&rig.messages(T)),
            json!([["c", { "id": 1, "v": text }]]),
            "{collation}"
        );
    }
}

#[test]
fn a_dangling_lead_byte_does_not_make_the_table_unreadable() {
    let rig = rig_with_collation("Japanese_CI_AS");
    let config = begin_with(&rig, "id int PRIMARY KEY, v varchar(10) NULL");
    rig.sql.exec("INSERT INTO dbo.t VALUES (1, CAST(0x4182 AS varchar(10))); INSERT INTO dbo.t VALUES (2, N'波')");
    rig.run_once(&config);

    // The value is whatever the server makes of it as nvarchar.
    assert_eq!(rig.messages(T).len(), 2);
    rig.assert_replays(T);
}

mod standin {
    use std::time::{SystemTime, UNIX_EPOCH};

    use rowtide_rig::assert_no_repeats;

    use super::*;

    #[test]
    fn order_survives_a_clock_change_and_commit_times_are_utc() {
        let rig = Rig::start();
        rig.standin().set_utc_offset(180);
        let config = begin_with(&rig, "id int PRIMARY KEY, v varchar(10) NULL");
        rig.sql.exec("INSERT INTO dbo.t VALUES (1, 'summer')");
        rig.run_once(&config);
        rig.standin().set_utc_offset(120);
        rig.sql.exec("UPDATE dbo.t SET v = 'winter'");
        rig.run_once(&config);

        let messages = rig.messages(T);
        assert_eq!(
            brief(&messages),
            json!([["c", { "id": 1, "v": "summer" }], ["u", { "id": 1, "v": "winter" }]])
        );
        assert_no_repeats(&messages);
        let now_ms = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_millis() as i64;
        for message in &messages {
            let hours_off =
                (message.source()["ts_ms"].as_i64().unwrap() - now_ms) as f64 / 3_600_000.0;
            assert_eq!(hours_off.round(), 0.0, "{message:?}");
        }
    }
}
