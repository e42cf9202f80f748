//! An idle row of `cdc.lsn_time_mapping` has the time at which it was written, so it does not show
//! how far capture is.

use rowtide_rig::wait::wait_until;
use rowtide_rig::{APPLICATION, Rig};

use crate::support::{NET_CHANGES, T, assert_exact, command, filled, insert};

fn end_slow_scan(rig: &Rig) {
    let database = &rig.server.login.database;
    rig.standin().end_slow_scan(database).unwrap();
}

#[test]
fn a_late_idle_row_does_not_end_the_overlap_of_a_load() {
    let rig = Rig::start();
    let config = filled(&rig, "net", 1..=1);
    rig.sql.stop_capture();
    insert(&rig, T, 2..=2);
    command(&rig, &config, "run --once");
    end_slow_scan(&rig);
    command(&rig, &config, "run --once");

    // Net changes would cancel this against the insert, which the load has published.
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
    rig.sql.start_capture();
    rig.run_once(&config);

    assert_exact(&rig, T);
}

#[test]
fn the_first_commit_after_a_long_idle_spell_is_read_as_net_changes() {
    let rig = Rig::start();
    let config = filled(&rig, "net", 1..=1);
    command(&rig, &config, "run --once");
    let idle_rows = || {
        let count = rig.sql.value("SELECT COUNT(*) FROM cdc.lsn_time_mapping");
        count.as_i64().unwrap()
    };
    let wanted = idle_rows() + 3;
    wait_until("an idle spell", || idle_rows() > wanted);
    let newest = rig.sql.max_lsn();
    command(&rig, &config, "run --once");
    // The search for a commit begins at the position, so it never reads these rows again.
    let saved = rig.checkpoint(T);
    assert!(saved.lsn() >= Some(newest) && saved.0["stream"]["load_ended"].is_string());

    insert(&rig, T, 2..=2);
    rig.run_once(&config);

    let net_reads = rig.standin().reads(NET_CHANGES, Some(APPLICATION));
    assert_eq!(net_reads.rows, 1);
    assert_exact(&rig, T);
}

#[test]
fn verify_does_not_take_a_change_behind_a_late_idle_row_for_a_difference() {
    let rig = Rig::start();
    let config = filled(&rig, "net", 1..=1);
    rig.run_once(&config);
    rig.sql.stop_capture();
    insert(&rig, T, 2..=2);

    let mut verify = rig.spawn(&config, &["verify"]);
    verify.wait_for_log(&["waiting for capture"]);
    let looks = || {
        let reads = rig
            .standin()
            .reads("cdc.lsn_time_mapping", Some(APPLICATION));
        reads.statements
    };
    let wanted = looks() + 3;
    verify.wait_until("some looks at capture", || looks() > wanted);
    end_slow_scan(&rig);
    let wanted = looks() + 10;
    verify.wait_until("it to go on waiting", || looks() > wanted);
    rig.sql.start_capture();

    verify.finish().expect_code(0);
}
