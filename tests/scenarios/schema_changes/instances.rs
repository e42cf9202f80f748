//! Which of two capture instances a table reads.

use rowtide_rig::kafka::{Action, On};
use rowtide_rig::{Rig, brief};
use serde_json::json;

use super::{ADD_C, add_second_instance, drop_first_instance};
use crate::support::{
    News, T, assert_exact, assert_mentions, command, event, filled, insert, killable, loaded, shown,
};

in_modes!(a_second_instance_takes_over_without_a_restart: net, net_with_mask, all);
fn a_second_instance_takes_over_without_a_restart(mode: &str) {
    let rig = Rig::start();
    let config = loaded(&rig, mode, 1..=1).with("backfill", false);
    let mut connector = rig.run(&config);
    connector.wait_for_log(&[T, "streaming"]);

    insert(&rig, T, 2..=2);
    rig.sql.exec(ADD_C);
    rig.sql.exec("INSERT INTO dbo.t VALUES (3, 'v3', NULL)");
    add_second_instance(&rig);
    rig.sql.exec("INSERT INTO dbo.t VALUES (4, 'v4', 4)");
    connector.wait_caught_up(T);
    drop_first_instance(&rig);
    rig.sql.exec("UPDATE dbo.t SET c = 1 WHERE id = 1");
    connector.wait_caught_up(T);
    connector.stop().expect_log(&[T, "switched", "second"]);

    let messages = rig.messages(T);
    assert_eq!(
        brief(&messages),
        json!([
            event("r", 1, "v1"),
            ["u", { "id": 1, "v": "v1", "c": 1 }],
            event("c", 2, "v2"),
            event("c", 3, "v3"),
            ["c", { "id": 4, "v": "v4", "c": 4 }],
        ])
    );
    let update = messages.iter().find(|m| m.op() == "u").unwrap();
    assert_eq!(
        update.value["changed"],
        json!((mode != "net").then_some(["c"]))
    );
    assert_eq!(
        rig.registry
            .versions(&format!("{}-key", rig.topic(T)))
            .len(),
        1
    );
    let state = shown(&rig, &config, T);
    assert_eq!(state["capture_instance"], "second");
    assert_eq!(state["warnings"], json!([]));
}

in_modes!(a_kill_at_the_handover_leaves_each_change_under_its_own_schema: net, all);
fn a_kill_at_the_handover_leaves_each_change_under_its_own_schema(mode: &str) {
    for earlier_writes in 0..4 {
        let rig = Rig::start();
        let config = killable(&rig, filled(&rig, mode, 1..=1)).with("backfill", false);
        rig.run_once(&config);
        rig.sql.exec(ADD_C);
        rig.sql.exec("INSERT INTO dbo.t VALUES (2, 'v2', NULL)");
        add_second_instance(&rig);
        rig.sql.exec("INSERT INTO dbo.t VALUES (3, 'v3', 3)");
        rig.sql.wait_for_capture();
        let saves = On::produce(&rig.state_topic()).after(earlier_writes);
        let saves = rig.kafka.proxy.inject(saves, Action::HoldReply);
        let mut connector = rig.run(&config);
        connector.wait_until("a checkpoint", || {
            rig.sql
                .exec("INSERT INTO dbo.t SELECT MAX(id) + 1, 'more', 0 FROM dbo.t");
            saves.hits() > 0
        });
        connector.kill();
        drop(saves);

        rig.run_once(&config);

        let messages = rig.messages(T);
        for message in &messages {
            let is_new = message.key["id"].as_i64() >= Some(3);
            assert_eq!(message.after().get("c").is_some(), is_new, "{message:?}");
        }
        rowtide_rig::Replay::of(&messages).assert_equals_on(&rig.sql, T, &["id", "v"]);
        if rig.kafka.is_real() {
            rowtide_rig::assert_no_repeats(&messages);
        }
    }
}

#[test]
fn without_a_backfill_earlier_values_are_reported_and_come_with_a_resync() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=2).with("backfill", false);
    rig.sql.exec(ADD_C);
    rig.sql.exec("UPDATE dbo.t SET c = 5");
    add_second_instance(&rig);

    rig.run_once(&config)
        .expect_log(&["WARN", T, "column c is new"]);
    let notes = &shown(&rig, &config, T)["notes"];
    assert_mentions(notes, &["column c", "rowtide resync"]);

    command(&rig, &config, "resync dbo.t");
    rig.run_once(&config);
    assert_exact(&rig, T);
}

#[test]
fn a_first_instance_that_is_dropped_unread_is_a_gap() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=1);
    insert(&rig, T, 2..=2);
    add_second_instance(&rig);
    drop_first_instance(&rig);

    let stopped = rig.try_run_once(&config).expect_code(1);

    stopped.expect_log(&[T, "gap", "capture instance"]);
}

#[test]
fn a_chosen_instance_is_kept_until_the_config_names_another() {
    let rig = Rig::start();
    let config = filled(&rig, "net", 1..=1).with("capture_instance", "dbo_t");
    let config = config.with("backfill", false);
    rig.run_once(&config);
    let mut news = News::from_now(&rig, T);
    rig.sql.exec(ADD_C);
    add_second_instance(&rig);
    rig.sql.exec("INSERT INTO dbo.t VALUES (2, 'v2', 2)");
    rig.run_once(&config);
    assert_eq!(news.brief(), json!([event("c", 2, "v2")]));

    rig.sql.exec("INSERT INTO dbo.t VALUES (3, 'v3', 3)");
    rig.run_once(&config.with("capture_instance", "second"));

    assert_eq!(news.brief(), json!([["c", { "id": 3, "v": "v3", "c": 3 }]]));
}

in_modes!(a_narrower_instance_is_never_read_at_the_cost_of_a_column: net, all);
fn a_narrower_instance_is_never_read_at_the_cost_of_a_column(mode: &str) {
    let rig = Rig::start();
    let config = loaded(&rig, mode, 1..=2);
    let narrower =
        "@capture_instance = N'theirs', @supports_net_changes = 1, @captured_column_list = N'id'";
    rig.sql.enable_capture(T, narrower);
    rig.sql.exec("UPDATE dbo.t SET v = 'raised' WHERE id = 1");
    rig.run_once(&config);
    assert_eq!(shown(&rig, &config, T)["capture_instance"], "dbo_t");
    assert_exact(&rig, T);

    drop_first_instance(&rig);
    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "column v", "theirs", "exclude_columns"]);

    let config = config.with("exclude_columns", vec!["v"]);
    rig.run_once(&config);
    assert_mentions(
        command(&rig, &config, "verify"),
        &["equal", "not compared: v"],
    );
}

mod standin {
    use super::*;
    use crate::support::Turnstile;

    #[test]
    fn a_handover_in_the_middle_of_a_load_loses_no_row() {
        let rig = Rig::start();
        let config = filled(&rig, "net", 1..=20).set("source.chunk_rows", 2);
        let mut reads = Turnstile::after(&rig, 2);
        let mut connector = rig.run(&config);
        reads.turn(&mut connector);

        rig.sql.exec("DELETE FROM dbo.t WHERE id = 1");
        add_second_instance(&rig);
        rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
        rig.sql.wait_for_capture();
        drop(reads);
        connector.wait_caught_up(T);
        connector.stop().expect_log(&[T, "switched"]);

        assert_exact(&rig, T);
    }
}
