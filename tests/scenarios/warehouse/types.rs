//! Every supported type at both extremes and NULL.

use serde_json::{Value, json};

use super::site::{Site, Warehouse, entry};
use crate::support::{T, assert_mentions};

/// A source type, its PostgreSQL type, and two T-SQL values with their text in PostgreSQL.
type Case = (
    &'static str,
    &'static str,
    [(&'static str, &'static str); 2],
);

const fn same(text: &'static str) -> (&'static str, &'static str) {
    (text, text)
}

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("bit", "boolean", [("0", "false"), ("1", "true")]),
    ("tinyint", "smallint", [same("0"), same("255")]),
    ("smallint", "smallint", [same("-32768"), same("32767")]),
    ("int", "integer", [same("-2147483648"), same("2147483647")]),
    ("bigint", "bigint", [same("-9223372036854775808"), same("9223372036854775807")]),
    ("real", "real", [("-3.4028234663852886E+38", "-3.4028235e+38"), ("1.1754943508222875E-38", "1.1754944e-38")]),
    ("float", "double precision", [same("-1.7976931348623157e+308"), same("2.2250738585072014e-308")]),
    ("decimal(18,4)", "numeric(18,4)", [same("-99999999999999.9999"), same("99999999999999.9999")]),
    ("decimal(38,10)", "numeric(38,10)", [same("-9999999999999999999999999999.9999999999"), same("9999999999999999999999999999.9999999999")]),
    ("numeric(38,0)", "numeric(38,0)", [same("-99999999999999999999999999999999999999"), same("99999999999999999999999999999999999999")]),
    ("decimal(38,38)", "numeric(38,38)", [("-.99999999999999999999999999999999999999", "-0.99999999999999999999999999999999999999"), (".00000000000000000000000000000000000001", "0.00000000000000000000000000000000000001")]),
    ("money", "numeric(19,4)", [same("-922337203685477.5808"), same("922337203685477.5807")]),
    ("smallmoney", "numeric(10,4)", [same("-214748.3648"), same("214748.3647")]),
    ("char(4)", "character varying(4)", [("''", "    "), ("N'é'", "é   ")]),
    ("varchar(8000)", "character varying(8000)", [("''", ""), ("N'€ß '", "€ß ")]),
    ("varchar(max)", "text", [("''", ""), ("'a'", "a")]),
    ("text", "text", [("''", ""), ("N'café'", "café")]),
    ("nchar(3)", "character varying(3)", [("N''", "   "), ("N'🌊'", "🌊 ")]),
    ("nvarchar(4)", "character varying(4)", [("N''", ""), ("N'日本🌊'", "日本🌊")]),
    ("nvarchar(4000)", "character varying(4000)", [("N''", ""), ("N'日'", "日")]),
    ("ntext", "text", [("N''", ""), ("N'日本🌊'", "日本🌊")]),
    ("xml", "text", [("N'<a/>'", "<a/>"), ("N'<a b=\"1\">日本</a>'", "<a b=\"1\">日本</a>")]),
    ("hierarchyid", "text", [("'/'", "/"), ("'/1/2.5/-3/'", "/1/2.5/-3/")]),
    ("uniqueidentifier", "uuid", [("'00112233-4455-6677-8899-AABBCCDDEEFF'", "00112233-4455-6677-8899-aabbccddeeff"), ("'FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF'", "ffffffff-ffff-ffff-ffff-ffffffffffff")]),
    ("binary(4)", "bytea", [("0x01", "\\x01000000"), ("0xFFFFFFFF", "\\xffffffff")]),
    ("varbinary(8)", "bytea", [("0x", "\\x"), ("0x00FF00", "\\x00ff00")]),
    ("image", "bytea", [("0x", "\\x"), ("0x5C0A", "\\x5c0a")]),
    ("geometry", "bytea", [("geometry::STGeomFromText('POINT (1 2)', 0)", "\\x010100002000000000000000000000f03f0000000000000040"), ("geometry::STGeomFromText('POINT (1 2)', 1)", "\\x010100002001000000000000000000f03f0000000000000040")]),
    ("geography", "bytea", [("geography::STGeomFromText('POINT (1 2)', 4326)", "\\x0101000020e6100000000000000000f03f0000000000000040"), ("geography::STGeomFromText('POINT (2 1)', 4326)", "\\x0101000020e61000000000000000000040000000000000f03f")]),
    ("date", "date", [("'0001-01-01'", "0001-01-01"), ("'9999-12-31'", "9999-12-31")]),
    ("time(0)", "time(0) without time zone", [("'00:00:00'", "00:00:00"), ("'23:59:59'", "23:59:59")]),
    ("smalldatetime", "timestamp(0) without time zone", [("'1900-01-01T00:00:00'", "1900-01-01 00:00:00"), ("'2079-06-06T23:59:00'", "2079-06-06 23:59:00")]),
    ("datetime", "timestamp(3) without time zone", [("'1753-01-01T00:00:00.003'", "1753-01-01 00:00:00.003"), ("'9999-12-31T23:59:59.997'", "9999-12-31 23:59:59.997")]),
    ("datetime2(6)", "timestamp(6) without time zone", [("'1582-10-10T00:00:00.000001'", "1582-10-10 00:00:00.000001"), ("'9999-12-31T23:59:59.999999'", "9999-12-31 23:59:59.999999")]),
    ("time(7)", "time(6) without time zone", [("'00:00:00.0000001'", "00:00:00"), ("'23:59:59.9999999'", "23:59:59.999999")]),
    ("datetime2(7)", "timestamp(6) without time zone", [("'0001-01-01T00:00:00.0000009'", "0001-01-01 00:00:00"), ("'9999-12-31T23:59:59.9999999'", "9999-12-31 23:59:59.999999")]),
    ("datetimeoffset(7)", "text", [("'0001-01-01T00:00:00-14:00'", "0001-01-01T00:00:00.0000000-14:00"), ("'9999-12-31T23:59:59.9999999+14:00'", "9999-12-31T23:59:59.9999999+14:00")]),
];

