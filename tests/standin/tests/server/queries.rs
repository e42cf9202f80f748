//! Queries that combine several features.

use rowtide_standin::Options;

use crate::client::{TRACK, start, start_captured};

#[test]
fn bytes_tell_equal_values_apart() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE t (g int, a nvarchar(9), b varbinary(9), c datetimeoffset(0))");
    sql.run("INSERT t VALUES (1, 'a', 0x01, '2024-01-01 01:00 +01:00'), (1, 'A', 0x02, '2024-01-01 00:00 +00:00'),
        (2, 'a', 0x01, '2024-01-01'), (2, 'a', 0x01, '2024-01-01')");

    for x in ["a", "b", "c"] {
        let query = format!("SELECT g, COUNT_BIG(*) FROM t GROUP BY g
            HAVING MIN(CAST({x} AS varbinary(8000))) <> MAX(CAST({x} AS varbinary(8000))) OR MIN(DATALENGTH({x})) <> MAX(DATALENGTH({x}))");
        assert_eq!(sql.row(&query), "1|2");
    }
    assert_eq!(
        sql.row("SELECT CAST(c AS varbinary(8000)) FROM t WHERE b = 0x02"),
        "0x0000000045460b0000"
    );
}

#[test]
fn the_catalog_can_be_summed_up() {
    let (_server, mut sql) = start_captured(Options::default());
    sql.run("CREATE INDEX by_v ON t (v); ALTER TABLE t ADD c int");
    sql.capture();

    let query = "SELECT CAST(SUM(CAST(hobt_id AS decimal(38,0))) AS varchar(40)), SUM(CASE WHEN rows = 0 THEN 1 ELSE 0 END),
        (SELECT COUNT(*) FROM cdc.ddl_history AS h WHERE h.source_object_id = p.object_id)
        FROM sys.partitions AS p WHERE object_id = OBJECT_ID(@P1) GROUP BY p.object_id";

    assert_eq!(
        sql.call(query, &[&"[dbo].[t]"]).unwrap(),
        ["144115188076838912|2|1"]
    );
}

#[test]
fn derived_tables_keep_their_own_limits() {
    let (_server, mut sql) = start();
    sql.run(&format!("CREATE TABLE t (k int PRIMARY KEY); {TRACK}; INSERT t VALUES (1), (2), (3), (4); INSERT t VALUES (5)"));

    let ends = "SELECT k FROM (SELECT TOP (1) k FROM t ORDER BY k) AS a UNION ALL SELECT k FROM (SELECT TOP (1) k FROM t ORDER BY k DESC) AS b ORDER BY k";
    assert_eq!(sql.rows(ends), ["1", "5"]);
    let last_odd = "SELECT TOP (1) k, x FROM (SELECT TOP (@P1) k, CASE WHEN k % 2 = 1 THEN 1 ELSE 0 END AS x FROM t WHERE k > 1 ORDER BY k) AS d ORDER BY x DESC, k DESC";
    assert_eq!(sql.call(last_odd, &[&3]).unwrap(), ["3|1"]);
    let unchanged = "SELECT COUNT(*) FROM t WHERE NOT EXISTS (SELECT 1 FROM CHANGETABLE(CHANGES t, @P1) AS c WHERE c.k = t.k)";
    assert_eq!(sql.call(unchanged, &[&1_i64]).unwrap(), ["4"]);
}

#[test]
fn metadata_functions_take_columns() {
    let (_server, mut sql) = start();

    let rows = sql.rows("SELECT IS_MEMBER(name), CAST(COLLATIONPROPERTY(name, 'CodePage') AS int)
        FROM (VALUES ('db_owner'), ('Greek_CI_AS'), ('Latin1_General_100_BIN2_UTF8')) AS d (name) ORDER BY name");

    assert_eq!(rows, ["1|NULL", "NULL|1253", "NULL|65001"]);
}
