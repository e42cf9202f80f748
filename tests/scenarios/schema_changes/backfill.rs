//! DDL that changes values, and the backfill that publishes them.

use rowtide_rig::Rig;
use serde_json::json;

use super::{ADD_C, add_second_instance, drop_first_instance};
use crate::support::{
    News, OTHER, T, TRACKING, assert_exact, assert_mentions, capture, command, filled, ids, loaded,
    shown,
};
use crate::warehouse::site::Site;

in_modes!(a_new_column_gets_its_values_once_for_all_changes: net, change_tracking);
fn a_new_column_gets_its_values_once_for_all_changes(mode: &str) {
    let site = Site::sqlserver();
    let (rig, loader) = (&site.rig, site.loader_of_t(&["mirror"]));
    let config = loaded(rig, mode, 1..=3);
    site.load(&loader);
    let mut news = News::from_now(rig, T);

    rig.sql
        .exec("ALTER TABLE dbo.t ADD tier int NOT NULL DEFAULT 3");
    rig.sql.exec("ALTER TABLE dbo.t ADD email varchar(50) NULL");
    rig.sql.exec("UPDATE dbo.t SET email = 'a@b' WHERE id = 2");
    command(rig, &config, "enable --apply");
    rig.run_once(&config);

    assert_eq!(ids(&news.take(), "r"), [1, 2, 3]);
    assert_exact(rig, T);
    site.load(&loader);
    site.assert_mirrored();
    assert_mentions(command(rig, &config, "status"), &["note", "backfill"]);

    // The mirror keeps a dropped column's values through a load, until the column returns.
    if mode == TRACKING {
        site.publish(
            &config,
            "ALTER TABLE dbo.t DROP COLUMN email; ALTER TABLE dbo.t ADD n int NOT NULL DEFAULT 1",
        );
        site.load(&loader);
        site.publish(&config, "ALTER TABLE dbo.t ADD email varchar(50) NULL");
        site.load(&loader);
        assert_eq!(
            site.grid("SELECT COUNT(email) FROM dw.mirror"),
            json!([[0]])
        );
    }
}

in_modes!(only_a_column_with_a_value_is_backfilled: net, change_tracking);
fn only_a_column_with_a_value_is_backfilled(mode: &str) {
    let rig = Rig::start();
    let config = loaded(&rig, mode, 1..=250);
    // The search for a value then takes three statements.
    let config = config.set("source.chunk_rows", 1);
    let mut news = News::from_now(&rig, T);
    rig.sql.exec(ADD_C);
    command(&rig, &config, "enable --apply");
    rig.sql
        .exec("ALTER TABLE dbo.t ALTER COLUMN v nvarchar(99) NULL");
    rig.run_once(&config).expect_log(&[T, "needs no backfill"]);
    assert_eq!(news.brief(), json!([]));

    // Only the last row has a value, and no change that is published tells of it.
    rig.run_once(&config.clone().with("exclude_columns", vec!["c"]));
    rig.sql.exec("UPDATE dbo.t SET c = 1 WHERE id = 250");
    rig.run_once(&config.clone().with("exclude_columns", vec!["c"]));
    rig.run_once(&config.set("source.chunk_rows", 100));
    assert_exact(&rig, T);
}

in_modes!(a_column_that_is_replaced_or_converted_loses_its_old_values: net, change_tracking);
fn a_column_that_is_replaced_or_converted_loses_its_old_values(mode: &str) {
    let rig = Rig::start();
    rig.sql.exec(
        "CREATE TABLE dbo.t (id int PRIMARY KEY, v int, at datetime2(3)); \
         INSERT INTO dbo.t VALUES (1, 1, '2024-01-01T12:00:00.456')",
    );
    capture(&rig, T, mode);
    let config = rig.config().table(T).with("mode", mode);
    rig.run_once(&config);
    let change = |ddl: &str| {
        ddl.split("; ")
            .for_each(|change| rig.sql.exec(format!("ALTER TABLE dbo.t {change}")));
        command(&rig, &config, "enable --apply");
        rig.run_once(&config);
        assert_exact(&rig, T);
    };

    change("ALTER COLUMN at datetime2(2)");
    if mode != TRACKING {
        // Only CDC keeps a history that shows this.
        change("ALTER COLUMN at datetime2(0); ALTER COLUMN at datetime2(2)");
    }
    change("DROP COLUMN v; ADD v int NULL");
}

#[test]
fn a_table_without_a_key_or_a_load_keeps_its_events_and_says_so() {
    let rig = Rig::start();
    rig.sql
        .exec("CREATE TABLE dbo.t (id int, v int); INSERT INTO dbo.t VALUES (1, 1)");
    capture(&rig, T, "all");
    crate::support::create_filled(&rig, OTHER, TRACKING, 1..=1);
    let config = rig.config().table(T).with("mode", "all");
    let config = config.stream(OTHER).with("mode", TRACKING);
    rig.run_once(&config);
    for table in [T, OTHER] {
        rig.sql.exec(format!(
            "ALTER TABLE {table} ADD tier int NOT NULL DEFAULT 3"
        ));
    }
    command(&rig, &config, "enable --apply");

    rig.run_once(&config);

    assert_eq!((rig.messages(T).len(), rig.messages(OTHER).len()), (1, 0));
    assert_mentions(&shown(&rig, &config, T)["notes"], &["no key", "resync"]);
    assert_mentions(
        &shown(&rig, &config, OTHER)["notes"],
        &["whole table", "resync"],
    );
}

mod standin {
    use super::*;
    use crate::support::{Turnstile, killable};

    #[test]
    fn a_backfill_runs_beside_the_stream_shows_in_status_and_survives_a_kill() {
        let rig = Rig::start();
        let config = killable(&rig, filled(&rig, "net", 1..=200)).set("source.chunk_rows", 4);
        rig.run_once(&config);
        let mut news = News::from_now(&rig, T);
        rig.sql
            .exec("ALTER TABLE dbo.t ADD tier int NOT NULL DEFAULT 3");
        add_second_instance(&rig);
        rig.sql.wait_for_capture();
        let mut reads = Turnstile::after(&rig, 2);
        let mut connector = rig.run(&config);
        reads.turn(&mut connector);
        drop_first_instance(&rig);
        rig.sql.exec("DELETE FROM dbo.t WHERE id = 1");
        while rig.messages(T).iter().all(|message| message.op() != "d") {
            rig.sql.wait_for_capture();
            reads.turn(&mut connector);
        }
        assert_mentions(command(&rig, &config, "status"), &["backfilling ("]);
        connector.kill();
        drop(reads);

        rig.run_once(&config);

        let loaded = ids(&news.take(), "r");
        let first_chunk = loaded.iter().filter(|id| **id == 2).count();
        assert_eq!(first_chunk, 1, "it started again: {loaded:?}");
        rig.assert_delivered(T);
    }
}
