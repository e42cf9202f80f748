//! What each way of applying does with events.

use rowtide_rig::Config;
use serde_json::{Value, json};

use super::site::{Site, entry};
use crate::support::{COLUMNS, T, insert};

on_both!(
    a_dimension_follows_cdc,
    a_dimension_follows_change_tracking,
    where_batches_end_makes_no_difference,
    a_replayed_topic_and_a_resync_change_only_what_differs,
    only_a_real_change_moves_updated_at,
    surrogate_keys_and_other_columns_are_left_alone,
    keys_that_a_collation_calls_equal_stay_apart,
    a_table_of_only_keys_and_an_empty_one_are_loaded,
    a_table_without_a_key_can_only_be_staged,
    null_does_not_become_the_targets_default,
    a_load_that_overlaps_the_stream_is_no_duplicate,
);

fn a_dimension_follows_cdc(site: &Site) {
    site.rig.sql.create_captured("dbo.Emp", EMPLOYEE);
    follow_employees(site, &site.rig.config().table("dbo.Emp"));
}

fn a_dimension_follows_change_tracking(site: &Site) {
    follow_employees(site, &site.tracked("dbo.Emp", EMPLOYEE));
}

const EMPLOYEE: &str = "id int PRIMARY KEY, name nvarchar(50) NOT NULL, grade int NULL";

fn follow_employees(site: &Site, connector: &Config) {
    let loader = site.loader([entry("dbo.emp", "dw.dim_emp", "dimension")]);
    let times = || site.grid("SELECT updated_at FROM dw.dim_emp ORDER BY id");
    site.publish(
        connector,
        "INSERT INTO dbo.Emp VALUES (1, 'a', 1), (2, 'b', 1), (3, 'c', 1), (4, 'd', 1), \
         (5, 'e', 1), (6, 'f', NULL)",
    );
    site.load(&loader);
    let before = times();

    site.publish(
        connector,
        "UPDATE dbo.Emp SET grade = 2 WHERE id IN (2, 6); INSERT INTO dbo.Emp VALUES (7, 'g', 3); \
         DELETE FROM dbo.Emp WHERE id = 4",
    );
    site.load(&loader);

    assert_eq!(
        site.grid("SELECT id, name, grade, active FROM dw.dim_emp ORDER BY id"),
        json!([
            [1, "a", 1, true],
            [2, "b", 2, true],
            [3, "c", 1, true],
            [4, "d", 1, false],
            [5, "e", 1, true],
            [6, "f", 2, true],
            [7, "g", 3, true],
        ])
    );
    assert_eq!(moved(&before, &times()), [2, 4, 6, 7]);
    assert_eq!(site.runs("dim_emp")[1], json!(["done", 4, 4]));
}

/// The rows, numbered from 1, that differ.
fn moved(before: &Value, after: &Value) -> Vec<usize> {
    let rows = 0..after.as_array().unwrap().len();
    rows.filter(|&i| before[i] != after[i])
        .map(|i| i + 1)
        .collect()
}

fn where_batches_end_makes_no_difference(site: &Site) {
    let connector = site.source();
    site.publish(
        &connector,
        "INSERT INTO dbo.t VALUES (1, 'first'); DELETE FROM dbo.t; \
         INSERT INTO dbo.t VALUES (1, 'again'), (2, 'new'), (3, 'new'); \
         UPDATE dbo.t SET v = 'last' WHERE id > 1; DELETE FROM dbo.t WHERE id = 3",
    );
    let ways = ["dimension", "mirror", "staging"];
    for (schema, batch_bytes) in [("whole", 1 << 20), ("single", 1)] {
        let loader = site.loader(ways.map(|way| entry(T, &format!("{schema}.{way}"), way)));

        site.load(&loader.set("warehouse.batch_bytes", batch_bytes));

        let grid = |query: &str| site.grid(&query.replace("dw.", &format!("{schema}.")));
        assert_eq!(
            grid("SELECT id, v, active FROM dw.dimension ORDER BY id"),
            json!([[1, "again", true], [2, "last", true], [3, "last", false]])
        );
        assert_eq!(
            grid("SELECT * FROM dw.mirror ORDER BY id"),
            json!([[1, "again"], [2, "last"]])
        );
        assert_eq!(
            grid("SELECT id, v, __status FROM dw.staging ORDER BY id, __position"),
            json!([
                [1, "first", 0],
                [1, "first", 2],
                [1, "again", 0],
                [2, "new", 0],
                [2, "last", 1],
                [3, "new", 0],
                [3, "last", 1],
                [3, "last", 2],
            ])
        );
    }
}

