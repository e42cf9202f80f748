//! Keys that differ, but that their collation calls equal.

use crate::client::{TRACK, net, start};

#[test]
fn each_feed_gives_one_net_row_for_a_respelled_key() {
    let (_server, mut sql) = start();
    sql.run(&format!(
        "CREATE TABLE t (code varchar(9) PRIMARY KEY, v int); {TRACK}; INSERT t VALUES ('a ', 1)"
    ));
    sql.run("EXEC sys.sp_cdc_enable_db");
    sql.enable("t", "");
    sql.run("EXEC sys.sp_cdc_stop_job");

    sql.run("UPDATE t SET code = RTRIM(code); UPDATE t SET code = UPPER(code); UPDATE t SET v = 2");
    sql.capture();

    assert_eq!(
        sql.rows("SELECT __$operation, code FROM cdc.dbo_t_CT ORDER BY __$start_lsn, __$operation"),
        ["1|a ", "2|a", "1|a", "2|A", "3|A", "4|A"]
    );
    assert_eq!(
        sql.row(&format!("SELECT __$operation, code FROM {}", net("all"))),
        "4|A"
    );
    for (after, expected) in [(0, "I|a |A"), (1, "U|a |A"), (2, "U|a|A"), (3, "U|A|A")] {
        let query = format!(
            "SELECT SYS_CHANGE_OPERATION, c.code, t.code FROM CHANGETABLE(CHANGES t, {after}) AS c JOIN t ON t.code = c.code"
        );
        assert_eq!(sql.row(&query), expected);
    }
}
