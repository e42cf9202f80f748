//! Targets that follow the source's columns, and values that they refuse.

use serde_json::json;

use super::site::{Site, entry, keys};
use crate::support::{COLUMNS, T, assert_mentions, command};

on_both!(
    the_loaders_columns_are_widened_and_a_users_are_not;
    a_renamed_column_keeps_its_place_even_in_a_swap,
    a_new_target_gets_no_column_that_is_now_excluded,
    a_row_that_the_server_refuses_is_located_and_can_be_corrected_in_the_source,
);

fn the_loaders_columns_are_widened_and_a_users_are_not(site: &Site) {
    let connector = site.tracked(
        T,
        "id varchar(9) PRIMARY KEY, v varchar(5), n int, d decimal(5, 2), at datetime2(0)",
    );
    site.publish(
        &connector,
        "INSERT INTO dbo.t VALUES ('a', 'short', 1, 1.5, '2020-01-01')",
    );
    site.exec(&format!(
        "CREATE TABLE own (id varchar(9), v {}(5))",
        site.either("varchar", "nvarchar")
    ));
    let loader = site.loader([entry(T, "dw.mirror", "mirror"), entry(T, "own", "mirror")]);
    site.load(&loader);
    for column in [
        "v varchar(50)",
        "n bigint",
        "d decimal(9, 2)",
        "at datetime2(3)",
    ] {
        site.rig
            .sql
            .exec(format!("ALTER TABLE dbo.t ALTER COLUMN {column}"));
    }
    site.rig
        .registry
        .set_global_level(rowtide_rig::registry::Level::None);
    site.publish(
        &connector,
        "INSERT INTO dbo.t VALUES ('long key', 'much longer', 5000000000, 12345.25, '2020-01-01T00:00:00.125')",
    );
    let checked = command(&site.rig, &loader, "check");

    let run = site.try_load(&loader).expect_code(1);

    assert_mentions(
        &checked,
        &["dw.mirror: will widen column v", "own: will widen column n"],
    );
    assert!(!checked.contains("own: will widen column v"), "{checked}");
    run.expect_log(&["own", "id = \"long key\"", "too long for column v"]);
    let wide =
        "v = 'much longer' AND n = 5000000000 AND d = 12345.25 AND at = '2020-01-01T00:00:00.125'";
    assert_eq!(site.count(&format!("dw.mirror WHERE {wide}")), 1);
    command(&site.rig, &loader, "verify --warehouse dw.mirror");
}

fn a_renamed_column_keeps_its_place_even_in_a_swap(site: &Site) {
    let connector = site.tracked(T, "id int PRIMARY KEY, a varchar(9), b varchar(9)");
    site.publish(
        &connector,
        "INSERT INTO dbo.t VALUES (1, 'a1', 'b1'), (2, 'a2', 'b2')",
    );
    site.exec("CREATE TABLE own (id int, a varchar(9), b varchar(9))");
    let loader = site.loader([
        entry(T, "dw.dimension", "dimension"),
        entry(T, "own", "mirror"),
    ]);
    site.load(&loader);
    site.publish(&connector, "DELETE FROM dbo.t WHERE id = 2");
    let rename = |from: &str, to: &str| {
        site.rig
            .sql
            .exec(format!("EXEC sp_rename 'dbo.t.{from}', '{to}', 'COLUMN'"))
    };
    let rows = |list: &str| site.grid(&format!("SELECT {list} FROM dw.dimension ORDER BY id"));

    rename("a", "c");
    site.publish(&connector, "UPDATE dbo.t SET c = 'new'");
    site.load(&loader);
    assert_eq!(rows("c, b"), json!([["new", "b1"], ["a2", "b2"]]));
    assert!(!site.accepts("SELECT a FROM dw.dimension"));

    for (from, to) in [("c", "x"), ("b", "c"), ("x", "b")] {
        rename(from, to);
    }
    site.publish(&connector, "UPDATE dbo.t SET b = 'newer'");
    site.load(&loader);
    assert_eq!(rows("b, c"), json!([["newer", "b1"], ["a2", "b2"]]));
    assert_eq!(
        site.rows("SELECT * FROM own")[0],
        *json!({"id": 1, "a": "newer", "b": "b1"})
            .as_object()
            .unwrap()
    );
    command(&site.rig, &loader, "verify --warehouse");
}

