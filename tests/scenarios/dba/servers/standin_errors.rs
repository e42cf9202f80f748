//! The errors of replicas, failovers and busy servers pass, so they are retried.

use rowtide_rig::Rig;
use rowtide_rig::standin::{Action, Fault, FaultHandle, Standin, Trigger};

use crate::support::{NET_CHANGES, Store, T, assert_exact, begin, filled, insert, loaded};
use crate::warehouse::site::Site;

const PASSING: [u32; 11] = [3947, 3948, 3949, 3950, 3953, 3957, 988, 921, 941, 982, 2816];

fn fail_once(server: &Standin, on: Trigger, number: u32) -> FaultHandle {
    server.inject(Fault {
        on,
        after_rows: None,
        action: Action::Error(number),
        times: 1,
    })
}

fn write_of(object: &str) -> Trigger {
    Trigger::Write {
        object: object.into(),
        application: None,
    }
}

#[test]
fn a_read_of_changes_is_retried() {
    let rig = Rig::start();
    let mut connector = rig.run(&begin(&rig, &[T]));

    for (id, number) in (1..).zip(PASSING) {
        let fault = rig.fail_read(NET_CHANGES, None, Action::Error(number));
        insert(&rig, T, id..=id);
        connector.wait_until("a retry or a stop", || fault.hits() == 1);
        connector.wait_caught_up(T);
    }

    assert_eq!(connector.stop().log_lines(&["ERROR"]), [""; 0]);
    rig.assert_delivered(T);
}

#[test]
fn a_poll_and_the_start_are_retried() {
    let rig = Rig::start();
    let config = filled(&rig, "net", 1..=2);
    let faults = [
        fail_once(rig.standin(), Trigger::Login, 988),
        rig.fail_read("sys.databases", None, Action::Error(982)),
        // This one must not be taken to mean that the login may not see the fork.
        rig.fail_read("sys.database_recovery_status", None, Action::Error(3948)),
    ];

    let mut connector = rig.run(&config);
    connector.wait_caught_up(T);
    let poll = rig.fail_read("cdc.lsn_time_mapping", None, Action::Error(3947));
    insert(&rig, T, 3..=3);
    connector.wait_until("the poll's failure", || poll.hits() == 1);
    let saved = connector.wait_caught_up(T);
    connector.stop();

    assert_eq!(faults.map(|fault| fault.hits()), [1; 3]);
    assert!(saved.0["stream"]["origin"]["fork"].is_string());
    rig.assert_delivered(T);
}

#[test]
fn a_control_table_that_is_read_only_in_a_failover_is_waited_for() {
    let rig = Rig::start();
    let config = Store::ControlTable.loaded(&rig);
    let failover = fail_once(rig.standin(), write_of("dbo.rowtide_state"), 3906);
    insert(&rig, T, 4..=4);

    rig.run_once(&config);

    assert_eq!(failover.hits(), 1);
    rig.assert_replays(T);
}

#[test]
fn an_index_that_is_gone_is_looked_up_again_and_a_misused_snapshot_is_not_retried() {
    let rig = Rig::start();
    let config = filled(&rig, "net", 1..=2);
    let misuse = rig.fail_read(T, None, Action::Error(3951));
    let stopped = rig.try_run_once(&config).expect_code(1);
    let faults = [307, 308].map(|number| rig.fail_read(T, None, Action::Error(number)));

    rig.run_once(&config);

    stopped.expect_log(&[T, "stopped", "3951"]);
    assert_eq!((misuse.hits(), faults.map(|f| f.hits())), (1, [1, 1]));
    assert_exact(&rig, T);
}

#[test]
#[ignore = "runs in the full tier: run `cargo xtask test`"]
fn the_loader_retries_at_its_start_and_in_a_write() {
    let site = Site::sqlserver();
    loaded(&site.rig, "net", 1..=2);
    let faults = [
        fail_once(site.standin(), Trigger::Login, 988),
        fail_once(site.standin(), write_of("dw.mirror"), 3948),
    ];

    site.load(&site.loader_of_t(&["mirror"]));

    assert_eq!(faults.map(|fault| fault.hits()), [1; 2]);
    site.assert_mirrored();
}
