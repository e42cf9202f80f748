//! Tables and columns that are renamed, and names that other tables take.

use rowtide_rig::kafka::View;
use rowtide_rig::{Config, Replay, Rig};
use serde_json::json;

use crate::support::{
    COLUMNS, News, OTHER, T, TRACKING, assert_mentions, capture, command, create_filled, empty,
    event, filled, ids, insert, shown,
};
use crate::warehouse::site::{Site, entry};

fn rename(rig: &Rig, table: &str, to: &str) {
    rig.sql.exec(format!("EXEC sp_rename '{table}', '{to}'"));
}

fn only(rig: &Rig, name: &str, mode: &str) -> Config {
    rig.config().table(name).with("mode", mode)
}

/// Asserts that [`T`]'s topic and its first schemas are still the only ones, and give `table`.
#[track_caller]
fn assert_followed(rig: &Rig, table: &str) {
    let subjects = ["key", "value"].map(|part| format!("{}-{part}", rig.topic(T)));
    assert_eq!(rig.registry.subjects(), subjects);
    assert!(subjects.iter().all(|s| rig.registry.versions(s).len() == 1));
    let messages = rig.messages(T);
    rowtide_rig::assert_no_repeats(&messages);
    Replay::of(&messages).assert_equals(&rig.sql, table);
}

in_modes!(a_rename_between_runs_keeps_the_position_and_the_topic: net, change_tracking);
fn a_rename_between_runs_keeps_the_position_and_the_topic(mode: &str) {
    let site = Site::sqlserver();
    let rig = &site.rig;
    let config = empty(rig, mode);
    rig.run_once(&config);
    // From here on, a lost position could not be hidden by another load.
    let config = config.with("initial_load", false);
    insert(rig, T, 1..=1);
    rename(rig, T, "T");
    insert(rig, T, 2..=2);
    rig.run_once(&config);
    assert_followed(rig, T);
    site.load(&site.loader_of_t(&["mirror"]));

    rename(rig, T, "b");
    rig.sql.exec("UPDATE dbo.b SET v = 'new' WHERE id = 1");
    let told = ["renamed to dbo.b"];
    assert_mentions(command(rig, &config, "status"), &told);
    assert_mentions(command(rig, &config, "check"), &told);
    let config = only(rig, "dbo.b", mode).with("initial_load", false);
    rig.run_once(&config);

    assert_followed(rig, "dbo.b");
    assert_eq!(shown(rig, &config, "dbo.b")["renamed_to"], "dbo.b");
    assert_mentions(command(rig, &config, "verify dbo.b"), &["equal"]);
    assert_eq!(command(rig, &config, "tail dbo.b").lines().count(), 3);
    site.load(&site.loader([entry("dbo.b", "dw.mirror", "mirror")]));
    assert_eq!(
        site.grid("SELECT v FROM dw.mirror ORDER BY id"),
        json!([["new"], ["v2"]])
    );
}

in_modes!(a_running_connector_follows_a_rename: all, change_tracking);
fn a_running_connector_follows_a_rename(mode: &str) {
    let rig = Rig::start();
    create_filled(&rig, T, mode, 1..=2);
    let config = only(&rig, "dbo.*", mode);
    let mut connector = rig.run(&config);
    connector.wait_caught_up(T);

    rename(&rig, T, "b");
    rig.sql.exec("DELETE FROM dbo.b WHERE id = 1");
    connector.wait_for_messages(&rig.topic(T), View::Committed, 4);
    rig.sql.exec("CREATE SCHEMA old");
    rig.sql.exec("ALTER SCHEMA old TRANSFER dbo.b");
    insert(&rig, "old.b", 3..=3);
    connector.wait_for_messages(&rig.topic(T), View::Committed, 5);
    connector
        .stop()
        .expect_log(&["WARN", T, "renamed to old.b"]);
    insert(&rig, "old.b", 4..=4);
    rig.run_once(&config);

    assert_followed(&rig, "old.b");
}

in_modes!(the_topic_stays_with_a_name_that_is_taken_and_hidden_columns_stay_hidden: net, change_tracking);
fn the_topic_stays_with_a_name_that_is_taken_and_hidden_columns_stay_hidden(mode: &str) {
    let rig = Rig::start();
    let config = filled(&rig, mode, 1..=2).with("exclude_columns", vec!["v"]);
    let config = config.table("dbo.*").with("mode", mode);
    rig.run_once(&config);
    let mut news = News::from_now(&rig, T);
    rename(&rig, T, "t_old");
    rig.sql.exec(format!("CREATE TABLE {T} ({COLUMNS})"));
    insert(&rig, T, 2..=3);

    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "is off for this table"]);
    command(&rig, &config, "enable --apply");
    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "gap", "another table"]);
    command(&rig, &config, "resync dbo.t");
    rig.run_once(&config);
    insert(&rig, "dbo.t_old", 9..=9);
    rig.run_once(&config);

    let news = news.take();
    assert_eq!((ids(&news, "r"), ids(&news, "d")), (vec![2, 3], vec![1]));
    let old = Vec::from_iter(
        rig.messages("dbo.t_old")
            .iter()
            .map(|m| m.after().to_string()),
    );
    assert_eq!(old.len(), 3);
    assert!(old.iter().all(|row| !row.contains('v')), "{old:?}");
}

