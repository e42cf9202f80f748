//! Types on the wire, conversions and sort orders.

use tiberius::ColumnData;
use tiberius::time::{Date, DateTime, DateTime2, DateTimeOffset, SmallDateTime, Time};

use crate::client::{Client, start};

#[test]
fn values_come_back_as_they_were_stored() {
    let (_server, mut sql) = start();
    for (number, (ty, literal, shown)) in [
        ("bit", "1", "1"),
        ("tinyint", "255", "255"),
        ("smallint", "-32768", "-32768"),
        ("bigint", "-9223372036854775808", "-9223372036854775808"),
        ("real", "0.1", "0.1"),
        ("float", "-1.5e10", "-15000000000"),
        ("money", "-12.3456", "-12.3456"),
        (
            "decimal(38,10)",
            "-9999999999999999999999999999.9999999999",
            "-99999999999999999999999999999999999999e-10",
        ),
        ("char(4)", "'é'", "é   "),
        ("varchar(9)", "N'日ā'", "?a"),
        ("nvarchar(max)", "N'日🌊'", "日🌊"),
        ("ntext", "N'é'", "é"),
        ("binary(3)", "0x01", "0x010000"),
        ("image", "0x0102", "0x0102"),
        ("xml", "'<a/>'", "<a/>"),
        ("json", "'{ \"a\": [1] }'", "{\"a\":[1]}"),
        ("hierarchyid", "'/1/'", "0x58"),
        ("sql_variant", "7", "7"),
        (
            "uniqueidentifier",
            "'00112233-4455-6677-8899-aabbccddeeff'",
            "00112233-4455-6677-8899-aabbccddeeff",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        sql.run(&format!(
            "CREATE TABLE t{number} (a {ty} NOT NULL, b {ty}, c {ty})"
        ));
        sql.run(&format!(
            "INSERT t{number} VALUES ({literal}, {literal}, NULL)"
        ));
        let row = sql.raw(&format!("SELECT * FROM t{number}")).remove(0);
        assert_eq!(
            crate::client::show(&row),
            format!("{shown}|{shown}|NULL"),
            "{ty}"
        );
    }
}

#[test]
fn times_have_their_wire_forms() {
    let (_server, mut sql) = start();
    let row = sql.raw(
        "SELECT CAST('1753-01-01T00:00:00.005' AS datetime), CAST('1900-01-02 00:01:30' AS smalldatetime),
         CAST('9999-12-31' AS date), CAST('0001-01-02 00:30:00.5 +01:00' AS datetimeoffset(1))",
    );

    let utc = DateTime2::new(Date::new(0), Time::new(846_005, 1));
    let expected = [
        ColumnData::DateTime(Some(DateTime::new(-53_690, 2))),
        ColumnData::SmallDateTime(Some(SmallDateTime::new(1, 2))),
        ColumnData::Date(Some(Date::new(3_652_058))),
        ColumnData::DateTimeOffset(Some(DateTimeOffset::new(utc, 60))),
    ];
    assert!(
        row[0].cells().map(|(_, cell)| cell).eq(&expected),
        "{row:?}"
    );
}

#[test]
fn a_datetime_is_not_its_rounded_digits() {
    let (_server, mut sql) = start();
    let stored = "CAST('2024-01-01T00:00:00.003' AS datetime)";

    assert_eq!(
        sql.row(&format!(
            "SELECT CONVERT(varchar(30), CAST({stored} AS datetime2), 126)"
        )),
        "2024-01-01T00:00:00.0033333"
    );
    assert_eq!(
        sql.row(&format!(
            "SELECT IIF({stored} > CAST('2024-01-01T00:00:00.003' AS datetime2), 1, 0)"
        )),
        "1"
    );
}

#[test]
fn guids_sort_by_their_last_group_first() {
    let (_server, mut sql) = start();
    let (first, second) = (
        "aaaaaaaa-0000-0000-0000-000000000001",
        "11111111-0000-0000-0000-000000000009",
    );
    sql.run(&format!("CREATE TABLE t (id uniqueidentifier PRIMARY KEY); INSERT t VALUES ('{second}'), ('{first}')"));

    assert_eq!(sql.rows("SELECT id FROM t ORDER BY id"), [first, second]);
}

#[test]
fn a_sql_collation_orders_varchar_and_nvarchar_differently() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE t (id varchar(9) PRIMARY KEY); INSERT t VALUES ('a-c'), ('ab'), ('Maße'), ('Masse')");

    assert_eq!(
        sql.row("SELECT TOP (1) id FROM t WHERE id > 'a-c' ORDER BY id"),
        "ab"
    );
    assert_eq!(
        sql.row("SELECT COUNT(*) FROM t WHERE id > N'a-c' AND id = 'ab'"),
        "0"
    );
    assert_eq!(sql.row("SELECT COUNT(*) FROM t WHERE id = N'masse'"), "2");
    assert_eq!(sql.error("INSERT t VALUES ('AB ')"), 2627);
}

