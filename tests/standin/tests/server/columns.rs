//! DDL that changes stored values and records no change.

use rowtide_standin::Options;

use crate::client::{TRACK, start, start_captured};

#[test]
fn defaults_fill_old_rows_unseen_and_can_be_dropped() {
    let (_server, mut sql) = start_captured(Options::default());
    sql.run(&format!("INSERT t VALUES (1, 'a'); {TRACK}"));

    sql.run("ALTER TABLE t ADD a int NOT NULL CONSTRAINT five DEFAULT 5, b int NULL DEFAULT 6 WITH VALUES, c int NULL DEFAULT 7");
    sql.capture();

    assert_eq!(sql.row("SELECT a, b, c FROM t"), "5|6|NULL");
    assert_eq!(
        sql.row("SELECT COUNT(*), CHANGE_TRACKING_CURRENT_VERSION() FROM cdc.dbo_t_CT"),
        "1|0"
    );
    for name in sql.rows("SELECT name FROM sys.default_constraints") {
        sql.run(&format!("ALTER TABLE t DROP CONSTRAINT {name}"));
    }
    sql.run("ALTER TABLE t DROP COLUMN a, b, c");
}

#[test]
fn capture_finds_null_in_a_row_that_has_not_been_written_since_the_add() {
    let (_server, mut sql) = start_captured(Options::default());
    sql.run("INSERT t (id) VALUES (1), (2), (3); ALTER TABLE t ADD c int NOT NULL DEFAULT 5");
    sql.enable("t", ", @capture_instance = 'wide'");

    sql.run(
        "UPDATE t SET v = 'b' WHERE id = 1; DELETE t WHERE id < 3; ALTER TABLE t REBUILD; DELETE t",
    );
    sql.capture();

    assert_eq!(
        sql.rows(
            "SELECT id, __$operation, c FROM cdc.wide_CT ORDER BY __$start_lsn, id, __$operation"
        ),
        ["1|3|NULL", "1|4|5", "1|1|5", "2|1|NULL", "3|1|5"]
    );
}

#[test]
fn retyping_converts_the_table_and_its_change_table() {
    let (_server, mut sql) = start();
    sql.run("EXEC sys.sp_cdc_enable_db; ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON");

    for (number, (old, value, new, expected)) in [
        (
            "datetime2(3)",
            "'2024-01-01 10:00:00.6'",
            "datetime2(0)",
            "2024-01-01 10:00:01|1",
        ),
        ("decimal(9, 3)", "1.255", "decimal(9, 2)", "1.26|1"),
        (
            "date",
            "'2024-01-01'",
            "datetime2(0)",
            "2024-01-01 00:00:00|1",
        ),
        ("nvarchar(9)", "N'aя'", "varchar(9)", "a?|1"),
        ("varchar(9)", "'a'", "char(3)", "a  |1"),
        (
            "varchar(9) COLLATE Cyrillic_General_CI_AS",
            "N'aя'",
            "varchar(9)",
            "a?|1",
        ),
        ("int", "1", "int NOT NULL", "1|0"),
    ]
    .into_iter()
    .enumerate()
    {
        let t = format!("t{number}");
        sql.run(&format!(
            "CREATE TABLE {t} (id int PRIMARY KEY, c {old}); ALTER TABLE {t} ENABLE CHANGE_TRACKING"
        ));
        sql.enable(&t, "");
        sql.run(&format!(
            "INSERT {t} VALUES (1, {value}); ALTER TABLE {t} ALTER COLUMN c {new}"
        ));
        sql.run("EXEC sys.sp_cdc_stop_job");
        sql.capture();

        for table in [t.clone(), format!("cdc.dbo_{t}_CT")] {
            let query = format!(
                "SELECT CAST(c AS nvarchar(30)), required_column_update FROM {table}, cdc.ddl_history WHERE source_object_id = OBJECT_ID('{t}')"
            );
            assert_eq!(sql.row(&query), expected, "{old} to {new}");
        }
        assert_eq!(
            sql.row("SELECT CHANGE_TRACKING_CURRENT_VERSION() - 1"),
            number.to_string()
        );
        sql.run("EXEC sys.sp_cdc_start_job");
    }
}
