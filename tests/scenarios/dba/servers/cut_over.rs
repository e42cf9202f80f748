//! A new recovery fork is a gap only if something that was published may be missing from it.

use rowtide_rig::{Config, Rig};
use serde_json::Value;

use crate::support::{
    OTHER, Store, T, TRACKING, assert_exact, command, create_filled, filled, ids, insert,
};

/// Loads three rows, and publishes a fourth, which ends the load's overlap.
fn streaming(rig: &Rig, config: Config) -> Config {
    rig.run_once(&config);
    insert(rig, T, 4..=4);
    rig.run_once(&config);
    config
}

fn fork(rig: &Rig) -> Value {
    rig.checkpoint(T).0["stream"]["origin"]["fork"].clone()
}

fn cut_over(rig: &Rig) {
    rig.sql.back_up();
    rig.sql.restore();
}

#[track_caller]
fn assert_gap(rig: &Rig, config: &Config) {
    let stopped = rig.try_run_once(config).expect_code(1);
    stopped.expect_log(&[T, "gap", "restored"]);
}

in_modes!(a_table_goes_on_through_one_cut_over_after_another: net, all);
fn a_table_goes_on_through_one_cut_over_after_another(mode: &str) {
    let rig = Rig::start();
    let config = streaming(&rig, filled(&rig, mode, 1..=3));
    let epoch = rig.checkpoint(T).0["epoch"].clone();

    for id in [5, 7] {
        let before = fork(&rig);
        insert(&rig, T, id..=id);
        cut_over(&rig);
        insert(&rig, T, id + 1..=id + 1);
        command(&rig, &config, "check");
        rig.run_once(&config);
        assert_ne!(fork(&rig), before);
    }

    command(&rig, &config, "verify");
    assert_eq!(ids(&rig.messages(T), "c"), [4, 5, 6, 7, 8]);
    assert_eq!(rig.checkpoint(T).0["epoch"], epoch);
    assert_exact(&rig, T);
}

#[test]
fn a_running_connector_goes_on() {
    let rig = Rig::start();
    let config = streaming(&rig, filled(&rig, "net", 1..=3).with("on_gap", "resync"));
    let mut connector = rig.run(&config);
    insert(&rig, T, 5..=5);
    connector.wait_caught_up(T);
    // An idle LSN after the backup would move the position past the fork.
    rig.sql.stop_capture();

    cut_over(&rig);
    rig.sql.start_capture();
    insert(&rig, T, 6..=6);
    connector.wait_caught_up(T);

    assert_eq!(connector.stop().log_lines(&["gap"]), [""; 0]);
    assert_eq!(ids(&rig.messages(T), "r"), [1, 2, 3]);
    assert_exact(&rig, T);
}

#[test]
fn lost_commits_that_were_never_published_are_no_gap() {
    let rig = Rig::start();
    let config = streaming(&rig, filled(&rig, "net", 1..=3));
    rig.sql.back_up();
    insert(&rig, T, 5..=5);
    rig.sql.restore();
    insert(&rig, T, 6..=6);

    rig.run_once(&config);

    assert_exact(&rig, T);
}

#[test]
fn a_move_just_after_a_cut_over_skips_nothing() {
    let rig = Rig::start();
    let config = streaming(&rig, filled(&rig, "net", 1..=3));
    let position = rig.checkpoint(T).lsn().unwrap();
    cut_over(&rig);
    insert(&rig, T, 5..=5);
    rig.sql.wait_for_capture();

    let line = format!("state set {T} --lsn {position} --apply");
    let moved = rig.exec(&config, &Vec::from_iter(line.split(' ')));
    rig.run_once(&config);

    assert!(moved.to_string().contains("Nothing is skipped"), "{moved}");
    assert!(rig.checkpoint(T).0["completeness"]["complete"].is_object());
    assert_exact(&rig, T);
}

/// The position is from before the fork, and the loaded rows are from after it.
#[test]
fn a_load_that_saw_lost_rows_is_a_gap() {
    let rig = Rig::start();
    let config = filled(&rig, "net", 1..=3);
    rig.sql.stop_capture();
    rig.sql.back_up();
    insert(&rig, T, 4..=4);
    command(&rig, &config, "run --once");

    rig.sql.restore();
    rig.sql.start_capture();

    assert_gap(&rig, &config);
}

/// The checkpoint goes back with the database, so its position always precedes the fork.
#[test]
fn a_restored_control_table_proves_nothing() {
    let rig = Rig::start();
    let config = Store::ControlTable.keeps(filled(&rig, "net", 1..=3));
    let config = streaming(&rig, config);
    rig.sql.back_up();
    insert(&rig, T, 5..=5);
    rig.run_once(&config);

    rig.sql.restore();

    assert_gap(&rig, &config);
}

#[test]
fn a_tracked_version_cannot_be_placed_before_the_fork() {
    let rig = Rig::start();
    create_filled(&rig, OTHER, "net", 1..=1);
    let config = streaming(&rig, filled(&rig, TRACKING, 1..=3));

    cut_over(&rig);

    assert_gap(&rig, &config);
}
