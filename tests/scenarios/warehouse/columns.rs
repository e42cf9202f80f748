//! Targets that are created, extended, or unable to take a value.

use rowtide_rig::sql::literal;
use serde_json::json;

use super::site::{Site, entry};
use crate::support::{COLUMNS, T};

on_both!(
    a_new_column_is_added_and_a_dropped_one_keeps_its_values,
    a_column_dropped_from_the_source_table_is_not_set_to_null,
    a_value_that_does_not_fit_stops_only_its_table_until_the_column_is_changed,
    a_column_of_another_kind_is_refused,
    a_source_column_cannot_take_a_name_of_the_loaders,
    hostile_names_and_values_stay_text,
    a_hashed_column_has_room_for_its_hash,
);

fn a_new_column_is_added_and_a_dropped_one_keeps_its_values(site: &Site) {
    let whole = site.source_with(&format!("{COLUMNS}, extra int NULL"));
    let without = |column: &str| whole.clone().with("exclude_columns", vec![column]);
    let loader = site.loader_of_t(&["mirror"]);
    site.publish(&without("extra"), "INSERT INTO dbo.t VALUES (1, 'a', 10)");
    site.load(&loader);
    site.publish(&without("extra"), "INSERT INTO dbo.t VALUES (2, 'b', 20)");
    site.publish(
        &without("v"),
        "UPDATE dbo.t SET v = 'unseen', extra = 21 WHERE id = 2",
    );

    site.load(&loader);

    let rows = site.grid("SELECT id, v, extra FROM dw.mirror ORDER BY id");
    assert_eq!(rows, json!([[1, "a", 10], [2, "b", 21]]));
}

fn a_column_dropped_from_the_source_table_is_not_set_to_null(site: &Site) {
    let connector = site.source_with(&format!("{COLUMNS}, n int NULL"));
    let loader = site.loader_of_t(&["mirror"]);
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'kept', 10)");
    site.load(&loader);

    // The change table keeps the column, and fills it with NULL.
    site.rig.sql.exec("ALTER TABLE dbo.t DROP COLUMN v");
    site.publish(&connector, "UPDATE dbo.t SET n = 11");
    site.load(&loader);

    let rows = site.grid("SELECT id, v, n FROM dw.mirror");
    assert_eq!(rows, json!([[1, "kept", 11]]));
}

fn a_value_that_does_not_fit_stops_only_its_table_until_the_column_is_changed(site: &Site) {
    let connector = site.source_with("id int PRIMARY KEY, v decimal(9, 3) NULL");
    site.exec("CREATE SCHEMA dw");
    site.exec("CREATE TABLE dw.mirror (id int PRIMARY KEY, v decimal(9, 2) NULL)");
    let loader = site.loader_of_t(&["mirror", "staging"]);
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 1.25)");
    site.load(&loader);
    site.publish(&connector, "INSERT INTO dbo.t VALUES (2, 2.5), (3, 3.125)");

    let run = site.try_load(&loader).expect_code(1);

    run.expect_log(&[
        "dw.mirror",
        "dbo.t",
        "id = \"3\"",
        "column v",
        "too many decimals",
        "(9,3)",
    ]);
    assert_eq!((site.count("dw.mirror"), site.count("dw.staging")), (1, 3));
    let failed = "dw.rowtide_loads WHERE outcome = 'failed' AND message LIKE '%column v%' \
                  AND ended_at >= started_at";
    assert_eq!(site.count(failed), 1);

    let keyword = site.either("TYPE", "");
    site.exec(&format!(
        "ALTER TABLE dw.mirror ALTER COLUMN v {keyword} decimal(9, 3)"
    ));
    site.load(&loader);
    assert_eq!(site.count("dw.mirror WHERE v IN (1.25, 2.5, 3.125)"), 3);
}

fn a_column_of_another_kind_is_refused(site: &Site) {
    site.publish(&site.source(), "INSERT INTO dbo.t VALUES (1, '007')");
    site.exec("CREATE TABLE numbers (id int PRIMARY KEY, v int NULL)");
    site.exec("CREATE TABLE keyless (v varchar(50) NULL)");
    let loader = site.loader([entry(T, "numbers", "mirror"), entry(T, "keyless", "mirror")]);

    let run = site.try_load(&loader).expect_code(1);

    run.expect_log(&[
        "numbers",
        "column v is int",
        "varchar(50)",
        "Change its type",
    ]);
    run.expect_log(&["keyless", "lacks key column id"]);
    assert_eq!((site.count("numbers"), site.count("keyless")), (0, 0));
}

