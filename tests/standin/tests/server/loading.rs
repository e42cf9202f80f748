//! The statements that a program sends to keep a table in step with another.

use std::time::Instant;

use rowtide_standin::{Action, Fault, Trigger};

use crate::client::{Client, PATIENCE, start};

#[test]
fn a_read_only_database_refuses_all_but_temporary_tables() {
    let (server, mut sql) = start();
    let refusal = |sql: &mut Client| match sql.partial("INSERT t VALUES (1)").1 {
        Err(tiberius::error::Error::Server(error)) => (error.code(), error.class()),
        other => panic!("{other:?}"),
    };
    sql.run("CREATE TABLE t (n int)");
    server.inject(Fault {
        on: Trigger::Write {
            object: "dbo.t".into(),
            application: None,
        },
        after_rows: None,
        action: Action::Error(3906),
        times: 1,
    });
    assert_eq!(refusal(&mut sql), (3906, 16));
    assert_eq!(
        sql.row("SELECT CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128))"),
        "READ_WRITE"
    );

    sql.run("ALTER DATABASE CURRENT SET READ_ONLY");
    sql.run("BEGIN TRANSACTION; CREATE TABLE #t (n int); INSERT #t VALUES (1)");
    assert_eq!(refusal(&mut sql), (3906, 16));
}

#[test]
fn values_go_to_text_and_back() {
    let (_server, mut sql) = start();
    for (ty, style, text) in [
        ("date", ", 126", "0001-01-01"),
        ("time(7)", ", 126", "23:59:59.9999999"),
        ("datetime", ", 126", "2024-02-29T01:02:03.997"),
        ("datetime", ", 126", "1753-01-01T00:00:00"),
        ("smalldatetime", ", 126", "2079-06-06T23:59:00"),
        ("datetime2(7)", ", 126", "9999-12-31T23:59:59.9999999"),
        (
            "datetimeoffset(3)",
            ", 126",
            "2024-02-29T01:02:03.120-05:30",
        ),
        ("varbinary(4)", ", 1", "0x00FF10"),
        ("varbinary(4)", ", 1", "0x"),
        ("float", ", 3", "1.0000000000000001e-001"),
        ("real", ", 3", "1.0000000149011612e-001"),
        ("money", ", 2", "-922337203685477.5808"),
        ("bit", "", "1"),
        ("bigint", "", "-9223372036854775808"),
        ("decimal(10,3)", "", "-0.500"),
        (
            "uniqueidentifier",
            "",
            "6F9619FF-8B86-D011-B42D-00C04FC964FF",
        ),
        ("xml", "", "<a>é</a>"),
        ("hierarchyid", "", "/1/2.5/"),
    ] {
        let mut values = vec![format!("CONVERT({ty}, @P1{style})")];
        if style != ", 1" {
            values.push(format!("CAST(@P1 AS {ty})"));
        }
        for value in values {
            let shown = match style {
                "" => format!("CAST({value} AS nvarchar(max))"),
                _ => format!("CONVERT(nvarchar(max), {value}{style})"),
            };
            let rows = sql.call(&format!("SELECT LEFT({shown}, 200)"), &[&text]);
            assert_eq!(rows.unwrap(), [text], "{shown}");
        }
    }
    assert_eq!(
        sql.row("SELECT LOWER(RTRIM(N'Ab  ')), DATALENGTH(N'Ab  '), COUNT_BIG(*)"),
        "ab|8|1"
    );
}

#[test]
fn times_become_microseconds_and_instants() {
    let (_server, mut sql) = start();
    for (time, micros) in [
        ("'1969-12-31T23:59:59.9999999'", "-1"),
        ("'9999-12-31T23:59:59.9999999'", "253402300799999999"),
        ("CAST('1970-01-01T00:00:00.003' AS datetime)", "3333"),
    ] {
        assert_eq!(sql.row(&format!("SELECT DATEDIFF_BIG(microsecond, CAST('1970-01-01' AS datetime2(7)), CAST({time} AS datetime2(7)))")), micros);
    }
    assert_eq!(
        sql.row("SELECT CONVERT(nvarchar(max), CAST('2024-07-01T12:00:00.5' AS datetime2(7)) AT TIME ZONE N'W. Europe Standard Time', 126)"),
        "2024-07-01T12:00:00.5000000+02:00"
    );
}

