//! One contract for both state stores.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rowtide_rig::Rig;
use rowtide_rig::kafka::{Action, On, View};

use crate::support::{
    OTHER, Store, T, TRACKING, assert_exact, assert_mentions, command, create_filled, filled, ids,
    insert, killable, last_change, shown,
};

macro_rules! contract {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            #[test]
            fn kafka() {
                super::$scenario(super::Store::Kafka);
            }

            #[test]
            fn control_table() {
                super::$scenario(super::Store::ControlTable);
            }
        }
    )+};
}

contract!(
    an_empty_store_shows_nothing,
    each_table_resumes_from_its_own_position,
    connectors_do_not_share_positions,
    a_kill_after_an_event_is_sent_hides_no_delete,
    a_request_waits_for_the_next_run_and_is_carried_out_once,
    a_running_connector_takes_requests_up,
    a_damaged_checkpoint_stops_the_table_until_a_command_replaces_it,
    an_old_request_is_no_leave_to_replace_a_damaged_checkpoint,
    a_newer_format_is_refused_and_never_replaced,
);

fn an_empty_store_shows_nothing(store: Store) {
    let rig = Rig::start();
    let config = store.keeps(filled(&rig, "net", 1..=1));

    assert_eq!(command(&rig, &config, "state show"), "");
    let missing = rig.exec(&config, &["state", "show", T]);
    missing.expect_code(1).expect_log(&[T, "no state"]);
}

fn each_table_resumes_from_its_own_position(store: Store) {
    let rig = Rig::start();
    create_filled(&rig, OTHER, TRACKING, 1..=3);
    let config = store.loaded(&rig).table(OTHER).with("mode", TRACKING);
    rig.run_once(&config);
    for table in [T, OTHER] {
        insert(&rig, table, 4..=5);
    }
    rig.run_once(&config);

    for table in [T, OTHER] {
        assert_eq!(rig.messages(table).len(), 5);
        assert_exact(&rig, table);
        let run = &shown(&rig, &config, table)["last_run"];
        assert!(run["events"] == 2 && run["outcome"] == "succeeded", "{run}");
    }
    let has_topic = rig.kafka.partitions(&rig.state_topic()) > 0;
    let has_table = !rig
        .sql
        .value("SELECT OBJECT_ID('dbo.rowtide_state')")
        .is_null();
    assert_eq!(has_topic, matches!(store, Store::Kafka));
    assert_eq!(has_table, matches!(store, Store::ControlTable));
}

fn connectors_do_not_share_positions(store: Store) {
    let rig = Rig::start();
    let first = store.loaded(&rig);
    insert(&rig, T, 4..=4);

    let second = first.clone().set("name", format!("{}-2", rig.name));
    rig.run_once(&second);
    assert_eq!(shown(&rig, &second, T)["last_run"]["events"], 4);
    rig.run_once(&first);

    assert_exact(&rig, T);
}

fn a_kill_after_an_event_is_sent_hides_no_delete(store: Store) {
    let rig = Rig::start();
    let config = killable(&rig, store.loaded(&rig));
    rig.run_once(&config);
    insert(&rig, T, 9..=9);
    let sent = On::produce(&rig.topic(T));
    let sent = rig.kafka.proxy.inject(sent, Action::HoldReply);
    let mut connector = rig.run(&config);
    connector.wait_until("the event", || sent.hits() > 0);
    connector.kill();
    drop(sent);

    rig.sql.exec("DELETE FROM dbo.t WHERE id = 9");
    rig.run_once(&config);

    assert_eq!(ids(&rig.messages(T), "d"), [9]);
    rig.assert_replays(T);
}

fn a_request_waits_for_the_next_run_and_is_carried_out_once(store: Store) {
    let rig = Rig::start();
    let config = store.loaded(&rig);

    assert_mentions(command(&rig, &config, "resync dbo.t"), &["next starts"]);
    assert_mentions(&shown(&rig, &config, T)["pending_request"], &["resync"]);
    rig.run_once(&config);
    rig.run_once(&config);

    assert!(shown(&rig, &config, T)["pending_request"].is_null());
    assert_eq!(ids(&rig.messages(T), "r"), [1, 1, 2, 2, 3, 3]);
    assert_exact(&rig, T);
}

fn a_running_connector_takes_requests_up(store: Store) {
    let rig = Rig::start();
    let config = store.loaded(&rig);
    let mut connector = rig.run(&config);
    insert(&rig, T, 4..=4);
    let rewind = format!("state set dbo.t --lsn {} --apply", last_change(&rig, T));
    insert(&rig, T, 5..=5);
    connector.wait_for_messages(&rig.topic(T), View::Committed, 5);

    let requests = [
        (&*rewind, 6),
        ("resync dbo.t", 11),
        ("state reset dbo.t --apply", 16),
    ];
    for (line, records) in requests {
        command(&rig, &config, line);
        connector.wait_for_messages(&rig.topic(T), View::Committed, records);
    }
    connector.stop();

    assert_eq!(rig.messages(T).len(), 16);
    assert_exact(&rig, T);
}

