//! Partitions, switches and rebuilds.

use rowtide_standin::Options;

use crate::client::{Client, TRACK, start, start_captured};

const COLUMNS: &str = "(id int PRIMARY KEY, v varchar(50))";
const RECORDED: &str =
    "SELECT (SELECT COUNT(*) FROM cdc.dbo_t_CT), (SELECT COUNT(*) FROM cdc.ddl_history)";
const SCHEME: &str = "CREATE PARTITION FUNCTION tens (int) AS RANGE RIGHT FOR VALUES (10, 20);
    CREATE PARTITION SCHEME by_tens AS PARTITION tens ALL TO ([PRIMARY])";

fn partitions(sql: &mut Client, table: &str, column: &str) -> Vec<String> {
    sql.rows(&format!("SELECT {column} FROM sys.partitions WHERE object_id = OBJECT_ID('{table}') ORDER BY index_id, partition_number"))
}

fn hobts(sql: &mut Client, table: &str) -> Vec<String> {
    partitions(sql, table, "hobt_id")
}

fn modified(sql: &mut Client, table: &str) -> String {
    sql.row(&format!(
        "SELECT modify_date FROM sys.tables WHERE name = '{table}'"
    ))
}

#[test]
fn a_switch_exchanges_storage_and_records_nothing() {
    let (_server, mut sql) = start_captured(Options::default());
    sql.run(&format!(
        "CREATE TABLE u {COLUMNS}; INSERT u VALUES (1, 'a')"
    ));
    let ids = [hobts(&mut sql, "t"), hobts(&mut sql, "u")];
    let dates = [modified(&mut sql, "t"), modified(&mut sql, "u")];
    assert_eq!(ids, [["72057594038386688"], ["72057594038452224"]]);

    sql.run("ALTER TABLE u SWITCH TO t");
    sql.capture();

    assert_eq!([hobts(&mut sql, "u"), hobts(&mut sql, "t")], ids);
    assert_ne!(modified(&mut sql, "t"), dates[0]);
    assert_ne!(modified(&mut sql, "u"), dates[1]);
    assert_eq!(sql.row("SELECT * FROM t"), "1|a");
    assert_eq!(partitions(&mut sql, "u", "rows"), ["0"]);
    assert_eq!(sql.row(RECORDED), "0|0");
}

#[test]
fn a_switch_needs_an_empty_untracked_table_of_the_same_shape() {
    let (_server, mut sql) = start();
    sql.run(&format!(
        "CREATE TABLE t {COLUMNS}; CREATE TABLE u {COLUMNS}; INSERT u VALUES (1, 'a')"
    ));
    sql.run("CREATE TABLE narrow (id int PRIMARY KEY, v varchar(9)); CREATE TABLE heap (id int NOT NULL, v varchar(50))");

    assert_eq!(sql.error("ALTER TABLE t SWITCH TO u"), 4905);
    assert_eq!(sql.error("ALTER TABLE u SWITCH TO narrow"), 4944);
    assert_eq!(sql.error("ALTER TABLE u SWITCH TO heap"), 4913);
    sql.run(TRACK);
    assert_eq!(sql.error("ALTER TABLE u SWITCH TO t"), 4900);
}

#[test]
fn partitions_switch_one_at_a_time_unless_capture_forbids_it() {
    let (_server, mut sql) = start();
    sql.run(&format!(
        "{SCHEME}; CREATE TABLE t {COLUMNS} ON by_tens(id); CREATE TABLE u {COLUMNS} ON by_tens(id)"
    ));
    sql.run(&format!("CREATE TABLE plain {COLUMNS}; INSERT u (id) VALUES (9), (10), (19), (20); EXEC sys.sp_cdc_enable_db"));
    sql.enable("plain", ", @allow_partition_switch = 0");

    sql.run("ALTER TABLE u SWITCH PARTITION 2 TO t PARTITION 2; ALTER TABLE u SWITCH PARTITION 3 TO plain");

    assert_eq!(partitions(&mut sql, "t", "rows"), ["0", "2", "0"]);
    assert_eq!(partitions(&mut sql, "u", "rows"), ["1", "0", "0"]);
    assert_eq!(sql.error("ALTER TABLE plain SWITCH TO t PARTITION 3"), 4982);
    assert_eq!(
        sql.error("ALTER TABLE u SWITCH PARTITION 1 TO t PARTITION 3"),
        4973
    );
    sql.enable("t", ", @allow_partition_switch = 0");
    assert_eq!(
        sql.error("ALTER TABLE u SWITCH PARTITION 1 TO t PARTITION 1"),
        22842
    );
    assert_eq!(
        sql.error("ALTER TABLE t SWITCH PARTITION 2 TO u PARTITION 2"),
        22843
    );
    assert_eq!(
        sql.rows("SELECT partition_switch FROM cdc.change_tables ORDER BY capture_instance"),
        ["1", "0"]
    );
}

#[test]
fn a_split_renumbers_partitions_and_a_merge_undoes_it() {
    let (_server, mut sql) = start();
    sql.run(&format!(
        "{SCHEME}; CREATE TABLE t {COLUMNS} ON by_tens(id); INSERT t (id) VALUES (10), (15), (16)"
    ));
    let before = hobts(&mut sql, "t");

    sql.run("ALTER PARTITION SCHEME by_tens NEXT USED [PRIMARY]; ALTER PARTITION FUNCTION tens() SPLIT RANGE (15)");
    assert_eq!(partitions(&mut sql, "t", "rows"), ["0", "1", "2", "0"]);
    assert_eq!(hobts(&mut sql, "t")[3], before[2]);

    sql.run("ALTER PARTITION FUNCTION tens() MERGE RANGE (15)");
    assert_eq!(hobts(&mut sql, "t"), before);
}

#[test]
fn a_rebuild_moves_only_what_it_names() {
    let (_server, mut sql) = start_captured(Options::default());
    sql.run("INSERT t VALUES (1, 'a'); CREATE INDEX by_v ON t (v)");

    for (statement, moves) in [
        ("ALTER INDEX ALL ON t REORGANIZE", [false, false]),
        ("ALTER INDEX by_v ON t REBUILD", [false, true]),
        ("ALTER TABLE t REBUILD", [true, false]),
        ("ALTER INDEX ALL ON t REBUILD", [true, true]),
    ] {
        let (before, date) = (hobts(&mut sql, "t"), modified(&mut sql, "t"));
        sql.run(statement);
        let after = hobts(&mut sql, "t");
        assert_eq!(
            [0, 1].map(|at| after[at] > before[at]),
            moves,
            "{statement}"
        );
        assert_eq!(modified(&mut sql, "t") != date, moves.contains(&true));
    }
    sql.capture();
    assert_eq!(sql.row(RECORDED), "1|0");
}
