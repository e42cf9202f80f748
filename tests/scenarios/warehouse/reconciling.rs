//! Rows that the topic lacks, topics that lack rows, and targets that have lost some.

use serde_json::json;

use super::site::{Site, entry, keys};
use crate::support::{
    COLUMNS, OTHER, T, TRACKING, assert_mentions, command, filled, insert, loaded,
};

on_both!(
    a_first_load_retires_what_the_source_lacks_and_writes_only_what_differs;
    a_first_reconcile_that_would_lose_rows_stops_until_it_is_asked_for,
    an_incomplete_topic_fills_no_target_until_a_resync,
    a_dimension_that_is_seeded_again_or_restored_is_loaded_again,
    an_incomplete_topic_cannot_restore_a_dimension,
    a_table_that_the_connector_has_stopped_fails_the_run,
    a_running_loader_reconciles_after_each_resync,
    a_forced_reconcile_mends_rows_and_adds_a_lost_column_back,
    a_key_with_several_rows_is_refused,
    the_guard_counts_the_targets_rows_and_a_repair_does_not_lift_it,
    an_old_delete_spares_a_kept_row_and_counts_for_the_guard,
    an_old_delete_does_not_retire_a_live_key_that_is_stored_alike,
    events_from_before_a_skip_do_not_replace_another_tools_rows,
);

const ROWS: &str = "SELECT id, v, active FROM dw.dimension ORDER BY id";

fn a_first_load_retires_what_the_source_lacks_and_writes_only_what_differs(site: &Site) {
    let connector = loaded(&site.rig, "all", 1..=4);
    site.publish(
        &connector,
        "UPDATE dbo.t SET v = 'x' WHERE id = 1; UPDATE dbo.t SET v = 'v1' WHERE id = 1",
    );
    let (identity, time) = site.either(
        ("GENERATED ALWAYS AS IDENTITY", "timestamp"),
        ("IDENTITY", "datetime2"),
    );
    site.exec("CREATE SCHEMA dw");
    site.exec(&format!(
        "CREATE TABLE dw.dimension (sk int {identity}, id int UNIQUE, v varchar(50), \
         updated_at {time} DEFAULT '2000-01-01')"
    ));
    for row in [
        "-1, 'unknown'",
        "1, 'v1'",
        "2, 'old'",
        "3, 'v3'",
        "9, 'gone'",
    ] {
        site.exec(&format!("INSERT INTO dw.dimension (id, v) VALUES ({row})"));
    }
    let loader = site.loader([keys(
        entry(T, "dw.dimension", "dimension"),
        "keep_where = 'id < 0 -- unknown'",
    )]);

    site.load(&loader);

    assert_eq!(
        site.grid(
            "SELECT id, v, active FROM dw.dimension WHERE updated_at > '2001-01-01' ORDER BY id"
        ),
        json!([[2, "v2", true], [4, "v4", true], [9, "gone", false]])
    );
    assert_eq!(
        site.grid("SELECT sk, id FROM dw.dimension WHERE active = '1' AND id <> 4 ORDER BY id"),
        json!([[1, -1], [2, 1], [3, 2], [4, 3]])
    );
}

fn a_first_reconcile_that_would_lose_rows_stops_until_it_is_asked_for(site: &Site) {
    loaded(&site.rig, "net", 1..=2);
    site.exec("CREATE SCHEMA dw");
    for (table, rows) in [
        ("mirror", "(7, 'a')"),
        ("dimension", "(7, 'a'), (8, 'a'), (9, 'a')"),
    ] {
        site.exec(&format!("CREATE TABLE dw.{table} ({COLUMNS})"));
        site.exec(&format!("INSERT INTO dw.{table} VALUES (1, 'old'), {rows}"));
    }
    let loader = site.loader_of_t(&["mirror", "dimension"]);

    for _ in 0..2 {
        let run = site.try_load(&loader).expect_code(1);
        run.expect_log(&["dw.mirror", "would delete 1 of 2 rows", "load --reconcile"]);
        run.expect_log(&["dw.dimension", "would retire 3 of 4 rows", "keep_where"]);
    }
    assert_eq!(
        site.grid("SELECT * FROM dw.dimension WHERE id = 1"),
        json!([[1, "old"]])
    );
    assert_eq!(site.count("dw.mirror"), 2);

    command(&site.rig, &loader, "load --reconcile");
    site.assert_mirrored();
    assert_eq!(site.count("dw.dimension WHERE active = '0'"), 3);
}

