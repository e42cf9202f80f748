//! Change Data Capture.

use rowtide_standin::Options;

use crate::client::{net, start, start_captured, wait_until};

const CHANGES: &str = "SELECT __$operation, id, v FROM cdc.dbo_t_CT ORDER BY __$start_lsn, __$command_id, __$seqval, __$operation";

/// The net changes after the commit `after`.
fn net_after(after: &str, option: &str) -> String {
    format!(
        "SELECT __$operation, __$update_mask, id, v FROM cdc.fn_cdc_get_net_changes_dbo_t(\
         sys.fn_cdc_increment_lsn({after}), sys.fn_cdc_get_max_lsn(), '{option}') ORDER BY id, __$operation"
    )
}

#[test]
fn changes_show_only_once_capture_has_reached_them() {
    let (_server, mut sql) = start_captured(Options::default());
    sql.run("INSERT t VALUES (1, 'a'); UPDATE t SET v = 'b'; UPDATE t SET v = 'b'; DELETE t");
    sql.run("BEGIN TRAN; INSERT t VALUES (2, 'never'); ROLLBACK");
    assert!(sql.rows(CHANGES).is_empty());

    sql.run("EXEC sys.sp_cdc_start_job");

    wait_until(|| !sql.rows(CHANGES).is_empty());
    assert_eq!(sql.rows(CHANGES), ["2|1|a", "3|1|a", "4|1|b", "1|1|b"]);
}

#[test]
fn an_idle_database_still_advances_its_maximum() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE t (id int); EXEC sys.sp_cdc_enable_db");
    assert_eq!(sql.row("SELECT sys.fn_cdc_get_max_lsn()"), "NULL");

    sql.enable("t", "");

    wait_until(|| sql.row("SELECT COUNT(*) FROM cdc.lsn_time_mapping WHERE tran_id = 0x00") != "0");
    assert_eq!(
        sql.row("SELECT IIF(sys.fn_cdc_get_max_lsn() > sys.fn_cdc_get_min_lsn('dbo_t'), 1, 0)"),
        "1"
    );
    assert_eq!(sql.error(&format!("SELECT * FROM {}", net("all"))), 208);
}

#[test]
fn net_changes_fold_each_key() {
    let (_server, mut sql) = start_captured(Options::default());
    sql.run("INSERT t VALUES (1, 'a'), (2, 'a'), (3, 'a')");
    sql.capture();
    let after = sql.row("SELECT sys.fn_cdc_get_max_lsn()");
    sql.run(
        "INSERT t VALUES (4, 'a'), (5, 'a'); UPDATE t SET v = 'b'; DELETE t WHERE id IN (2, 3, 5)",
    );
    sql.run("INSERT t VALUES (3, 'c')");
    sql.capture();

    assert_eq!(
        sql.rows(&net_after(&after, "all")),
        ["4|NULL|1|b", "1|NULL|2|b", "4|NULL|3|c", "2|NULL|4|b"]
    );
    assert_eq!(
        sql.rows(&net_after(&after, "all with mask")),
        ["4|0x02|1|b", "1|NULL|2|b", "4|0x03|3|c", "2|NULL|4|b"]
    );
    assert_eq!(
        sql.rows(&net_after(&after, " ALL with merge")),
        ["5|NULL|1|b", "1|NULL|2|b", "5|NULL|3|c", "5|NULL|4|b"]
    );
    assert_eq!(
        sql.error(&format!("SELECT __$seqval FROM {}", net("all"))),
        207
    );
}

#[test]
fn a_key_update_is_a_delete_and_an_insert() {
    let (_server, mut sql) = start_captured(Options::default());
    sql.run("INSERT t VALUES (1, 'a'), (2, 'b'); UPDATE t SET id = id + 1");
    sql.capture();

    assert_eq!(sql.rows(CHANGES)[2..], ["1|1|a", "1|2|b", "2|2|a", "2|3|b"]);
}

