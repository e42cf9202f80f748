//! DDL, above all on captured tables.

use rowtide_standin::Options;

use crate::client::{start, start_captured};

#[test]
fn the_catalog_describes_columns_and_keys() {
    let (_server, mut sql) = start();
    sql.run("CREATE TYPE code FROM nchar(3) NOT NULL");
    sql.run("CREATE TABLE t (a code, b decimal(9, 2), c varchar(max), r rowversion, PRIMARY KEY (b, a))");

    let columns = sql.rows(
        "SELECT c.name, TYPE_NAME(c.user_type_id), c.max_length, c.is_nullable, k.key_ordinal
         FROM sys.columns AS c LEFT JOIN sys.index_columns AS k
         ON k.object_id = c.object_id AND k.column_id = c.column_id
         WHERE c.object_id = OBJECT_ID('dbo.t') ORDER BY c.column_id",
    );

    assert_eq!(
        columns,
        [
            "a|code|6|0|2",
            "b|decimal|5|0|1",
            "c|varchar|-1|1|NULL",
            "r|timestamp|8|0|NULL"
        ]
    );
    assert_eq!(
        sql.row("SELECT type, type_desc FROM sys.tables"),
        "U |USER_TABLE"
    );
}

#[test]
fn an_added_column_fills_old_rows_and_is_not_captured() {
    let (_server, mut sql) = start_captured(Options::default());
    sql.run("INSERT t VALUES (1, 'a')");
    assert_eq!(sql.error("ALTER TABLE t ADD c int NOT NULL"), 4901);

    sql.run("ALTER TABLE t ADD c int NOT NULL DEFAULT 5, d int DEFAULT 6");
    assert_eq!(sql.row("SELECT c, d FROM t"), "5|NULL");
    sql.run("UPDATE t SET c = 8");

    assert!(sql.rows("SELECT * FROM cdc.ddl_history").is_empty());
    sql.capture();
    assert_eq!(sql.row("SELECT COUNT(*) FROM cdc.dbo_t_CT"), "1");
    assert_eq!(
        sql.row("SELECT ddl_command FROM cdc.ddl_history"),
        "ALTER TABLE t ADD c int NOT NULL DEFAULT 5, d int DEFAULT 6"
    );
}

#[test]
fn a_dropped_column_stays_in_its_instance_even_if_its_name_returns() {
    let (_server, mut sql) = start_captured(Options::default());

    sql.run("ALTER TABLE t DROP COLUMN v; ALTER TABLE t ADD v varchar(50)");
    sql.run("INSERT t VALUES (1, 'a')");
    sql.capture();

    assert_eq!(sql.row("SELECT id, v FROM cdc.dbo_t_CT"), "1|NULL");
    assert_eq!(
        sql.row("SELECT COLUMNPROPERTY(OBJECT_ID('t'), 'v', 'ColumnId')"),
        "3"
    );
}

#[test]
fn retyping_a_column_converts_its_existing_changes() {
    let (_server, mut sql) = start_captured(Options::default());
    sql.run("INSERT t VALUES (1, '1.5')");

    sql.run("ALTER TABLE t ALTER COLUMN v decimal(5, 2)");
    sql.capture();

    assert_eq!(
        sql.rows("SELECT v FROM t UNION ALL SELECT v FROM cdc.dbo_t_CT"),
        ["150e-2"; 2]
    );
    assert_eq!(
        sql.row("SELECT required_column_update FROM cdc.ddl_history"),
        "1"
    );
}

#[test]
fn capture_forbids_some_changes() {
    let (_server, mut sql) = start_captured(Options::default());

    assert_eq!(sql.error("TRUNCATE TABLE t"), 4711);
    assert_eq!(sql.error("EXEC sp_rename 't.v', 'w', 'COLUMN'"), 4928);
    assert_eq!(
        sql.error("ALTER TABLE t ALTER COLUMN id bigint NOT NULL"),
        5074
    );
}

#[test]
fn an_instance_follows_its_table_through_a_rename_and_a_drop() {
    let (_server, mut sql) = start_captured(Options::default());

    sql.run("EXEC sp_rename 'dbo.t', 'u'");
    assert_eq!(
        sql.row("SELECT capture_instance, OBJECT_NAME(source_object_id) FROM cdc.change_tables"),
        "dbo_t|u"
    );

    sql.run("DROP TABLE u; DROP TABLE IF EXISTS u");
    assert_eq!(sql.row("SELECT COUNT(*) FROM cdc.change_tables"), "0");
}

#[test]
fn a_unique_index_holds_null_once() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE t (v int); INSERT t VALUES (NULL), (NULL)");
    assert_eq!(sql.error("CREATE UNIQUE INDEX by_v ON t (v)"), 1505);

    sql.run("DELETE TOP (1) FROM t; CREATE UNIQUE INDEX by_v ON t (v)");
    assert_eq!(sql.error("INSERT t VALUES (NULL)"), 2601);

    sql.run("DROP INDEX by_v ON t; INSERT t VALUES (NULL)");
}
