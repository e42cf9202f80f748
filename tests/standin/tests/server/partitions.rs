//! Reading a table by its partitions, its indexes and samples of its pages.

use crate::client::{Client, reader, start};

/// 30 rows over three days, one day to a partition.
pub fn create_days(sql: &mut Client, key: &str) {
    sql.run(&format!(
        "CREATE PARTITION FUNCTION pf (date) AS RANGE RIGHT FOR VALUES ('2024-01-02', '2024-01-03');
         CREATE PARTITION SCHEME ps AS PARTITION pf ALL TO ([PRIMARY]);
         CREATE TABLE t (id int NOT NULL, day date NOT NULL, v varchar(50), PRIMARY KEY {key});
         INSERT t SELECT value, DATEADD(day, value % 3, CAST('2024-01-01' AS date)), 'v' FROM GENERATE_SERIES(1, 30)"
    ));
}

#[test]
fn a_value_has_the_number_of_its_partition() {
    let (_server, mut sql) = start();
    for (ty, side, numbers) in [
        ("date", "RIGHT", "1|1|2|2"),
        ("datetime", "LEFT", "1|1|1|2"),
        ("datetime2(3)", "RIGHT", "1|1|2|2"),
    ] {
        let values = ["NULL", "'2023-12-31'", "'2024-01-01'", "'2024-01-02'"];
        sql.run(&format!(
            "CREATE PARTITION FUNCTION [{ty}] ({ty}) AS RANGE {side} FOR VALUES ('2024-01-01')"
        ));
        let constants = values.map(|value| format!("$PARTITION.[{ty}]({value})"));
        assert_eq!(
            sql.row(&format!("SELECT {}", constants.join(", "))),
            numbers
        );
        let rows = format!(
            "SELECT $partition.[{ty}](v) FROM (VALUES ({})) AS x(v) ORDER BY v",
            values.join("), (")
        );
        assert_eq!(sql.rows(&rows).join("|"), numbers);
    }
    assert_eq!(sql.error("SELECT $PARTITION.missing(1)"), 208);
    assert_eq!(
        sql.rows("SELECT CAST(value AS varbinary(8000)) FROM sys.partition_range_values ORDER BY function_id"),
        ["0x45460b", "0x0000b0ea00000000", "0x030000000045460b"]
    );
}

#[test]
fn a_reader_sees_how_a_key_is_partitioned() {
    let (server, mut sql) = start();
    create_days(&mut sql, "NONCLUSTERED (id DESC, day) ON ps(day)");
    let mut reader = reader(&server, &mut sql);
    sql.run("GRANT SELECT ON t TO reader");
    let function = "FROM sys.indexes i JOIN sys.partition_schemes s ON s.data_space_id = i.data_space_id
        JOIN sys.partition_functions f ON f.function_id = s.function_id WHERE i.object_id = OBJECT_ID('t')";
    let shape = format!("SELECT i.type, f.name, f.fanout, f.boundary_value_on_right {function}");
    assert_eq!(reader.row(&shape), "2|pf|3|1");
    assert_eq!(
        reader.rows("SELECT is_descending_key, partition_ordinal FROM sys.index_columns ORDER BY key_ordinal"),
        ["1|0", "0|1"]
    );

    let modified = reader.row(&format!("SELECT f.modify_date {function}"));
    sql.run("ALTER PARTITION FUNCTION pf() MERGE RANGE ('2024-01-03')");
    assert_eq!(reader.row(&shape), "2|pf|2|1");
    assert_ne!(
        reader.row(&format!("SELECT f.modify_date {function}")),
        modified
    );
    assert_eq!(
        reader
            .rows("SELECT index_id, rows FROM sys.partitions ORDER BY index_id, partition_number"),
        ["0|30", "2|10", "2|20"]
    );
}

#[test]
fn a_batch_fills_one_page_from_several_partitions() {
    let (_server, mut sql) = start();
    create_days(&mut sql, "(id DESC, day) ON ps(day)");
    let batch = "DECLARE @left bigint = @P1, @p int = $PARTITION.[pf](@P3), @last int = 3;
        BEGIN TRY
          SELECT TOP (@left) t.id FROM t WITH (INDEX(1)) WHERE $PARTITION.[pf](t.[day]) = @p AND t.id < @P2 ORDER BY t.id DESC;
          SET @left = @left - ROWCOUNT_BIG();
          IF @left > 0 AND NOT (CAST(@P2 AS int) = CAST(@P1 AS int)) BEGIN SELECT 0 END;
          WHILE @left > 0 AND @p < @last BEGIN
            SET @p = @p + 1;
            SELECT TOP (@left) t.id FROM t WHERE $PARTITION.[pf](t.[day]) = @p ORDER BY t.id DESC OPTION (MAXDOP 1);
            SET @left = @left - ROWCOUNT_BIG();
          END
        END TRY BEGIN CATCH THROW; END CATCH";
    assert_eq!(
        sql.call(batch, &[&4_i64, &7, &"2024-01-01"]).unwrap(),
        ["6", "3", "0", "28", "25"]
    );
}

#[test]
fn hints_name_an_index_and_a_join() {
    let (_server, mut sql) = start();
    create_days(&mut sql, "(id)");
    assert_eq!(sql.error("SELECT id FROM t WITH (INDEX(2))"), 307);
    assert_eq!(sql.error("SELECT id FROM t WITH (INDEX(missing))"), 308);
    for join in ["LEFT OUTER LOOP JOIN", "LEFT LOOP JOIN"] {
        let query = format!(
            "SELECT COUNT(*), COUNT(u.id) FROM t {join} t AS u ON u.id = t.id + 1 OPTION (MAXDOP 1, FORCE ORDER, LOOP JOIN)"
        );
        assert_eq!(sql.row(&query), "30|29");
    }
}

#[test]
fn a_sample_is_whole_pages_and_repeats() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE t (id int PRIMARY KEY, v char(790)); INSERT t SELECT value, 'v' FROM GENERATE_SERIES(1999, 0)");
    let pages = "SELECT x.id / 10, COUNT(*) FROM t AS x TABLESAMPLE SYSTEM (200 ROWS) WITH (NOLOCK) GROUP BY x.id / 10 ORDER BY 1";
    let sample = sql.rows(pages);
    assert!((10..40).contains(&sample.len()), "{sample:?}");
    assert!(
        sample.iter().all(|page| page.ends_with("|10")),
        "{sample:?}"
    );
    assert_eq!(sql.rows(pages), sample);
    assert_eq!(
        sql.row("SELECT COUNT(*) FROM t TABLESAMPLE (5000 ROWS)"),
        "2000"
    );
    assert_eq!(
        sql.error("DECLARE @n int = 1; SELECT id FROM t TABLESAMPLE (@n ROWS)"),
        497
    );
}
