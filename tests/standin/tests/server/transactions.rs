//! Transactions and isolation.

use std::thread;
use std::time::Duration;

use rowtide_standin::Options;

use crate::client::{Client, net, start, start_captured, wait_until};

const COUNT: &str = "SELECT COUNT(*) FROM t";

#[test]
fn others_see_a_transaction_only_once_it_commits() {
    let (server, mut sql) = start();
    let mut other = Client::new(&server);
    sql.run("CREATE TABLE t (id int PRIMARY KEY)");

    sql.run("BEGIN TRAN; BEGIN TRAN; INSERT t VALUES (1); COMMIT");
    assert_eq!(sql.error("INSERT t VALUES (2), (1)"), 2627);
    assert_eq!(other.row(COUNT), "0");
    assert_eq!(other.error("SET LOCK_TIMEOUT 0; INSERT t VALUES (1)"), 1222);

    sql.run("COMMIT");
    assert_eq!(other.row(COUNT), "1");
    assert_eq!(sql.error("COMMIT"), 3902);
}

#[test]
fn a_rollback_undoes_ddl_and_temporary_tables() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE #kept (n int)");

    sql.run(
        "BEGIN TRAN; INSERT #kept VALUES (1); CREATE TABLE t (id int); CREATE TABLE #gone (n int)",
    );
    assert_eq!(sql.row("SELECT COUNT(*) FROM sys.tables"), "1");
    sql.run("ROLLBACK");

    assert_eq!(sql.row("SELECT COUNT(*) FROM sys.tables"), "0");
    assert_eq!(sql.row("SELECT COUNT(*) FROM #kept"), "0");
    assert_eq!(sql.error("SELECT * FROM #gone"), 208);
}

#[test]
fn xact_abort_makes_any_error_end_the_transaction() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE t (id int PRIMARY KEY); SET XACT_ABORT ON");
    let failing = "BEGIN TRAN; INSERT t VALUES (1); INSERT t VALUES (1); COMMIT";

    assert_eq!(sql.error(failing), 2627);
    assert_eq!(
        sql.row(&format!(
            "BEGIN TRY {failing} END TRY BEGIN CATCH SELECT XACT_STATE(); ROLLBACK END CATCH"
        )),
        "-1"
    );

    assert_eq!(sql.row("SELECT COUNT(*), @@TRANCOUNT FROM t"), "0|0");
}

#[test]
fn snapshot_isolation_must_be_allowed_and_come_first() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE t (id int)");
    let snapshot = format!("SET TRANSACTION ISOLATION LEVEL SNAPSHOT; {COUNT}");
    assert_eq!(sql.error(&snapshot), 3952);

    sql.run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON");

    assert_eq!(sql.error(&format!("BEGIN TRAN; {COUNT}; {snapshot}")), 3951);
    assert_eq!(sql.row(&snapshot), "0");
}

#[test]
fn a_killed_connection_rolls_back() {
    let (server, mut sql) = start();
    sql.run("CREATE TABLE t (id int); SET IMPLICIT_TRANSACTIONS ON; INSERT t VALUES (1)");

    server.kill_connections();

    assert!(sql.partial("COMMIT").1.is_err());
    assert_eq!(
        Client::new(&server).row(&format!("INSERT t VALUES (2); {COUNT}")),
        "1"
    );
}

#[test]
fn the_maximum_lsn_never_shows_part_of_a_transaction() {
    let (server, mut sql) = start_captured(Options {
        capture_interval: Duration::from_millis(1),
        ..Options::default()
    });
    sql.run("EXEC sys.sp_cdc_start_job");
    let pairs = |first: u32| {
        format!(
            "DECLARE @id int = {first}; WHILE @id < {first} + 200 BEGIN
                BEGIN TRAN; INSERT t (id) VALUES (@id); INSERT t (id) VALUES (@id + 1); COMMIT;
                SET @id += 2
            END"
        )
    };

    thread::scope(|scope| {
        for first in [0, 200, 400] {
            let mut writer = Client::new(&server);
            scope.spawn(move || writer.run(&pairs(first)));
        }
        wait_until(|| {
            let captured = sql.count(&format!("SELECT id FROM {}", net("all")));
            assert_eq!(captured % 2, 0);
            captured == 600
        });
    });
}

#[test]
fn an_update_lock_keeps_writers_out() {
    let (server, mut sql) = start();
    let mut other = Client::new(&server);
    let insert = "SET LOCK_TIMEOUT 0; INSERT t VALUES (1)";
    sql.run("CREATE TABLE t (id int)");

    sql.run("BEGIN TRAN; SELECT TOP (1) id FROM t WITH (UPDLOCK, HOLDLOCK) ORDER BY id DESC");
    assert_eq!(other.error(insert), 1222);

    sql.run("COMMIT");
    other.run(insert);
}
