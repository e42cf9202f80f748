//! Bulk loads, and merging what they stage.

use rowtide_standin::{Action, Fault, Trigger};

use crate::client::start;

const MERGE: &str = "MERGE INTO [dw].[t] AS t
    USING (SELECT CAST(c0 AS int) AS id, CAST(c1 COLLATE Greek_CI_AS AS nvarchar(50)) AS v, c3 AS gone,
        CASE WHEN c2 IS NOT NULL THEN geometry::STGeomFromWKB(c2, 0) END AS g FROM #batch) AS s
    ON t.id = s.id
    WHEN MATCHED AND s.gone = 1 THEN DELETE
    WHEN MATCHED AND EXISTS (
        SELECT t.v, DATALENGTH(t.v), t.g.AsBinaryZM(), t.g.STSrid
        EXCEPT SELECT s.v, DATALENGTH(s.v), s.g.AsBinaryZM(), s.g.STSrid
    ) THEN UPDATE SET v = s.v, g = CASE WHEN s.g IS NULL THEN t.g ELSE s.g END,
        x = CASE WHEN s.v IS NULL THEN t.x ELSE CAST('<a/>' AS xml) END
    WHEN NOT MATCHED AND s.gone = 0 THEN INSERT (id, v, g) VALUES (s.id, s.v, s.g);";

#[test]
fn a_load_fills_the_plain_columns() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE t (id int IDENTITY, n bigint NOT NULL UNIQUE, twice AS n * 2, v nvarchar(max) DEFAULT 'none', r rowversion, f real)");
    let rows = (0..1000_i64).map(|n| (n, (n > 0).then(|| "é".repeat(n as usize * 5)), 0.5_f32));

    assert_eq!(sql.bulk_load("t", rows).unwrap(), 1000);

    assert_eq!(
        sql.row("SELECT id, twice, v, f FROM t WHERE n = 0"),
        "1|0|none|0.5"
    );
    assert_eq!(
        sql.row("SELECT id, LEN(v) FROM t WHERE n = 999"),
        "1000|4995"
    );
    let repeated = sql.bulk_load("t", [(2000_i64, "", 0_f32), (1, "", 0.0)]);
    assert_eq!(repeated.unwrap_err().code(), Some(2627));
    assert_eq!(sql.row("SELECT COUNT(*) FROM t"), "1000");
    sql.run("INSERT BULK t (n bigint)");
    assert_eq!(sql.error("SELECT 1"), 4022);
}

#[test]
fn a_staged_batch_merges_in_one_transaction_or_not_at_all() {
    let (server, mut sql) = start();
    sql.run("CREATE SCHEMA dw");
    sql.run("CREATE TABLE dw.t (id int PRIMARY KEY, v nvarchar(50), g geometry, x xml)");
    sql.run("INSERT dw.t (id, v) VALUES (1, 'same'), (2, 'old'), (3, 'gone')");
    let point = hex::decode("0101000000000000000000f03f0000000000000040").unwrap();
    let rows = [
        (1_i64, "same", None, false),
        (2, "new", Some(point), false),
        (3, "", None, true),
        (4, "added", None, false),
        (5, "", None, true),
    ];
    let on = Trigger::Write {
        object: "dw.t".into(),
        application: None,
    };
    server.inject(Fault {
        on,
        after_rows: None,
        action: Action::Error(1205),
        times: 1,
    });
    let stage = |sql: &mut crate::client::Client| {
        sql.run("SET XACT_ABORT ON; BEGIN TRANSACTION");
        sql.run("CREATE TABLE #batch (c0 bigint, c1 nvarchar(50), c2 varbinary(max), c3 bit)");
        sql.bulk_load("#batch", rows.clone()).unwrap();
    };

    stage(&mut sql);
    assert_eq!(sql.call(MERGE, &[]).unwrap_err().code(), Some(1205));
    stage(&mut sql);
    assert_eq!(sql.rows_affected(MERGE), [3]);
    sql.run("DROP TABLE #batch; COMMIT TRANSACTION");

    let merged = sql.rows("SELECT id, v, g.STAsText(), x FROM dw.t ORDER BY id");
    assert_eq!(
        merged,
        [
            "1|same|NULL|NULL",
            "2|new|POINT (1 2)|<a/>",
            "4|added|NULL|NULL"
        ]
    );
}