#[test]
fn select_into_makes_a_temporary_table_like_its_query() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE t (id int IDENTITY(10, 5), v varchar(2) NOT NULL); INSERT t (v) VALUES ('a'), ('b')");

    sql.run("SELECT t.id AS c0, v INTO #x FROM t; INSERT #x (v) VALUES ('c')");
    assert_eq!(
        sql.rows("SELECT c0, v FROM #x ORDER BY c0"),
        ["10|a", "15|b", "20|c"]
    );
    for (statement, number) in [
        ("INSERT #x (c0, v) VALUES (1, 'd')", 544),
        ("INSERT #x (v) VALUES (NULL)", 515),
        ("INSERT #x (v) VALUES ('long')", 2628),
        ("SELECT v INTO #x FROM t", 2714),
        ("SELECT 1 INTO #y", 1038),
        ("SELECT v, v INTO #y FROM t", 2705),
        ("SELECT v INTO y FROM t", 59999),
    ] {
        assert_eq!(sql.error(statement), number, "{statement}");
    }
    for query in [
        "SELECT CAST(id AS int) AS c0 INTO #y FROM t",
        "SELECT id AS c0 INTO #y FROM t UNION ALL SELECT 1",
        "SELECT t.id AS c0 INTO #y FROM t JOIN #x AS x ON x.c0 = t.id",
    ] {
        sql.run(&format!(
            "{query}; INSERT #y (c0) VALUES (1); DROP TABLE #y"
        ));
    }
    assert_eq!(sql.rows_affected("SELECT v INTO #y FROM t"), [2]);
    assert_eq!(sql.error("SELECT v FROM #y"), 208);
    sql.run("BEGIN TRANSACTION; SELECT v INTO #y FROM t; ROLLBACK");
    assert_eq!(sql.error("SELECT v FROM #y"), 208);
}

#[test]
fn one_transaction_reshapes_and_fills_a_table() {
    let (_server, mut sql) = start();
    sql.run("CREATE SCHEMA dw");
    sql.run("CREATE TABLE dw.x (k nvarchar(10) COLLATE Greek_CI_AS NOT NULL PRIMARY KEY NONCLUSTERED, n int IDENTITY, old int)");
    sql.run("SET XACT_ABORT ON; BEGIN TRANSACTION; SET LOCK_TIMEOUT 100");
    sql.call(
        "EXEC sp_rename @P1, @P2, 'COLUMN'",
        &[&"[dw].[x].[old]", &"v"],
    )
    .unwrap();
    sql.run("ALTER TABLE dw.x ALTER COLUMN k nvarchar(50) COLLATE Greek_CI_AS NOT NULL");
    sql.run("CREATE CLUSTERED INDEX ordered ON dw.x (n, k); SET LOCK_TIMEOUT -1");
    sql.run("CREATE TABLE #rows (c0 nvarchar(50) COLLATE Greek_CI_AS, c1 int); CREATE TABLE #k (c0 nvarchar(50) COLLATE Greek_CI_AS, c1 int)");
    for row in [("a", 1), ("b", 2), ("longer than ten", 3)] {
        sql.bulk_load("#rows", [row]).unwrap();
        sql.bulk_load("#k", (row.1 > 1).then_some(row)).unwrap();
    }
    let merge = "MERGE dw.x AS t USING #rows AS s ON t.k = s.c0";
    let missing =
        "FROM dw.x AS t WHERE NOT EXISTS (SELECT 1 FROM (SELECT c0 FROM #k) AS s WHERE t.k = s.c0)";

    sql.run("SET IDENTITY_INSERT dw.x ON");
    assert_eq!(
        sql.rows_affected(&format!(
            "{merge} WHEN NOT MATCHED THEN INSERT (k, n) VALUES (s.c0, s.c1 * 10);"
        )),
        [3]
    );
    sql.run(&format!("SELECT t.k AS c0 INTO #gone {missing}"));
    assert_eq!(sql.row("SELECT c0 FROM #gone"), "a");
    assert_eq!(
        sql.rows_affected(&format!("UPDATE t SET v = 1 {missing}")),
        [1]
    );
    assert_eq!(
        sql.rows("SELECT CASE WHEN EXISTS (SELECT t.k, t.v EXCEPT SELECT s.c0, NULL) THEN 1 ELSE 0 END FROM dw.x AS t JOIN #rows AS s ON t.k = s.c0 ORDER BY n"),
        ["1", "0", "0"]
    );
    assert_eq!(sql.rows_affected(&format!("DELETE t {missing}")), [1]);
    assert_eq!(
        sql.row("SELECT k, n FROM dw.x ORDER BY n OFFSET 0 ROWS FETCH FIRST 1 ROWS ONLY"),
        "b|20"
    );
    assert_eq!(
        sql.rows_affected(&format!("{merge} WHEN MATCHED THEN DELETE;")),
        [2]
    );
    sql.run("COMMIT");

    assert_eq!(sql.error("INSERT dw.x (k) VALUES ('c')"), 545);
}

#[test]
fn a_derived_temporary_table_is_not_scanned_for_each_row() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE x (k int PRIMARY KEY, v int); INSERT x SELECT value, 0 FROM GENERATE_SERIES(1, 20000)");
    sql.run("CREATE TABLE #k (c0 bigint); INSERT #k SELECT value FROM GENERATE_SERIES(11, 20010)");

    for head in ["SELECT t.k INTO #x", "UPDATE t SET v = 1", "DELETE t"] {
        let began = Instant::now();
        let count = sql.row(&format!("{head} FROM x AS t WHERE NOT EXISTS (SELECT 1 FROM (SELECT CAST(c0 AS int) AS c0 FROM #k) AS s WHERE t.k = s.c0); SELECT @@ROWCOUNT"));
        assert_eq!(count, "10");
        // A scan for each row would take minutes.
        assert!(began.elapsed() < PATIENCE, "{head}");
    }
}
