//! Columns come, go and change, and a second capture instance takes over.

use rowtide_rig::kafka::{Action, On};
use rowtide_rig::registry::Level;
use rowtide_rig::{Rig, brief};
use serde_json::json;

use crate::support::{
    News, OTHER, T, TRACKING, assert_exact, assert_mentions, command, create_filled, empty, event,
    filled, insert, killable, loaded, shown,
};

const ADD_C: &str = "ALTER TABLE dbo.t ADD c int NULL";

fn add_second_instance(rig: &Rig) {
    let arguments = "@capture_instance = N'second', @supports_net_changes = 1";
    rig.sql.enable_capture(T, arguments);
}

fn drop_first_instance(rig: &Rig) {
    rig.sql.exec(
        "EXEC sys.sp_cdc_disable_table @source_schema = N'dbo', @source_name = N't', \
         @capture_instance = N'dbo_t'",
    );
}

#[test]
fn columns_that_are_not_captured_are_reported_and_cause_no_load() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=1);
    let mut news = News::from_now(&rig, T);
    let mut connector = rig.run(&config);
    connector.wait_for_log(&[T, "streaming"]);

    rig.sql.exec(format!("{ADD_C}, d int NULL"));
    rig.sql.exec("INSERT INTO dbo.t VALUES (2, 'v2', 5, 6)");
    connector.wait_caught_up(T);
    connector.wait_for_log(&["WARN", T, "column c", "not captured"]);
    connector.stop();

    assert_eq!(news.brief(), json!([event("c", 2, "v2")]));
    let warnings = &shown(&rig, &config, T)["warnings"];
    assert_mentions(warnings, &["column c", "column d"]);
}

in_modes!(a_second_instance_takes_over_without_a_restart: net, net_with_mask, all);
fn a_second_instance_takes_over_without_a_restart(mode: &str) {
    let rig = Rig::start();
    let config = loaded(&rig, mode, 1..=1);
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
        let config = killable(&rig, filled(&rig, mode, 1..=1));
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
fn values_set_before_the_second_instance_are_reported_and_come_with_a_resync() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=2);
    rig.sql.exec(ADD_C);
    rig.sql.exec("UPDATE dbo.t SET c = 5");
    add_second_instance(&rig);

    rig.run_once(&config)
        .expect_log(&["WARN", T, "column c", "rowtide resync"]);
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

in_modes!(a_dropped_column_is_announced_and_never_published_as_null: net, all, change_tracking);
fn a_dropped_column_is_announced_and_never_published_as_null(mode: &str) {
    let rig = Rig::start();
    let config = loaded(&rig, mode, 1..=1);
    let mut news = News::from_now(&rig, T);
    let mut connector = rig.run(&config);
    connector.wait_for_log(&[T, "streaming"]);

    rig.sql.exec("ALTER TABLE dbo.t DROP COLUMN v");
    rig.sql.exec("INSERT INTO dbo.t VALUES (2)");
    connector.wait_caught_up(T);
    connector.stop().expect_log(&["WARN", T, "column v"]);

    assert_eq!(news.brief(), json!([["c", { "id": 2 }]]));
    assert_mentions(command(&rig, &config, "state show"), &["column v"]);
    assert_mentions(rig.exec(&config, &["status"]).stdout, &["column v"]);
}

#[test]
fn a_column_that_is_dropped_and_added_again_is_not_taken_for_the_old_one() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=1);
    let mut news = News::from_now(&rig, T);
    rig.sql.exec("ALTER TABLE dbo.t DROP COLUMN v");
    rig.sql.exec("ALTER TABLE dbo.t ADD v varchar(50) NULL");
    insert(&rig, T, 2..=2);

    rig.run_once(&config)
        .expect_log(&[T, "column v", "not captured"]);

    assert_eq!(news.brief(), json!([["c", { "id": 2 }]]));
}

