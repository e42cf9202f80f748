//! Foreign keys, triggers and views.

use rowtide_standin::Standin;

use crate::client::{Client, reader, start};

const UNSUPPORTED: u32 = 59999;
const KEYS: &str = "SELECT name, OBJECT_NAME(parent_object_id), OBJECT_NAME(referenced_object_id),
    is_disabled, delete_referential_action, delete_referential_action_desc FROM sys.foreign_keys";
const TRIGGERS: &str = "SELECT name, OBJECT_NAME(parent_id), is_disabled, is_instead_of_trigger
    FROM sys.triggers ORDER BY name";
const LINK: &str = "ALTER TABLE child ADD CONSTRAINT fk FOREIGN KEY (p) REFERENCES parent (id)";

fn start_family() -> (Standin, Client) {
    let (server, mut sql) = start();
    sql.run(
        "CREATE TABLE parent (id int CONSTRAINT pk PRIMARY KEY, v int);
        CREATE TABLE child (id int PRIMARY KEY, p int, big bigint);
        INSERT parent VALUES (1, 0), (2, 0); INSERT child VALUES (7, 1, 0), (8, NULL, 0)",
    );
    (server, sql)
}

#[test]
fn a_foreign_key_shows_its_action_which_never_runs() {
    let (_server, mut sql) = start_family();
    for (clause, shown, refusal) in [
        ("", "0|NO_ACTION", 547),
        ("ON DELETE NO ACTION", "0|NO_ACTION", 547),
        ("ON DELETE CASCADE", "1|CASCADE", UNSUPPORTED),
        ("ON DELETE SET NULL", "2|SET_NULL", UNSUPPORTED),
    ] {
        sql.run(&format!("{LINK} {clause}"));
        assert_eq!(sql.row(KEYS), format!("fk|child|parent|0|{shown}"));
        assert_eq!(sql.error("DELETE parent"), refusal);
        assert_eq!(sql.row("SELECT COUNT(*) FROM parent"), "2");
        sql.run("ALTER TABLE child DROP CONSTRAINT fk");
        assert!(sql.rows(KEYS).is_empty());
    }
}

#[test]
fn a_foreign_key_holds_on_to_its_rows_and_columns() {
    let (_server, mut sql) = start_family();
    sql.run(LINK);
    sql.run("INSERT child VALUES (9, 1, 0); UPDATE parent SET v = 1; DELETE parent WHERE id = 2");
    for (statement, number) in [
        ("INSERT child VALUES (10, 2, 0)", 547),
        ("UPDATE parent SET id = 3", 547),
        ("TRUNCATE TABLE parent", 4712),
        ("DROP TABLE parent", 3726),
        ("ALTER TABLE parent DROP CONSTRAINT pk", 3725),
        ("ALTER TABLE parent DROP CONSTRAINT fk", 3728),
        ("ALTER TABLE child DROP COLUMN p", 5074),
        ("ALTER TABLE child ALTER COLUMN p bigint", 5074),
        (LINK, 2714),
    ] {
        assert_eq!(sql.error(statement), number, "{statement}");
    }
    sql.run("DROP TABLE child, parent");
    assert!(sql.rows("SELECT name FROM sys.objects").is_empty());
}

#[test]
fn a_foreign_key_must_fit_its_tables() {
    let (_server, mut sql) = start_family();
    for (key, number) in [
        ("(p) REFERENCES missing (id)", 1767),
        ("(missing) REFERENCES parent (id)", 1769),
        ("(p) REFERENCES parent (missing)", 1770),
        ("(p, id) REFERENCES parent (id)", 8139),
        ("(p) REFERENCES parent (v)", 1776),
        ("(big) REFERENCES parent (id)", 1778),
        ("(id) REFERENCES parent (id) ON DELETE SET NULL", 1761),
        ("(p) REFERENCES child (id) ON DELETE CASCADE", 1785),
        ("(id) REFERENCES parent (id)", 547),
    ] {
        let statement = format!("ALTER TABLE child ADD CONSTRAINT fk FOREIGN KEY {key}");
        assert_eq!(sql.error(&statement), number, "{key}");
    }
}