fn an_incomplete_topic_fills_no_target_until_a_resync(site: &Site) {
    let connector = filled(&site.rig, "net", 1..=3).with("initial_load", false);
    site.rig.run_once(&connector);
    site.publish(&connector, "UPDATE dbo.t SET v = 'new' WHERE id = 1");
    let loader = site.loader_of_t(&["mirror", "staging"]);

    let checked = site.rig.exec(&loader, &["check"]).expect_code(1).stdout;
    assert_mentions(
        checked,
        &["error    dw.mirror: it is empty", "rowtide resync"],
    );
    for line in [&["load", "--once"][..], &["load", "--reconcile"]] {
        let run = site.rig.exec(&loader, line).expect_code(1);
        run.expect_log(&["dw.mirror", "not the whole table", "rowtide resync"]);
    }
    assert!(!site.accepts("SELECT * FROM dw.mirror"));
    assert_eq!(site.count("dw.staging"), 1);

    site.resync(&connector);
    site.load(&loader);
    site.assert_mirrored();
}

fn a_dimension_that_is_seeded_again_or_restored_is_loaded_again(site: &Site) {
    let (connector, loader) = (
        loaded(&site.rig, "net", 1..=3),
        site.loader_of_t(&["dimension"]),
    );
    site.load(&loader);
    site.publish(&connector, "UPDATE dbo.t SET v = 'new' WHERE id = 2");
    site.load(&loader);
    // A resync writes nothing, and must not make an older copy look current.
    site.resync(&connector);
    site.load(&loader);
    let whole = site.grid(ROWS);
    let refill = |rows: &str| {
        site.exec(&format!(
            "TRUNCATE TABLE dw.dimension; INSERT INTO dw.dimension (id, v) VALUES {rows}"
        ));
        site.load(&loader);
    };

    refill("(1, 'v1'), (2, 'v2'), (3, 'v3')");
    assert_eq!(site.grid(ROWS), whole);

    refill("(-1, 'unknown')");
    assert_eq!(
        site.grid(&ROWS.replace("ORDER", "WHERE id > 0 ORDER")),
        whole
    );
}

fn an_incomplete_topic_cannot_restore_a_dimension(site: &Site) {
    let connector = filled(&site.rig, "net", 1..=3).with("initial_load", false);
    site.rig.run_once(&connector);
    site.exec("CREATE SCHEMA dw");
    site.exec(&format!("CREATE TABLE dw.dimension ({COLUMNS})"));
    site.exec("INSERT INTO dw.dimension VALUES (1, 'v1'), (2, 'v2'), (3, 'v3')");
    let loader = site.loader_of_t(&["dimension"]);
    site.publish(&connector, "UPDATE dbo.t SET v = 'new' WHERE id = 1");
    site.load(&loader);
    let whole = json!([[1, "new", true], [2, "v2", true], [3, "v3", true]]);
    assert_eq!(site.grid(ROWS), whole);
    let forced = site
        .rig
        .exec(&loader, &["load", "--reconcile"])
        .expect_code(1);
    forced.expect_log(&["dw.dimension", "keeps 2 rows", "rowtide resync"]);
    assert_eq!(site.grid(ROWS), whole);

    site.exec("TRUNCATE TABLE dw.dimension; INSERT INTO dw.dimension (id) VALUES (-1)");

    for _ in 0..2 {
        let run = site.try_load(&loader).expect_code(1);
        run.expect_log(&["dw.dimension", "has lost rows", "rowtide resync"]);
    }
    site.resync(&connector);
    let run = site.try_load(&loader).expect_code(1);
    run.expect_log(&["would retire 1 of 1 rows", "keep_where"]);
    site.load(&site.loader([keys(
        entry(T, "dw.dimension", "dimension"),
        "keep_where = 'id < 0'",
    )]));
    assert_eq!(
        site.grid(&ROWS.replace("ORDER", "WHERE id > 0 ORDER")),
        whole
    );
}

fn a_table_that_the_connector_has_stopped_fails_the_run(site: &Site) {
    let (connector, loader) = (
        loaded(&site.rig, "net", 1..=3),
        site.loader_of_t(&["mirror"]),
    );
    site.rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
    site.lose_changes(T, "net");
    site.rig.try_run_once(&connector).expect_code(1);

    let run = site.try_load(&loader).expect_code(1);

    run.expect_log(&[
        "dw.mirror",
        "the connector has stopped dbo.t",
        "rowtide resync",
    ]);
    assert_eq!(site.runs("mirror"), json!([["failed", 3, 3]]));
    site.resync(&connector);
    site.load(&loader);
    site.assert_mirrored();
}

