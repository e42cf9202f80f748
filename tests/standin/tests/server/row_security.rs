//! Security policies.

use rowtide_standin::{Options, Standin};

use crate::client::{Client, TRACK, reader, start_captured};

const COUNT: &str = "SELECT COUNT(*) FROM t";

/// Of three rows, the owner sees one and `reader` two.
fn start_filtered() -> (Standin, Client) {
    let (server, mut sql) = start_captured(Options::default());
    sql.run(&format!(
        "{TRACK}; INSERT t VALUES (1, 'dbo'), (2, 'reader'), (3, 'reader')"
    ));
    sql.run("CREATE SCHEMA guard");
    sql.run("CREATE FUNCTION guard.own(@user AS sysname) RETURNS TABLE WITH SCHEMABINDING AS RETURN SELECT 1 AS x WHERE @user = USER_NAME();");
    sql.run("CREATE SECURITY POLICY guard.p ADD FILTER PREDICATE guard.own(v) ON dbo.t WITH (STATE = ON)");
    (server, sql)
}

#[test]
fn a_filter_hides_rows_of_the_table_but_not_of_the_feeds() {
    let (server, mut sql) = start_filtered();
    let mut reader = reader(&server, &mut sql);
    sql.run("GRANT SELECT ON t TO reader");
    sql.capture();

    assert_eq!([sql.row(COUNT), reader.row(COUNT)], ["1", "2"]);
    assert_eq!(sql.row("SELECT COUNT(*) FROM cdc.dbo_t_CT"), "3");
    assert_eq!(sql.row("SELECT COUNT(*), COUNT(t.id) FROM CHANGETABLE(CHANGES t, 0) AS c LEFT JOIN t ON t.id = c.id"), "3|1");
    assert_eq!(reader.row("SELECT rows FROM sys.partitions"), "3");
    assert_eq!(sql.rows_affected("UPDATE t SET id = id + 10"), [1]);
    assert_eq!(sql.rows_affected("MERGE t USING (SELECT 11 AS id UNION SELECT 2) AS s ON s.id = t.id WHEN MATCHED THEN DELETE;"), [1]);
}

#[test]
fn a_policy_can_be_changed_and_holds_on_to_what_it_uses() {
    let (_server, mut sql) = start_filtered();
    assert_eq!(sql.error("DROP TABLE t"), 3729);
    assert_eq!(sql.error("DROP FUNCTION guard.own"), 3729);
    assert_eq!(sql.error("ALTER TABLE t DROP COLUMN v"), 5074);
    assert_eq!(
        sql.error("CREATE SECURITY POLICY q ADD FILTER PREDICATE guard.own(v) ON dbo.t"),
        33264
    );

    for (statement, count) in [
        ("ALTER SECURITY POLICY guard.p WITH (STATE = OFF)", "3"),
        ("ALTER SECURITY POLICY guard.p WITH (STATE = ON)", "1"),
        (
            "ALTER SECURITY POLICY guard.p DROP FILTER PREDICATE ON dbo.t",
            "3",
        ),
        (
            "ALTER SECURITY POLICY guard.p ADD FILTER PREDICATE guard.own('nobody') ON dbo.t",
            "0",
        ),
        ("DROP SECURITY POLICY guard.p; DROP FUNCTION guard.own", "3"),
    ] {
        sql.run(statement);
        assert_eq!(sql.row(COUNT), count, "{statement}");
    }
}

#[test]
fn it_takes_view_definition_to_see_a_policy() {
    let (server, mut sql) = start_filtered();
    let mut reader = reader(&server, &mut sql);
    let policies = "SELECT p.name, p.is_enabled, OBJECT_NAME(f.target_object_id), f.predicate_type, f.predicate_definition
        FROM sys.security_policies AS p FULL JOIN sys.security_predicates AS f ON f.object_id = p.object_id";

    sql.run("GRANT SELECT, VIEW DEFINITION ON t TO reader");
    assert!(reader.rows(policies).is_empty());

    sql.run("GRANT VIEW DEFINITION ON SCHEMA::guard TO reader");
    assert_eq!(reader.row(policies), "p|1|t|0|([guard].[own]([v]))");
}
