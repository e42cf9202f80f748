//! Keys of every kind, which only the server may order.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rowtide_rig::{Config, Replay, Rig, brief};
use serde_json::json;

use crate::support::{OTHER, T, TRACKING, assert_exact, capture};

/// Creates `table` with a key column `k`, whose values are SQL expressions.
fn create_keyed(rig: &Rig, table: &str, key_type: &str, keys: &[&str]) {
    rig.sql.exec(format!(
        "CREATE TABLE {table} (k {key_type} NOT NULL PRIMARY KEY, v int NULL)"
    ));
    for key in keys {
        rig.sql
            .exec(format!("INSERT INTO {table} VALUES ({key}, 0)"));
    }
}

fn a_row_at_a_time(config: Config) -> Config {
    config
        .set("source.chunk_rows", 1)
        .set("kafka.batch_bytes", 1)
}

#[track_caller]
fn assert_loaded_once(rig: &Rig, table: &str) {
    let rows = rig.sql.value(format!("SELECT COUNT(*) FROM {table}"));
    assert_eq!(rows, rig.messages(table).len(), "{table}");
    assert_exact(rig, table);
}

/// Loads a table for each type with a chunk boundary after every row. Then it empties them
/// unseen, so that the keys have to be read back from the topics.
fn pages_through(types: &[(&str, &[&str])]) {
    let rig = Rig::start();
    let tables: Vec<_> = (0..types.len()).map(|n| format!("dbo.t{n}")).collect();
    for (table, (key_type, keys)) in tables.iter().zip(types) {
        create_keyed(&rig, table, key_type, keys);
        capture(&rig, table, TRACKING);
    }
    let config = rig.config().table("dbo.*").with("mode", TRACKING);
    let config = a_row_at_a_time(config.with("on_gap", "resync"));

    rig.run_once(&config);
    for table in &tables {
        assert_loaded_once(&rig, table);
        rig.sql
            .exec(format!("UPDATE {table} SET v = 1; TRUNCATE TABLE {table}"));
    }
    rig.run_once(&config);

    for table in &tables {
        assert_exact(&rig, table);
    }
}

#[test]
fn numeric_keys_page_exactly() {
    let wide = [
        "-9999999999999999999999999999.9999999999",
        "0.0000000001",
        "0.0000000002",
        "9999999999999999999999999999.9999999998",
        "9999999999999999999999999999.9999999999",
    ];
    pages_through(&[
        ("tinyint", &["0", "128", "255"]),
        (
            "bigint",
            &[
                "-9223372036854775808",
                "9223372036854775806",
                "9223372036854775807",
            ],
        ),
        ("decimal(38, 10)", &wide),
        (
            "money",
            &["-0.0001", "922337203685477.5806", "922337203685477.5807"],
        ),
        ("real", &["-0.1", "0.1", "0.7", "3e38"]),
        ("float", &["-1e308", "1e-300", "0.1", "0.30000000000000004"]),
    ]);
}

#[test]
fn temporal_keys_page_exactly() {
    let offsets = [
        "'2024-01-01T12:00:00.0000001+14:00'",
        "'2024-01-01T12:00:00.0000002+14:00'",
        "'2024-01-01T01:00:00-08:00'",
    ];
    let instants = [
        "'0001-01-01T00:00:00'",
        "'9999-12-31T23:59:59.9999998'",
        "'9999-12-31T23:59:59.9999999'",
    ];
    pages_through(&[
        ("date", &["'0001-01-01'", "'1582-10-10'", "'9999-12-31'"]),
        (
            "time(7)",
            &["'00:00:00'", "'00:00:00.0000001'", "'23:59:59.9999999'"],
        ),
        (
            "smalldatetime",
            &["'1900-01-01T00:00:00'", "'2079-06-06T23:59:00'"],
        ),
        ("datetime2(7)", &instants),
        ("datetimeoffset(7)", &offsets),
    ]);
}

#[test]
fn text_and_binary_keys_page_exactly() {
    let words = [
        "N''", "N'Maße'", "N'Masse'", "N'a-c'", "N'ab'", "N'a''b'", "N'é'", "N'f'",
    ];
    pages_through(&[
        ("varchar(20) COLLATE SQL_Latin1_General_CP1_CI_AS", &words),
        (
            "varchar(20) COLLATE Cyrillic_General_CI_AS",
            &["N'а'", "N'Б'", "N'я'", "N'z'"],
        ),
        ("char(5)", &["'a'", "'a b'", "'B'"]),
        (
            "nvarchar(20) COLLATE Latin1_General_BIN2",
            &["N'a'", "N'A'", "N'😀'", "N'ｚ'"],
        ),
        ("uniqueidentifier", &["NEWID()", "NEWID()"]),
        ("varbinary(4)", &["0x01", "0x0101", "0x80", "0xFF"]),
        (
            "hierarchyid",
            &["'/'", "'/1/'", "'/1/1/'", "'/2/'", "'/10/'"],
        ),
    ]);
}

