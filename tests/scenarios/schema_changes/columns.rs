//! Columns that come, go and change.

use rowtide_rig::registry::Level;
use rowtide_rig::{Rig, brief};
use serde_json::json;

use super::{ADD_C, add_second_instance};
use crate::support::{
    News, OTHER, T, TRACKING, assert_exact, assert_mentions, command, create_filled, empty, event,
    ids, insert, loaded, shown,
};

#[test]
fn columns_that_are_not_captured_are_reported_and_cause_no_load() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=1);
    let mut news = News::from_now(&rig, T);
    let mut connector = rig.run(&config);
    connector.wait_for_log(&[T, "streaming"]);

    rig.sql.exec(format!("{ADD_C}, d int NULL"));
    rig.sql.exec("INSERT INTO dbo.t VALUES (2, 'v2', 5, 6)");
    connector.wait_caught_up(T);
    connector.wait_for_log(&["WARN", T, "column c", "not captured"]);
    connector.stop();

    assert_eq!(news.brief(), json!([event("c", 2, "v2")]));
    let warnings = &shown(&rig, &config, T)["warnings"];
    assert_mentions(warnings, &["column c", "column d"]);
}

in_modes!(a_dropped_column_is_announced_and_never_published_as_null: net, all, change_tracking);
fn a_dropped_column_is_announced_and_never_published_as_null(mode: &str) {
    let rig = Rig::start();
    let config = loaded(&rig, mode, 1..=1);
    let mut news = News::from_now(&rig, T);
    let mut connector = rig.run(&config);
    connector.wait_for_log(&[T, "streaming"]);

    rig.sql.exec("ALTER TABLE dbo.t DROP COLUMN v");
    rig.sql.exec("INSERT INTO dbo.t VALUES (2)");
    connector.wait_caught_up(T);
    connector.stop().expect_log(&["WARN", T, "column v"]);

    assert_eq!(news.brief(), json!([["c", { "id": 2 }]]));
    assert_mentions(command(&rig, &config, "state show"), &["column v"]);
    assert_mentions(rig.exec(&config, &["status"]).stdout, &["column v"]);
}

#[test]
fn a_column_that_is_dropped_and_added_again_stops_its_table_until_it_is_captured() {
    let rig = Rig::start();
    create_filled(&rig, OTHER, "net", 1..=1);
    let config = loaded(&rig, "net", 1..=1);
    let mut news = News::from_now(&rig, T);
    rig.sql.exec("ALTER TABLE dbo.t DROP COLUMN v");
    rig.run_once(&config);
    rig.sql.exec("ALTER TABLE dbo.t ADD v varchar(50) NULL");
    insert(&rig, T, 2..=2);

    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "column v", "old values", "enable --apply"]);
    assert_eq!(news.brief(), json!([]));

    let config = config.table(OTHER);
    let mut connector = rig.run(&config);
    connector.wait_for_log(&[T, "stopped", "column v"]);
    command(&rig, &config, "enable --apply");
    connector.wait_for_log(&[T, "the load has read all"]);
    connector.wait_caught_up(T);
    assert_exact(&rig, T);
}

in_modes!(a_computed_column_in_the_place_of_a_published_one_must_be_excluded: net, change_tracking);
fn a_computed_column_in_the_place_of_a_published_one_must_be_excluded(mode: &str) {
    let rig = Rig::start();
    let config = loaded(&rig, mode, 1..=1);
    rig.sql.exec("ALTER TABLE dbo.t DROP COLUMN v");
    rig.sql.exec("ALTER TABLE dbo.t ADD v AS id + 1");

    let stopped = rig.try_run_once(&config).expect_code(1);

    stopped.expect_log(&[T, "column v", "computed", "exclude_columns"]);
    rig.run_once(&config.clone().with("exclude_columns", vec!["v"]));
    rig.run_once(&config);
}

#[test]
fn a_computed_column_whose_name_has_no_old_values_stops_nothing() {
    let rig = Rig::start();
    let config = loaded(&rig, TRACKING, 1..=1).with("on_gap", "resync");
    let mut news = News::from_now(&rig, T);
    rig.sql.exec("EXEC sp_rename 'dbo.t.v', 'w $', 'COLUMN'");
    rig.sql.exec("ALTER TABLE dbo.t ADD v AS [w $]");
    rig.run_once(&config);
    assert_eq!(ids(&news.take(), "r"), [1]);

    // An encoding could take the two names for one another.
    rig.sql.exec("ALTER TABLE dbo.t ADD [w %] AS id");
    rig.run_once(&config);

    rig.sql.exec(
        "DROP TABLE dbo.t; CREATE TABLE dbo.t (id int PRIMARY KEY, v AS id); \
         INSERT INTO dbo.t (id) VALUES (1)",
    );
    rig.sql.enable_tracking(T);
    rig.run_once(&config);
    assert_eq!(news.brief(), json!([["r", { "id": 1 }]]));
}

