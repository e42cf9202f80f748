//! Queries, DML and control flow.

use crate::client::{show, start};

#[test]
fn queries_join_group_and_page() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE a (id int PRIMARY KEY, name nvarchar(9)); CREATE TABLE b (a int, n int)");
    sql.run("INSERT a VALUES (1, 'x'), (2, 'y'), (3, 'z'); INSERT b VALUES (1, 5), (1, 6), (3, 7)");

    let totals = "SELECT a.name, COUNT(b.n), SUM(b.n) FROM a LEFT JOIN b ON b.a = a.id GROUP BY a.name ORDER BY 1";
    assert_eq!(sql.rows(totals), ["x|2|11", "y|0|NULL", "z|1|7"]);
    assert_eq!(
        sql.row("SELECT id FROM a ORDER BY id OFFSET 1 ROWS FETCH NEXT 1 ROWS ONLY"),
        "2"
    );
    assert_eq!(
        sql.row("WITH c AS (SELECT a FROM b) SELECT id FROM a EXCEPT SELECT a FROM c"),
        "2"
    );
    assert_eq!(
        sql.row("SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.a = a.id)"),
        "2"
    );
    assert_eq!(
        sql.row("SELECT TOP (1) ROW_NUMBER() OVER (ORDER BY n DESC) FROM b ORDER BY n"),
        "3"
    );
}

#[test]
fn a_result_without_an_order_is_shuffled() {
    let (_server, mut sql) = start();
    sql.run(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT t SELECT value FROM GENERATE_SERIES(100, 399)",
    );

    let (mut unordered, ordered) = (
        sql.rows("SELECT id FROM t"),
        sql.rows("SELECT id FROM t ORDER BY id"),
    );

    assert!(!unordered.is_sorted() && !unordered.iter().rev().is_sorted());
    unordered.sort();
    assert_eq!(unordered, ordered);
}

#[test]
fn mistakes_have_their_real_numbers() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE t (id int PRIMARY KEY, v varchar(2) NOT NULL); INSERT t VALUES (1, 'a')");
    for (batch, number) in [
        ("SELECT id FROM t LIMIT 1", 102),
        ("SELECT id FROM t WHERE (id, v) > (1, 'a')", 102),
        ("SELECT @missing", 137),
        ("SELECT missing FROM t", 207),
        ("SELECT * FROM missing", 208),
        ("SELECT CAST(v AS int) FROM t", 245),
        ("INSERT t VALUES (2, NULL)", 515),
        ("SELECT * FROM (SELECT id FROM t ORDER BY id) AS x", 1033),
        ("INSERT t VALUES (1, 'b')", 2627),
        ("INSERT t VALUES (2, 'abc')", 2628),
        ("EXEC missing", 2812),
        ("SELECT 1 WHERE 1", 4145),
        ("SELECT 2147483647 + id FROM t", 8115),
        ("SELECT v, COUNT(*) FROM t", 8120),
        ("SELECT 1 / 0", 8134),
        ("SELECT * FROM t FOR XML AUTO", 59999),
        (
            "DECLARE @n int = 0; SELECT @n = @n + value FROM GENERATE_SERIES(1, 2)",
            59999,
        ),
    ] {
        assert_eq!(sql.error(batch), number, "{batch}");
    }
}

#[test]
fn some_errors_end_a_statement_and_others_the_batch() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE t (id int PRIMARY KEY)");

    assert_eq!(
        sql.error("INSERT t VALUES (1), (1); INSERT t VALUES (2)"),
        2627
    );
    assert_eq!(sql.error("SELECT * FROM missing; INSERT t VALUES (3)"), 208);

    assert_eq!(sql.rows("SELECT id FROM t"), ["2"]);
}

#[test]
fn variables_loops_and_handlers() {
    let (_server, mut sql) = start();
    let batch = "DECLARE @i int = 0, @sum int = 0; DECLARE @seen TABLE (n int);
        WHILE 1 = 1 BEGIN
            SET @i += 1;
            IF @i > 5 BREAK ELSE IF @i % 2 = 0 CONTINUE;
            INSERT @seen VALUES (@i);
        END
        SELECT @sum = SUM(n) FROM @seen;
        BEGIN TRY THROW 50001, 'no', 1; END TRY
        BEGIN CATCH SELECT @sum, ERROR_NUMBER(), ERROR_MESSAGE() END CATCH";

    assert_eq!(sql.row(batch), "9|50001|no");
    assert_eq!(sql.error("SELECT * FROM @seen"), 208);
    let (rows, outcome) = sql.partial("RAISERROR('no', 16, 1); SELECT @@ERROR");
    assert_eq!(
        (show(&rows[0]), outcome.unwrap_err().code()),
        ("50000".into(), Some(50000))
    );
}

