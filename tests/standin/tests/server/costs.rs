//! The rows that a statement would examine on a server, and what its sorts would take.

use rowtide_standin::{Options, Standin};

use crate::client::{Client, TRACK, start, start_captured};
use crate::partitions::create_days;

/// 1,000 rows, with `a` from 0 to 9 and `b` from 0 to 99.
fn start_grid(key: &str) -> (Standin, Client) {
    let (server, mut sql) = start();
    sql.run(&format!(
        "CREATE TABLE t (a int NOT NULL, b int NOT NULL, v varchar(50), PRIMARY KEY {key});
         INSERT t SELECT value / 100, value % 100, 'v' FROM GENERATE_SERIES(0, 999)"
    ));
    (server, sql)
}

#[track_caller]
fn assert_examined(server: &Standin, sql: &mut Client, object: &str, cases: &[(&str, u64)]) {
    for &(query, expected) in cases {
        let before = server.reads(object, None).examined;
        sql.run(query);
        assert_eq!(
            server.reads(object, None).examined - before,
            expected,
            "{query}"
        );
    }
}

#[test]
fn a_seek_takes_a_prefix_of_equalities_and_one_range() {
    let (server, mut sql) = start_grid("(a, b)");
    assert_examined(
        &server,
        &mut sql,
        "dbo.t",
        &[
            ("SELECT v FROM t", 1000),
            ("SELECT v FROM t WHERE a = 3 AND b = 4", 1),
            ("SELECT v FROM t WHERE b = 4", 1000),
            ("SELECT v FROM t WHERE a BETWEEN 3 AND 4 AND b > 89", 200),
            ("SELECT v FROM t WHERE a IN (3, 7)", 200),
            ("SELECT v FROM t WHERE a IS NULL AND b IS NOT NULL", 0),
            ("SELECT v FROM t WHERE a + 0 = 3", 1000),
            ("SELECT v FROM t WHERE a = CAST('3' AS int) AND 89 < b", 10),
            (
                "SELECT TOP (5) v FROM t WHERE a = 3 AND b > 89 ORDER BY a, b",
                5,
            ),
            (
                "SELECT TOP (5) v FROM t WHERE a >= 3 AND (a > 3 OR (a = 3 AND b > 89)) ORDER BY a, b",
                95,
            ),
            (
                "SELECT TOP (5) v FROM t WHERE a > 3 OR (a = 3 AND b > 89) ORDER BY a, b",
                395,
            ),
            ("SELECT TOP (5) v FROM t WHERE v = 'v' ORDER BY a, b", 5),
            ("SELECT TOP (5) v FROM t WHERE v = 'w' ORDER BY a, b", 1000),
            (
                "SELECT v FROM t ORDER BY a, b OFFSET 20 ROWS FETCH NEXT 5 ROWS ONLY",
                25,
            ),
            ("SELECT MAX(b) FROM t WHERE a = 3", 1),
            ("SELECT MAX(b) FROM t", 1000),
            ("SELECT COUNT(*) FROM t WHERE a = 3", 100),
            (
                "SELECT COUNT(*) FROM (SELECT TOP (7) b FROM t ORDER BY a) AS x",
                7,
            ),
            ("IF EXISTS (SELECT 1 FROM t WHERE a > 3) SELECT 1", 1),
        ],
    );
}

#[test]
fn a_column_that_is_converted_is_scanned() {
    let (server, mut sql) = start();
    sql.run("CREATE TABLE t (k varchar(9) PRIMARY KEY); INSERT t SELECT value FROM GENERATE_SERIES(10, 99)");
    assert_examined(
        &server,
        &mut sql,
        "dbo.t",
        &[
            ("SELECT k FROM t WHERE k > '94'", 5),
            ("SELECT k FROM t WHERE k > CAST(N'94' AS varchar(9))", 5),
            ("SELECT k FROM t WHERE k > N'94'", 90),
            ("SELECT k FROM t WHERE k > 94", 90),
            (
                "SELECT k FROM t WHERE k > '94' COLLATE Latin1_General_BIN2",
                90,
            ),
            (
                "SELECT TOP (5) CAST(k AS nvarchar(9)) AS k FROM t ORDER BY k",
                90,
            ),
        ],
    );
}

