//! `kafka.exact_time` and `kafka.time_types`.

use rowtide_rig::Config;
use rowtide_rig::registry::Level;
use serde_json::{Value, json};

use crate::support::{OTHER, T, TRACKING, assert_mentions, capture, command, row_fields};
use crate::warehouse::site::{Site, Warehouse, entry};

/// Rounding would move both into the next day.
const LAST_INSTANTS: &str = "'2024-02-29T23:59:59.9999999', '23:59:59.9999999'";

#[test]
fn a_topic_with_cut_times_stops_its_table_and_both_ways_on_work() {
    let site = Site::sqlserver();
    cut_times_stop_their_table(&site, "net", |config, line| {
        command(
            &site.rig,
            &config.clone().set("kafka.exact_time", false),
            line,
        );
    });
}

/// `old` runs a command so that it publishes times in microseconds.
pub fn cut_times_stop_their_table(site: &Site, mode: &str, old: impl Fn(&Config, &str)) {
    let rig = &site.rig;
    rig.sql.exec(format!(
        "CREATE TABLE {T} (id int PRIMARY KEY, at datetime2(7), t time(7)); \
         CREATE TABLE {OTHER} (id datetime2(7) PRIMARY KEY, at datetime2(6)); \
         INSERT INTO {T} VALUES (1, '2024-02-29T12:00:00.1234567', '12:00:00.1234567'); \
         INSERT INTO {OTHER} VALUES ('2024-02-29T12:00:00.1234567', NULL)"
    ));
    let mut config = rig.config();
    for table in [OTHER, T] {
        capture(rig, table, mode);
        config = config.table(table).with("mode", mode);
    }
    let loader = site.loader_of_t(&["mirror"]);
    old(&config, "run --once");
    old(&loader, "load --once");
    let schemas = || {
        let subjects = rig.registry.subjects().into_iter();
        Vec::from_iter(subjects.map(|subject| rig.registry.versions(&subject)))
    };
    let registered = schemas();
    let verified = rig.exec(&config, &["verify", "--json"]).expect_code(1);
    assert_mentions(verified.stdout, &["different", r#"["at","t"]"#]);
    rig.sql.exec(format!(
        "INSERT INTO {T} VALUES (2, {LAST_INSTANTS}); UPDATE {OTHER} SET at = '2024-01-01'"
    ));
    let subject = format!("{}-value", rig.topic(T));
    rig.registry.set_level(&subject, Level::None);

    let words = [
        T,
        "column at",
        "column t,",
        "exact_time = false",
        "`topic`",
        "rowtide resync",
    ];
    assert_mentions(rig.exec(&config, &["check"]).expect_code(1).stdout, &words);
    rig.try_run_once(&config).expect_code(1).expect_log(&words);
    assert_eq!((rig.messages(T).len(), rig.messages(OTHER).len()), (1, 2));
    assert_eq!(schemas(), registered);

    let inexact = config.clone().set("kafka.exact_time", false);
    rig.run_once(&inexact);
    command(rig, &inexact, "verify");
    site.load(&loader);
    assert_eq!(schemas(), registered);
    site.assert_mirrored();

    let moved = config.with("topic", format!("{}.exact", rig.topic(T)));
    command(rig, &moved, "resync dbo.t");
    rig.run_once(&moved);
    command(rig, &moved, "verify");
    // A target follows one topic, so it has to be reloaded.
    site.exec("DELETE FROM dw.mirror");
    site.load(&loader);
    let seventh = |digit| site.either("", digit);
    let (noon, night) = (
        format!("12:00:00.123456{}", seventh("7")),
        format!("23:59:59.999999{}", seventh("9")),
    );
    let day = site.either("2024-02-29 ", "2024-02-29T");
    let expected = [noon, night].map(|time| json!([format!("{day}{time}"), time]));
    assert_eq!(mirrored_times(site), expected);
}

/// The columns `at` and `t` of `dw.mirror`, with every digit that the warehouse has.
fn mirrored_times(site: &Site) -> Vec<Value> {
    let mut rows = match &site.warehouse {
        Warehouse::SqlServer(sql, _) => sql.table_rows("dw.mirror", &["at", "t"], |_| true),
        Warehouse::Postgres(_) => site.rows("SELECT at::text, t::text FROM dw.mirror"),
    };
    rows.sort_by_key(|row| row["at"].to_string());
    rows.iter()
        .map(|row| json!([row["at"], row["t"]]))
        .collect()
}

#[test]
fn text_and_milliseconds_are_loaded_verified_shown_and_swept() {
    let site = Site::sqlserver();
    let rig = &site.rig;
    let columns = "id datetime2(4), k time(3), at datetime, t time(3), fine datetime2(7), \
                   PRIMARY KEY (id, k)";
    let (millis, time) = (
        json!({"type": "long", "logicalType": "timestamp-millis"}),
        json!({"type": "int", "logicalType": "time-millis"}),
    );
    let cases = [
        (
            "TEXT",
            json!(["string", "string", "string"]),
            "1969-12-31T23:59:59.997",
        ),
        (
            "Millis",
            json!([millis, time, "string"]),
            "1969-12-31T23:59:59.997000",
        ),
    ];
    for (types, expected, shown) in cases {
        let table = &format!("dbo.in_{types}");
        rig.sql.exec(format!("CREATE TABLE {table} ({columns})"));
        capture(rig, table, TRACKING);
        let config = rig.config().set("kafka.time_types", types);
        let config = config.table(table).with("mode", TRACKING);
        // The keys differ only in a digit that milliseconds lack.
        let row = |digit| {
            format!(
                "('2024-02-29T00:00:00.000{digit}', '01:02:03.004', '1969-12-31T23:59:59.997', \
                 '23:59:59.999', '0001-01-01T00:00:00.1234567')"
            )
        };
        rig.sql.insert(table, [1, 2, 3].map(row));
        rig.run_once(&config);
        rig.sql.exec(format!(
            "DELETE FROM {table} WHERE id = '2024-02-29T00:00:00.0002'"
        ));
        command(rig, &config, &format!("resync {table}"));
        rig.run_once(&config);

        let fields = row_fields(rig, &rig.topic(table));
        let found = Value::from_iter(fields[2..].iter().map(|field| field["type"][1].clone()));
        assert_eq!(found, expected);
        command(rig, &config, "verify");
        let tail = command(rig, &config, &format!("tail {table}"));
        assert_mentions(tail, &[&format!(r#""at":"{shown}""#)]);
        let swept = rig.messages(table).into_iter().find(|m| m.op() == "d");
        assert_eq!(swept.expect("a delete").source()["version"], Value::Null);
        site.load(&site.loader([entry(table, table, "mirror")]));
        let Warehouse::SqlServer(warehouse, _) = &site.warehouse else {
            unreachable!()
        };
        let [mirror, source] = [warehouse, &rig.sql].map(|sql| {
            let mut rows = sql.table_rows(table, &["id", "k", "at", "t", "fine"], |_| true);
            rows.sort_by_key(|row| row["id"].to_string());
            rows
        });
        assert_eq!((mirror.len(), mirror), (2, source));
    }

    let debezium = (rig.config().table(T).with("mode", TRACKING)).set("kafka.format", "debezium");
    let refused = rig.exec(
        &debezium.set("kafka.time_types", "text"),
        &["run", "--once"],
    );
    refused
        .expect_code(2)
        .expect_log(&["kafka.time_types", "time_precision_mode"]);
}
