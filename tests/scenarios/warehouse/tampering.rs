//! Targets that change behind the loader's back.

use serde_json::json;

use super::site::{Site, entry};
use crate::support::{COLUMNS, T, insert};

on_both!(
    a_dropped_or_emptied_target_is_loaded_afresh,
    a_target_emptied_or_replaced_under_a_running_loader_stops_it,
    a_mirror_that_is_rightly_empty_keeps_its_offsets,
    a_lost_column_is_not_added_back_empty,
);

fn a_target_emptied_or_replaced_under_a_running_loader_stops_it(site: &Site) {
    let (connector, loader) = (site.source(), site.loader_of_t(&["mirror"]));
    let replace = format!(
        "DROP TABLE dw.mirror; CREATE TABLE dw.mirror ({COLUMNS}); \
         INSERT INTO dw.mirror VALUES (1, 'a seed')"
    );
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'a')");
    site.load(&loader);
    let cases = [
        (2, "TRUNCATE TABLE dw.mirror", "emptied"),
        (3, &replace, "replaced"),
    ];
    for (id, tampering, fate) in cases {
        let mut running = site.rig.spawn(&loader, &["load"]);
        running.wait_until("a first batch", || {
            site.count("dw.rowtide_loads WHERE outcome = 'running' AND batches > 0") == 1
        });

        site.exec(tampering);
        site.publish(&connector, &format!("INSERT INTO dbo.t VALUES ({id}, 'b')"));

        running
            .finish()
            .expect_code(1)
            .expect_log(&["dw.mirror", fate]);
        site.load(&loader);
        site.assert_mirrored();
    }
}

#[test]
#[ignore = "needs PostgreSQL: run `cargo xtask test`"]
fn a_target_restored_with_its_control_table_keeps_its_offsets() {
    let site = Site::postgres();
    site.publish(&site.source(), "INSERT INTO dbo.t VALUES (1, 'a')");
    site.load(&site.loader_of_t(&["mirror"]));
    site.exec("CREATE SCHEMA restored");
    for table in ["mirror", "rowtide_loads"] {
        site.exec(&format!("SELECT * INTO restored.{table} FROM dw.{table}"));
    }

    site.load(&site.loader([entry(T, "restored.mirror", "mirror")]));

    let read = site.grid("SELECT events_read FROM restored.rowtide_loads ORDER BY run");
    assert_eq!(read, json!([[1], [0]]));
}

fn a_mirror_that_is_rightly_empty_keeps_its_offsets(site: &Site) {
    let (connector, loader) = (site.source(), site.loader_of_t(&["mirror"]));
    for change in ["INSERT INTO dbo.t VALUES (1, 'a')", "DELETE FROM dbo.t"] {
        site.publish(&connector, change);
        site.load(&loader);
    }

    site.load(&loader);

    assert_eq!(site.runs("mirror")[2], json!(["done", 0, 0]));
}

fn a_lost_column_is_not_added_back_empty(site: &Site) {
    let connector = site.source();
    site.publish(
        &connector,
        "INSERT INTO dbo.t VALUES (1, 'a'); DELETE FROM dbo.t",
    );
    site.load(&site.loader_of_t(&["dimension", "mirror"]));
    site.exec("ALTER TABLE dw.mirror DROP COLUMN v");
    let mut renamed = entry(T, "dw.dimension", "dimension");
    renamed.insert("active_column".into(), "is_current".into());

    let run = site.try_load(&site.loader([renamed, entry(T, "dw.mirror", "mirror")]));

    let run = run.expect_code(1);
    run.expect_log(&["dw.dimension", "lacks column is_current"]);
    run.expect_log(&["dw.mirror", "lacks column v"]);
}

fn a_dropped_or_emptied_target_is_loaded_afresh(site: &Site) {
    let (connector, loader) = (site.source(), site.loader_of_t(&["mirror"]));
    insert(&site.rig, T, 1..=3);
    site.rig.run_once(&connector);
    site.load(&loader);
    let restyled = site.loader([entry(T, "dw.mirror", "dimension")]);
    site.try_load(&restyled).expect_code(1).expect_log(&[
        "dw.mirror",
        "apply = \"mirror\"",
        "drop",
    ]);

    site.exec("DROP TABLE dw.mirror");
    site.load(&restyled);

    assert_eq!(site.count("dw.mirror WHERE active = '1'"), 3);
    site.exec("TRUNCATE TABLE dw.mirror");
    site.load(&restyled);
    assert_eq!(site.count("dw.mirror"), 3);
}

#[test]
fn a_staging_table_never_gets_its_events_twice() {
    let site = Site::sqlserver();
    site.publish(&site.source(), "INSERT INTO dbo.t VALUES (1, 'a')");
    let loader = site.loader_of_t(&["staging"]);
    site.load(&loader);

    site.load(&site.loader([entry(T, "dw.STAGING", "staging")]));
    site.exec("DELETE FROM dw.rowtide_loads");
    let run = site.try_load(&loader).expect_code(1);

    run.expect_log(&["dw.staging", "rows but no offsets"]);
    assert_eq!(site.count("dw.staging"), 1);
}
