//! One entry for many tables.

use serde_json::json;

use super::site::{Site, entry, keys};
use crate::support::{COLUMNS, TRACKING, assert_mentions, capture, command, create_filled};

on_both!(
    one_entry_loads_a_schema_and_the_tables_that_appear_later;
    two_tables_never_share_a_target_and_a_pattern_must_fit_one,
);

fn one_entry_loads_a_schema_and_the_tables_that_appear_later(site: &Site) {
    let (rig, sql) = (&site.rig, &site.rig.sql);
    sql.exec("CREATE SCHEMA Sales");
    create_filled(rig, "dbo.elsewhere", TRACKING, 1..=1);
    create_filled(rig, "Sales.Currency", TRACKING, 1..=2);
    sql.exec("CREATE TABLE Sales.[Order Line] (LineID int, OrderID uniqueidentifier, Total money, PRIMARY KEY (OrderID, LineID))");
    sql.exec("INSERT INTO Sales.[Order Line] VALUES (1, NEWID(), 1.5)");
    capture(rig, "Sales.[Order Line]", TRACKING);
    let connector = rig.config().table("*.*").with("mode", TRACKING);
    rig.run_once(&connector);
    let entries = [
        keys(
            entry("sales.*", "dw.{schema}_{table}", "dimension"),
            "snake_case = true",
        ),
        entry("sales.currency", "dw.sales_currency", "mirror"),
    ];
    let config = site.with_warehouse(connector.clone(), entries);
    let mut loader = site.follow(&config, &["dw.sales_currency", "dw.sales_order_line"]);

    create_filled(rig, "Sales.SpecialOffer", TRACKING, 1..=3);
    sql.exec("EXEC sp_rename 'Sales.[Order Line]', 'Lines'");
    site.publish(
        &connector,
        "INSERT INTO Sales.Lines VALUES (2, NEWID(), 2.5)",
    );

    let has = |table, count| {
        site.accepts(&format!("SELECT * FROM {table}")) && site.count(table) == count
    };
    loader.wait_until("the new table", || has("dw.sales_special_offer", 3));
    loader.wait_until("the renamed table's row", || {
        has("dw.sales_order_line WHERE line_id > 0", 2)
    });
    loader.stop();
    assert_eq!(
        site.grid("SELECT * FROM dw.sales_currency ORDER BY id"),
        json!([[1, "v1"], [2, "v2"]])
    );
    assert_eq!(site.count("dw.rowtide_loads"), 3);
    assert_eq!(
        command(rig, &config, "verify --warehouse")
            .matches(": equal")
            .count(),
        4 + 3
    );
    command(rig, &config, "load --once --table dw.sales_sp*");
    assert_eq!(site.count("dw.rowtide_loads"), 4);
}

fn two_tables_never_share_a_target_and_a_pattern_must_fit_one(site: &Site) {
    site.rig.sql.exec("CREATE SCHEMA hr");
    for table in ["dbo.t", "hr.t", "hr.u"] {
        site.rig.sql.create_captured(table, COLUMNS);
    }
    site.rig.run_once(&site.rig.config().table("*.*"));
    let loader = site.loader([entry("*.*", "dw.{table}", "mirror")]);

    let run = site.try_load(&loader).expect_code(1);

    run.expect_log(&["dw.t", "both dbo.t and hr.t", "{schema}"]);
    assert!(site.accepts("SELECT * FROM dw.u") && !site.accepts("SELECT * FROM dw.t"));
    assert_mentions(
        site.rig.exec(&loader, &["check"]).expect_code(1).stdout,
        &["error    dw.t: it is the target of both"],
    );
    let mistyped = site.loader([entry("rh.*", "dw.{table}", "mirror")]);
    site.try_load(&mistyped)
        .expect_code(1)
        .expect_log(&["no table that fits rh.*"]);
    site.rig
        .exec(&mistyped, &["verify", "--warehouse"])
        .expect_code(1);
}