in_modes!(composite_keys_page_exactly: net, all, change_tracking);
fn composite_keys_page_exactly(mode: &str) {
    let rig = Rig::start();
    rig.sql.exec(
        "CREATE TABLE dbo.t (id int NOT NULL, at datetime NOT NULL, flag bit NOT NULL, c int NULL, \
         PRIMARY KEY NONCLUSTERED (flag, at DESC, id))",
    );
    rig.sql.exec("CREATE CLUSTERED INDEX by_c ON dbo.t (c)");
    rig.sql.exec(
        "INSERT INTO dbo.t SELECT i.id, CAST(a.at AS datetime), f.flag, 7 \
         FROM (VALUES (1), (2)) AS i (id) CROSS JOIN (VALUES (0), (1)) AS f (flag) \
         CROSS JOIN (VALUES ('2024-01-01T00:00:00.000'), ('2024-01-01T00:00:00.003'), \
         ('2024-01-01T00:00:00.007')) AS a (at)",
    );
    capture(&rig, T, mode);
    let config = a_row_at_a_time(rig.config().table(T).with("mode", mode));
    rig.run_once(&config);

    assert_loaded_once(&rig, T);
    let key = rig.messages(T).remove(0).key;
    let columns: Vec<_> = key.as_object().unwrap().keys().collect();
    assert_eq!(columns, ["flag", "at", "id"]);
    rig.sql.exec("DELETE FROM dbo.t WHERE flag = 1 AND id = 1");
    rig.run_once(&config);
    assert_exact(&rig, T);
}

#[test]
fn a_thousand_guids_in_chunks_of_seven_load_once_each() {
    let rig = Rig::start();
    let mut random = StdRng::seed_from_u64(7);
    let tables = [T, OTHER, "dbo.third", "dbo.fourth"];
    for table in tables {
        create_keyed(&rig, table, "uniqueidentifier", &[]);
        let mut row = || {
            format!(
                "(CAST(0x{:032x} AS uniqueidentifier), 0)",
                random.random::<u128>()
            )
        };
        rig.sql.insert(table, (0..250).map(|_| row()));
        capture(&rig, table, "net");
    }

    // A transaction for each of so many chunks would only make this slow.
    let config = rig.config().set("kafka.delivery", "at-least-once");
    rig.run_once(&config.table("dbo.*").set("source.chunk_rows", 7));

    for table in tables {
        assert_loaded_once(&rig, table);
    }
}

in_modes!(a_key_that_changes_its_case_is_one_key_at_once_or_after_a_resync: net, all, all_with_old, change_tracking);
fn a_key_that_changes_its_case_is_one_key_at_once_or_after_a_resync(mode: &str) {
    let rig = Rig::start();
    create_keyed(
        &rig,
        T,
        "varchar(9) COLLATE Latin1_General_CI_AS",
        &["'abc'"],
    );
    capture(&rig, T, mode);
    let config = rig.config().table(T).with("mode", mode);
    rig.run_once(&config);
    rig.sql.exec("UPDATE dbo.t SET k = 'ABC'");
    rig.run_once(&config);

    if !mode.starts_with("all") {
        let live = Replay::of(&rig.messages(T)).rows();
        assert!(live.iter().any(|row| row["k"] == "ABC"), "{live:?}");
        rig.exec(&config, &["resync", T]).expect_code(0);
        rig.run_once(&config);
    }
    assert_exact(&rig, T);
}

#[test]
fn a_computed_key_works_under_change_tracking() {
    let rig = Rig::start();
    rig.sql
        .exec("CREATE TABLE dbo.t (a int NOT NULL, k AS a * 2 PERSISTED NOT NULL PRIMARY KEY)");
    rig.sql.exec("INSERT INTO dbo.t (a) VALUES (1)");
    capture(&rig, T, TRACKING);
    let config = rig.config().table(T).with("mode", TRACKING);
    rig.run_once(&config);
    rig.sql.exec("INSERT INTO dbo.t (a) VALUES (2)");
    rig.run_once(&config);

    assert_eq!(
        brief(&rig.messages(T)),
        json!([["r", { "a": 1, "k": 2 }], ["c", { "a": 2, "k": 4 }]])
    );
}

mod standin {
    use rowtide_rig::kafka::View;

    use super::*;
    use crate::support::Turnstile;

    #[test]
    fn a_guid_that_is_deleted_after_its_chunk_is_deleted_in_the_topic() {
        // The server orders these the other way round from their text.
        const FIRST: &str = "aaaaaaaa-0000-0000-0000-000000000001";
        const SECOND: &str = "'11111111-0000-0000-0000-000000000009'";

        let rig = Rig::start();
        create_keyed(
            &rig,
            T,
            "uniqueidentifier",
            &[&format!("'{FIRST}'"), SECOND],
        );
        capture(&rig, T, "net");
        let mut reads = Turnstile::after(&rig, 1);
        let mut connector = rig.run(&a_row_at_a_time(rig.config().table(T)));
        reads.turn(&mut connector);
        let first = connector.wait_for_messages(&rig.topic(T), View::Committed, 1);
        assert_eq!(first[0].key["k"], FIRST);

        rig.sql
            .exec(format!("DELETE FROM dbo.t WHERE k = '{FIRST}'"));
        drop(reads);
        connector.wait_caught_up(T);

        assert_exact(&rig, T);
    }
}

#[test]
fn a_load_pages_past_lone_surrogates() {
    let rig = Rig::start();
    let keys = [
        "NCHAR(0xD800)",
        "NCHAR(0xD801)",
        "NCHAR(0xFFFD)",
        "NCHAR(0xFFFD) + N'D800'",
    ];
    create_keyed(&rig, T, "nvarchar(10) COLLATE Latin1_General_BIN2", &keys);
    capture(&rig, T, "net");

    rig.run_once(&a_row_at_a_time(rig.config().table(T)));

    let mut published = Vec::from_iter(rig.messages(T).into_iter().map(|m| m.record.key));
    assert_eq!(published.len(), keys.len());
    published.sort();
    published.dedup();
    assert_eq!(published.len(), keys.len());
}
