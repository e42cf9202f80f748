//! What each release does with the other's format of stored state.

use rowtide_rig::Rig;
use serde_json::json;

use super::{Release1, loaded};
use crate::support::{News, Store, T, TRACKING, assert_exact, ids, insert};

cases! {
    release_1_refuses_format_2_in_the_state_topic: release_1_refuses_format_2(Store::Kafka),
    release_1_refuses_format_2_in_the_control_table: release_1_refuses_format_2(Store::ControlTable),
    a_column_that_release_1_saw_dropped_loses_its_values_when_it_returns: return_column(),
    a_table_of_format_1_is_followed_and_backfilled: follow_and_backfill(),
}

fn release_1_refuses_format_2(store: Store) {
    let rig = Rig::start_on_real_kafka();
    let config = loaded(&rig, store, "net", 2);
    rig.run_once(&config);
    insert(&rig, T, 3..=3);
    rig.let_capture_catch_up();
    let mut news = News::from_now(&rig, T);

    let refused = Release1(&rig).spawn(&config, &["run", "--once"]).finish();

    refused
        .expect_code(1)
        .expect_log(&[T, "format 2", "newer rowtide"]);
    assert_eq!(news.brief(), json!([]));
    rig.run_once(&config);
    assert_exact(&rig, T);
}

/// Format 1 recorded no columns, so the registry's last schema tells which are new.
fn follow_and_backfill() {
    let rig = Rig::start_on_real_kafka();
    loaded(&rig, Store::Kafka, TRACKING, 2);
    let mut news = News::from_now(&rig, T);
    rig.sql
        .exec("ALTER TABLE dbo.t ADD tier int NOT NULL DEFAULT 3");
    rig.sql.exec("EXEC sp_rename 'dbo.t', 'b'");

    rig.run_once(&rig.config().table("dbo.b").with("mode", TRACKING));

    assert_eq!(ids(&news.take(), "r"), [1, 2]);
    assert_eq!(rig.checkpoint(T).0["completeness"], "unknown");
    rowtide_rig::Replay::of(&rig.messages(T)).assert_equals(&rig.sql, "dbo.b");
}

fn return_column() {
    let rig = Rig::start_on_real_kafka();
    let config = loaded(&rig, Store::Kafka, TRACKING, 2);
    rig.sql.exec("ALTER TABLE dbo.t DROP COLUMN v");
    Release1(&rig).run_once(&config);
    rig.run_once(&config);

    rig.sql.exec("ALTER TABLE dbo.t ADD v varchar(50) NULL");
    rig.run_once(&config);

    assert_exact(&rig, T);
}
