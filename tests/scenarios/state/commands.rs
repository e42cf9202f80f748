//! `state show`, `state set` and `state reset`.

use rowtide_rig::Rig;
use rowtide_rig::kafka::View;
use serde_json::json;

use crate::support::{
    News, T, TRACKING, assert_exact, assert_mentions, command, event, filled, ids, insert,
    is_reprocessing, last_change, loaded, shown,
};

/// The flag that names the table's last change so far.
fn here(rig: &Rig, mode: &str) -> String {
    match mode {
        TRACKING => format!("--version {}", rig.sql.current_version()),
        _ => format!("--lsn {}", last_change(rig, T)),
    }
}

#[test]
fn show_gives_the_position_and_the_last_run_without_a_source_login() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=5);
    let first = shown(&rig, &config, T);
    assert_eq!(first["last_run"]["events"], 5);
    rig.sql.exec("DELETE FROM dbo.t WHERE id <= 2");
    rig.run_once(&config);

    let config = config.unset("source");
    let (state, lsn) = (shown(&rig, &config, T), rig.checkpoint(T).lsn().unwrap());
    assert_eq!(state["lsn"], lsn.to_string());
    assert_eq!(state["phase"], "streaming");
    assert_eq!(state["topics"], json!([rig.topic(T)]));
    let run = &state["last_run"];
    assert_eq!(
        (&run["events"], &run["outcome"]),
        (&json!(2), &json!("succeeded"))
    );
    assert!(run["started"].as_str() > first["last_run"]["updated"].as_str());
    assert!(run["updated"].as_str() >= run["started"].as_str());
    assert_mentions(
        command(&rig, &config, "state show"),
        &["dbo.t: streaming", &lsn.to_string(), "succeeded, 2 events"],
    );
}

#[test]
fn without_apply_a_command_only_previews() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=1);
    let from = rig.checkpoint(T).lsn().unwrap().to_string();
    insert(&rig, T, 2..=2);
    let to = last_change(&rig, T).to_string();
    let stored = rig.kafka.records(&rig.state_topic(), View::Settled);

    let preview = command(&rig, &config, &format!("state set dbo.t --lsn {to}"));
    assert_mentions(preview, &[&from, &to, "never published", "--apply"]);
    let preview = command(&rig, &config, "state reset dbo.t");
    assert_mentions(preview, &[&from, "load", "--apply"]);

    assert_eq!(rig.kafka.records(&rig.state_topic(), View::Settled), stored);
}

in_modes!(a_rewind_publishes_again_in_a_new_epoch: net, all, change_tracking);
fn a_rewind_publishes_again_in_a_new_epoch(mode: &str) {
    let rig = Rig::start();
    let config = loaded(&rig, mode, 1..=1);
    insert(&rig, T, 2..=2);
    let place = here(&rig, mode);
    insert(&rig, T, 3..=4);
    rig.run_once(&config);
    // Net changes from the old position would never delete key 4.
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 4");
    let mut news = News::from_now(&rig, T);

    let said = command(&rig, &config, &format!("state set dbo.t {place} --apply"));
    assert_mentions(said, &["published again"]);
    rig.run_once(&config);

    let messages = news.take();
    assert!(messages.iter().all(|m| m.key["id"].as_i64() >= Some(3)));
    let again = messages.iter().find(|m| m.key["id"] == 3).expect("key 3");
    assert!(is_reprocessing(again));
    assert_exact(&rig, T);
}

in_modes!(a_move_forward_skips_exactly_up_to_the_position: net, change_tracking);
fn a_move_forward_skips_exactly_up_to_the_position(mode: &str) {
    let rig = Rig::start();
    let config = loaded(&rig, mode, 1..=1);
    let mut news = News::from_now(&rig, T);
    insert(&rig, T, 2..=2);
    let place = here(&rig, mode);
    insert(&rig, T, 3..=3);

    command(&rig, &config, &format!("state set dbo.t {place} --apply"));
    rig.run_once(&config);

    assert_eq!(news.brief(), json!([event("c", 3, "v3")]));
}