#[test]
fn top_stops_early_only_in_the_order_of_the_index_or_its_reverse() {
    let (server, mut sql) = start_grid("(a, b DESC)");
    assert_examined(
        &server,
        &mut sql,
        "dbo.t",
        &[
            ("SELECT TOP (5) v FROM t ORDER BY a, b DESC", 5),
            ("SELECT TOP (5) v FROM t ORDER BY a DESC, b", 5),
            ("SELECT TOP (5) v FROM t WHERE a = 3 ORDER BY a, b", 5),
        ],
    );
    assert_eq!(server.reads("dbo.t", None).largest_sort_grant, 0);
    assert_examined(
        &server,
        &mut sql,
        "dbo.t",
        &[("SELECT TOP (5) v FROM t WHERE a > 3 ORDER BY a, b", 600)],
    );
    assert_eq!(
        server.reads("dbo.t", None).largest_sort_grant,
        600 * (25 + 4 + 4)
    );
}

#[test]
fn a_partitioned_index_is_in_order_only_within_a_partition() {
    let (server, mut sql) = start();
    create_days(&mut sql, "(id, day) ON ps(day)");
    assert_examined(
        &server,
        &mut sql,
        "dbo.t",
        &[
            ("SELECT TOP (2) v FROM t WHERE id > 6 ORDER BY id, day", 24),
            (
                "SELECT TOP (2) v FROM t WHERE $PARTITION.pf(day) = 2 AND id > 6 ORDER BY id, day",
                2,
            ),
            (
                "SELECT TOP (2) v FROM t WHERE day = '2024-01-02' AND id > 6 ORDER BY id",
                2,
            ),
            ("SELECT v FROM t WHERE $PARTITION.pf(day) = 2", 10),
        ],
    );
    let (server, mut sql) = start();
    create_days(&mut sql, "(day, id) ON ps(day)");
    assert_examined(
        &server,
        &mut sql,
        "dbo.t",
        &[("SELECT TOP (2) v FROM t ORDER BY day, id", 2)],
    );
}

#[test]
fn an_index_that_lacks_a_column_needs_a_hint_or_few_rows() {
    let (server, mut sql) = start_grid("NONCLUSTERED (a, b)");
    let local = "DECLARE @n int = 200; SELECT TOP (@n) v FROM t ORDER BY a, b";
    assert_examined(
        &server,
        &mut sql,
        "dbo.t",
        &[
            ("SELECT TOP (200) v FROM t WHERE a > 3 ORDER BY a, b", 1000),
            ("SELECT TOP (200) b FROM t WHERE a > 3 ORDER BY a, b", 200),
            (
                "SELECT TOP (200) v FROM t WITH (INDEX(2)) WHERE a > 3 ORDER BY a, b",
                200,
            ),
            ("SELECT TOP (5) v FROM t ORDER BY a, b", 5),
            (
                "SELECT TOP (5) v FROM t WITH (INDEX(0)) ORDER BY a, b",
                1000,
            ),
            (local, 200),
            (&format!("{local} OPTION (RECOMPILE)"), 1000),
            (
                "EXEC sp_executesql N'SELECT TOP (@n) v FROM t ORDER BY a, b', N'@n int', 200",
                1000,
            ),
        ],
    );
}

#[test]
fn a_joined_table_is_looked_up_or_read_once() {
    let (server, mut sql) = start_grid("(a, b)");
    sql.run("CREATE TABLE u (id int PRIMARY KEY, n int); INSERT u SELECT value, value FROM GENERATE_SERIES(3, 42)");
    assert_examined(
        &server,
        &mut sql,
        "dbo.t",
        &[
            ("SELECT v FROM u LEFT JOIN t ON t.a = 1 AND t.b = u.id", 40),
            (
                "SELECT v FROM u JOIN t ON t.a = 1 AND t.b = u.id WHERE u.n < 13",
                10,
            ),
            ("SELECT v FROM u JOIN t ON t.a = u.id", 700),
            ("SELECT v FROM u JOIN t ON t.b = u.id", 1000),
            (
                "SELECT TOP (5) v FROM t JOIN u ON u.id = t.b ORDER BY a, b",
                8,
            ),
            (
                "SELECT id FROM u WHERE EXISTS (SELECT 1 FROM t WHERE t.a = u.id)",
                40,
            ),
            (
                "SELECT id FROM u WHERE EXISTS (SELECT 1 FROM t WHERE t.b = u.id)",
                1000,
            ),
        ],
    );
}