fn a_source_column_cannot_take_a_name_of_the_loaders(site: &Site) {
    site.source_with("id int PRIMARY KEY, Active bit NULL");

    let run = site
        .try_load(&site.loader_of_t(&["dimension"]))
        .expect_code(1);

    run.expect_log(&["dw.dimension", "column Active", "active_column"]);
}

fn hostile_names_and_values_stay_text(site: &Site) {
    let names = [
        "k]\"; DROP TABLE x; --",
        "?1 $1 @P1 {now}",
        "日本 \\ %s 'q'",
    ];
    let values = [
        "'); DROP TABLE x; --",
        "\\N",
        "\\.",
        "a\tb\nc\rd\\",
        "\"$1\" @P1",
        "",
    ];
    let [key, first, second] = names.map(|name| format!("[{}]", name.replace(']', "]]")));
    let source = "dbo.[a'; DROP TABLE x; --\"]";
    let columns = format!("{key} nvarchar(40) PRIMARY KEY, {first} nvarchar(40), {second} int");
    let connector = site.tracked(source, &columns);
    let rows = values
        .iter()
        .zip(0..)
        .map(|(v, i)| format!("({0}, {0}, {i})", literal(v)));
    site.rig.sql.insert(source, rows);
    site.rig.run_once(&connector);
    site.exec("CREATE TABLE x (id int)");
    let quoted = |name: &str| site.quoted(name);
    let target = |way| {
        format!(
            "{}.{}",
            quoted("s?1]\"{table}."),
            quoted(&format!("{way}'\"]; --"))
        )
    };
    let ways = ["dimension", "mirror", "staging"];

    site.load(&site.loader(ways.map(|way| entry(source, &target(way), way))));

    let expected: Vec<_> = values
        .iter()
        .zip(0..)
        .map(|(v, i)| json!([v, v, i]))
        .collect();
    for way in ways {
        let columns = names.map(quoted).join(", ");
        let query = format!("SELECT {columns} FROM {} ORDER BY 3", target(way));
        assert_eq!(site.grid(&query), json!(expected), "{way}");
    }
    assert_eq!(site.count("x"), 0);
}

fn a_hashed_column_has_room_for_its_hash(site: &Site) {
    site.rig
        .sql
        .create_captured(T, "id int PRIMARY KEY, v varchar(3), born datetime2(7)");
    let connector = (site.rig.config().table(T))
        .with("hash_columns", vec!["v", "born"])
        .with("hash_key", "a key of some length, for this scenario");
    site.publish(
        &connector,
        "INSERT INTO dbo.t VALUES (1, 'abc', '2000-01-01')",
    );

    site.load(&site.loader_of_t(&["mirror"]));

    let published = site.rig.messages(T).pop().unwrap();
    assert_eq!(
        &json!(site.rows("SELECT * FROM dw.mirror")[0]),
        published.after()
    );
}

#[test]
fn a_value_omitted_for_its_size_is_null_and_reported() {
    let site = Site::sqlserver();
    let connector = site.tracked(T, "id int PRIMARY KEY, doc varchar(max)");
    site.publish(
        &connector.with("on_too_large", "omit"),
        "INSERT INTO dbo.t VALUES (1, REPLICATE(CAST('a' AS varchar(max)), 1100000))",
    );

    let run = site.load(&site.loader_of_t(&["mirror"]));

    run.expect_log(&["dw.mirror", "column doc", "written as NULL"]);
    assert_eq!(site.grid("SELECT * FROM dw.mirror"), json!([[1, null]]));
}

#[test]
fn sqlserver_refuses_characters_that_a_code_page_lacks() {
    let site = Site::sqlserver();
    let connector = site.source_with("id int PRIMARY KEY, v nvarchar(9)");
    site.exec(
        "CREATE TABLE narrow (id int PRIMARY KEY, v varchar(9) COLLATE Cyrillic_General_CI_AS)",
    );
    let loader = site.loader([entry(T, "narrow", "mirror")]);
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, N'да')");
    site.load(&loader);
    site.publish(&connector, "INSERT INTO dbo.t VALUES (2, N'日')");

    let run = site.try_load(&loader).expect_code(1);

    run.expect_log(&["narrow", "id = \"2\"", "column v", "nvarchar(9)"]);
    let rows = site.grid("SELECT CAST(v AS nvarchar(9)) AS v FROM narrow");
    assert_eq!(rows, json!([["да"]]));
}