#[test]
fn a_time_starts_a_new_table_at_the_first_commit_from_then_on() {
    let rig = Rig::start();
    let config = filled(&rig, "all", 1..=1);
    insert(&rig, T, 2..=2);
    let earlier = last_change(&rig, T).literal();
    rowtide_rig::wait::wait_until("the server's clock to tick", || {
        let later = format!("GETDATE() > sys.fn_cdc_map_lsn_to_time({earlier})");
        rig.sql
            .value(format!("SELECT CASE WHEN {later} THEN 1 ELSE 0 END"))
            == 1
    });
    insert(&rig, T, 3..=3);
    let commit = last_change(&rig, T).literal();
    let time = rig
        .sql
        .value(format!("SELECT sys.fn_cdc_map_lsn_to_time({commit})"));

    let line = format!("state set dbo.t --time {} --apply", time.as_str().unwrap());
    command(&rig, &config, &line);
    rig.run_once(&config);

    let messages = rig.messages(T);
    assert_eq!(rowtide_rig::brief(&messages), json!([event("c", 3, "v3")]));
}

#[test]
fn a_position_that_cannot_be_used_is_refused_and_nothing_is_stored() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=1);
    let stored = rig.kafka.records(&rig.state_topic(), View::Settled);
    let refusals = [
        ("dbo.t --lsn 00000000:00000000:0001", 1, "the server allows"),
        ("dbo.t --lsn 0xFFFFFFFFFFFFFFFFFFFF", 1, "the server allows"),
        ("dbo.t --time 2001-01-01", 1, "--earliest"),
        ("dbo.t --lsn 12", 2, "LSN"),
        ("dbo.t --time 2024-01-01T00:00:00Z", 2, "zone"),
        ("dbo.t --version 1", 2, "--lsn"),
        ("dbo.t --earliest --latest", 2, "cannot be used with"),
        ("dbo.missing --latest", 2, "dbo.missing"),
    ];

    for (arguments, code, advice) in refusals {
        let line = format!("state set {arguments} --apply");
        let refused = rig.exec(&config, &Vec::from_iter(line.split(' ')));
        refused.expect_code(code).expect_log(&[advice]);
    }

    assert_eq!(rig.kafka.records(&rig.state_topic(), View::Settled), stored);
}

#[test]
fn a_reset_without_a_load_skips_to_now_and_keeps_the_epoch_rising() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=1).with("initial_load", false);
    let epoch = shown(&rig, &config, T)["epoch"].as_u64();
    let mut news = News::from_now(&rig, T);
    insert(&rig, T, 2..=2);

    assert_mentions(
        command(&rig, &config, "state reset dbo.t --apply"),
        &["without a load"],
    );
    rig.run_once(&config);
    insert(&rig, T, 3..=3);
    rig.run_once(&config);

    assert_eq!(news.brief(), json!([event("c", 3, "v3")]));
    assert!(shown(&rig, &config, T)["epoch"].as_u64() > epoch);
}

#[test]
fn a_resync_before_the_first_run_loads_once_despite_the_config() {
    let rig = Rig::start();
    let config = filled(&rig, "net", 1..=2).with("initial_load", false);

    command(&rig, &config, "resync dbo.t");
    rig.run_once(&config);
    rig.run_once(&config);

    assert_eq!(ids(&rig.messages(T), "r"), [1, 2]);
}

#[test]
fn a_request_that_waits_is_not_replaced_in_silence() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=1);
    command(&rig, &config, "resync dbo.t");

    let preview = command(&rig, &config, "state set dbo.t --latest");

    assert_mentions(preview, &["replaces", "resync"]);
}

#[test]
fn a_resync_does_not_undo_a_move_that_waits() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=1);
    command(&rig, &config, "state set dbo.t --latest --apply");

    let refused = rig.exec(&config, &["resync", T]).expect_code(1);

    refused.expect_log(&[T, "still waits", "state set"]);
    assert_mentions(&shown(&rig, &config, T)["pending_request"], &["state set"]);
}