on_both!(
    every_type_arrives_exact_by_insert_and_by_update,
    large_values_arrive_whole,
    a_rowversion_and_json_arrive,
    a_seventh_digit_is_cut_only_where_no_time_type_holds_it,
);

fn every_type_arrives_exact_by_insert_and_by_update(site: &Site) {
    let columns = CASES
        .iter()
        .enumerate()
        .map(|(i, case)| format!(", c{i} {} NULL", case.0));
    let definition = format!("id int PRIMARY KEY{}", columns.collect::<String>());
    site.rig.sql.create_captured(T, &definition);
    let connector = site.rig.config().table(T);
    let loader = site.loader_of_t(&["dimension", "mirror"]);

    // Rows 0, 1 and 2 pass the two values and NULL around; the last round changes nothing.
    for (shift, rows_written) in [(0, 3), (1, 3), (1, 0)] {
        let value = |case: &Case, id: usize| case.2.get((id + shift) % 3).copied();
        site.rig.sql.exec("DELETE FROM dbo.t");
        for id in 0..3 {
            let values = CASES
                .iter()
                .map(|case| value(case, id).map_or("NULL", |value| value.0));
            let values = values.collect::<Vec<_>>().join(", ");
            site.rig
                .sql
                .exec(format!("INSERT INTO dbo.t VALUES ({id}, {values})"));
        }
        site.rig.run_once(&connector);

        site.load(&loader);

        for way in ["dimension", "mirror"] {
            let last_run = site.runs(way).as_array_mut().unwrap().pop().unwrap();
            assert_eq!(last_run[2], rows_written, "{way}");
            assert_exact(site, &format!("dw.{way}"), |case, id| {
                value(case, id).map(|value| value.1)
            });
        }
    }
    if site.either(true, false) {
        let types = site.grid(
            "SELECT format_type(atttypid, atttypmod) FROM pg_attribute \
             WHERE attrelid = 'dw.mirror'::regclass AND attnum > 1 ORDER BY attnum",
        );
        assert_eq!(
            types,
            Value::from_iter(CASES.iter().map(|case| json!([case.1])))
        );
    } else {
        let decimals = |table: &str| {
            format!(
                "SELECT name, precision, scale FROM sys.columns WHERE object_id = \
                 OBJECT_ID('{table}') AND TYPE_NAME(system_type_id) IN ('decimal', 'numeric') \
                 ORDER BY column_id"
            )
        };
        let expected = site.rig.sql.rows(decimals(T));
        assert_eq!(expected.len(), 4);
        assert_eq!(site.rows(&decimals("dw.mirror")), expected);
    }
}