fn a_running_loader_reconciles_after_each_resync(site: &Site) {
    let connector = loaded(&site.rig, TRACKING, 1..=3);
    let mut loader = site.follow(&site.loader_of_t(&["mirror"]), &["dw.mirror"]);
    loader.wait_until("the rows", || site.count("dw.mirror") == 3);

    for id in [0, -1] {
        site.exec(&format!("INSERT INTO dw.mirror VALUES ({id}, 'stray')"));
        site.resync(&connector);
        loader.wait_until("the stray row to go", || site.count("dw.mirror") == 3);
    }

    loader.wait_until("every event", || site.runs("mirror")[0][1] == 9);
    loader.stop();
    site.assert_mirrored();
    assert_eq!(site.runs("mirror"), json!([["done", 9, 5]]));
}

fn a_forced_reconcile_mends_rows_and_adds_a_lost_column_back(site: &Site) {
    let (connector, loader) = (
        loaded(&site.rig, "all", 1..=5),
        site.loader_of_t(&["dimension", "mirror"]),
    );
    site.publish(&connector, "DELETE FROM dbo.t WHERE id = 4");
    site.load(&loader);
    let whole = site.grid(ROWS);
    site.exec(
        "DELETE FROM dw.dimension WHERE id = 1; UPDATE dw.dimension SET v = 'V2' WHERE id = 2; \
         UPDATE dw.dimension SET active = '1' WHERE id = 4; ALTER TABLE dw.mirror DROP COLUMN v",
    );

    command(
        &site.rig,
        &loader.set("warehouse.batch_bytes", 1),
        "load --once --reconcile",
    );

    assert_eq!(site.grid(ROWS), whole);
    assert_eq!(site.runs("dimension")[1], json!(["done", 0, 3]));
    site.assert_mirrored();
}

fn a_key_with_several_rows_is_refused(site: &Site) {
    loaded(&site.rig, "net", 1..=2);
    site.exec("CREATE TABLE versions (id int, v varchar(50), active smallint)");
    site.exec("INSERT INTO versions VALUES (1, 'old', 0), (1, 'v1', 1)");

    let run = site.try_load(&site.loader([entry(T, "versions", "dimension")]));

    run.expect_code(1)
        .expect_log(&["versions", "several rows for key (id = \"1\")", "history"]);
    assert_eq!(site.count("versions WHERE active = 1"), 1);
}

#[test]
#[ignore = "runs in the full tier: run `cargo xtask test`"]
fn check_names_a_target_that_nothing_feeds() {
    let site = Site::sqlserver();
    site.rig.sql.create_captured(OTHER, COLUMNS);
    site.rig
        .run_once(&loaded(&site.rig, "net", 1..=1).table(OTHER));
    let entries = || {
        [
            entry(T, "dw.t", "mirror"),
            entry(OTHER, "dw.other", "mirror"),
        ]
    };
    let check = |config| site.rig.exec(&config, &["check"]);
    assert!(
        !check(site.loader(entries()))
            .expect_code(0)
            .stdout
            .contains("feed")
    );

    let without_t = site.with_warehouse(site.rig.config().table(OTHER), entries());
    insert(&site.rig, OTHER, 1..=1);
    site.rig.run_once(&without_t);

    site.load(&without_t)
        .expect_log(&["dw.t", "nothing feeds it"]);
    let checked = check(without_t).expect_code(1).stdout;
    assert_mentions(
        checked,
        &["error    dw.t: nothing feeds it", "ok       dw.other"],
    );
    let checked = check(site.loader(entries())).expect_code(0).stdout;
    assert_mentions(&checked, &["warning  dw.t: nothing seems to feed it"]);
    assert_eq!(checked.matches("feed").count(), 1);
}

mod standin {
    use rowtide_rig::standin::{Action, Fault, Trigger};

    use super::*;

    #[test]
    #[ignore = "runs in the full tier: run `cargo xtask test`"]
    fn a_reconcile_that_is_killed_is_finished_by_the_next_run() {
        let site = Site::sqlserver();
        loaded(&site.rig, "net", 1..=20);
        let loader = site.loader_of_t(&["mirror"]);
        site.load(&loader);
        site.exec("UPDATE dw.mirror SET v = 'wrong' WHERE id IN (3, 4); INSERT INTO dw.mirror VALUES (0, 'a')");
        let held = site.standin().inject(Fault {
            on: Trigger::Write {
                object: "dw.mirror".into(),
                application: Some(rowtide_rig::APPLICATION.into()),
            },
            after_rows: None,
            action: Action::Hold,
            times: 1,
        });
        let mut forced = site.rig.spawn(&loader, &["load", "--reconcile"]);
        forced.wait_until("its first write", || held.hits() == 1);

        forced.kill();
        held.release();
        site.load(&loader);

        site.assert_mirrored();
    }
}