#[test]
fn old_net_bodies_give_two_rows_for_a_deferred_update() {
    for (old_net_bodies, expected) in [
        (false, &["4|NULL|1|b"][..]),
        (true, &["1|NULL|1|a", "4|NULL|1|b"]),
    ] {
        let (_server, mut sql) = start_captured(Options {
            old_net_bodies,
            ..Options::default()
        });
        sql.run("CREATE UNIQUE INDEX by_v ON t (v); INSERT t VALUES (1, 'a')");
        sql.capture();
        let after = sql.row("SELECT sys.fn_cdc_get_max_lsn()");

        sql.run("UPDATE t SET v = 'b'");
        sql.capture();

        assert_eq!(sql.rows(CHANGES)[1..], ["1|1|a", "2|1|b"]);
        assert_eq!(sql.rows(&net_after(&after, "all")), expected);
    }
}

#[test]
fn a_range_outside_the_bounds_is_error_313() {
    let (_server, mut sql) = start_captured(Options::default());
    let (min, max) = (
        "sys.fn_cdc_get_min_lsn('dbo_t')",
        "sys.fn_cdc_get_max_lsn()",
    );
    for arguments in [
        format!("sys.fn_cdc_decrement_lsn({min}), {max}, 'all'"),
        format!("{min}, sys.fn_cdc_increment_lsn({max}), 'all'"),
        format!("sys.fn_cdc_increment_lsn({max}), {max}, 'all'"),
        format!("NULL, {max}, 'all'"),
        format!("{min}, {max}, 'all with mask'"),
    ] {
        assert_eq!(
            sql.error(&format!(
                "SELECT * FROM cdc.fn_cdc_get_all_changes_dbo_t({arguments})"
            )),
            313,
            "{arguments}"
        );
    }
    assert_eq!(
        sql.row("SELECT sys.fn_cdc_get_min_lsn('unknown')"),
        "0x00000000000000000000"
    );
}

#[test]
fn old_large_objects_and_computed_columns_are_withheld() {
    let (_server, mut sql) = start_captured(Options::default());
    sql.run(
        "CREATE TABLE l (id int PRIMARY KEY, n int, old text, wide varchar(max), twice AS n * 2)",
    );
    sql.enable("l", "");
    sql.run("INSERT l VALUES (1, 1, 'o', 'w'); UPDATE l SET n = 2; DELETE l");
    sql.capture();

    let rows = sql.rows("SELECT __$operation, old, wide, twice FROM cdc.dbo_l_CT ORDER BY __$start_lsn, __$operation");

    assert_eq!(
        rows,
        [
            "2|o|w|NULL",
            "3|NULL|NULL|NULL",
            "4|o|w|NULL",
            "1|NULL|w|NULL"
        ]
    );
    let large = "INSERT l (id, wide) VALUES (2, REPLICATE(CAST('x' AS varchar(max)), 70000))";
    assert_eq!(sql.error(large), 7139);
    sql.run(&format!(
        "EXEC sp_configure 'max text repl size', -1; RECONFIGURE; {large}"
    ));
}

#[test]
fn cleanup_raises_the_minimum_and_removes_what_lies_below() {
    let (_server, mut sql) = start_captured(Options::default());
    sql.run("INSERT t VALUES (1, 'a'); INSERT t VALUES (2, 'b')");
    sql.capture();
    let last = sql.row("SELECT sys.fn_cdc_get_max_lsn()");
    assert_eq!(
        sql.error("EXEC sys.sp_cdc_cleanup_change_table 'dbo_t', 0x01"),
        22964
    );

    sql.run(&format!(
        "EXEC sys.sp_cdc_cleanup_change_table 'dbo_t', {last}, 5000"
    ));

    assert_eq!(sql.row("SELECT sys.fn_cdc_get_min_lsn('dbo_t')"), last);
    assert_eq!(sql.rows(CHANGES), ["2|2|b"]);
    assert_eq!(sql.row("SELECT start_lsn FROM cdc.lsn_time_mapping"), last);
}

