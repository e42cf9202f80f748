//! Gaps that the server's positions do not show, and maintenance that must not be taken for one.

use rowtide_rig::wait::wait_until;
use rowtide_rig::{Config, Rig, Signal};

use crate::support::{
    COLUMNS, News, OTHER, T, TRACKING, assert_exact, assert_mentions, capture, command,
    create_filled, filled, ids, insert, last_change, loaded,
};

/// [`T`] with rows in three partitions, and an empty [`OTHER`] like it.
fn partitioned(rig: &Rig) -> Config {
    rig.sql.exec(format!(
        "CREATE PARTITION FUNCTION f (int) AS RANGE RIGHT FOR VALUES (10, 20); \
         CREATE PARTITION SCHEME s AS PARTITION f ALL TO ([PRIMARY]); \
         CREATE TABLE {T} ({COLUMNS}) ON s(id); CREATE TABLE {OTHER} ({COLUMNS}) ON s(id)"
    ));
    insert(rig, T, 1..=29);
    capture(rig, T, "net");
    rig.config().table(T)
}

#[test]
fn a_partition_that_is_switched_is_a_gap_unless_switches_are_ignored() {
    let rig = Rig::start();
    let config = partitioned(&rig);
    let mut connector = rig.run(&config.clone().with("on_gap", "resync"));
    connector.wait_caught_up(T);
    let mut news = News::from_now(&rig, T);

    rig.sql
        .exec("ALTER TABLE dbo.t SWITCH PARTITION 1 TO dbo.other PARTITION 1");
    connector.wait_for_log(&[T, "gap", "SWITCH"]);
    connector.wait_caught_up(T);
    connector.stop();
    assert_eq!(ids(&news.take(), "d"), Vec::from_iter(1..=9));

    rig.sql
        .exec("ALTER TABLE dbo.other SWITCH PARTITION 1 TO dbo.t PARTITION 1");
    insert(&rig, T, 30..=30);
    rig.run_once(&config.with("ignore_switches", true));
    let news = news.take();
    assert_eq!((news.len(), ids(&news, "c")), (1, vec![30]));
}

#[test]
fn a_switch_that_keeps_the_count_is_a_gap_even_after_a_rewind() {
    let rig = Rig::start();
    let config = partitioned(&rig);
    rig.run_once(&config);
    rig.sql.exec(format!(
        "CREATE TABLE dbo.new ({COLUMNS}) ON s(id); \
         INSERT INTO dbo.new SELECT id, 'corrected' FROM dbo.t WHERE id < 10; \
         ALTER TABLE dbo.t SWITCH PARTITION 1 TO dbo.other PARTITION 1; \
         ALTER TABLE dbo.new SWITCH PARTITION 1 TO dbo.t PARTITION 1"
    ));
    command(&rig, &config, "state set dbo.t --earliest --apply");

    let stopped = rig.try_run_once(&config).expect_code(1);

    stopped.expect_log(&[T, "gap", "SWITCH", "ignore_switches"]);
    let status = rig.exec(&config, &["status"]).expect_code(1);
    assert_mentions(status.stdout, &["SWITCH"]);
    rig.run_once(&config.with("ignore_switches", true));
}

#[test]
fn a_partition_that_comes_back_with_fewer_rows_is_a_gap() {
    let rig = Rig::start();
    let config = partitioned(&rig);
    rig.run_once(&config);
    rig.sql.exec(
        "ALTER TABLE dbo.t SWITCH PARTITION 1 TO dbo.other PARTITION 1; \
         DELETE FROM dbo.other WHERE id < 3; \
         ALTER TABLE dbo.other SWITCH PARTITION 1 TO dbo.t PARTITION 1",
    );

    let stopped = rig.try_run_once(&config).expect_code(1);

    stopped.expect_log(&[T, "gap", "SWITCH"]);
}

#[test]
fn an_empty_partition_may_leave_a_large_table_and_one_row_may_not_join_it() {
    let rig = Rig::start();
    rig.sql.exec(format!(
        "CREATE PARTITION FUNCTION f (int) AS RANGE RIGHT FOR VALUES (100000); \
         CREATE PARTITION SCHEME s AS PARTITION f ALL TO ([PRIMARY]); \
         CREATE TABLE {T} (id int PRIMARY KEY) ON s(id); \
         CREATE TABLE {OTHER} (id int PRIMARY KEY) ON s(id); INSERT INTO {T} VALUES (0)"
    ));
    for doubling in 0..15 {
        let rows = 1 << doubling;
        rig.sql
            .exec(format!("INSERT INTO {T} SELECT id + {rows} FROM {T}"));
    }
    capture(&rig, T, "net");
    let config = rig.config().stream(T);
    rig.run_once(&config);

    rig.sql
        .exec("ALTER TABLE dbo.t SWITCH PARTITION 2 TO dbo.other PARTITION 2");
    rig.run_once(&config);

    rig.sql.exec(
        "INSERT INTO dbo.other VALUES (100000); \
         ALTER TABLE dbo.other SWITCH PARTITION 2 TO dbo.t PARTITION 2; DROP TABLE dbo.other",
    );
    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "gap", "SWITCH"]);
}

#[test]
fn a_rebuild_is_no_gap_after_cleanup_has_removed_what_was_published() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=3);
    let mut connector = rig.run(&config);
    connector.wait_for_log(&[T, "streaming"]);
    insert(&rig, T, 4..=5);
    insert(&rig, T, 6..=6);
    connector.wait_caught_up(T);
    connector.stop();
    rig.sql.clean_up_to("dbo_t", last_change(&rig, T));
    rig.sql.exec("ALTER INDEX ALL ON dbo.t REBUILD");

    rig.run_once(&config);

    assert_exact(&rig, T);
}

