//! Warehouse tables that release 1 made and filled.

use serde_json::json;

use super::{Release1, assert_verified, loaded};
use crate::support::{Store, T, insert};
use crate::warehouse::site::Site;

const WAYS: [&str; 3] = ["mirror", "dimension", "staging"];

cases! {
    tables_in_postgres_go_on: tables_go_on(&Site::postgres()),
    tables_in_sql_server_go_on: tables_go_on(&Site::sqlserver()),
}

fn tables_go_on(site: &Site) {
    let (rig, old) = (&site.rig, Release1(&site.rig));
    let connector = loaded(rig, Store::Kafka, "net", 4);
    let loader = site.loader_of_t(&WAYS);
    old.command(&loader, "load --once");
    rig.sql
        .exec("UPDATE dbo.t SET v = 'old' WHERE id = 1; DELETE FROM dbo.t WHERE id = 4");
    old.run_once(&connector);
    old.command(&loader, "load --once");
    // Release 1 publishes this row and leaves it to today's loader.
    insert(rig, T, 5..=5);
    old.run_once(&connector);
    let untouched = "SELECT * FROM dw.dimension WHERE id IN (1, 4) ORDER BY id";
    let before = site.grid(untouched);

    site.load(&loader);
    site.publish(
        &connector,
        "UPDATE dbo.t SET v = 'new' WHERE id = 2; DELETE FROM dbo.t WHERE id = 3",
    );
    site.load(&loader);

    site.assert_mirrored();
    let dimension = |active| {
        site.grid(&format!(
            "SELECT id, v FROM dw.dimension WHERE active = '{active}' ORDER BY id"
        ))
    };
    assert_eq!(dimension(1), json!([[1, "old"], [2, "new"], [5, "v5"]]));
    assert_eq!(dimension(0), json!([[3, "v3"], [4, "v4"]]));
    assert_eq!(site.grid(untouched), before);
    let staged = site.grid("SELECT id, __status FROM dw.staging ORDER BY id, __position");
    let expected = [
        [1, 0],
        [1, 1],
        [2, 0],
        [2, 1],
        [3, 0],
        [3, 2],
        [4, 0],
        [4, 2],
        [5, 0],
    ];
    assert_eq!(staged, json!(expected));
    // Each run has read only the events that were new to it.
    let runs = [4, 2, 1, 2].map(|events| json!(["done", events, events]));
    for target in WAYS {
        assert_eq!(site.runs(target), json!(runs), "{target}");
    }
    assert_verified(rig, &connector, &[T]);
}
