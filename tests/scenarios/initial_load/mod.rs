//! The initial load, and the changes that overlap it.

mod hidden;
mod keys;
mod parallel;

use rowtide_rig::kafka::{Action, On, View};
use rowtide_rig::{Rig, brief};
use serde_json::json;

use crate::support::{
    News, OTHER, T, TRACKING, assert_exact, create_filled, empty, event, filled, ids, insert,
    is_reprocessing, killable, loaded,
};

in_modes!(an_empty_table_loads_and_then_streams: net, change_tracking);
fn an_empty_table_loads_and_then_streams(mode: &str) {
    let rig = Rig::start();
    let config = empty(&rig, mode);
    rig.run_once(&config);
    insert(&rig, T, 2..=2);
    rig.run_once(&config);

    assert_eq!(brief(&rig.messages(T)), json!([event("c", 2, "v2")]));
}

#[test]
fn away_from_a_terminal_progress_is_plain_log_lines() {
    let rig = Rig::start();
    let config = filled(&rig, "net", 1..=250).set("source.chunk_rows", 50);

    let run = rig.run_once(&config);

    run.expect_log(&["loading dbo.t", "0 of about 250 rows"]);
    run.expect_log(&[T, "all 250 rows"]);
    assert!(!run.stderr.contains(['\r', '\u{1b}']), "{run}");
    assert_eq!(run.stdout, "");
    assert_eq!(rig.run_once(&config).log_lines(&["load"]), [""; 0]);
}

in_modes!(a_login_that_can_only_read_is_enough: net, all, change_tracking);
fn a_login_that_can_only_read_is_enough(mode: &str) {
    let rig = Rig::start();
    let config = filled(&rig, mode, 1..=3).login(&rig.server.create_login("reader"));
    rig.sql.exec("GRANT SELECT ON dbo.t TO reader");
    rig.sql.exec(match mode {
        TRACKING => "GRANT VIEW CHANGE TRACKING ON dbo.t TO reader",
        _ => "GRANT SELECT ON SCHEMA::cdc TO reader",
    });
    rig.run_once(&config);
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
    rig.run_once(&config);

    assert_exact(&rig, T);
}

#[test]
fn a_kill_before_the_last_row_is_acknowledged_loses_no_row() {
    let rig = Rig::start();
    let config = killable(&rig, filled(&rig, "net", 1..=100));
    let rows = On::produce(&rig.topic(T));
    let rows = rig.kafka.proxy.inject(rows, Action::HoldRequest);
    let mut connector = rig.run(&config);
    connector.wait_until("the rows to be sent", || rows.hits() > 0);
    connector.kill();
    drop(rows);

    rig.run_once(&config);

    assert_exact(&rig, T);
}

in_modes!(a_load_that_is_ahead_of_capture_ends_equal_to_the_table: net, net_with_merge, all);
fn a_load_that_is_ahead_of_capture_ends_equal_to_the_table(mode: &str) {
    let rig = Rig::start();
    let config = filled(&rig, mode, 1..=100).set("source.chunk_rows", 10);
    rig.sql.stop_capture();
    rig.sql.exec("UPDATE dbo.t SET v = 'early' WHERE id = 1");
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
    insert(&rig, T, 101..=101);

    // No chunk waits for capture.
    let mut connector = rig.run(&config);
    connector.wait_for_checkpoint(T, |saved| !saved.is_loading());
    assert_eq!(ids(&rig.messages(T), "r").len(), 100);
    let mut news = News::from_now(&rig, T);
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 101");
    rig.sql.start_capture();
    connector.wait_caught_up(T);
    connector.stop();

    let changes = news.take();
    assert_eq!(ids(&changes, "d"), [2, 101]);
    let early = changes.iter().find(|m| m.key["id"] == 1).unwrap();
    assert!(is_reprocessing(early));
    assert_exact(&rig, T);
}

#[test]
fn net_changes_return_once_the_overlap_is_over() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=1);
    let mut news = News::from_now(&rig, T);
    rig.sql.wait_for_capture();
    for value in ["a", "b"] {
        rig.sql.exec(format!("UPDATE dbo.t SET v = '{value}'"));
    }
    rig.run_once(&config);

    let messages = news.take();
    assert_eq!(brief(&messages), json!([event("u", 1, "b")]));
    assert!(!is_reprocessing(&messages[0]));
}

mod standin {
    use rowtide_rig::standin::{Action, Options};
    use rowtide_rig::{APPLICATION, Process, Setup};

    use super::*;
    use crate::support::{Turnstile, Writer, capture, command, last_change, shown};