#[test]
fn rebuilds_and_new_partitions_are_no_gap_whatever_is_written_beside_them() {
    let rig = Rig::start();
    let config = partitioned(&rig);
    rig.run_once(&config);
    let mut news = News::from_now(&rig, T);

    rig.sql
        .exec("DELETE FROM dbo.t; ALTER INDEX ALL ON dbo.t REBUILD");
    rig.run_once(&config);

    // The rows that account for the new count are not captured yet.
    rig.sql.stop_capture();
    insert(&rig, T, 1..=29);
    rig.sql
        .exec("ALTER TABLE dbo.t REBUILD; ALTER PARTITION SCHEME s NEXT USED [PRIMARY]");
    rig.sql
        .exec("ALTER PARTITION FUNCTION f() SPLIT RANGE (15)");
    let mut connector = rig.run(&config);
    connector.wait_for_log(&[T, "partitions have changed"]);
    rig.sql.start_capture();
    connector.wait_caught_up(T);
    connector.stop();

    assert_eq!(ids(&news.take(), "r"), [0; 0]);
    assert_exact(&rig, T);
}

#[test]
fn a_first_truncate_is_seen_with_no_commit_after_it_and_a_delete_is_no_gap() {
    let rig = Rig::start();
    create_filled(&rig, OTHER, TRACKING, 1..=3);
    let config = filled(&rig, TRACKING, 1..=3)
        .table(OTHER)
        .with("mode", TRACKING);
    rig.run_once(&config);

    rig.sql.exec("TRUNCATE TABLE dbo.t");
    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "gap", "truncated"]);

    command(&rig, &config, "resync dbo.t");
    rig.sql.exec("DELETE FROM dbo.other");
    insert(&rig, OTHER, 4..=4);
    rig.run_once(&config);
    assert_exact(&rig, T);
    assert_exact(&rig, OTHER);
}

in_modes!(a_restore_is_a_gap_to_a_login_that_cannot_see_the_fork: net, change_tracking);
fn a_restore_is_a_gap_to_a_login_that_cannot_see_the_fork(mode: &str) {
    let rig = Rig::start();
    let (config, login) = (filled(&rig, mode, 1..=3), rig.server.create_login("small"));
    rig.sql
        .exec("GRANT SELECT TO small; GRANT VIEW CHANGE TRACKING ON dbo.t TO small");
    let (master, user) = (rig.sql.session(), &login.user);
    master.exec(format!("USE master; DENY VIEW ANY DATABASE TO [{user}]"));
    let config = config.login(&login);
    insert(&rig, T, 4..=4);
    rig.sql.exec("CHECKPOINT");
    rig.run_once(&config);
    rig.sql.back_up();
    insert(&rig, T, 5..=5);
    rig.sql.exec("CHECKPOINT");
    rig.run_once(&config);
    // Losing every connection, as in a restart or a failover, is no gap.
    rig.sql.set_database("READ_WRITE WITH ROLLBACK IMMEDIATE");
    rig.run_once(&config);
    let saved = rig.checkpoint(T);
    assert!(saved.0["stream"]["origin"]["fork"].is_null());

    rig.sql.restore();
    wait_until("the server to pass the checkpoint", || {
        rig.sql
            .exec("UPDATE dbo.t SET v = CAST(NEWID() AS varchar(50)); CHECKPOINT");
        match saved.version() {
            Some(version) => rig.sql.current_version() > version,
            None => Some(last_change(&rig, T)) > saved.lsn(),
        }
    });

    assert_mentions(
        rig.exec(&config, &["status"]).expect_code(1).stdout,
        &["restored"],
    );
    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "gap", "restored"]);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_topic_that_is_deleted_or_made_again_is_known_by_its_id() {
    let rig = Rig::start_on_real_kafka();
    create_filled(&rig, OTHER, TRACKING, 1..=1);
    let config = filled(&rig, "net", 1..=3)
        .table(OTHER)
        .with("mode", TRACKING);
    rig.run_once(&config);
    let topic = rig.topic(T);

    // The new topic has had more records than the checkpoint counts, so only its id tells.
    rig.kafka.recreate_topic(&topic);
    (0..4).for_each(|key| rig.kafka.produce(&topic, &[b'k', key], b"other"));
    assert_mentions(
        rig.exec(&config, &["status"]).expect_code(1).stdout,
        &["made again"],
    );
    let mut connector = rig.run(&config);
    connector.wait_for_log(&[T, "stopped", "made again", "rowtide resync"]);

    connector.wait_for_log(&[OTHER, "streaming"]);
    rig.kafka.delete_topic(&rig.topic(OTHER));
    connector.wait_for_log(&[OTHER, "stopped", "was deleted"]);
    connector.finish().expect_code(1);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_topic_that_is_made_again_under_a_busy_table_stops_it() {
    let rig = Rig::start_on_real_kafka();
    let (config, topic) = (loaded(&rig, "net", 1..=40), rig.topic(T));
    let mut connector = rig.run(&config);
    insert(&rig, T, 41..=41);
    connector.wait_caught_up(T);

    // The connector never finds the topic missing, and has changes to publish when it goes on.
    connector.signal(Signal::SIGSTOP);
    rig.kafka.recreate_topic(&topic);
    (42..=53).for_each(|id| insert(&rig, T, id..=id));
    connector.signal(Signal::SIGCONT);

    let stopped = connector.finish().expect_code(1);
    stopped.expect_log(&[T, "made again", "rowtide resync"]);
}
