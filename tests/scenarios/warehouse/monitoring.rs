//! The loader's health and metrics.

use std::collections::BTreeSet;

use super::site::{Site, entry};
use crate::support::{Http, T};

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    words
        .filter(|word| word.starts_with("rowtide_warehouse_"))
        .collect()
}

#[test]
fn progress_and_a_stopped_table_show_in_readiness_and_metrics() {
    let site = Site::sqlserver();
    let connector = site.source();
    site.exec("CREATE TABLE dbo.narrow (id int PRIMARY KEY, v nvarchar(1) NULL)");
    let config = site.loader([entry(T, "dw.wide", "mirror"), entry(T, "narrow", "mirror")]);
    let mut loader = site
        .rig
        .spawn(&config.set("http.listen", "127.0.0.1:0"), &["load"]);
    let line = loader.wait_for_log(&["serving", "http://"]);
    let http = Http(line.split_once("http://").unwrap().1.trim().to_owned());
    http.wait_ready(&mut loader);

    site.publish(
        &connector,
        "INSERT INTO dbo.t VALUES (1, 'long'), (2, 'long')",
    );

    http.wait_unready(&mut loader, &["dbo.narrow stopped", "too long"]);
    http.wait_for_metric(&mut loader, "warehouse_rows_total", &["dw.wide"], 2.0);
    http.wait_for_metric(&mut loader, "warehouse_lag_offsets", &["dw.wide"], 0.0);
    let of_each =
        |name| ["dw.wide", "dbo.narrow"].map(|table| http.metric(name, &[table]).unwrap());
    assert_eq!(of_each("warehouse_events_total"), [2.0, 0.0]);
    assert_eq!(of_each("warehouse_stopped"), [0.0, 1.0]);
    assert!(of_each("warehouse_lag_offsets")[1] > 0.0);
    assert_eq!(
        metric_names(&http.get("/metrics").1),
        metric_names(include_str!("../../../docs/warehouse.md"))
    );
    loader.terminate().expect_code(1);
}
