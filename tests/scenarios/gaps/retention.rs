//! A gap is never skipped, and never reported where there is none.

use rowtide_rig::kafka::View;
use rowtide_rig::sql::Login;
use rowtide_rig::{Finished, Rig, Signal};

use crate::support::{
    COLUMNS, NET_CHANGES, OTHER, T, assert_inserted_once, assert_not_saved, begin, create, insert,
    last_change,
};

const GAP: [&str; 4] = ["gap", T, "wanted", "available"];

#[track_caller]
fn assert_no_gap(log: &Finished) {
    assert_eq!(log.log_lines(&["gap"]), [""; 0]);
}

/// A login with only the documented rights: SELECT on the table and on schema `cdc`.
fn reader(rig: &Rig) -> Login {
    let login = rig.server.create_login("reader");
    rig.sql
        .exec("GRANT SELECT ON dbo.t TO reader; GRANT SELECT ON SCHEMA::cdc TO reader");
    login
}

#[test]
fn expired_changes_stop_the_table_with_one_report_of_both_ranges() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    insert(&rig, T, 1..=3);
    let lost = last_change(&rig, T);
    let oldest_available = rig.sql.clean_up("dbo_t");
    insert(&rig, T, 4..=4);

    // The second run must not take the first one's report as leave to jump ahead.
    for arguments in [&["run"][..], &["run", "--once"]] {
        let stopped = rig.exec(&config, arguments).expect_code(1);
        assert_eq!(stopped.log_lines(&GAP).len(), 1, "{stopped}");
        assert!(
            stopped
                .expect_log(&GAP)
                .contains(&oldest_available.to_string()),
            "{stopped}"
        );
        assert_eq!(
            stopped.log_lines(&["insufficient number of arguments"]),
            [""; 0]
        );
    }

    assert_eq!(rig.messages(T).len(), 0);
    assert_not_saved(&rig, T, lost);
}

#[test]
fn a_gap_in_one_table_leaves_the_other_streaming() {
    let rig = Rig::start();
    let config = begin(&rig, &[T, OTHER]);
    insert(&rig, T, 1..=3);
    insert(&rig, OTHER, 1..=3);
    let lost = last_change(&rig, T);
    rig.sql.clean_up("dbo_t");

    let mut connector = rig.run(&config);
    connector.wait_for_log(&GAP);
    insert(&rig, OTHER, 4..=6);
    connector.wait_caught_up(OTHER);

    let stopped = connector.terminate().expect_code(1);
    assert_eq!(stopped.log_lines(&["gap", OTHER]), [""; 0]);
    assert_inserted_once(&rig, OTHER, 1..=6);
    assert_not_saved(&rig, T, lost);
}

#[test]
fn a_cleanup_that_overtakes_a_running_connector_is_a_gap() {
    let rig = Rig::start();
    let mut connector = rig.run(&begin(&rig, &[T]));
    insert(&rig, T, 1..=1);
    connector.wait_caught_up(T);

    connector.signal(Signal::SIGSTOP);
    insert(&rig, T, 2..=2);
    let lost = last_change(&rig, T);
    rig.sql.clean_up("dbo_t");
    connector.signal(Signal::SIGCONT);

    connector.finish().expect_code(1).expect_log(&GAP);
    assert_not_saved(&rig, T, lost);
}

#[test]
fn a_quiet_table_advances_so_that_cleanup_does_not_overtake_it() {
    let rig = Rig::start();
    let config = begin(&rig, &[T, OTHER]);
    let start = rig.checkpoint(T).lsn();
    insert(&rig, OTHER, 1..=3);
    rig.run_once(&config);

    let position = rig.checkpoint(T).lsn();
    assert!(
        position > start && position >= Some(last_change(&rig, OTHER)),
        "the quiet table stayed behind"
    );
    rig.sql.clean_up_to("dbo_t", last_change(&rig, OTHER));
    insert(&rig, T, 1..=3);

    assert_no_gap(&rig.run_once(&config));
    assert_inserted_once(&rig, T, 1..=3);
}

