//! Dynamic data masking.

use rowtide_standin::{Options, Release, Standin};

use crate::client::{Client, net, reader, start, start_captured};

const MASKED: &str = "MASKED WITH (FUNCTION = 'default()')";
const MAY_UNMASK: &str = "SELECT HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), N'DATABASE', N'UNMASK'),
    HAS_PERMS_BY_NAME(N'[dbo].[t]', N'OBJECT', N'UNMASK', c.name, N'COLUMN')
    FROM sys.columns AS c WHERE c.object_id = OBJECT_ID('t') AND c.is_masked = 1";

fn start_masked() -> (Standin, Client, Client) {
    let (server, mut sql) = start_captured(Options::default());
    let reader = reader(&server, &mut sql);
    sql.run(&format!(
        "ALTER TABLE t ALTER COLUMN v ADD {MASKED}; GRANT SELECT TO reader"
    ));
    sql.run("INSERT t VALUES (1, 'b'), (2, 'c'), (3, 'a'), (4, NULL)");
    sql.capture();
    (server, sql, reader)
}

#[test]
fn results_are_masked_but_conditions_and_orders_are_not() {
    let (_server, mut sql, mut reader) = start_masked();

    assert_eq!(
        reader.rows("SELECT id, v FROM t ORDER BY v"),
        ["4|NULL", "3|xxxx", "1|xxxx", "2|xxxx"]
    );
    assert_eq!(
        reader.rows("SELECT TOP (2) id, v FROM t ORDER BY v DESC"),
        ["2|xxxx", "1|xxxx"]
    );
    assert_eq!(
        reader.row(
            "SELECT id, CAST(v AS nvarchar(9)), LEN(v) FROM (SELECT * FROM t) AS d WHERE v = 'c'"
        ),
        "2|xxxx|0"
    );
    for changes in ["cdc.dbo_t_CT".into(), net("all")] {
        assert_eq!(
            reader.row(&format!("SELECT v FROM {changes} WHERE id = 1")),
            "xxxx"
        );
    }
    assert_eq!(sql.row("SELECT v FROM t WHERE id = 1"), "b");

    sql.run("ALTER TABLE t ALTER COLUMN v DROP MASKED");
    assert_eq!(reader.row("SELECT v FROM cdc.dbo_t_CT WHERE id = 1"), "b");
}

#[test]
fn unmask_on_the_source_does_not_cover_its_change_table() {
    let (server, mut sql, mut reader) = start_masked();
    let values = "SELECT t.v, c.v FROM t JOIN cdc.dbo_t_CT AS c ON c.id = t.id WHERE t.id = 1";

    for (statement, permissions, shown) in [
        ("GRANT UNMASK TO reader", "1|1", "b|b"),
        ("REVOKE UNMASK FROM reader", "0|0", "xxxx|xxxx"),
        ("GRANT UNMASK ON t(v) TO reader", "0|1", "b|xxxx"),
    ] {
        sql.run(statement);
        assert_eq!(
            [reader.row(MAY_UNMASK), reader.row(values)],
            [permissions, shown]
        );
    }
    server.set_release(Release::Sql2019);
    assert_eq!(reader.row(MAY_UNMASK), "0|NULL");
}

#[test]
fn each_type_has_its_mask_in_an_instance_that_is_made_later() {
    let (server, mut sql) = start();
    let mut reader = reader(&server, &mut sql);
    sql.run(&format!(
        "CREATE TABLE t (a char(2) {MASKED} NOT NULL, b decimal(5, 2) {MASKED}, c date {MASKED})"
    ));
    sql.run("INSERT t VALUES ('ab', 1.5, '2024-01-01'); GRANT SELECT TO reader; EXEC sys.sp_cdc_enable_db");
    sql.enable("t", "");

    assert_eq!(reader.row("SELECT a, b FROM t"), "xx|0e-2");
    assert_eq!(
        reader.row("SELECT c FROM t"),
        sql.row("SELECT CAST('1900-01-01' AS date)")
    );
    assert_eq!(
        sql.rows("SELECT masking_function FROM cdc.captured_columns"),
        ["default()"; 3]
    );
}