    in_modes!(net_changes_do_not_hide_a_delete_during_a_load);
    fn net_changes_do_not_hide_a_delete_during_a_load(mode: &str) {
        let rig = Rig::start();
        let config = filled(&rig, mode, 7..=8).set("source.chunk_rows", 2);
        insert(&rig, T, 10..=12);
        // So that the insert and the delete fall into one range.
        if mode != TRACKING {
            rig.sql.stop_capture();
        }
        let mut reads = Turnstile::after(&rig, 2);
        let mut connector = rig.run(&config);
        reads.wait(&mut connector);
        insert(&rig, T, 9..=9);
        reads.turn(&mut connector);
        reads.turn(&mut connector);
        connector.wait_until("the load to publish key 9", || {
            ids(&rig.messages(T), "r") == [7, 8, 9, 10]
        });

        rig.sql.exec("DELETE FROM dbo.t WHERE id = 9");
        drop(reads);
        if mode != TRACKING {
            connector.wait_for_checkpoint(T, |saved| !saved.is_loading());
            rig.sql.start_capture();
        }
        connector.wait_caught_up(T);
        connector.stop();

        assert_exact(&rig, T);
    }

    in_modes!(a_load_killed_halfway_reads_no_finished_chunk_again);
    fn a_load_killed_halfway_reads_no_finished_chunk_again(mode: &str) {
        let rig = Rig::start();
        let config = killable(&rig, filled(&rig, mode, 1..=400)).set("source.chunk_rows", 25);
        let mut writer = Writer::over(&rig, 420);
        let saved = || rig.checkpoints(T, View::Committed).pop().unwrap();
        let mut reads = Turnstile::after(&rig, 2);
        let mut connector = rig.run(&config);
        connector.wait_started(T);
        // A transaction stays open while chunks keep coming, so it commits only once one is held.
        while ids(&rig.read(&rig.topic(T), View::Uncommitted), "r").len() < 200 {
            writer.write();
            reads.turn(&mut connector);
        }
        connector.wait_for_checkpoint(T, |saved| saved.loaded_rows() >= Some(200));
        connector.kill();
        let halfway = saved();
        let cursor = halfway.0["stream"]["load"]["copying"]["ranges"][0]["after"][0].as_str();
        let finished: i64 = cursor.expect("a load under way").parse().unwrap();
        writer.write();

        let mut connector = rig.run(&config);
        drop(reads);
        connector.wait_until("the rest of the load", || {
            writer.write();
            !saved().is_loading()
        });
        connector.wait_caught_up(T);
        let run = connector.stop();

        assert_eq!(run.log_lines(&["loading", ": 0 of about"]), [""; 0]);
        let mut early = ids(&rig.messages(T), "r");
        let published = early.len() as u64;
        early.retain(|id| *id <= finished);
        assert_eq!(Some(early.len() as u64), halfway.loaded_rows());
        assert!(early.is_sorted_by(|a, b| a < b), "a row was loaded twice");
        // Change Tracking's own reads count as reads of the table.
        if mode != TRACKING {
            let read = rig.standin().reads(T, Some(APPLICATION)).rows;
            let in_flight = 4 * 25;
            assert!(read <= published + in_flight, "{read} rows were read");
        }
        rig.assert_delivered(T);
    }

    #[test]
    fn changes_flow_during_a_slow_load_and_cleanup_opens_no_gap() {
        let rig = Rig::start();
        let config = filled(&rig, "net", 1..=200).set("source.chunk_rows", 1);
        let mut reads = Turnstile::after(&rig, 1);
        let mut connector = rig.run(&config);
        reads.turn(&mut connector);

        rig.sql.exec("UPDATE dbo.t SET v = 'fresh' WHERE id = 200");
        let update = crate::support::last_change(&rig, T);
        while rig.checkpoint(T).lsn() < Some(update) {
            reads.turn(&mut connector);
        }
        assert!(rig.checkpoint(T).is_loading());
        let messages = rig.messages(T);
        let event = messages.iter().find(|m| m.op() == "u").expect("the update");
        assert!(is_reprocessing(event));
        rig.sql.clean_up_to("dbo_t", update);
        connector.stop();
        drop(reads);

        let run = rig.run_once(&config.set("source.chunk_rows", 100));
        assert_eq!(run.log_lines(&["gap"]), [""; 0]);
        assert_exact(&rig, T);
    }

    #[test]
    fn on_a_terminal_progress_is_a_bar() {
        let rig = Rig::start();
        let config = filled(&rig, "net", 1..=1200).set("source.chunk_rows", 300);
        let mut command = rig.command();
        command
            .args(["run", "--config"])
            .arg(rig.file(config.to_string()));
        let reads = Turnstile::after(&rig, 1);
        let mut connector = Process::spawn_on_terminal("rowtide run", &mut command);

        connector.wait_for_log(&["loading dbo.t", "0/1,200 rows", "left"]);
        drop(reads);
        connector.wait_for_log(&["all 1200 rows"]);
    }