/// A lost epoch is replaced by the seconds since 2020, so two losses must be seconds apart.
fn wait_for_the_clock_to_pass(epoch: u64) {
    let passed = UNIX_EPOCH + Duration::from_secs(1_577_836_800 + epoch);
    rowtide_rig::wait::wait_until("the clock", || SystemTime::now() >= passed);
}

fn cut_short(intact: String) -> String {
    intact[..intact.len() / 2].into()
}

fn a_damaged_checkpoint_stops_the_table_until_a_command_replaces_it(store: Store) {
    let remedies = [
        "resync dbo.t",
        "state reset dbo.t --apply",
        "state set dbo.t --earliest --apply",
    ];
    let rig = Rig::start();
    let config = store.loaded(&rig);
    for (id, remedy) in (1..).zip(remedies) {
        rig.sql.exec(format!("DELETE FROM dbo.t WHERE id = {id}"));
        insert(&rig, T, id + 10..=id + 10);
        wait_for_the_clock_to_pass(shown(&rig, &config, T)["epoch"].as_u64().expect("an epoch"));
        store.tamper(&rig, cut_short);

        let stopped = rig.try_run_once(&config).expect_code(1);
        stopped.expect_log(&[T, "checkpoint", "rowtide"]);
        assert_eq!(shown(&rig, &config, T)["phase"], "unreadable");
        command(&rig, &config, remedy);
        rig.run_once(&config);

        assert_exact(&rig, T);
    }
}

fn an_old_request_is_no_leave_to_replace_a_damaged_checkpoint(store: Store) {
    let rig = Rig::start();
    let config = store.loaded(&rig);
    store.tamper(&rig, |_| "damaged".into());
    command(&rig, &config, "state set dbo.t --latest --apply");
    rig.run_once(&config);
    insert(&rig, T, 4..=4);

    store.tamper(&rig, cut_short);

    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "checkpoint"]);
}

fn a_newer_format_is_refused_and_never_replaced(store: Store) {
    let rig = Rig::start();
    let config = store.loaded(&rig);
    store.tamper(&rig, |intact| {
        intact.replace("\"format\":2", "\"format\":99")
    });

    for arguments in [
        &["run", "--once"][..],
        &["resync", T],
        &["state", "reset", T, "--apply"],
    ] {
        let refused = rig.exec(&config, arguments).expect_code(1);
        refused.expect_log(&[T, "99"]);
    }

    assert_mentions(&shown(&rig, &config, T)["error"], &["99"]);
}

#[test]
fn a_control_table_is_refused_with_exactly_once() {
    let rig = Rig::start();
    let config = rig.config().table(T).set("state.store", "sqlserver");

    let refused = rig.try_run_once(&config).expect_code(2);

    refused.expect_log(&["state.store", "at-least-once"]);
}

#[test]
fn a_login_that_cannot_create_the_control_table_is_given_the_statement() {
    let rig = Rig::start();
    let config = Store::ControlTable.keeps(filled(&rig, "net", 1..=3));
    let config = config.set("state.table", "dbo.[my state]");
    let config = config.login(&rig.server.create_login("reader"));
    rig.sql
        .exec("GRANT SELECT ON dbo.t TO reader; GRANT SELECT ON SCHEMA::cdc TO reader");

    let refused = rig.try_run_once(&config).expect_code(1);
    let advice = refused.expect_log(&["control table", "CREATE TABLE"]);
    let mut quoted = advice.split('`');
    rig.sql.exec(
        quoted
            .find(|text| text.starts_with("CREATE TABLE ["))
            .unwrap(),
    );
    rig.sql
        .exec("GRANT SELECT, INSERT, UPDATE ON dbo.[my state] TO reader");
    rig.run_once(&config);

    assert_exact(&rig, T);
}

/// The restore takes the checkpoint back with it, while the topic keeps the later events.
#[test]
fn a_restore_of_the_database_that_holds_the_control_table_is_repaired() {
    let rig = Rig::start();
    let config = Store::ControlTable.loaded(&rig).with("on_gap", "resync");
    rig.sql.back_up();
    insert(&rig, T, 4..=4);
    for _ in 0..2 {
        command(&rig, &config, "resync dbo.t");
        rig.run_once(&config);
    }
    rig.sql.restore();

    rig.run_once(&config).expect_log(&[T, "restored"]);

    assert_exact(&rig, T);
}

mod standin {
    use rowtide_rig::standin::{Action, Fault, Trigger};

    use super::*;

    #[test]
    fn a_control_table_in_another_database_outlasts_a_deadlock() {
        let rig = Rig::start();
        rig.sql.exec("CREATE DATABASE control");
        let config = Store::ControlTable.keeps(filled(&rig, "net", 1..=3));
        let config = config.set("state.database", "control");
        rig.run_once(&config);
        insert(&rig, T, 4..=4);
        let deadlock = rig.standin().inject(Fault {
            on: Trigger::Write {
                object: "control.dbo.rowtide_state".into(),
                application: None,
            },
            after_rows: None,
            action: Action::Error(1205),
            times: 2,
        });

        rig.run_once(&config);

        assert_eq!(deadlock.hits(), 2);
        assert_eq!(ids(&rig.messages(T), "r"), [1, 2, 3]);
        rig.assert_replays(T);
    }
}
