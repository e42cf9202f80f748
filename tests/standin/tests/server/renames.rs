//! New names for tables and columns, which keep their ids.

use rowtide_standin::Options;

use crate::client::{TRACK, reader, start, start_captured};

#[test]
fn a_table_keeps_its_feeds_under_any_name() {
    let (_server, mut sql) = start_captured(Options::default());
    sql.run(TRACK);
    sql.run("CREATE SCHEMA s");
    let id = sql.row("SELECT OBJECT_ID('t')");
    let date = format!("SELECT modify_date FROM sys.tables WHERE object_id = {id}");

    for (statement, name) in [
        ("EXEC sp_rename 'dbo.t', 'T'", "dbo.T"),
        ("EXEC sp_rename 'dbo.T', 'u'", "dbo.u"),
        ("ALTER SCHEMA s TRANSFER dbo.u", "s.u"),
    ] {
        let before = sql.row(&date);
        sql.run(statement);
        assert_ne!(sql.row(&date), before);
        assert_eq!(
            sql.row(&format!(
                "SELECT OBJECT_SCHEMA_NAME({id}) + '.' + OBJECT_NAME({id})"
            )),
            name
        );
    }
    sql.run("INSERT s.u VALUES (1, 'a')");
    sql.capture();

    assert_eq!(
        sql.row("SELECT id FROM CHANGETABLE(CHANGES s.u, 0) AS c"),
        "1"
    );
    assert_eq!(sql.row("SELECT id FROM cdc.dbo_t_CT"), "1");
}

#[test]
fn a_transfer_drops_what_was_granted_on_the_table() {
    let (server, mut sql) = start();
    let mut reader = reader(&server, &mut sql);
    sql.run("CREATE SCHEMA s");

    sql.run("CREATE TABLE t (id int); GRANT SELECT ON t TO reader; ALTER SCHEMA s TRANSFER t");

    assert_eq!(reader.error("SELECT * FROM s.t"), 229);
}

#[test]
fn a_tracked_column_keeps_its_id() {
    let (_server, mut sql) = start();
    sql.run(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, v int); {TRACK}; INSERT t VALUES (7, 8)"
    ));

    sql.run("EXEC sp_rename 't.id', 'k', 'COLUMN'; EXEC sp_rename 't.v', 'V', 'COLUMN'");

    assert_eq!(
        sql.rows("SELECT name, column_id FROM sys.columns ORDER BY 2"),
        ["k|1", "V|2"]
    );
    assert_eq!(sql.row("SELECT k FROM CHANGETABLE(CHANGES t, 0) AS c"), "7");
}
