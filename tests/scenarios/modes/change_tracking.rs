//! What is peculiar to Change Tracking.

use rowtide_rig::Rig;
use serde_json::json;

use crate::support::{
    COLUMNS, News, OTHER, T, TRACKING, assert_exact, create_filled, event, filled, ids, insert,
    loaded, shown,
};

#[test]
fn one_update_is_one_event_however_often_it_is_polled() {
    let rig = Rig::start();
    let config = loaded(&rig, TRACKING, 1..=2);
    let mut news = News::from_now(&rig, T);
    rig.sql.exec("UPDATE dbo.t SET v = 'new' WHERE id = 1");

    for _ in 0..3 {
        rig.run_once(&config);
    }

    let messages = news.take();
    assert_eq!(rowtide_rig::brief(&messages), json!([event("u", 1, "new")]));
    assert_eq!(messages[0].source()["version"], rig.sql.current_version());
}

#[test]
fn a_key_gets_its_final_value_whatever_came_before() {
    let rig = Rig::start();
    let config = loaded(&rig, TRACKING, 1..=1);
    let mut news = News::from_now(&rig, T);
    rig.sql.exec("DELETE FROM dbo.t");
    insert(&rig, T, 1..=3);
    rig.sql.exec("UPDATE dbo.t SET v = 'final'");
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 3");
    rig.run_once(&config);

    assert_eq!(
        news.brief(),
        json!([
            event("u", 1, "final"),
            event("c", 2, "final"),
            ["d", { "id": 3 }],
            ["tombstone", { "id": 3 }],
        ])
    );
}

#[test]
fn the_position_keeps_up_with_a_backlog_of_versions() {
    let rig = Rig::start();
    let config = loaded(&rig, TRACKING, 1..=1).set("source.range_changes", 5);
    for id in 2..=31 {
        insert(&rig, T, id..=id);
    }
    rig.run_once(&config.set("kafka.batch_bytes", 1));

    let saved = rig.checkpoints(T, rowtide_rig::kafka::View::Settled);
    let versions: Vec<_> = saved.iter().filter_map(|c| c.version()).collect();
    let is_bounded = |step: &[i64]| (0..=5).contains(&(step[1] - step[0]));
    assert!(versions.windows(2).all(is_bounded), "{versions:?}");
    assert_exact(&rig, T);
}

#[test]
fn each_table_has_a_version_of_its_own() {
    let rig = Rig::start();
    create_filled(&rig, OTHER, TRACKING, 1..=1);
    let config = filled(&rig, TRACKING, 1..=1).table(OTHER);
    let config = config.with("mode", TRACKING);
    rig.run_once(&config);
    let start = rig.sql.current_version();
    insert(&rig, OTHER, 2..=2);
    insert(&rig, T, 2..=2);

    rig.exec(&config, &["run", "--once", "--table", T])
        .expect_code(0);
    assert_eq!(shown(&rig, &config, T)["version"], start + 2);
    assert_eq!(shown(&rig, &config, OTHER)["version"], start);
    rig.run_once(&config);
    assert_exact(&rig, OTHER);
}

#[test]
fn each_missing_prerequisite_is_named_with_its_fix() {
    let rig = Rig::start();
    rig.sql.exec(format!("CREATE TABLE {T} ({COLUMNS})"));
    let config = rig.config().table(T).with("mode", TRACKING);
    let refusal = |config, words: &[&str]| {
        rig.try_run_once(config).expect_code(1).expect_log(words);
    };

    refusal(&config, &[T, "SET CHANGE_TRACKING = ON"]);
    rig.sql.set_database("CHANGE_TRACKING = ON");
    refusal(&config, &[T, "ENABLE CHANGE_TRACKING"]);
    rig.sql.enable_tracking(T);
    let reader = config.clone().login(&rig.server.create_login("reader"));
    rig.sql.exec("GRANT SELECT ON dbo.t TO reader");
    refusal(&reader, &[T, "VIEW CHANGE TRACKING"]);
}

#[test]
fn a_read_only_replica_is_refused_with_the_reason() {
    let rig = Rig::start();
    let config = filled(&rig, TRACKING, 1..=1);
    rig.sql.set_database("READ_ONLY WITH ROLLBACK IMMEDIATE");

    let refused = rig.try_run_once(&config).expect_code(1);

    refused.expect_log(&["Change Tracking", "read-only"]);
    assert_eq!(ids(&rig.messages(T), "r"), [0; 0]);
}