#[test]
fn the_cleanup_job_counts_back_from_the_newest_commit() {
    let (server, mut sql) = start_captured(Options::default());
    sql.run("INSERT t VALUES (1, 'a')");
    server.set_utc_offset(120);
    sql.run("INSERT t VALUES (2, 'b')");
    sql.capture();

    sql.run("EXEC sys.sp_cdc_start_job 'cleanup'");
    assert_eq!(sql.rows(CHANGES).len(), 2);
    sql.run("EXEC sys.sp_cdc_change_job 'cleanup', @retention = 60; EXEC sys.sp_cdc_start_job 'cleanup'");
    assert_eq!(sql.rows(CHANGES), ["2|2|b"]);
}

#[test]
fn a_second_instance_starts_at_its_own_commit() {
    let (_server, mut sql) = start_captured(Options::default());
    sql.run("INSERT t VALUES (1, 'a'); ALTER TABLE t ADD c int");
    sql.enable("t", ", @capture_instance = 'second'");
    sql.run("INSERT t VALUES (2, 'b', 7)");
    assert_eq!(
        sql.row("SELECT ISNULL(sys.fn_cdc_get_min_lsn('second'), 0x00)"),
        "0x00000000000000000000"
    );
    sql.capture();

    assert_eq!(sql.rows(CHANGES), ["2|1|a", "2|2|b"]);
    assert_eq!(sql.row("SELECT id, c FROM cdc.second_CT"), "2|7");
    assert_eq!(
        sql.error("EXEC sys.sp_cdc_enable_table 'dbo', 't', 'third', @role_name = NULL"),
        22962
    );
    sql.run("EXEC sys.sp_cdc_disable_table 'dbo', 't', 'dbo_t'");
    assert_eq!(sql.error(CHANGES), 208);
    assert_eq!(
        sql.row("SELECT capture_instance FROM cdc.change_tables"),
        "second"
    );
}

#[test]
fn disabling_the_database_removes_everything() {
    let (_server, mut sql) = start_captured(Options::default());

    sql.run("EXEC sys.sp_cdc_disable_db");

    assert_eq!(
        sql.row("SELECT name, is_tracked_by_cdc FROM sys.tables"),
        "t|0"
    );
    assert_eq!(
        sql.error("EXEC sys.sp_cdc_enable_table 'dbo', 't', @role_name = NULL"),
        22901
    );
    assert_eq!(
        sql.row("EXEC sys.sp_cdc_enable_db; SELECT sys.fn_cdc_get_max_lsn()"),
        "NULL"
    );
}

#[test]
fn text_that_the_database_collation_lacks_is_damaged() {
    let (_server, mut sql) = start_captured(Options::default());
    sql.run("CREATE TABLE c (v varchar(9) COLLATE Chinese_PRC_CI_AS)");
    sql.enable("c", "");

    sql.run("INSERT c VALUES (N'a中')");
    sql.capture();

    assert_eq!(
        sql.row("SELECT c.v, captured.v FROM c, cdc.dbo_c_CT AS captured"),
        "a中|a?"
    );
}

#[test]
fn index_columns_name_the_chosen_index_or_else_the_primary_key() {
    let (_server, mut sql) = start_captured(Options::default());
    sql.run(
        "CREATE TABLE u (a int NOT NULL, b int NOT NULL); CREATE UNIQUE INDEX by_b ON u (b, a)",
    );

    sql.enable("u", ", @index_name = 'by_b', @supports_net_changes = 1");

    assert_eq!(
        sql.rows("SELECT column_name, index_ordinal, column_id FROM cdc.index_columns ORDER BY object_id, index_ordinal"),
        ["id|1|1", "b|1|2", "a|2|1"]
    );
}
