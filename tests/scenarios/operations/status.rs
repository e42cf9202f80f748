//! `status` tells how far each table is, whether or not the connector runs.

use rowtide_rig::wait::wait_for;
use rowtide_rig::{ClosedPort, Rig};
use serde_json::Value;

use super::{expect_line, row, status};
use crate::support::{COLUMNS, OTHER, T, begin, create, insert};

const THREE_DAYS: u64 = 3 * 86_400;

#[test]
fn a_table_goes_from_new_to_streaming_to_idle() {
    let rig = Rig::start();
    let config = create(&rig, &[T]);
    assert_eq!(row(&status(&rig, &config, 0), T)["phase"], "new");
    let mut connector = rig.run(&config);
    connector.wait_started(T);
    insert(&rig, T, 1..=3);
    connector.wait_caught_up(T);

    let running = status(&rig, &config, 0);
    connector.stop();
    let ended = rig.exec(&config, &["status"]).expect_code(0);

    let table = row(&running, T);
    assert_eq!(
        (&running["healthy"], &table["phase"]),
        (&true.into(), &"streaming".into())
    );
    assert_eq!(
        (&table["lag_seconds"], &table["last_run"]["events"]),
        (&0.into(), &3.into())
    );
    let left = table["retention_left_seconds"].as_u64().unwrap();
    assert!((THREE_DAYS - 600..=THREE_DAYS).contains(&left), "{left}");
    let position = rig.checkpoint(T).lsn().unwrap().to_string();
    expect_line(&ended, &[T, "idle", &position, "succeeded, 3 events"]);
}

#[test]
fn changes_that_nobody_publishes_stall_their_table_alone() {
    let rig = Rig::start();
    let database = &rig.server.login.database;
    rig.sql.exec(format!(
        "ALTER DATABASE {database} SET CHANGE_TRACKING = ON"
    ));
    rig.sql
        .exec(format!("CREATE TABLE dbo.tracked ({COLUMNS})"));
    rig.sql
        .exec("ALTER TABLE dbo.tracked ENABLE CHANGE_TRACKING");
    let config = create(&rig, &[T, OTHER])
        .table("dbo.tracked")
        .with("mode", "change-tracking");
    rig.run_once(&config);
    insert(&rig, T, 1..=1);
    insert(&rig, "dbo.tracked", 1..=1);
    let config = config.set("health.stall_after", "2s");

    let stalled = wait_for("both tables to stall", || {
        let printed = rig.exec(&config, &["status", "--json"]);
        let status: Value = serde_json::from_str(&printed.stdout).unwrap();
        let is_stalled = |table| row(&status, table)["error"].is_string();
        (is_stalled(T) && is_stalled("dbo.tracked")).then_some((status, printed.code))
    });

    let (status, code) = stalled;
    assert_eq!(
        (code, &row(&status, OTHER)["lag_seconds"]),
        (Some(1), &0.into())
    );
    for (table, retention) in [(T, THREE_DAYS), ("dbo.tracked", 2 * 86_400)] {
        let seconds = |key: &str| row(&status, table)[key].as_u64().unwrap();
        assert_eq!(row(&status, table)["phase"], "stalled");
        assert!(seconds("lag_seconds") >= 2);
        assert!((retention - 600..=retention - 2).contains(&seconds("retention_left_seconds")));
    }
}

#[test]
fn a_table_that_cannot_start_says_why() {
    let rig = Rig::start();
    rig.sql
        .create_captured(T, "id int PRIMARY KEY, odd sql_variant");

    let shown = rig.exec(&rig.config().table(T), &["status"]).expect_code(1);

    expect_line(&shown, &[T, "stopped"]);
    expect_line(&shown, &["error", T, "column odd"]);
}

#[test]
fn a_login_with_the_least_rights_is_told_what_is_unknown() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]).login(&rig.server.create_login("reader"));
    rig.sql
        .exec("GRANT SELECT ON dbo.t TO reader; GRANT SELECT ON SCHEMA::cdc TO reader");

    let status = status(&rig, &config.set("health.cdc_retention", "1h"), 0);

    let capture = &status["capture"];
    assert_eq!(
        (&capture["health"], &capture["retention_assumed"]),
        (&"unknown".into(), &true.into())
    );
    assert!(row(&status, T)["retention_left_seconds"].as_u64().unwrap() <= 3600);
}

#[test]
fn positions_show_while_the_source_is_away() {
    let rig = Rig::start();
    let closed = ClosedPort::reserve();
    let config = begin(&rig, &[T]).set("source.host", "127.0.0.1");

    let status = status(
        &rig,
        &config.set("source.port", i64::from(closed.address().port())),
        1,
    );

    assert!(
        status["problems"][0]
            .as_str()
            .unwrap()
            .contains("cannot reach SQL Server")
    );
    assert_eq!(row(&status, T)["phase"], "unknown");
    assert_eq!(
        row(&status, T)["lsn"],
        rig.checkpoint(T).lsn().unwrap().to_string()
    );
}

mod standin {
    use std::time::{Duration, Instant};

    use rowtide_rig::standin::Action;
    use rowtide_rig::wait::wait_until;
    use rowtide_rig::{Rig, Signal};

    use super::{COLUMNS, T, begin, create, expect_line, insert, row, status};

    #[test]
    fn a_job_that_has_not_scanned_since_a_restart_is_stalled() {
        let rig = Rig::start();
        let config = create(&rig, &[T]).set("health.capture_stall_after", "1s");
        rig.sql.stop_capture();
        // As a restart does, this empties the list of scans.
        rig.sql.back_up();
        rig.sql.restore();
        assert_eq!(
            rig.sql
                .value("SELECT COUNT(*) FROM sys.dm_cdc_log_scan_sessions"),
            0
        );

        wait_until("a stall", || {
            let shown = rig.exec(&config, &["status"]);
            shown.code == Some(1) && shown.stdout.contains("capture health: stalled")
        });
    }

    #[test]
    fn the_first_tracked_change_after_a_quiet_spell_is_no_stall() {
        let rig = Rig::start();
        rig.sql.exec(format!("CREATE TABLE {T} ({COLUMNS})"));
        rig.sql.enable_tracking(T);
        let config = rig.config().stream(T).with("mode", "change-tracking");
        let mut connector = rig.run(&config);
        connector.wait_started(T);
        connector.signal(Signal::SIGSTOP);
        let saved = Instant::now();
        wait_until("the save to age", || {
            saved.elapsed() > Duration::from_millis(1100)
        });
        insert(&rig, T, 1..=1);

        let looking = rig.fail_read("sys.change_tracking_databases", None, Action::Hold);
        let mut asking = rig.spawn(&config.set("health.stall_after", "1s"), &["status"]);
        asking.wait_until("the checkpoint to be read", || looking.hits() > 0);
        connector.signal(Signal::SIGCONT);
        connector.wait_caught_up(T);
        looking.release();

        expect_line(&asking.finish().expect_code(0), &[T, "streaming"]);
    }

    #[test]
    fn a_question_that_fails_is_not_taken_for_a_stopped_table() {
        let rig = Rig::start();
        let config = begin(&rig, &[T]);
        insert(&rig, T, 1..=1);
        rig.sql.wait_for_capture();
        rig.fail_read("cdc.dbo_t_CT", None, Action::Error(1205));

        let status = status(&rig, &config, 1);

        assert_eq!(row(&status, T)["phase"], "unknown");
        assert!(row(&status, T)["error"].as_str().unwrap().contains("1205"));
    }
}