#[test]
fn a_table_that_is_made_again_in_another_letter_case_is_a_gap() {
    let rig = Rig::start();
    let config = filled(&rig, TRACKING, 1..=1);
    rig.run_once(&config);
    rig.sql
        .exec(format!("DROP TABLE {T}; CREATE TABLE dbo.T ({COLUMNS})"));
    capture(&rig, "dbo.T", TRACKING);

    let stopped = rig.try_run_once(&config).expect_code(1);

    stopped.expect_log(&[T, "gap", "another table"]);
}

#[test]
fn a_renamed_column_keeps_its_rule_and_a_renamed_key_its_bytes() {
    let rig = Rig::start();
    rig.sql
        .exec("CREATE TABLE dbo.t (id int PRIMARY KEY, w varchar(50), ssn int)");
    rig.sql.exec("INSERT INTO dbo.t VALUES (1, 'v1', 7)");
    capture(&rig, T, TRACKING);
    let config = only(&rig, T, TRACKING).with("exclude_columns", vec!["ssn"]);
    rig.run_once(&config);
    let mut news = News::from_now(&rig, T);

    for (from, to) in [("id", "number"), ("w", "v"), ("ssn", "ssn_old")] {
        rig.sql
            .exec(format!("EXEC sp_rename 'dbo.t.{from}', '{to}', 'COLUMN'"));
    }
    rig.sql
        .exec("ALTER TABLE dbo.t ADD ssn int NOT NULL DEFAULT 8");
    rig.run_once(&config);

    assert_eq!(news.brief(), json!([event("r", 1, "v1")]));
    let messages = rig.messages(T);
    assert_eq!(messages[0].record.key, messages[1].record.key);
    assert_mentions(command(&rig, &config, "verify"), &["equal", "ssn_old, ssn"]);
}

#[test]
fn a_hidden_column_stays_hidden_when_its_rule_goes_with_the_tables_name() {
    let rig = Rig::start();
    let config = filled(&rig, TRACKING, 1..=1).with("exclude_columns", vec!["v"]);
    let with_pattern = |config: Config| config.table("dbo.*").with("mode", TRACKING);
    rig.run_once(&with_pattern(config));
    rig.sql.exec("EXEC sp_rename 'dbo.t.v', 'secret', 'COLUMN'");
    rename(&rig, T, "t_old");
    rig.sql.exec("CREATE TABLE dbo.t (id int PRIMARY KEY)");
    capture(&rig, T, TRACKING);
    let config = with_pattern(only(&rig, T, TRACKING).with("on_gap", "resync"));

    for _ in 0..2 {
        let run = rig.run_once(&config);
        run.expect_log(&["WARN", "dbo.t_old", "column secret stays hidden"]);
    }
    let mut news = News::from_now(&rig, "dbo.t_old");
    let old = rowtide_rig::brief(&rig.messages("dbo.t_old"));
    assert_eq!(old, json!([["r", { "id": 1 }]]));

    let config = config.table("dbo.t_old").with("mode", TRACKING);
    rig.run_once(&config.with("reveal_columns", vec!["secret"]));
    assert_eq!(news.brief(), json!([["r", { "id": 1, "secret": "v1" }]]));
}

#[test]
fn a_column_that_was_first_hidden_in_this_run_stays_hidden_in_another_topic() {
    let rig = Rig::start();
    let config = filled(&rig, TRACKING, 1..=1).with("exclude_columns", vec!["v"]);
    let mut connector = rig.run(&config.table("dbo.*").with("mode", TRACKING));
    connector.wait_caught_up(T);

    rig.sql.exec(format!(
        "EXEC sp_rename 'dbo.t.v', 'secret', 'COLUMN'; ALTER TABLE dbo.t ADD v int NULL; \
         EXEC sp_rename 'dbo.t', 't_old'; CREATE TABLE {T} ({COLUMNS})"
    ));
    capture(&rig, T, TRACKING);
    connector.wait_caught_up("dbo.t_old");

    let old = rowtide_rig::brief(&rig.messages("dbo.t_old"));
    assert_eq!(old, json!([["r", { "id": 1 }]]));
}

