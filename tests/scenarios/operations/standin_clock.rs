//! What depends on the server's clock: the times of commits, lag, and the retention.

use chrono::{DateTime, Utc};
use rowtide_rig::standin::{Options, Release};
use rowtide_rig::{APPLICATION, Rig, Setup};

use super::{expect_line, row, status};
use crate::support::{T, begin, create, insert};

const BERLIN: &str = "W. Europe Standard Time";
const HOUR: u64 = 3600;

fn utc(text: &str) -> DateTime<Utc> {
    format!("{text}:00Z").parse().unwrap()
}

/// Inserts one row at each of these times, with ids that count from `first_id`.
fn insert_at(rig: &Rig, first_id: i64, times: &[&str]) {
    for (time, id) in times.iter().zip(first_id..) {
        rig.standin().set_clock(utc(time));
        insert(rig, T, id..=id);
    }
}

/// Each event's commit time, to the minute.
fn commit_times(rig: &Rig) -> Vec<String> {
    let text = |ms| DateTime::from_timestamp_millis(ms).unwrap().to_rfc3339()[..16].to_owned();
    let messages = rig.messages(T);
    let times = messages.iter().map(|m| m.source()["ts_ms"].as_i64());
    times.map(|ms| ms.map_or("none".into(), text)).collect()
}

#[test]
fn commit_times_and_lag_are_right_across_changes_of_the_clocks() {
    let standin = Options {
        idle_interval: std::time::Duration::from_secs(300),
        ..Options::default()
    };
    let rig = Rig::start_with(Setup {
        standin,
        ..Setup::default()
    });
    rig.standin().set_time_zone(BERLIN);
    rig.standin().set_clock(utc("2030-03-31T00:50"));
    let config = begin(&rig, &[T]);
    let spring = ["2030-03-31T00:58", "2030-03-31T01:01"];
    insert_at(&rig, 1, &spring);
    rig.sql.wait_for_capture();
    let status = status(&rig, &config.clone().set("health.stall_after", "1d"), 0);
    assert!((170..300).contains(&row(&status, T)["lag_seconds"].as_u64().unwrap()));

    // From 00:00 to 02:00 in UTC, the clocks show the hour after 02:00 twice.
    let first_pass = ["2030-10-27T00:10"];
    insert_at(&rig, 3, &first_pass);
    rig.run_once(&config);
    let later = [
        "2030-10-27T00:30",
        "2030-10-27T00:59",
        "2030-10-27T01:00",
        "2030-10-27T01:30",
        "2030-10-27T01:59",
        "2030-10-27T02:00",
    ];
    insert_at(&rig, 4, &later);
    // Nothing shows in which pass the only commit of a repeated hour was.
    insert_at(&rig, 10, &["2031-10-26T01:30"]);
    rig.standin().set_clock(utc("2032-07-01T12:00"));
    rig.run_once(&config);

    let mut expected = [&spring[..], &first_pass, &later, &["none"]].concat();
    let mut found = commit_times(&rig);
    expected.sort_unstable();
    found.sort();
    assert_eq!(found, expected);
}

#[test]
fn a_server_that_cannot_tell_its_zone_is_told_by_the_config() {
    let rig = Rig::start();
    rig.standin().set_release(Release::Sql2019);
    rig.standin().set_time_zone(BERLIN);
    rig.standin().set_clock(utc("2030-10-25T12:00"));
    let config = create(&rig, &[T]);
    let in_zone = |name: &str| config.clone().set("source.time_zone", name);
    let mut connector = rig.run(&in_zone(BERLIN));
    connector.wait_started(T);
    let conversions = || {
        let mut sent = rig.standin().statements();
        sent.retain(|s| s.application == APPLICATION && s.text.contains("TIME ZONE"));
        sent.iter().map(|statement| statement.count).sum::<u64>()
    };
    let counts = [1, 2, 3].map(|id| {
        insert(&rig, T, id..=id);
        connector.wait_caught_up(T);
        conversions()
    });
    assert_eq!(counts[0], counts[2]);
    connector.stop();

    insert_at(&rig, 4, &["2030-10-26T12:00"]);
    rig.standin().set_clock(utc("2030-10-28T12:00"));
    rig.run_once(&in_zone(BERLIN));
    assert!(commit_times(&rig).contains(&"2030-10-26T12:00".into()));

    let unknown = rig.exec(&config, &["check"]).expect_code(0);
    expect_line(&unknown, &["warning", "Set source.time_zone"]);
    let misspelt = rig.exec(&in_zone("Europe/Berlin"), &["check"]);
    expect_line(&misspelt, &["error", "source.time_zone", "does not know"]);
    let wrong = rig.try_run_once(&in_zone("UTC")).expect_code(2);
    wrong.expect_log(&["source.time_zone", "UTC+00:00", "UTC+01:00"]);
    let mut sent = rig.standin().statements().into_iter();
    assert!(!sent.any(|statement| statement.text.contains("CURRENT_TIMEZONE_ID")));
}

#[test]
fn a_retention_that_the_login_cannot_read_is_taken_from_the_low_watermark() {
    let rig = Rig::start();
    rig.standin().set_clock(utc("2030-01-01T02:00"));
    let config = create(&rig, &[T]).login(&rig.server.create_login("reader"));
    rig.sql.exec(
        "GRANT SELECT ON dbo.t TO reader; GRANT SELECT ON SCHEMA::cdc TO reader; \
         EXEC sys.sp_cdc_change_job @job_type = N'cleanup', @retention = 1440",
    );
    let hours = |config| {
        rig.sql.wait_for_capture();
        let status = status(&rig, config, 0);
        let period = status["capture"]["retention_seconds"].as_u64().unwrap();
        (period + HOUR / 2) / HOUR
    };
    rig.standin().set_clock(utc("2030-01-02T02:10"));
    assert_eq!(hours(&config), 72);

    rig.standin().set_clock(utc("2030-01-03T02:00"));
    rig.sql.wait_for_capture();
    rig.sql
        .exec("EXEC sys.sp_cdc_start_job @job_type = N'cleanup'");
    rig.run_once(&config);

    assert_eq!(hours(&config), 24);
    let told = config.clone().set("health.cdc_retention", "2d");
    assert_eq!(hours(&told), 48);
    let checked = rig.exec(&config, &["check"]).expect_code(0);
    expect_line(&checked, &["warning", "retention", "23h", "at most"]);
}