#[test]
fn a_trigger_refuses_the_writes_that_would_fire_it() {
    let (_server, mut sql) = start_family();
    sql.run("CREATE TRIGGER a ON child INSTEAD OF INSERT, DELETE AS BEGIN SET NOCOUNT ON; SELECT id FROM inserted END");
    sql.run("CREATE TRIGGER dbo.b ON dbo.parent AFTER UPDATE AS RETURN;");

    assert_eq!(sql.rows(TRIGGERS), ["a|child|0|1", "b|parent|0|0"]);
    sql.run("UPDATE child SET big = 1; INSERT parent VALUES (3, 0)");
    for (statement, number) in [
        ("INSERT child VALUES (9, 1, 0)", UNSUPPORTED),
        (
            "MERGE child USING parent ON 1 = 0 WHEN MATCHED THEN DELETE;",
            UNSUPPORTED,
        ),
        ("UPDATE parent SET v = 1", UNSUPPORTED),
        (
            "CREATE TRIGGER c ON child INSTEAD OF DELETE AS RETURN",
            2111,
        ),
        (
            "CREATE TRIGGER c ON missing INSTEAD OF DELETE AS RETURN",
            8197,
        ),
        ("CREATE TRIGGER c ON child INSTEAD OF UPDATE AS", 102),
        (
            "SELECT 1; CREATE TRIGGER c ON child INSTEAD OF UPDATE AS RETURN",
            111,
        ),
        (&format!("{LINK} ON DELETE CASCADE"), 1787),
        ("DROP TRIGGER c", 3701),
    ] {
        assert_eq!(sql.error(statement), number, "{statement}");
    }
    sql.run("DROP TRIGGER a; INSERT child VALUES (9, 1, 0); DROP TABLE parent");
    assert!(sql.rows(TRIGGERS).is_empty());
}

#[test]
fn a_view_is_in_the_catalog_but_cannot_be_used() {
    let (_server, mut sql) = start_family();
    sql.run("CREATE VIEW v AS SELECT id, big AS b FROM child;");

    assert_eq!(
        sql.row(
            "SELECT type, type_desc FROM sys.objects WHERE object_id = OBJECT_ID('dbo.v', 'V')"
        ),
        "V |VIEW"
    );
    assert_eq!(
        sql.row("SELECT OBJECT_ID('v', 'U'), COUNT(*) FROM sys.tables"),
        "NULL|2"
    );
    assert_eq!(
        sql.rows("SELECT name, TYPE_NAME(user_type_id), is_nullable FROM sys.columns WHERE object_id = OBJECT_ID('v') ORDER BY column_id"),
        ["id|int|0", "b|bigint|1"]
    );
    sql.run("CREATE TABLE #t (n int)");
    for (statement, number) in [
        ("SELECT id FROM v", UNSUPPORTED),
        ("DELETE v", UNSUPPORTED),
        ("DROP TABLE IF EXISTS v", UNSUPPORTED),
        ("CREATE TABLE v (n int)", 2714),
        ("CREATE VIEW w AS SELECT 1", 4511),
        ("CREATE VIEW w AS SELECT id, id FROM child", 4506),
        ("CREATE VIEW w AS SELECT n FROM #t", 4508),
        ("CREATE VIEW w AS SELECT id FROM child ORDER BY id", 1033),
        ("DROP VIEW child", 3705),
    ] {
        assert_eq!(sql.error(statement), number, "{statement}");
    }
    sql.run("DROP VIEW v");
    assert_eq!(sql.row("SELECT OBJECT_ID('v')"), "NULL");
}

#[test]
fn a_login_sees_the_keys_and_triggers_of_the_tables_that_it_sees() {
    let (server, mut sql) = start_family();
    let mut reader = reader(&server, &mut sql);
    sql.run(LINK);
    sql.run("CREATE TRIGGER a ON child INSTEAD OF INSERT AS RETURN");
    sql.run("CREATE VIEW v AS SELECT id FROM child");
    let mut seen = || {
        [KEYS, TRIGGERS, "SELECT 1 WHERE OBJECT_ID('v') > 0"].map(|query| reader.rows(query).len())
    };

    sql.run("GRANT SELECT ON parent TO reader");
    assert_eq!(seen(), [0, 0, 0]);
    sql.run("GRANT SELECT ON child TO reader; GRANT SELECT ON v TO reader");
    assert_eq!(seen(), [1, 1, 1]);
    assert_eq!(reader.row("SELECT HAS_PERMS_BY_NAME('v', 'OBJECT', 'SELECT'), HAS_PERMS_BY_NAME('v', 'OBJECT', 'INSERT')"), "1|0");
}
