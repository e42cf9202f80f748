//! Time zones, and the controls for the clock and the release.

use chrono::{TimeZone, Utc};
use rowtide_standin::{Options, Release};

use crate::client::{start, start_captured};

const BERLIN: &str = "W. Europe Standard Time";
const NEW_YORK: &str = "Eastern Standard Time";

#[test]
fn a_skipped_time_moves_forward_and_a_repeated_one_means_the_first() {
    let (_server, mut sql) = start();

    for (local, zone, expected) in [
        ("2024-03-31 01:59", BERLIN, "01:59:00 +01:00"),
        ("2024-03-31 02:30", BERLIN, "03:30:00 +02:00"),
        ("2024-10-27 02:30", BERLIN, "02:30:00 +02:00"),
        ("2024-10-27 03:00", BERLIN, "03:00:00 +01:00"),
        ("2024-03-10 02:00", NEW_YORK, "03:00:00 -04:00"),
        ("2024-11-03 01:59", NEW_YORK, "01:59:00 -04:00"),
        ("2024-11-03 02:00", NEW_YORK, "02:00:00 -05:00"),
        (
            "2024-01-01 12:00",
            "AUS Eastern Standard Time",
            "12:00:00 +11:00",
        ),
    ] {
        let query =
            "SELECT RIGHT(CAST(CAST(@P1 AS datetime2(0)) AT TIME ZONE @P2 AS varchar(30)), 15)";
        assert_eq!(sql.call(query, &[&local, &zone]).unwrap(), [expected]);
    }
    assert_eq!(
        sql.error("SELECT GETDATE() AT TIME ZONE 'Europe/Berlin'"),
        9820
    );
    assert_eq!(sql.error("SELECT '2024-01-01' AT TIME ZONE 'UTC'"), 8116);
}

#[test]
fn an_instant_takes_the_offset_of_the_zone() {
    let (_server, mut sql) = start();

    let offsets = sql.rows(&format!(
        "SELECT DATEPART(TZOFFSET, DATEADD(minute, value, TODATETIMEOFFSET(CAST('2024-10-27 01:59' AS datetime), '+01:00')) AT TIME ZONE 'UTC' AT TIME ZONE '{BERLIN}')
         FROM GENERATE_SERIES(0, 1) ORDER BY value"
    ));

    assert_eq!(offsets, ["120", "60"]);
}

#[test]
fn a_transaction_can_end_before_it_began_when_the_clocks_go_back() {
    let (server, mut sql) = start_captured(Options::default());
    server.set_time_zone(BERLIN);
    server.set_clock(Utc.with_ymd_and_hms(2024, 10, 27, 0, 50, 0).unwrap());
    sql.run("BEGIN TRAN");

    server.set_clock(Utc.with_ymd_and_hms(2024, 10, 27, 1, 10, 0).unwrap());
    sql.run("INSERT t VALUES (1, 'a'); COMMIT");
    sql.capture();

    assert_eq!(
        sql.row("SELECT TOP (1) CONVERT(char(16), tran_begin_time, 120), CONVERT(char(16), tran_end_time, 120) FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC"),
        "2024-10-27 02:50|2024-10-27 02:10"
    );
    assert_eq!(
        sql.row("SELECT CURRENT_TIMEZONE_ID(), DATEPART(TZOFFSET, SYSDATETIMEOFFSET())"),
        format!("{BERLIN}|60")
    );
}

#[test]
fn an_old_release_cannot_name_its_zone() {
    let (server, mut sql) = start();
    let major = "SELECT CAST(SERVERPROPERTY('ProductMajorVersion') AS int)";
    let zone = "SELECT CURRENT_TIMEZONE_ID()";

    server.set_utc_offset(120);
    assert_eq!((sql.row(major), sql.error(zone)), ("15".into(), 195));
    server.set_utc_offset(0);
    assert_eq!([sql.row(major), sql.row(zone)], ["17", "UTC"]);
    server.set_release(Release::Sql2019);
    assert_eq!((sql.row(major), sql.error(zone)), ("15".into(), 195));
}
