//! What waits behind DDL that is left open, and what does not.

use std::thread;

use rowtide_standin::{Options, Standin};

use crate::client::{Client, start_captured, wait_until};

/// `dbo.a`, which is tracked and captured, is being altered by the first client. `dbo.t` is not.
fn start_altering() -> (Standin, Client, Client) {
    let (server, mut owner) = start_captured(Options::default());
    owner.run(
        "CREATE TABLE a (id int PRIMARY KEY); ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON;
         ALTER TABLE a ENABLE CHANGE_TRACKING",
    );
    owner.enable("a", "");
    owner.run("BEGIN TRAN; ALTER TABLE dbo.a ADD x int");
    let other = Client::new(&server);
    (server, owner, other)
}

#[test]
fn whatever_reaches_the_table_times_out() {
    let (server, _owner, mut sql) = start_altering();
    let id =
        sql.row("SELECT source_object_id FROM cdc.change_tables WHERE capture_instance = 'dbo_a'");
    sql.run("SET LOCK_TIMEOUT 0");
    let blocked = [
        "SELECT id FROM a WITH (NOLOCK)",
        "INSERT a (id) VALUES (1)",
        "ALTER TABLE a ADD y int",
        "EXEC sys.sp_cdc_enable_table 'dbo', 'a', @role_name = NULL, @capture_instance = 'second'",
        "SELECT 1 FROM CHANGETABLE(CHANGES a, 0) AS c",
        "SELECT name FROM sys.tables",
        "SELECT name FROM sys.objects WHERE name = 't'",
        "SELECT name FROM sys.columns WHERE object_id = {id}",
        "SELECT 1 FROM sys.indexes WHERE object_id <> {id}",
        "SELECT 1 FROM (VALUES (1), ({id})) AS v(id) JOIN sys.partitions p ON p.object_id = v.id",
        "SELECT 1 FROM sys.tables t LEFT JOIN sys.columns c ON t.object_id = 1 AND c.object_id = 1",
        "SELECT OBJECT_ID('a')",
        "SELECT OBJECT_NAME(source_object_id) FROM cdc.change_tables",
        "SELECT CHANGE_TRACKING_MIN_VALID_VERSION({id})",
    ];
    for statement in blocked {
        assert_eq!(
            sql.error(&statement.replace("{id}", &id)),
            1222,
            "{statement}"
        );
    }
    assert_eq!(server.lock_waits("test").count, blocked.len() as u64);
    assert_eq!(
        sql.row("BEGIN TRY SELECT id FROM a END TRY BEGIN CATCH SELECT ERROR_NUMBER() END CATCH"),
        "1222"
    );
}

#[test]
fn other_tables_are_described_written_and_captured() {
    let (server, _owner, mut sql) = start_altering();
    sql.run("SET LOCK_TIMEOUT 0; INSERT t VALUES (1, 'v')");
    sql.capture();
    for query in [
        "SELECT COUNT(*) FROM cdc.dbo_t_CT",
        "SELECT COUNT(*) + 1 FROM cdc.dbo_a_CT",
        "SELECT COUNT(*) FROM sys.change_tracking_tables WITH (NOLOCK)",
        "SELECT COUNT(*) FROM sys.tables WHERE object_id IN (1, OBJECT_ID('t'))",
        "SELECT COUNT(*) FROM sys.index_columns k JOIN sys.indexes i ON i.object_id = k.object_id
         JOIN sys.tables t ON t.object_id = i.object_id JOIN sys.schemas s ON s.schema_id = t.schema_id
         WHERE t.object_id = OBJECT_ID('t') AND EXISTS (SELECT 1 FROM sys.columns c WHERE c.object_id = k.object_id)",
        "SELECT COUNT(OBJECT_NAME(t.object_id)) FROM cdc.change_tables c
         JOIN sys.tables t ON t.object_id = c.source_object_id WHERE c.capture_instance = 'dbo_t'",
    ] {
        assert_eq!(sql.row(query), "1", "{query}");
    }
    assert_eq!(server.lock_waits("test").count, 0);
}

#[test]
fn a_waiting_statement_sees_how_the_transaction_ended() {
    for (ending, columns) in [("COMMIT", "2"), ("ROLLBACK", "1")] {
        let (server, mut owner, mut sql) = start_altering();
        sql.run("INSERT t VALUES (1, 'v')");
        assert_eq!(owner.row("SELECT COUNT(x) FROM a"), "0");
        sql.run("INSERT t VALUES (2, 'v')");
        let query = "SELECT COUNT(*) FROM sys.columns WHERE object_id = OBJECT_ID('a')";
        let reader = thread::spawn(move || sql.row(query));
        wait_until(|| server.lock_waits("test").open.len() == 1);
        assert_eq!(server.lock_waits("test").open[0].statement, query);

        owner.run(ending);

        assert_eq!(reader.join().unwrap(), columns);
        assert_eq!(server.lock_waits("test").open, []);
        assert_eq!(owner.row("SELECT COUNT(*) FROM t"), "2");
    }
}

#[test]
fn a_wait_ends_with_an_attention_or_either_connection() {
    let (server, owner, mut sql) = start_altering();
    sql.send_until("SELECT id FROM a", || server.lock_waits("test").count == 1);
    sql.cancel();
    assert_eq!(server.lock_waits("test").open, []);

    let mut leaving = Client::new(&server);
    leaving.send_until("SELECT id FROM a", || server.lock_waits("test").count == 2);
    drop(leaving);
    wait_until(|| server.lock_waits("test").open.is_empty());

    drop(owner);
    assert_eq!(sql.error("SELECT x FROM a"), 207);
}
