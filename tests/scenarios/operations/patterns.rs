//! The tables that a pattern matches and does not publish.

use rowtide_rig::Rig;
use rowtide_rig::sql::Sql;

use super::enable::as_admin;
use super::{expect_line, status};
use crate::support::{COLUMNS, Http, OTHER, T, create, insert};

fn drop_table(rig: &Rig, table: &str) {
    rig.sql.disable_capture(table);
    rig.sql.exec(format!("DROP TABLE {table}"));
}

#[test]
fn a_dropped_table_is_left_out_once_it_is_reset_and_taken_up_if_it_returns() {
    let rig = Rig::start();
    create(&rig, &[T, OTHER]);
    insert(&rig, T, 1..=1);
    let config = rig.config().table("dbo.*");
    rig.run_once(&config);
    let (mut connector, http) = Http::run(&rig, &config);
    http.wait_ready(&mut connector);
    drop_table(&rig, T);
    rig.sql.wait_for_capture();
    http.wait_unready(&mut connector, &["dbo.t is stopped"]);

    rig.exec(&config, &["state", "reset", T, "--apply"])
        .expect_code(0);

    http.wait_ready(&mut connector);
    assert_eq!(http.metric("table_phase", &[T]), None);
    assert_eq!(
        status(&rig, &config, 0)["tables"].as_array().unwrap().len(),
        1
    );

    rig.sql.create_captured(T, COLUMNS);
    insert(&rig, T, 2..=2);
    connector.wait_caught_up(T);
    http.wait_ready(&mut connector);
    connector.stop();
    rig.assert_replays(T);
}

#[test]
fn a_reset_of_a_dropped_table_counts_before_the_next_run_has_seen_it() {
    let rig = Rig::start();
    create(&rig, &[T, OTHER]);
    let config = rig.config().table("dbo.*");
    rig.run_once(&config);
    drop_table(&rig, T);
    status(&rig, &config, 1);

    rig.exec(&config, &["state", "reset", T, "--apply"])
        .expect_code(0);

    status(&rig, &config, 0);
    rig.run_once(&config);
}

#[test]
fn a_table_that_enable_refuses_is_named_to_a_login_with_the_least_rights() {
    let rig = Rig::start();
    create(&rig, &[T]);
    rig.sql.exec("CREATE TABLE dbo.heap (v int)");
    let login = rig.server.create_login("reader");
    let config = rig.config().login(&login).table("dbo.*");
    as_admin(&rig, &config, &["--apply"])
        .expect_code(1)
        .expect_log(&["dbo.heap", "primary key"]);

    let checked = rig.exec(&config, &["check"]).expect_code(0);
    let run = rig.run_once(&config);
    let shown = rig.exec(&config, &["status"]).expect_code(0);

    expect_line(&checked, &["warning", "dbo.heap", "primary key"]);
    expect_line(&checked, &["warning", "dbo.*", "not published", "dbo.heap"]);
    run.expect_log(&["WARN", "dbo.*", "not published", "dbo.heap"]);
    expect_line(&shown, &["warning", "dbo.*", "not published", "dbo.heap"]);
    assert_eq!(as_admin(&rig, &config, &[]).stdout, "");
    assert!(
        Sql::connect(&login)
            .try_exec("SELECT v FROM dbo.heap")
            .is_err()
    );
}

#[test]
fn a_pattern_without_a_schema_is_said_to_mean_dbo() {
    let rig = Rig::start();
    rig.sql.exec("CREATE SCHEMA sales");
    create(&rig, &[T, "sales.orders"]);
    let config = rig.config().table("*");

    let checked = rig.exec(&config, &["check"]).expect_code(0);
    let run = rig.run_once(&config);

    expect_line(&checked, &["warning", "schema dbo", "*.*", "sales.orders"]);
    run.expect_log(&["WARN", "schema dbo", "*.*", "sales.orders"]);
    assert_eq!(rig.kafka.partitions(&rig.topic("sales.orders")), 0);
    let plain = rig
        .exec(&rig.config().table("dbo.*"), &["check"])
        .expect_code(0);
    assert!(!plain.stdout.contains("sales.orders"), "{plain}");
}