#[test]
fn a_hidden_column_stays_hidden_when_its_table_swaps_names_with_another() {
    let rig = Rig::start();
    create_filled(&rig, OTHER, TRACKING, 1..=1);
    let config = filled(&rig, TRACKING, 1..=1).with("exclude_columns", vec!["v"]);
    let config = config.with("on_gap", "resync").table(OTHER);
    let config = config.with("mode", TRACKING).with("on_gap", "resync");
    rig.run_once(&config);
    let mut news = News::from_now(&rig, OTHER);
    rig.sql.exec("EXEC sp_rename 'dbo.t.v', 'secret', 'COLUMN'");
    for (from, to) in [(T, "x"), (OTHER, "t"), ("dbo.x", "other")] {
        rename(&rig, from, to);
    }

    rig.run_once(&config);
    rig.sql.exec("INSERT INTO dbo.other VALUES (2, 'v2')");
    rig.run_once(&config);

    let keys = json!([["r", { "id": 1 }], ["c", { "id": 2 }]]);
    assert_eq!(news.brief(), keys);
}

#[test]
fn a_list_that_was_written_for_another_table_publishes_no_hidden_column() {
    let rig = Rig::start();
    create_filled(&rig, T, TRACKING, 1..=1);
    create_filled(&rig, OTHER, TRACKING, 1..=1);
    let entry = only(&rig, OTHER, TRACKING).with("on_gap", "resync");
    let entry = entry.with("include_columns", vec!["v"]);
    let with_pattern = |config: Config| {
        let config = config.table("dbo.*").with("mode", TRACKING);
        let config = config.with("on_gap", "resync");
        config.with("exclude_columns", vec!["v"])
    };
    let config = with_pattern(entry.clone());
    rig.run_once(&config);
    let mut news = News::from_now(&rig, OTHER);
    for (from, to) in [(T, "x"), (OTHER, "t"), ("dbo.x", "other")] {
        rename(&rig, from, to);
    }

    let run = rig.run_once(&config);
    run.expect_log(&["WARN", OTHER, "column v stays hidden", "reveal_columns"]);
    assert_eq!(news.brief(), json!([["r", { "id": 1 }]]));

    rig.run_once(&with_pattern(entry.with("reveal_columns", vec!["v"])));
    assert_eq!(news.brief(), json!([event("r", 1, "v1")]));
}

#[test]
fn a_renamed_table_keeps_only_those_rules_of_a_pattern_that_applied_to_it() {
    let rig = Rig::start();
    create_filled(&rig, T, TRACKING, 1..=1);
    create_filled(&rig, OTHER, TRACKING, 1..=1);
    let with_pattern = |config: Config| {
        let config = config.table("dbo.*").with("mode", TRACKING);
        config.with("exclude_columns", vec!["v"])
    };
    rig.run_once(&with_pattern(only(&rig, T, TRACKING)));
    let mut news = [T, OTHER].map(|table| News::from_now(&rig, table));
    for (from, to) in [(T, "b"), (OTHER, "c")] {
        rename(&rig, from, to);
        insert(&rig, &format!("dbo.{to}"), 2..=2);
    }

    let config = only(&rig, "dbo.b", TRACKING).table("dbo.c");
    let run = rig.run_once(&with_pattern(config.with("mode", TRACKING)));

    run.expect_log(&["WARN", OTHER, "column v stays hidden"]);
    assert_eq!(news[0].brief(), json!([event("c", 2, "v2")]));
    assert_eq!(news[1].brief(), json!([["c", { "id": 2 }]]));
}

#[test]
fn a_hidden_column_that_takes_an_included_name_is_published_only_by_its_own() {
    let rig = Rig::start();
    rig.sql
        .exec("CREATE TABLE dbo.t (id int PRIMARY KEY, v varchar(9), ssn varchar(9))");
    rig.sql.exec("INSERT INTO dbo.t VALUES (1, 'v1', 'secret')");
    capture(&rig, T, TRACKING);
    let config = only(&rig, T, TRACKING).with("include_columns", vec!["v"]);
    rig.run_once(&config);
    let mut news = News::from_now(&rig, T);
    rig.sql.exec("ALTER TABLE dbo.t DROP COLUMN v");
    rig.sql.exec("EXEC sp_rename 'dbo.t.ssn', 'v', 'COLUMN'");

    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "left out as ssn"]);
    assert_eq!(news.brief(), json!([]));

    rig.run_once(&config.with("include_columns", vec!["v", "ssn"]));
    assert_eq!(news.brief(), json!([event("r", 1, "secret")]));
}