#[test]
fn a_database_collation_decides_which_names_are_equal() {
    let (server, mut sql) = start();
    sql.run("CREATE DATABASE strict COLLATE Latin1_General_CS_AS");
    let mut strict = Client::in_database(&server, "strict").unwrap();

    strict.run("CREATE TABLE t (A int, a int)");

    assert_eq!(strict.error("SELECT * FROM T"), 208);
    assert_eq!(strict.error("SELECT * FROM sys.TABLES"), 208);
    assert_eq!(sql.error("CREATE TABLE t (A int, a int)"), 2705);
}

#[test]
fn lone_surrogates_and_shapes_survive() {
    let (_server, mut sql) = start();
    sql.run("CREATE TABLE t (s nvarchar(2), g geography); INSERT t VALUES (NCHAR(55296), geography::Point(1, 2, 4326))");

    let row = sql.row("SELECT CAST(s AS varbinary(4)), g.STAsText(), t.g.STSrid FROM t");

    assert_eq!(row, "0x00d8|POINT (2 1)|4326");
}

#[test]
fn varchar_is_stored_in_its_code_page() {
    let (_server, mut sql) = start();
    for (collation, text, bytes) in [
        ("SQL_Latin1_General_CP850_CI_AS", "Ñø", "0xa59b"),
        ("SQL_Latin1_General_CP437_CI_AS", "Ñ¢", "0xa59b"),
        ("Chinese_PRC_CI_AS", "中", "0xd6d0"),
        ("Latin1_General_100_CI_AS_SC_UTF8", "é", "0xc3a9"),
    ] {
        let narrow = format!("CAST(N'{text}' COLLATE {collation} AS varchar(9))");
        let row = sql.row(&format!(
            "SELECT CAST({narrow} AS varbinary(9)), CAST({narrow} AS nvarchar(9))"
        ));
        assert_eq!(row, format!("{bytes}|{text}"));
    }
}

#[test]
fn shapes_round_trip_through_wkb() {
    let (_server, mut sql) = start();
    for shape in [
        "POINT (1 2 3 4)",
        "POINT EMPTY",
        "LINESTRING (0 0, 1 1, 2 0)",
        "POLYGON ((0 0, 1 0, 0 1, 0 0))",
    ] {
        let wkb = format!("geometry::STGeomFromText('{shape}', 0).AsBinaryZM()");
        assert_eq!(
            sql.row(&format!(
                "SELECT geography::STGeomFromWKB({wkb}, 4326).AsTextZM()"
            )),
            shape
        );
    }
}

#[test]
fn hashbytes_hashes_the_bytes_of_its_argument() {
    let (_server, mut sql) = start();
    let start_of = |value| format!("CAST(HASHBYTES('SHA2_256', {value}) AS binary(4))");
    let hashes = ["'abc'", "0x616263", "N'abc'", "CAST(NULL AS varchar(1))"].map(start_of);
    assert_eq!(
        sql.row(&format!("SELECT {}", hashes.join(", "))),
        "0xba7816bf|0xba7816bf|0x13e22856|NULL"
    );
    assert_eq!(sql.error("SELECT HASHBYTES('SHA2_256', 1)"), 8116);
}