fn a_replayed_topic_and_a_resync_change_only_what_differs(site: &Site) {
    let (connector, loader) = (site.source(), site.loader_of_t(&["dimension", "staging"]));
    insert(&site.rig, T, 1..=3);
    site.publish(
        &connector,
        "UPDATE dbo.t SET v = NULL WHERE id = 1; DELETE FROM dbo.t WHERE id = 2",
    );
    site.load(&loader);
    let dimension = || site.grid("SELECT * FROM dw.dimension ORDER BY id");
    let before = dimension();

    site.load(&loader);
    assert_eq!(site.count("dw.staging"), 5);
    site.rig.exec(&connector, &["resync", T]).expect_code(0);
    site.rig.run_once(&connector);
    site.load(&loader);
    let runs = json!([["done", 5, 3], ["done", 0, 0], ["done", 2, 0]]);
    assert_eq!(site.runs("dimension"), runs);
    site.exec("DELETE FROM dw.rowtide_loads WHERE target = 'dimension'");
    site.load(&loader);

    assert_eq!(site.runs("dimension"), json!([["done", 0, 0]]));
    assert_eq!(dimension(), before);

    // Cleanup takes this delete, so the resync finds only that the key is gone.
    site.rig.sql.exec("DELETE FROM dbo.t WHERE id = 3");
    site.rig.sql.clean_up("dbo_t");
    site.rig.exec(&connector, &["resync", T]).expect_code(0);
    site.rig.run_once(&connector);
    site.load(&loader);
    let active = site.grid("SELECT active FROM dw.dimension ORDER BY id");
    assert_eq!(active, json!([[true], [false], [false]]));
}

fn only_a_real_change_moves_updated_at(site: &Site) {
    let connector = site.source_with(&format!("{COLUMNS}, b varbinary(4), z datetimeoffset(0)"));
    let loader = site.loader_of_t(&["dimension"]);
    let rows = (1..=7).map(|id| format!("({id}, 'a', 0x01, '2024-01-01T12:00:00+00:00')"));
    site.rig.sql.insert(T, rows);
    site.publish(&connector, "DELETE FROM dbo.t WHERE id = 7");
    site.load(&loader);
    let times = || site.grid("SELECT updated_at FROM dw.dimension ORDER BY id");
    let before = times();

    site.publish(
        &connector,
        "UPDATE dbo.t SET v = 'b' WHERE id = 1; UPDATE dbo.t SET v = 'a' WHERE id = 1; \
         UPDATE dbo.t SET v = 'A' WHERE id = 2; UPDATE dbo.t SET v = 'a ' WHERE id = 3; \
         UPDATE dbo.t SET b = 0x0100 WHERE id = 4; UPDATE dbo.t SET v = NULL WHERE id = 5; \
         UPDATE dbo.t SET z = '2024-01-01T13:00:00+01:00' WHERE id = 6; \
         INSERT INTO dbo.t VALUES (7, 'a', 0x01, '2024-01-01T12:00:00+00:00')",
    );
    site.load(&loader);

    assert_eq!(moved(&before, &times()), [2, 3, 4, 5, 6, 7]);
    assert_eq!(
        site.grid("SELECT active FROM dw.dimension WHERE id = 7"),
        json!([[true]])
    );
}

fn surrogate_keys_and_other_columns_are_left_alone(site: &Site) {
    let connector = site.source_with("Id int PRIMARY KEY, V varchar(50) NULL");
    let identity = site.either("GENERATED ALWAYS AS IDENTITY", "IDENTITY");
    site.exec(&format!(
        "CREATE TABLE dim (sk int {identity} PRIMARY KEY, id bigint NOT NULL UNIQUE, \
         v varchar(80) NULL, note varchar(10) NULL DEFAULT 'none')"
    ));
    let mut table = entry(T, "dim", "dimension");
    table.insert("active_column".into(), "is_current".into());
    table.insert("updated_at_column".into(), "changed".into());
    let loader = site.loader([table]);
    let step = |batch| {
        site.publish(&connector, batch);
        site.load(&loader);
        site.grid("SELECT sk, id, v, note, is_current FROM dim WHERE changed IS NOT NULL")
    };

    assert_eq!(
        step("INSERT INTO dbo.t VALUES (5, 'é')"),
        json!([[1, 5, "é", "none", true]])
    );
    site.exec("UPDATE dim SET note = 'mine'");
    // The stand-in has no foreign keys.
    if site.either(true, false) {
        site.exec("CREATE TABLE fact (sk int REFERENCES dim); INSERT INTO fact VALUES (1)");
    }
    assert_eq!(
        step("DELETE FROM dbo.t"),
        json!([[1, 5, "é", "mine", false]])
    );
    assert_eq!(
        step("INSERT INTO dbo.t VALUES (5, 'b')"),
        json!([[1, 5, "b", "mine", true]])
    );
    // With this index, the source logs the update as a delete and an insert.
    site.rig.sql.exec("CREATE UNIQUE INDEX by_v ON dbo.t (V)");
    assert_eq!(
        step(
            "MERGE dbo.t AS t USING (VALUES (5, 'c')) AS s (id, v) ON t.Id = s.id \
              WHEN MATCHED THEN UPDATE SET V = s.v;"
        ),
        json!([[1, 5, "c", "mine", true]])
    );
}