mod standin {
    use rowtide_rig::standin::Action;
    use rowtide_rig::{APPLICATION, Replay};

    use super::*;
    use crate::support::empty;

    /// Runs `interfere` after the read's checks and before its rows, with and without snapshot
    /// isolation. Whatever the read then sees, the topic must come to equal the table.
    fn during_a_read(interfere: fn(&Rig)) {
        for isolation in ["OFF", "ON"] {
            let rig = Rig::start();
            rig.sql
                .set_database(&format!("ALLOW_SNAPSHOT_ISOLATION {isolation}"));
            let config = filled(&rig, TRACKING, 1..=2).with("on_gap", "resync");
            // Until a table's first tracked commit, it is also read to look for a truncation.
            insert(&rig, T, 3..=3);
            rig.run_once(&config);
            rig.sql.exec("UPDATE dbo.t SET v = 'new' WHERE id = 1");
            rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
            let read = rig.fail_read(T, Some(0), Action::Hold);
            let mut connector = rig.run(&config);
            connector.wait_until("the read", || read.hits() > 0);

            interfere(&rig);
            insert(&rig, T, 4..=4);
            read.release();
            connector.wait_until("the topic to equal the table", || {
                let replay = Replay::of(&rig.messages(T));
                replay.differences(&rig.sql, T, &["id", "v"]).is_empty()
            });
            connector.stop();

            assert_exact(&rig, T);
            for message in rig.messages(T) {
                assert!(message.after().is_null() || message.after()["v"].is_string());
            }
            let statements = rig.standin().statements();
            let mut sent = statements.iter().filter(|s| s.application == APPLICATION);
            let has_snapshot = sent.any(|s| s.text.contains("ISOLATION LEVEL SNAPSHOT"));
            assert_eq!(has_snapshot, isolation == "ON");
        }
    }

    fn expire(rig: &Rig) {
        let database = &rig.server.login.database;
        rig.standin().expire_change_tracking(database).unwrap();
    }

    #[test]
    fn a_cleanup_during_a_read_loses_nothing() {
        during_a_read(expire);
    }

    #[test]
    fn a_truncate_during_a_read_deletes_the_truncated_keys() {
        during_a_read(|rig| rig.sql.exec("TRUNCATE TABLE dbo.t"));
    }

    #[test]
    fn a_delete_during_a_read_never_gives_a_row_of_nulls() {
        during_a_read(|rig| rig.sql.exec("DELETE FROM dbo.t WHERE id = 1"));
    }

    #[test]
    fn a_key_that_returns_during_the_read_of_its_delete_stays() {
        during_a_read(|rig| insert(rig, T, 2..=2));
    }

    #[test]
    fn a_row_that_changes_again_before_its_read_is_published_as_it_is_read() {
        // Only a snapshot lets the position pass it. Otherwise it comes again, and says so.
        for (isolation, repeats) in [("ON", &[false][..]), ("OFF", &[false, true])] {
            let rig = Rig::start();
            rig.sql
                .set_database(&format!("ALLOW_SNAPSHOT_ISOLATION {isolation}"));
            let config = empty(&rig, TRACKING);
            insert(&rig, T, 1..=1);
            rig.run_once(&config);
            rig.sql.exec("UPDATE dbo.t SET v = 'polled'");
            // Columns are looked up after the poll and before the read.
            let lookup = rig.fail_read("sys.columns", None, Action::Hold);
            let mut connector = rig.spawn(&config, &["run", "--once"]);
            connector.wait_until("the poll", || lookup.hits() > 0);
            rig.sql.exec("UPDATE dbo.t SET v = 'again'");
            lookup.release();
            connector.finish().expect_code(0);
            assert_exact(&rig, T);

            rig.run_once(&config);
            let updates = rig.messages(T).into_iter().filter(|m| m.op() == "u");
            let flags = Vec::from_iter(updates.map(|m| crate::support::is_reprocessing(&m)));
            assert_eq!(flags, repeats, "{isolation}");
            assert_exact(&rig, T);
        }
    }

    #[test]
    fn a_quiet_table_advances_so_that_cleanup_does_not_overtake_it() {
        let rig = Rig::start();
        create_filled(&rig, OTHER, TRACKING, 1..=1);
        let config = loaded(&rig, TRACKING, 1..=1);
        insert(&rig, OTHER, 2..=2);
        rig.run_once(&config);
        expire(&rig);
        insert(&rig, T, 2..=2);

        rig.run_once(&config);

        assert_exact(&rig, T);
    }
}