fn a_new_target_gets_no_column_that_is_now_excluded(site: &Site) {
    let connector = site.source_with(&format!("{COLUMNS}, ssn varchar(11) NULL"));
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'a', 'secret'), (2, 'b', 'secret'); DELETE FROM dbo.t WHERE id = 2");
    site.resync(&connector.with("exclude_columns", vec!["ssn"]));
    let ways = ["dimension", "history", "mirror", "staging"];

    site.load(&site.loader_of_t(&ways));

    for way in ways {
        let rows = json!(site.rows(&format!("SELECT * FROM dw.{way}"))).to_string();
        assert!(
            rows.contains("\"a\"") && !rows.contains("ssn"),
            "{way}: {rows}"
        );
    }
}

fn a_row_that_the_server_refuses_is_located_and_can_be_corrected_in_the_source(site: &Site) {
    let connector = site.source();
    site.exec(&format!(
        "CREATE TABLE parsed (id int, v {})",
        site.either("jsonb", "hierarchyid")
    ));
    site.exec("CREATE TABLE required (id int, v varchar(50) NOT NULL)");
    let loader = site.loader([
        entry(T, "parsed", "mirror"),
        entry(T, "required", "dimension"),
    ]);
    let (good, bad) = site.either(("[]", ""), ("/1/", "x"));
    site.rig
        .sql
        .insert(T, (1..=20).map(|id| format!("({id}, '{good}')")));
    site.publish(
        &connector,
        &format!(
            "UPDATE dbo.t SET v = '{bad}' WHERE id = 7; UPDATE dbo.t SET v = NULL WHERE id = 13"
        ),
    );

    let run = site.try_load(&loader).expect_code(1);

    run.expect_log(&[
        "required",
        "stopped",
        "id = \"13\"",
        site.either("\"v\"", "'v'"),
        "correct the row",
    ]);
    run.expect_log(&[
        "parsed",
        "stopped",
        "id = \"7\"",
        "column v",
        "correct the row",
    ]);
    assert_eq!((site.count("parsed"), site.count("required")), (0, 0));
    site.publish(
        &connector,
        &format!("DELETE FROM dbo.t WHERE id = 7; UPDATE dbo.t SET v = '{good}' WHERE id = 13"),
    );
    // A batch that held both the bad value and its correction would write only the correction.
    site.load(&loader.clone().set("warehouse.batch_bytes", 1))
        .expect_log(&["required", "an earlier one was refused"]);
    command(&site.rig, &loader, "verify --warehouse");
    assert_eq!(site.count("parsed"), 19);
}

mod postgres_only {
    use super::*;

    #[test]
    #[ignore = "needs PostgreSQL: run `cargo xtask test`"]
    fn a_nul_is_replaced_if_the_entry_says_so_or_kept_in_bytea() {
        let site = Site::postgres();
        let connector = site.source_with("id int PRIMARY KEY, v nvarchar(9)");
        site.exec("CREATE TABLE raw (id int, v bytea)");
        site.publish(&connector, "INSERT INTO dbo.t VALUES (1, N'a' + NCHAR(0))");
        let loader = |settings| {
            site.loader([
                keys(entry(T, "dw.t", "staging"), settings),
                entry(T, "raw", "mirror"),
            ])
        };

        let run = site.try_load(&loader("")).expect_code(1);
        run.expect_log(&[
            "dw.t",
            "id = \"1\"",
            "NUL",
            "column v",
            "replace_nul = true",
        ]);
        let (mut running, http) =
            crate::support::Http::spawn(&site.rig, &loader("replace_nul = true"), "load");

        http.wait_for_metric(
            &mut running,
            "warehouse_replaced_values_total",
            &["dw.t"],
            1.0,
        );
        assert_eq!(site.grid("SELECT v FROM dw.t"), json!([["a\u{FFFD}"]]));
        assert_eq!(site.grid("SELECT v FROM raw"), json!([["\\x6100"]]));
    }