in_modes!(a_type_that_the_registry_refuses_stops_its_table_until_it_is_allowed: net, change_tracking);
fn a_type_that_the_registry_refuses_stops_its_table_until_it_is_allowed(mode: &str) {
    let rig = Rig::start();
    create_filled(&rig, OTHER, mode, 1..=1);
    let config = empty(&rig, mode).table(OTHER).with("mode", mode);
    rig.sql.exec("INSERT INTO dbo.t VALUES (1, '1')");
    rig.run_once(&config);
    let (saved, mut news) = (rig.checkpoint(T), News::from_now(&rig, T));
    rig.sql.exec("ALTER TABLE dbo.t ALTER COLUMN v int NULL");
    rig.sql.exec("INSERT INTO dbo.t VALUES (2, 2)");
    insert(&rig, OTHER, 2..=2);

    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "incompatible", "column v"]);
    assert_eq!(news.brief(), json!([]));
    for part in ["origin", "position", "range", "load"] {
        assert_eq!(rig.checkpoint(T).0["stream"][part], saved.0["stream"][part]);
    }
    assert_mentions(&shown(&rig, &config, T)["error"], &["column v"]);
    let status = rig.exec(&config, &["status"]).expect_code(1);
    assert_mentions(status.stdout, &["stopped", "column v"]);
    assert_exact(&rig, OTHER);

    let subject = format!("{}-value", rig.topic(T));
    rig.registry.set_level(&subject, Level::None);
    rig.run_once(&config);
    assert_eq!(ids(&news.take(), "c"), [2]);
    assert_exact(&rig, T);
}

in_modes!(a_not_null_column_and_a_wider_integer_stay_compatible: net, change_tracking);
fn a_not_null_column_and_a_wider_integer_stay_compatible(mode: &str) {
    let rig = Rig::start();
    let config = loaded(&rig, mode, 1..=1);
    let mut news = News::from_now(&rig, T);
    let mut connector = rig.run(&config);
    rig.sql
        .exec("ALTER TABLE dbo.t ADD c int NOT NULL CONSTRAINT seven DEFAULT 7");
    rig.sql.exec("ALTER TABLE dbo.t DROP CONSTRAINT seven");
    if mode != TRACKING {
        add_second_instance(&rig);
    }
    rig.sql.exec("UPDATE dbo.t SET c = 8");
    connector.wait_caught_up(T);
    assert_exact(&rig, T);
    news.take();

    rig.sql
        .exec("ALTER TABLE dbo.t ALTER COLUMN c bigint NOT NULL");
    rig.sql.exec("UPDATE dbo.t SET c = 5000000000");
    connector.wait_caught_up(T);
    connector.stop();

    let wide = json!({ "id": 1, "v": "v1", "c": 5_000_000_000_i64 });
    assert_eq!(news.brief(), json!([["u", wide]]));
    assert_exact(&rig, T);
}

#[test]
fn an_old_rows_value_of_a_new_column_is_unavailable_in_its_delete() {
    for format in ["envelope", "debezium"] {
        let rig = Rig::start();
        let config =
            crate::support::filled(&rig, "all-with-old", 1..=2).set("kafka.format", format);
        rig.run_once(&config);
        rig.sql
            .exec("ALTER TABLE dbo.t ADD f bit NOT NULL DEFAULT 1");
        add_second_instance(&rig);
        rig.sql.exec("DELETE FROM dbo.t WHERE id = 1");

        rig.run_once(&config);

        let messages = rig.messages(T);
        let delete = messages.iter().find(|m| m.op() == "d").expect("a delete");
        match format {
            "envelope" => assert_eq!(delete.value["unavailable"], json!(["f"])),
            _ => assert_eq!(delete.before()["f"], true),
        }
    }
}

#[test]
fn a_new_key_stops_the_table_until_it_has_a_new_topic() {
    let rig = Rig::start();
    rig.sql
        .exec("CREATE TABLE dbo.t (id int NOT NULL CONSTRAINT pk PRIMARY KEY, v int)");
    rig.sql.exec("INSERT INTO dbo.t VALUES (1, 1)");
    rig.sql.enable_tracking(T);
    let config = rig.config().table(T).with("mode", TRACKING);
    let config = config.with("on_gap", "resync");
    rig.run_once(&config);
    rig.sql.exec("UPDATE dbo.t SET v = 2");
    rig.sql.exec("ALTER TABLE dbo.t DISABLE CHANGE_TRACKING");
    rig.sql.exec("ALTER TABLE dbo.t DROP CONSTRAINT pk");
    rig.sql
        .exec("ALTER TABLE dbo.t ALTER COLUMN id bigint NOT NULL");
    rig.sql.exec("ALTER TABLE dbo.t ADD PRIMARY KEY (id)");
    rig.sql.enable_tracking(T);

    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "key", "new topic", "rowtide resync"]);
    assert_eq!(rig.messages(T).len(), 1);

    let topic = format!("{}.v2", rig.topic(T));
    let config = config.with("topic", &*topic);
    command(&rig, &config, "resync dbo.t");
    rig.run_once(&config);
    let messages = rig.read(&topic, rowtide_rig::kafka::View::Settled);
    assert_eq!(brief(&messages), json!([["r", { "id": 1, "v": 2 }]]));
}