#[test]
fn a_sample_examines_only_its_pages() {
    let (server, mut sql) = start_grid("(a, b)");
    sql.run("ALTER TABLE t ADD wide char(800)");
    let sampled = sql.count("SELECT a FROM t TABLESAMPLE SYSTEM (100 ROWS) ORDER BY a, b");
    assert!((1..500).contains(&sampled));
    assert_eq!(server.reads("dbo.t", None).examined, sampled);
}

#[test]
fn change_tables_seek_and_changetable_does_not() {
    let (server, mut sql) = start_captured(Options::default());
    sql.run(TRACK);
    sql.run("INSERT t SELECT value, 'v' FROM GENERATE_SERIES(1, 10); INSERT t SELECT value, 'v' FROM GENERATE_SERIES(11, 50);
         UPDATE t SET v = 'w' WHERE id = 50");
    sql.capture();
    let first = "SELECT TOP (3) id FROM cdc.dbo_t_CT c LEFT JOIN cdc.lsn_time_mapping m ON m.start_lsn = c.__$start_lsn
         WHERE __$start_lsn > sys.fn_cdc_get_min_lsn('dbo_t') ORDER BY __$start_lsn";
    assert_examined(
        &server,
        &mut sql,
        "cdc.dbo_t_CT",
        &[
            (
                &format!("{first}, __$command_id, __$seqval, __$operation"),
                3,
            ),
            (&format!("{first}, __$seqval"), 52),
        ],
    );
    assert_eq!(server.reads("cdc.lsn_time_mapping", None).examined, 3 + 52);
    assert_examined(
        &server,
        &mut sql,
        "dbo.t:changes",
        &[
            (
                "SELECT TOP (1) id FROM CHANGETABLE(CHANGES t, 0) c WHERE SYS_CHANGE_VERSION <= 1",
                50,
            ),
            ("SELECT id FROM CHANGETABLE(CHANGES t, 1) c", 40),
            (
                "IF EXISTS (SELECT 1 FROM CHANGETABLE(CHANGES t, 0) c) SELECT 1",
                1,
            ),
        ],
    );
}

#[test]
fn large_objects_in_a_sort_escalate_locks() {
    let (server, mut sql) = start();
    sql.run(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, v varchar(max)); {TRACK};
         INSERT t SELECT value, 'v' FROM GENERATE_SERIES(1, 5000)"
    ));
    let keys = "(SELECT TOP (5000) id FROM CHANGETABLE(CHANGES t, 0) c ORDER BY id) AS k";
    let query = |join: &str, option: &str| {
        format!("SELECT k.id, t.v FROM {keys} {join} t ON t.id = k.id ORDER BY k.id {option}")
    };
    let sorts = || {
        let reads = server.reads("dbo.t", None);
        (reads.largest_sort_grant, reads.lock_escalations)
    };

    sql.count(&query("LEFT OUTER LOOP JOIN", ""));
    sql.count(&query("LEFT JOIN", "OPTION (FORCE ORDER, LOOP JOIN)"));
    assert_eq!(sorts(), (0, 0));
    assert_eq!(server.reads("dbo.t", None).examined, 10_000);
    assert_eq!(
        server.reads("dbo.t:changes", None).largest_sort_grant,
        5000 * 4
    );

    sql.count(&query("LEFT JOIN", ""));
    assert_eq!(sorts(), (5000 * 4004, 1));

    sql.run("ALTER DATABASE CURRENT SET READ_COMMITTED_SNAPSHOT ON");
    sql.count(&query("LEFT JOIN", ""));
    assert_eq!(sorts(), (5000 * 4004, 1));
}
