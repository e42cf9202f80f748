//! The checkpoints of tables that release 1 had caught up with.

use rowtide_rig::Rig;
use serde_json::json;

use super::{Release1, assert_verified, loaded};
use crate::support::{
    News, Store, T, TRACKING, assert_exact, command, create_filled, event, insert,
};

const TABLES: [(&str, &str); 6] = [
    ("dbo.net", "net"),
    ("dbo.masked", "net-with-mask"),
    ("dbo.merged", "net-with-merge"),
    ("dbo.every", "all"),
    ("dbo.with_old", "all-with-old"),
    ("dbo.tracked", TRACKING),
];

cases! {
    every_mode_goes_on_from_the_state_topic: every_mode_goes_on(Store::Kafka),
    every_mode_goes_on_from_the_control_table: every_mode_goes_on(Store::ControlTable),
    a_running_release_1_is_taken_over: take_over(),
}

fn every_mode_goes_on(store: Store) {
    let rig = Rig::start_on_real_kafka();
    let tables = TABLES.map(|(table, _)| table);
    let mut config = store.keeps(rig.config());
    for (table, mode) in TABLES {
        create_filled(&rig, table, mode, 1..=2);
        config = config.table(table).with("mode", mode);
    }
    Release1(&rig).run_once(&config);
    for table in tables {
        rig.sql.exec(format!("UPDATE {table} SET v = 'old'"));
    }
    Release1(&rig).run_once(&config);
    let mut news = tables.map(|table| News::from_now(&rig, table));

    // These read release 1's checkpoints before today's connector has replaced them.
    command(&rig, &config, "check");
    command(&rig, &config, "status");
    assert_verified(&rig, &config, &tables);
    for table in tables {
        rig.sql.exec(format!(
            "UPDATE {table} SET v = 'new' WHERE id = 1; DELETE FROM {table} WHERE id = 2"
        ));
        insert(&rig, table, 3..=3);
    }
    rig.run_once(&config);

    for ((table, mode), news) in TABLES.into_iter().zip(&mut news) {
        let inserted = if mode == "net-with-merge" { "u" } else { "c" };
        let expected = json!([
            event("u", 1, "new"),
            ["d", { "id": 2 }],
            ["tombstone", { "id": 2 }],
            event(inserted, 3, "v3"),
        ]);
        assert_eq!(news.brief(), expected, "{table}");
        assert_exact(&rig, table);
    }
    assert_verified(&rig, &config, &tables);
}

fn take_over() {
    let rig = Rig::start_on_real_kafka();
    let config = loaded(&rig, Store::Kafka, "net", 1);
    let mut news = News::from_now(&rig, T);
    let mut old = Release1(&rig).spawn(&config, &["run"]);
    insert(&rig, T, 2..=2);
    old.wait_caught_up(T);

    let mut new = rig.run(&config);
    old.finish().expect_code(1).expect_log(&["fenced"]);
    insert(&rig, T, 3..=3);
    new.wait_caught_up(T);
    new.stop();

    let expected = json!([event("c", 2, "v2"), event("c", 3, "v3")]);
    assert_eq!(news.brief(), expected);
    assert_exact(&rig, T);
}