#[test]
fn dynamic_sql_has_parameters_and_a_scope_of_its_own() {
    let (_server, mut sql) = start();
    let doubled = "DECLARE @n int; EXEC sp_executesql N'SET @b = @a * 2', N'@a int, @b int OUTPUT', 4, @n OUTPUT; SELECT @n";

    assert_eq!(sql.row(doubled), "8");
    assert_eq!(sql.row("EXEC ('SELECT ' + '7')"), "7");
    assert_eq!(
        sql.call("SELECT @P1 + 1, @P2", &[&1, &"é"]).unwrap(),
        ["2|é"]
    );
    sql.call("CREATE TABLE #t (n int); SET LOCK_TIMEOUT 5", &[])
        .unwrap();
    assert_eq!(sql.error("SELECT * FROM #t"), 208);
    assert_eq!(sql.row("SELECT @@LOCK_TIMEOUT"), "-1");
    assert_eq!(
        sql.call("BEGIN TRANSACTION", &[]).unwrap_err().code(),
        Some(266)
    );
}

#[test]
fn a_statement_never_reads_its_own_writes() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE t (id int PRIMARY KEY); INSERT t VALUES (1), (2), (3)");

    let counts = sql.rows_affected(
        "UPDATE t SET id = id + 1; INSERT t SELECT id + 10 FROM t; DELETE t WHERE id = 3",
    );

    assert_eq!(counts, [3, 3, 1]);
    assert_eq!(
        sql.rows("SELECT id FROM t ORDER BY id"),
        ["2", "4", "12", "13", "14"]
    );
}

#[test]
fn merge_inserts_updates_and_deletes() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE t (id int PRIMARY KEY, v char(1)); INSERT t VALUES (1, 'a'), (2, 'b')");
    let merge = |rows: &str| {
        format!(
            "MERGE t USING (VALUES {rows}) AS s (id, v) ON t.id = s.id
             WHEN MATCHED THEN UPDATE SET v = s.v
             WHEN NOT MATCHED THEN INSERT (id, v) VALUES (s.id, s.v)
             WHEN NOT MATCHED BY SOURCE THEN DELETE;"
        )
    };

    sql.run(&merge("(2, 'x'), (3, 'y')"));

    assert_eq!(sql.rows("SELECT * FROM t ORDER BY id"), ["2|x", "3|y"]);
    assert_eq!(sql.error(&merge("(2, 'p'), (2, 'q')")), 8672);
}

#[test]
fn tables_supply_identities_defaults_and_computed_values() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE t (id int IDENTITY(10, 5) PRIMARY KEY, a int, b int DEFAULT 7, total AS a * b)");

    sql.run("INSERT t (a) VALUES (1), (2)");
    assert_eq!(sql.error("INSERT t (id, a) VALUES (50, 3)"), 544);
    sql.run("SET IDENTITY_INSERT t ON; INSERT t (id, a) VALUES (50, 3); SET IDENTITY_INSERT t OFF");

    assert_eq!(
        sql.row("INSERT t DEFAULT VALUES; SELECT CAST(SCOPE_IDENTITY() AS int)"),
        "55"
    );
    assert_eq!(
        sql.rows("SELECT id, total FROM t ORDER BY id"),
        ["10|7", "15|14", "50|21", "55|NULL"]
    );
}

#[test]
fn every_system_view_can_be_read() {
    let (_server, mut sql) = crate::client::start_captured(Default::default());
    sql.run(
        "ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON; ALTER TABLE t ENABLE CHANGE_TRACKING",
    );
    sql.capture();
    let views = "sys.objects sys.tables sys.schemas sys.columns sys.types sys.indexes sys.index_columns \
        sys.key_constraints sys.partitions sys.change_tracking_tables sys.database_principals \
        sys.databases sys.change_tracking_databases sys.database_recovery_status sys.configurations \
        sys.dm_server_services sys.dm_cdc_log_scan_sessions sys.dm_db_log_stats(DB_ID()) \
        cdc.change_tables cdc.captured_columns cdc.index_columns cdc.ddl_history cdc.lsn_time_mapping";

    for view in views.split(' ') {
        assert!(
            !sql.raw(&format!("SELECT * FROM {view}")).is_empty(),
            "{view}"
        );
    }
    assert!(sql.raw("SELECT * FROM sys.dm_cdc_errors").is_empty());
    assert_eq!(sql.raw("EXEC sys.sp_cdc_help_jobs").len(), 2);
    assert_eq!(
        sql.raw("EXEC sys.sp_cdc_get_captured_columns 'dbo_t'")
            .len(),
        2
    );
    assert_eq!(sql.raw("EXEC sys.sp_cdc_get_ddl_history 'dbo_t'").len(), 1);
}