fn keys_that_a_collation_calls_equal_stay_apart(site: &Site) {
    let connector =
        site.source_with("k varchar(9) COLLATE SQL_Latin1_General_CP1_CI_AS PRIMARY KEY");
    site.exec(site.either(
        "CREATE EXTENSION citext; CREATE TABLE blind (k citext)",
        "CREATE TABLE blind (k nvarchar(9) COLLATE Latin1_General_CI_AS)",
    ));
    let loader = site.loader([entry(T, "dw.mirror", "mirror"), entry(T, "blind", "mirror")]);
    site.publish(
        &connector,
        "INSERT INTO dbo.t VALUES (N'Maße'), (N'Masse'), (N'abc')",
    );
    site.load(&loader);

    site.publish(
        &connector,
        "DELETE FROM dbo.t WHERE k = 'Masse'; UPDATE dbo.t SET k = 'ABC' WHERE k = 'abc'",
    );
    site.load(&loader);

    for target in ["dw.mirror", "blind"] {
        let keys = site.grid(&format!("SELECT k FROM {target} ORDER BY k"));
        assert_eq!(keys, json!([["ABC"], ["Maße"]]), "{target}");
    }
}

fn a_table_of_only_keys_and_an_empty_one_are_loaded(site: &Site) {
    let connector = site.source_with(
        "a int, b datetime2(7), c decimal(38, 9) DEFAULT -1.5, d varbinary(4) DEFAULT 0x5C00, \
         e datetimeoffset(7) DEFAULT '2024-01-01T00:00:00+05:30', \
         f uniqueidentifier DEFAULT '00112233-4455-6677-8899-AABBCCDDEEFF', \
         PRIMARY KEY (b, a, c, d, e, f)",
    );
    let loader = site.loader_of_t(&["dimension", "mirror"]);
    site.load(&loader);
    assert_eq!(
        (site.count("dw.dimension"), site.count("dw.mirror")),
        (0, 0)
    );

    site.publish(
        &connector,
        "INSERT INTO dbo.t (a, b) \
         VALUES (1, '2024-01-01T00:00:00.0000001'), (1, '2024-01-01T00:00:00.0000002')",
    );
    site.load(&loader);
    site.publish(
        &connector,
        "DELETE FROM dbo.t WHERE b = '2024-01-01T00:00:00.0000002'",
    );
    site.load(&loader);

    let active = site.grid("SELECT active FROM dw.dimension ORDER BY b");
    assert_eq!(
        (active, site.count("dw.mirror")),
        (json!([[true], [false]]), 1)
    );
}

fn a_table_without_a_key_can_only_be_staged(site: &Site) {
    site.rig.sql.exec("CREATE TABLE dbo.t (v int NULL)");
    site.rig.sql.enable_capture(T, "@supports_net_changes = 0");
    let connector = site.rig.config().stream(T).with("mode", "all");
    site.rig.run_once(&connector);
    site.publish(
        &connector,
        "INSERT INTO dbo.t VALUES (1), (1); DELETE TOP (1) FROM dbo.t",
    );

    let run = site
        .try_load(&site.loader_of_t(&["mirror", "staging"]))
        .expect_code(1);

    run.expect_log(&["dw.mirror", "dbo.t has no key", "staging"]);
    let staged = site.grid("SELECT v, __status FROM dw.staging ORDER BY __position");
    assert_eq!(staged, json!([[1, 0], [1, 0], [1, 2]]));
}

fn null_does_not_become_the_targets_default(site: &Site) {
    let columns = "id int PRIMARY KEY, n int NULL DEFAULT 7";
    let connector = site.source_with(columns);
    site.exec(&format!("CREATE TABLE m ({columns})"));
    let changes = [
        "INSERT INTO dbo.t VALUES (1, NULL), (2, 7)",
        "UPDATE dbo.t SET n = NULL",
    ];

    for change in changes {
        site.publish(&connector, change);
        site.load(&site.loader([entry(T, "m", "mirror")]));
    }

    assert_eq!(site.count("m WHERE n IS NULL"), 2);
}

fn a_load_that_overlaps_the_stream_is_no_duplicate(site: &Site) {
    let sql = &site.rig.sql;
    sql.create_captured(T, COLUMNS);
    sql.stop_capture();
    insert(&site.rig, T, 1..=3);
    let mut connector = site.rig.run(&site.rig.config().table(T));
    connector.wait_for_checkpoint(T, |saved| saved.has_position() && !saved.is_loading());
    sql.start_capture();
    connector.wait_caught_up(T);
    assert_eq!(site.rig.messages(T).len(), 6);

    let loader = site.loader_of_t(&["mirror"]);
    site.load(&loader.set("warehouse.batch_bytes", 1));

    site.assert_mirrored();
}
