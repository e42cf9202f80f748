//! Change Tracking.

use rowtide_standin::Standin;

use crate::client::{Client, reader, start};

const VERSIONS: &str = "SELECT CHANGE_TRACKING_CURRENT_VERSION(), CHANGE_TRACKING_MIN_VALID_VERSION(object_id), begin_version FROM sys.change_tracking_tables";

/// Version 1 inserts the keys 1 to 3.
fn start_tracked() -> (Standin, Client) {
    let (server, mut sql) = start();
    sql.run("CREATE TABLE t (id int PRIMARY KEY, a int, b int)");
    sql.run("ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON (CHANGE_RETENTION = 2 DAYS, AUTO_CLEANUP = ON)");
    sql.run("ALTER TABLE t ENABLE CHANGE_TRACKING WITH (TRACK_COLUMNS_UPDATED = ON)");
    sql.run("INSERT t (id) VALUES (1), (2), (3)");
    (server, sql)
}

fn changes(after: &str) -> String {
    format!(
        "SELECT id, SYS_CHANGE_OPERATION, SYS_CHANGE_VERSION, SYS_CHANGE_CREATION_VERSION FROM CHANGETABLE(CHANGES dbo.t, {after}) AS c ORDER BY id"
    )
}

#[test]
fn each_key_shows_once_with_its_last_version() {
    let (_server, mut sql) = start_tracked();

    sql.run("BEGIN TRAN; INSERT t (id) VALUES (4), (5); DELETE t WHERE id = 2; COMMIT");
    sql.run(
        "UPDATE t SET a = 1 WHERE id IN (1, 4); DELETE t WHERE id = 5; INSERT t (id) VALUES (2)",
    );

    assert_eq!(
        sql.rows(&changes("1")),
        ["1|U|3|NULL", "2|U|5|5", "4|I|3|2", "5|D|4|2"]
    );
    assert_eq!(sql.rows(&changes("NULL")).len(), 5);
    assert!(sql.rows(&changes("99")).is_empty());
    assert_eq!(
        sql.row("SELECT SYS_CHANGE_COLUMNS FROM CHANGETABLE(CHANGES t, 1) AS c WHERE id = 1"),
        "0x0000000002000000"
    );
}

#[test]
fn misuse_is_refused() {
    let (_server, mut sql) = start_tracked();
    sql.run("CREATE TABLE heap (id int)");

    assert_eq!(sql.error("SELECT * FROM CHANGETABLE(CHANGES t, 0)"), 22104);
    assert_eq!(
        sql.error("SELECT * FROM CHANGETABLE(CHANGES heap, 0) AS c"),
        22105
    );
    assert_eq!(sql.error(&changes("1 + 1")), 102);
    assert_eq!(sql.error("ALTER TABLE heap ENABLE CHANGE_TRACKING"), 4997);
    assert_eq!(
        sql.error("ALTER DATABASE CURRENT SET CHANGE_TRACKING = OFF"),
        22115
    );
}

#[test]
fn cleanup_and_truncate_remove_changes_without_an_error() {
    let (server, mut sql) = start_tracked();
    assert_eq!(sql.row(VERSIONS), "1|0|0");

    server.expire_change_tracking("rowtide").unwrap();
    assert_eq!(sql.row(VERSIONS), "1|1|0");
    assert!(sql.rows(&changes("0")).is_empty());

    sql.run("DELETE t WHERE id = 1; TRUNCATE TABLE t");
    assert_eq!(sql.row(VERSIONS), "2|2|2");
    assert!(sql.rows(&changes("1")).is_empty());
}

#[test]
fn a_snapshot_transaction_keeps_its_version_and_its_changes() {
    let (server, mut sql) = start_tracked();
    let mut reader = Client::new(&server);
    sql.run("ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON");
    reader.run("SET TRANSACTION ISOLATION LEVEL SNAPSHOT; BEGIN TRANSACTION");
    assert_eq!(reader.row(VERSIONS), "1|0|0");

    sql.run("DELETE t");
    server.expire_change_tracking("rowtide").unwrap();

    assert_eq!(reader.row(VERSIONS), "1|0|0");
    assert_eq!(reader.rows(&changes("0")).len(), 3);
    sql.run("TRUNCATE TABLE t");
    assert_eq!(reader.error(&changes("0")), 3961);
    assert_eq!(reader.row("SELECT @@TRANCOUNT"), "0");
}

#[test]
fn a_truncate_with_no_version_since_the_last_leaves_no_trace() {
    let (_server, mut sql) = start_tracked();
    sql.run("ALTER TABLE t DISABLE CHANGE_TRACKING; ALTER TABLE t ENABLE CHANGE_TRACKING");
    assert_eq!(sql.row(VERSIONS), "1|1|1");

    sql.run("TRUNCATE TABLE t");

    assert_eq!(sql.row(VERSIONS), "1|1|1");
}

#[test]
fn a_small_login_sees_a_commit_only_after_a_checkpoint() {
    let (server, mut sql) = start_tracked();
    let mut reader = reader(&server, &mut sql);
    let commits =
        "SELECT commit_ts FROM sys.dm_tran_commit_table WHERE commit_time IS NOT NULL ORDER BY 1";
    assert!(reader.rows(commits).is_empty());

    sql.run("CHECKPOINT; DELETE t");

    assert_eq!(reader.rows(commits), ["1"]);
    assert_eq!(sql.rows(commits), ["1", "2"]);
    server.expire_change_tracking("rowtide").unwrap();
    assert!(sql.rows(commits).is_empty());
}