in_modes!(a_type_that_the_registry_refuses_stops_its_table_until_it_is_allowed: net, change_tracking);
fn a_type_that_the_registry_refuses_stops_its_table_until_it_is_allowed(mode: &str) {
    let rig = Rig::start();
    create_filled(&rig, OTHER, mode, 1..=1);
    let config = empty(&rig, mode).table(OTHER).with("mode", mode);
    rig.sql.exec("INSERT INTO dbo.t VALUES (1, '1')");
    rig.run_once(&config);
    let (saved, mut news) = (rig.checkpoint(T), News::from_now(&rig, T));
    rig.sql.exec("ALTER TABLE dbo.t ALTER COLUMN v int NULL");
    rig.sql.exec("INSERT INTO dbo.t VALUES (2, 2)");
    insert(&rig, OTHER, 2..=2);

    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "incompatible", "column v"]);
    assert_eq!(news.brief(), json!([]));
    assert_eq!(rig.checkpoint(T).0["stream"], saved.0["stream"]);
    assert_mentions(&shown(&rig, &config, T)["error"], &["column v"]);
    let status = rig.exec(&config, &["status"]).expect_code(1);
    assert_mentions(status.stdout, &["stopped", "column v"]);
    assert_exact(&rig, OTHER);

    let subject = format!("{}-value", rig.topic(T));
    rig.registry.set_level(&subject, Level::None);
    rig.run_once(&config);
    assert_eq!(news.brief(), json!([["c", { "id": 2, "v": 2 }]]));
}

in_modes!(a_not_null_column_and_a_wider_integer_stay_compatible: net, change_tracking);
fn a_not_null_column_and_a_wider_integer_stay_compatible(mode: &str) {
    let rig = Rig::start();
    let config = loaded(&rig, mode, 1..=1);
    let mut news = News::from_now(&rig, T);
    let mut connector = rig.run(&config);
    rig.sql
        .exec("ALTER TABLE dbo.t ADD c int NOT NULL CONSTRAINT seven DEFAULT 7");
    rig.sql.exec("ALTER TABLE dbo.t DROP CONSTRAINT seven");
    if mode != TRACKING {
        add_second_instance(&rig);
    }
    rig.sql.exec("UPDATE dbo.t SET c = 8");
    connector.wait_caught_up(T);
    assert_eq!(news.brief(), json!([["u", { "id": 1, "v": "v1", "c": 8 }]]));

    rig.sql
        .exec("ALTER TABLE dbo.t ALTER COLUMN c bigint NOT NULL");
    rig.sql.exec("UPDATE dbo.t SET c = 5000000000");
    connector.wait_caught_up(T);
    connector.stop();

    assert_exact(&rig, T);
}

#[test]
fn a_new_key_stops_the_table_until_it_has_a_new_topic() {
    let rig = Rig::start();
    rig.sql
        .exec("CREATE TABLE dbo.t (id int NOT NULL CONSTRAINT pk PRIMARY KEY, v int)");
    rig.sql.exec("INSERT INTO dbo.t VALUES (1, 1)");
    rig.sql.enable_tracking(T);
    let config = rig.config().table(T).with("mode", TRACKING);
    let config = config.with("on_gap", "resync");
    rig.run_once(&config);
    rig.sql.exec("UPDATE dbo.t SET v = 2");
    rig.sql.exec("ALTER TABLE dbo.t DISABLE CHANGE_TRACKING");
    rig.sql.exec("ALTER TABLE dbo.t DROP CONSTRAINT pk");
    rig.sql
        .exec("ALTER TABLE dbo.t ALTER COLUMN id bigint NOT NULL");
    rig.sql.exec("ALTER TABLE dbo.t ADD PRIMARY KEY (id)");
    rig.sql.enable_tracking(T);

    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "key", "new topic", "rowtide resync"]);
    assert_eq!(rig.messages(T).len(), 1);

    let topic = format!("{}.v2", rig.topic(T));
    let config = config.with("topic", &*topic);
    command(&rig, &config, "resync dbo.t");
    rig.run_once(&config);
    let messages = rig.read(&topic, rowtide_rig::kafka::View::Settled);
    assert_eq!(brief(&messages), json!([["r", { "id": 1, "v": 2 }]]));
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