/// PostgreSQL is compared with the expected text, and SQL Server with the source.
fn assert_exact(site: &Site, target: &str, text: impl Fn(&Case, usize) -> Option<&'static str>) {
    let names: Vec<_> = (0..CASES.len()).map(|i| format!("c{i}")).collect();
    if let Warehouse::SqlServer(warehouse, _) = &site.warehouse {
        let names: Vec<_> = names.iter().map(String::as_str).chain(["id"]).collect();
        let [found, expected] = [(&**warehouse, target), (&site.rig.sql, T)].map(|(sql, table)| {
            let mut rows = sql.table_rows(table, &names, |_| true);
            rows.sort_by_key(|row| row["id"].as_i64());
            rows
        });
        return assert_eq!(found, expected, "{target}");
    }
    let list = names.join("::text, ");
    let found = site.grid(&format!("SELECT {list}::text FROM {target} ORDER BY id"));
    for (i, case) in CASES.iter().enumerate() {
        for id in 0..3 {
            assert_eq!(
                found[id][i],
                json!(text(case, id)),
                "{} in {target}",
                case.0
            );
        }
    }
}

fn large_values_arrive_whole(site: &Site) {
    let connector = site.tracked(
        T,
        "id int PRIMARY KEY, t nvarchar(max), b varbinary(max), f float",
    );
    // Either side of what one value of a bulk load can hold.
    let lengths = [10_922, 32_767, 32_768, 70_000];
    for length in lengths {
        site.rig.sql.exec(format!(
            "INSERT INTO dbo.t VALUES ({length}, REPLICATE(CAST(N'a' AS nvarchar(max)), {length}), \
             CAST(REPLICATE(CAST('A' AS varchar(max)), {length}) AS varbinary(max)), NULL)"
        ));
    }
    site.rig.run_once(&connector);

    site.load(&site.loader_of_t(&["mirror"]));

    let prefix = site.either("\\x", "0x");
    let row = |n: usize| json!([n, "a".repeat(n), prefix.to_owned() + &"41".repeat(n), null]);
    assert!(site.grid("SELECT * FROM dw.mirror ORDER BY id") == json!(lengths.map(row)));
}

fn a_seventh_digit_is_cut_only_where_no_time_type_holds_it(site: &Site) {
    const AT: &str = "1969-12-31T23:59:59.9999999";
    let connector = site.tracked(
        T,
        "id datetime2(7) PRIMARY KEY, at datetime2(7), whole datetime2(7)",
    );
    site.publish(
        &connector,
        &format!("INSERT INTO dbo.t VALUES ('{AT}', '{AT}', '{AT}')"),
    );
    let six_digits = site.either("timestamp", "datetime2(6)");
    site.exec(&format!(
        "CREATE TABLE own (id varchar(30) PRIMARY KEY, at {six_digits}, whole varchar(30))"
    ));
    let loader = site.loader([entry(T, "own", "mirror"), entry(T, "dw.staging", "staging")]);

    let checked = site.rig.exec(&loader, &["check"]).expect_code(0).stdout;
    let run = site.try_load(&loader);

    if site.either(false, true) {
        assert!(!checked.contains("seventh"), "{checked}");
        run.expect_code(1)
            .expect_log(&["own", "column at", "datetime2(7)"]);
        return assert_eq!(site.count("own"), 0);
    }
    run.expect_code(0);
    assert_mentions(
        checked,
        &["cut off in column at,", "cut off in columns at, whole,"],
    );
    let cut = "1969-12-31 23:59:59.999999";
    let row = |table| {
        site.grid(&format!(
            "SELECT id::text, at::text, whole::text FROM {table}"
        ))
    };
    assert_eq!(row("own"), json!([[AT, cut, AT]]));
    assert_eq!(row("dw.staging"), json!([[AT, cut, cut]]));
}

fn a_rowversion_and_json_arrive(site: &Site) {
    let connector = site.tracked(T, "id int PRIMARY KEY, j json, r rowversion");
    site.publish(&connector, "INSERT INTO dbo.t (id, j) VALUES (1, '[1]')");

    site.load(&site.loader_of_t(&["mirror"]));

    let version = site.rig.sql.value("SELECT r FROM dbo.t");
    let version = version
        .as_str()
        .unwrap()
        .replacen("0x", site.either("\\x", "0x"), 1);
    assert_eq!(
        site.grid("SELECT j, r FROM dw.mirror"),
        json!([["[1]", version]])
    );
}
