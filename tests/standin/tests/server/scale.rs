//! One large transaction, read in each of the ways that a connector would.

use std::time::Instant;

use rowtide_standin::Options;

use crate::client::{net, start_captured};

/// Set `STANDIN_ROWS` and pass `--nocapture` to measure.
#[test]
fn a_large_transaction_can_be_read_whole_and_resumed_anywhere() {
    let rows: u64 = std::env::var("STANDIN_ROWS").map_or(20_000, |rows| rows.parse().unwrap());
    let (_server, mut sql) = start_captured(Options::default());
    sql.run(
        "ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON; ALTER TABLE t ENABLE CHANGE_TRACKING",
    );
    let mut timed = |name: &str, batch: &str| {
        let start = Instant::now();
        let count = sql.count(batch);
        println!("{name}: {:.3?}", start.elapsed());
        count
    };
    let insert = format!(
        "INSERT t SELECT value, CONCAT('v', value) FROM GENERATE_SERIES(1, {rows}); EXEC sys.sp_cdc_scan"
    );
    timed("insert", &insert);

    let (lsn, last, near_end) = ("c.__$start_lsn", "sys.fn_cdc_get_max_lsn()", rows - 10);
    let columns = "c.id, CAST(c.v AS nvarchar(50)), m.tran_end_time";
    let times = format!("LEFT JOIN cdc.lsn_time_mapping AS m ON m.start_lsn = {lsn}");
    let after = |first: &str, value: &str, second: &str| {
        format!(
            "({first} >= {value} AND ({first} > {value} OR ({first} = {value} AND {second} > {near_end})))"
        )
    };
    let reads = [
        ("table", "SELECT * FROM t AS c".into(), format!("c.id > {near_end}"), "c.id".into()),
        (
            "all changes",
            format!("SELECT {columns} FROM cdc.dbo_t_CT AS c {times}"),
            after(lsn, last, "COALESCE(c.__$command_id, -1)"),
            format!("{lsn}, c.__$command_id, c.__$seqval, c.__$operation"),
        ),
        (
            "net changes",
            format!("SELECT c.__$operation, {columns} FROM {} AS c {times}", net("all")),
            format!("{lsn} IS NULL OR {}", after(lsn, last, "c.id")),
            format!("{lsn}, c.id, c.__$operation"),
        ),
        (
            "tracked changes",
            "SELECT c.SYS_CHANGE_OPERATION, c.id, t.v FROM CHANGETABLE(CHANGES t, 0) AS c LEFT JOIN t ON t.id = c.id".into(),
            after("c.SYS_CHANGE_VERSION", "1", "c.id"),
            "c.SYS_CHANGE_VERSION, c.id".to_owned(),
        ),
    ];
    for (name, query, resume, order) in reads {
        let query: String = query;
        let first = query.replacen("SELECT", "SELECT TOP (10)", 1);
        assert_eq!(
            timed(
                &format!("{name}, first rows"),
                &format!("{first} ORDER BY {order}")
            ),
            10
        );
        assert_eq!(
            timed(
                &format!("{name}, last rows"),
                &format!("{query} WHERE {resume} ORDER BY {order}")
            ),
            10
        );
        assert_eq!(
            timed(
                &format!("{name}, all rows"),
                &format!("{query} ORDER BY {order}")
            ),
            rows
        );
    }
    let probe =
        format!("SELECT 1 WHERE EXISTS (SELECT 1 FROM cdc.dbo_t_CT AS c WHERE {lsn} > {last})");
    assert_eq!(timed("probe", &probe), 0);
}