    #[test]
    fn a_single_run_that_is_stopped_in_its_load_does_not_claim_success() {
        let rig = Rig::start();
        let config = filled(&rig, "net", 1..=9).set("source.chunk_rows", 2);
        let mut reads = Turnstile::after(&rig, 1);
        let mut connector = rig.spawn(&config, &["run", "--once"]);
        reads.turn(&mut connector);

        connector
            .terminate()
            .expect_code(1)
            .expect_log(&["interrupted"]);
        drop(reads);

        assert_eq!(
            shown(&rig, &config, T)["last_run"]["outcome"],
            "interrupted"
        );
        rig.run_once(&config);
        assert_exact(&rig, T);
    }

    #[test]
    fn a_table_loads_while_another_is_stuck() {
        let rig = Rig::start();
        create_filled(&rig, OTHER, "net", 1..=30);
        let config = filled(&rig, "net", 1..=30).table(OTHER);
        let reads = Turnstile::after(&rig, 1);
        let mut connector = rig.run(&config.set("source.chunk_rows", 10));
        reads.wait(&mut connector);

        connector.wait_caught_up(OTHER);
        assert_exact(&rig, OTHER);
        drop(reads);
        connector.wait_caught_up(T);
        assert_exact(&rig, T);
    }

    #[test]
    fn a_chunk_that_breaks_off_is_not_taken_for_the_end_of_the_table() {
        let rig = Rig::start();
        let config = filled(&rig, "net", 1..=100).set("kafka.batch_bytes", 4096);
        let faults = [Action::Error(1205), Action::Close].map(|f| rig.fail_read(T, Some(5), f));

        rig.run_once(&config);

        assert_eq!(faults.map(|fault| fault.hits()), [1, 1]);
        assert_exact(&rig, T);
    }

    #[test]
    fn a_load_sends_no_lock_hint_and_a_bounded_set_of_texts() {
        let rig = Rig::start();
        rig.run_once(&filled(&rig, "net", 1..=60).set("source.chunk_rows", 2));

        let mut statements = rig.standin().statements();
        statements.retain(|s| s.application == APPLICATION && s.text.contains("[dbo].[t]"));
        assert_eq!(statements.len(), 2, "{statements:#?}");
        for statement in statements {
            assert!(!statement.text.to_uppercase().contains("LOCK"));
        }
    }

    #[test]
    fn an_update_sorts_after_the_load_when_the_clocks_go_back() {
        let standin = Options {
            utc_offset_minutes: 180,
            ..Options::default()
        };
        let rig = Rig::start_with(Setup {
            standin,
            ..Setup::default()
        });
        let config = loaded(&rig, "net", 1..=1);
        rig.standin().set_utc_offset(120);
        rig.sql.exec("UPDATE dbo.t SET v = 'later'");
        rig.run_once(&config);

        assert_eq!(ids(&rig.messages(T), "u"), [1]);
        assert_exact(&rig, T);
    }

    #[test]
    fn a_quiet_table_advances_while_a_load_without_a_key_has_the_only_reader() {
        let rig = Rig::start();
        rig.sql
            .exec(format!("CREATE TABLE {OTHER} (id int, v varchar(50))"));
        capture(&rig, OTHER, "all");
        let config = filled(&rig, "net", 1..=1).set("source.connections", 2);
        let config = config.stream(OTHER).with("mode", "all");
        let mut connector = rig.run(&config);
        let loaded = connector.wait_for_checkpoint(T, |c| c.has_position() && !c.is_loading());
        assert!(loaded.0["stream"]["load_ended"].is_string());
        connector.wait_started(OTHER);
        let read = rig.fail_read(OTHER, None, Action::Hold);
        command(&rig, &config, "resync dbo.other");
        connector.wait_until("the load without a key", || read.hits() > 0);

        insert(&rig, OTHER, 1..=1);

        let commit = Some(last_change(&rig, OTHER));
        let advanced = connector.wait_for_checkpoint(T, |saved| saved.lsn() >= commit);
        assert!(advanced.0["stream"]["load_ended"].is_null());
    }

    #[test]
    fn a_killed_load_without_a_key_starts_again_in_a_new_epoch() {
        let rig = Rig::start();
        rig.sql.exec("CREATE TABLE dbo.t (id int, v varchar(50))");
        insert(&rig, T, 1..=200);
        capture(&rig, T, "all");
        let config = killable(&rig, rig.config().table(T).with("mode", "all"));
        let read = rig.fail_read(T, Some(100), Action::Hold);
        let mut connector = rig.run(&config.clone().set("kafka.batch_bytes", 1024));
        connector.wait_for_checkpoint(T, |saved| saved.loaded_rows() > Some(0));
        connector.kill();
        read.release();

        rig.run_once(&config).expect_log(&[T, "starts again"]);

        let mut messages = rig.messages(T);
        let newest = messages.iter().map(|m| m.position()).max().unwrap();
        let epoch = newest.split(['-', ':']).next().unwrap().to_owned();
        messages.retain(|message| message.position().starts_with(&epoch));
        rowtide_rig::Replay::of(&messages).assert_equals(&rig.sql, T);
    }
}