    #[test]
    #[ignore = "needs PostgreSQL: run `cargo xtask test`"]
    fn timestamptz_takes_any_instant_and_a_local_time_given_its_zone() {
        let site = Site::postgres();
        let connector = site.source_with("id int PRIMARY KEY, z datetimeoffset(7), at datetime");
        site.publish(
            &connector,
            "INSERT INTO dbo.t VALUES (1, '2024-06-30T23:59:59.9999999+02:00', '2024-07-01T12:00:00.003')",
        );
        site.exec("CREATE TABLE own (id int, z timestamptz, at timestamptz)");
        let refused = site
            .try_load(&site.loader([entry(T, "own", "mirror")]))
            .expect_code(1);
        refused.expect_log(&["column at", "time_zone"]);
        let zone = "time_zone = 'Europe/Berlin'";
        let made = keys(
            entry(T, "made", "dimension"),
            &format!("{zone}\ntimestamptz = true"),
        );
        let loader = site.loader([keys(entry(T, "own", "mirror"), zone), made]);

        site.load(&loader);

        for table in ["own", "made"] {
            let row = site.grid(&format!("SELECT z::text, at::text FROM {table}"));
            assert_eq!(
                row,
                json!([[
                    "2024-06-30 21:59:59.999999+00",
                    "2024-07-01 10:00:00.003+00"
                ]])
            );
        }
        command(&site.rig, &loader, "verify --warehouse");
    }

    #[test]
    #[ignore = "needs PostgreSQL: run `cargo xtask test`"]
    fn a_name_that_the_server_cannot_hold_gets_a_stable_one() {
        let site = Site::postgres();
        let long = "n".repeat(64);
        let connector = site.source_with(&format!("ID int PRIMARY KEY, xmin int, {long}1 int, {long}2 int, UnitPrice int, [unit price] int"));
        site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 2, 3, 4, 5, 6)");
        let loader = site.loader([keys(entry(T, "t", "mirror"), "snake_case = true")]);

        site.load(&loader);
        site.publish(&connector, "UPDATE dbo.t SET xmin = 7");
        site.load(&loader);

        let first = site.rows("SELECT * FROM t").remove(0);
        assert_eq!(
            json!(Vec::from_iter(first.values())),
            json!([1, 7, 3, 4, 5, 6])
        );
        assert!(
            ["id", "xmin_", "unit_price"]
                .iter()
                .all(|name| first.contains_key(*name)),
            "{first:?}"
        );
        site.exec("DROP TABLE t");
        site.load(&loader);
        assert_eq!(site.rows("SELECT * FROM t"), [first]);
    }

    #[test]
    #[ignore = "needs PostgreSQL: run `cargo xtask test`"]
    fn a_domain_is_judged_by_its_base_type() {
        let site = Site::postgres();
        let connector = site.source_with("id int PRIMARY KEY, b bit, v varchar(9)");
        site.exec(
            "CREATE DOMAIN flag AS boolean NOT NULL; CREATE DOMAIN code AS varchar(2); CREATE DOMAIN own_code AS code; \
             CREATE TABLE d (id int, b flag, v own_code, active flag)",
        );
        let loader = site.loader([entry(T, "d", "dimension")]);
        site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 1, 'ab')");
        site.load(&loader);
        site.publish(&connector, "INSERT INTO dbo.t VALUES (2, 0, 'ab ')");

        site.try_load(&loader)
            .expect_code(1)
            .expect_log(&["id = \"2\"", "too long for column v"]);

        assert_eq!(
            site.grid("SELECT b, v, active FROM d"),
            json!([[true, "ab", true]])
        );
    }
}