fn the_guard_counts_the_targets_rows_and_a_repair_does_not_lift_it(site: &Site) {
    let connector = filled(&site.rig, "net", 1..=9).with("initial_load", false);
    site.rig.run_once(&connector);
    site.exec("CREATE SCHEMA dw");
    site.exec(&format!("CREATE TABLE dw.dimension ({COLUMNS})"));
    site.exec("INSERT INTO dw.dimension VALUES (101, 'v1'), (102, 'v2')");
    site.exec(&format!("CREATE TABLE dw.mirror ({COLUMNS})"));
    site.exec("INSERT INTO dw.mirror VALUES (101, 'v1')");
    let [dimension, mirror] = ["dimension", "mirror"].map(|way| site.loader_of_t(&[way]));
    site.load(&mirror);
    site.resync(&connector);

    let run = site.try_load(&dimension).expect_code(1);
    run.expect_log(&["would retire 2 of 2 rows"]);

    site.try_load(&mirror).expect_code(1);
    let repair = ["verify", "--warehouse", "--repair"];
    site.rig.exec(&mirror, &repair).expect_code(1);
    assert_eq!(site.count("dw.rowtide_repairs"), 1);
    let run = site.try_load(&mirror).expect_code(1);
    run.expect_log(&["would delete 1 of 10 rows"]);
}

fn an_old_delete_spares_a_kept_row_and_counts_for_the_guard(site: &Site) {
    let connector = loaded(&site.rig, "net", 1..=3);
    site.publish(&connector, "DELETE FROM dbo.t WHERE id < 3");
    site.exec("CREATE SCHEMA dw");
    let ways = ["mirror", "dimension"];
    for way in ways {
        site.exec(&format!("CREATE TABLE dw.{way} ({COLUMNS}, n int)"));
        site.exec(&format!(
            "INSERT INTO dw.{way} VALUES (1, 'v1', 1), (2, 'v2', 1), (3, 'v3', 0)"
        ));
    }
    let run = site.try_load(&site.loader_of_t(&ways)).expect_code(1);
    run.expect_log(&["would delete 2 of 3 rows"]);
    run.expect_log(&["would retire 2 of 3 rows"]);

    let keeping = |condition: &str| {
        let key = format!("keep_where = '{condition}'");
        site.loader(ways.map(|way| keys(entry(T, &format!("dw.{way}"), way), &key)))
    };
    let run = site.try_load(&keeping("nothing = 1")).expect_code(1);
    run.expect_log(&["dw.mirror", "keep_where"]);
    site.load(&keeping("n = 1"));

    assert_eq!(site.count("dw.mirror"), 3);
    assert_eq!(site.count("dw.dimension WHERE active = '1'"), 3);
}

fn an_old_delete_does_not_retire_a_live_key_that_is_stored_alike(site: &Site) {
    let connector = site.source_with("id varchar(10) PRIMARY KEY, v varchar(50)");
    site.exec("CREATE SCHEMA dw");
    site.exec("CREATE TABLE dw.mirror (id char(10) PRIMARY KEY, v varchar(50))");
    let loader = site.loader_of_t(&["mirror"]);
    for change in [
        "INSERT INTO dbo.t VALUES ('abc ', 'old')",
        "DELETE FROM dbo.t",
        "INSERT INTO dbo.t VALUES ('abc', 'new')",
    ] {
        site.publish(&connector, change);
        site.load(&loader);
    }

    site.resync(&connector);
    site.load(&loader);

    assert_eq!(site.grid("SELECT v FROM dw.mirror"), json!([["new"]]));
}

fn events_from_before_a_skip_do_not_replace_another_tools_rows(site: &Site) {
    let connector = loaded(&site.rig, "net", 1..=3);
    site.rig
        .sql
        .exec("UPDATE dbo.t SET v = 'new' WHERE id = 1; DELETE FROM dbo.t WHERE id = 2");
    site.rig.sql.wait_for_capture();
    command(&site.rig, &connector, "state set dbo.t --latest --apply");
    site.rig.run_once(&connector);
    site.exec("CREATE SCHEMA dw");
    site.exec(&format!("CREATE TABLE dw.mirror ({COLUMNS})"));
    site.exec("INSERT INTO dw.mirror VALUES (1, 'new'), (3, 'v3')");
    let loader = site.loader_of_t(&["mirror"]);

    let checked = site.rig.exec(&loader, &["check"]).expect_code(1).stdout;
    assert_mentions(checked, &["dw.mirror: its rows may be newer"]);
    let run = site.try_load(&loader).expect_code(1);
    run.expect_log(&["dw.mirror", "were skipped", "rowtide resync"]);
    site.assert_mirrored();

    site.resync(&connector);
    site.load(&loader);
    site.assert_mirrored();
}