#[test]
fn a_table_that_capture_has_yet_to_reach_is_waited_for() {
    let rig = Rig::start();
    let config = create(&rig, &[OTHER]).stream(T);
    rig.sql.stop_capture();
    rig.sql.exec(format!("CREATE TABLE {T} ({COLUMNS})"));
    rig.sql.enable_capture(T, "@supports_net_changes = 1");

    let mut connector = rig.run(&config);
    connector.wait_started(OTHER);
    assert_eq!(rig.checkpoints(T, View::Uncommitted), []);
    rig.sql.start_capture();
    connector.wait_started(T);
    insert(&rig, T, 1..=3);
    connector.wait_caught_up(T);

    assert_no_gap(&connector.stop());
    assert_inserted_once(&rig, T, 1..=3);
}

#[test]
fn stopped_capture_is_waited_for_under_a_login_that_can_only_select() {
    let rig = Rig::start();
    let config = create(&rig, &[T]).login(&reader(&rig));
    rig.sql.stop_capture();

    let mut connector = rig.run(&config);
    connector.wait_started(T);
    insert(&rig, T, 1..=3);
    rig.sql.start_capture();
    connector.wait_caught_up(T);

    assert_no_gap(&connector.stop());
    assert_inserted_once(&rig, T, 1..=3);
}

#[test]
fn a_login_without_access_is_told_so_and_gets_no_position() {
    let rig = Rig::start();
    let config = create(&rig, &[T]);
    let login = rig.server.create_login("outsider");
    // It can see the catalog, but the minimum LSN of the table reads as zero.
    rig.sql.exec(
        "GRANT SELECT ON SCHEMA::cdc TO outsider; GRANT VIEW DEFINITION ON dbo.t TO outsider",
    );

    let refused = rig.try_run_once(&config.login(&login)).expect_code(1);

    refused.expect_log(&[T, "SELECT"]);
    assert!(!rig.checkpoint(T).has_position());
}

#[test]
fn a_wrong_capture_instance_is_named_and_gets_no_position() {
    let rig = Rig::start();
    let config = create(&rig, &[T]).with("capture_instance", "dbo_t_v2");

    rig.try_run_once(&config)
        .expect_code(1)
        .expect_log(&[T, "dbo_t_v2"]);

    assert_eq!(rig.checkpoints(T, View::Uncommitted), []);
}

#[test]
fn disabling_capture_stops_that_table_aloud_and_the_other_goes_on() {
    let rig = Rig::start();
    let mut connector = rig.run(&begin(&rig, &[T, OTHER]));
    insert(&rig, T, 1..=1);
    connector.wait_caught_up(T);

    rig.sql.disable_capture(T);
    insert(&rig, T, 2..=2);
    insert(&rig, OTHER, 1..=3);
    connector.wait_for_log(&["ERROR", T]);
    insert(&rig, OTHER, 4..=6);
    connector.wait_caught_up(OTHER);

    connector.terminate().expect_code(1);
    assert_inserted_once(&rig, OTHER, 1..=6);
}

#[test]
fn an_instance_made_again_under_its_old_name_is_a_gap() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    insert(&rig, T, 1..=3);
    rig.run_once(&config);
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
    let lost = last_change(&rig, T);
    rig.sql.disable_capture(T);
    rig.sql.enable_capture(T, "@supports_net_changes = 1");
    insert(&rig, T, 4..=4);

    rig.try_run_once(&config).expect_code(1).expect_log(&GAP);

    assert_eq!(rig.messages(T).len(), 3);
    assert_not_saved(&rig, T, lost);
}

mod standin {
    use rowtide_rig::standin::Action;

    use super::*;

    /// Cleans up while the product's read stands at `after_rows`.
    fn cleanup_during_a_read(after_rows: Option<u64>) {
        let rig = Rig::start();
        let config = begin(&rig, &[T]);
        insert(&rig, T, 1..=10);
        let lost = last_change(&rig, T);
        let read = rig.fail_read(NET_CHANGES, after_rows, Action::Hold);
        let mut connector = rig.run(&config);
        connector.wait_until("the read", || read.hits() > 0);

        rig.sql.clean_up("dbo_t");
        read.release();

        let stopped = connector.finish().expect_code(1);
        stopped.expect_log(&GAP);
        assert_eq!(
            stopped.log_lines(&["insufficient number of arguments"]),
            [""; 0]
        );
        assert_not_saved(&rig, T, lost);
    }

    #[test]
    fn a_cleanup_between_the_check_and_the_read_is_a_gap_and_not_error_313() {
        cleanup_during_a_read(None);
    }

    #[test]
    fn a_cleanup_that_silently_empties_a_read_is_a_gap() {
        cleanup_during_a_read(Some(0));
    }
}
