//! Deadlocks, lost answers, restarts and rival loaders.

use std::env;

use rowtide_rig::{Config, Signal};
use serde_json::json;

use super::site::Site;
use crate::support::{T, insert};

on_both!(
    a_loader_that_was_taken_over_applies_nothing_and_exits,
    a_running_loader_follows_changes_and_stops_cleanly,
);

/// Asserts that `dw.staging` has one insert for each of the first `count` ids.
#[track_caller]
fn assert_staged_once(site: &Site, count: i64) {
    let counts = site.grid("SELECT COUNT(*) AS n, COUNT(DISTINCT id) AS ids FROM dw.staging");
    assert_eq!(counts, json!([[count, count]]));
}

fn a_loader_that_was_taken_over_applies_nothing_and_exits(site: &Site) {
    let (connector, loader) = (site.source(), site.loader_of_t(&["staging"]));
    let mut first = site.follow(&loader, &["dw.staging"]);
    first.signal(Signal::SIGSTOP);
    insert(&site.rig, T, 1..=5);
    site.rig.run_once(&connector);
    site.load(&loader);

    first.signal(Signal::SIGCONT);

    first
        .finish()
        .expect_code(1)
        .expect_log(&["dw.staging", "taken it over"]);
    assert_staged_once(site, 5);
    assert_eq!(
        site.runs("staging"),
        json!([["interrupted", 0, 0], ["done", 5, 5]])
    );
}

fn a_running_loader_follows_changes_and_stops_cleanly(site: &Site) {
    let mut loader = site.rig.spawn(&site.loader_of_t(&["mirror"]), &["load"]);
    loader.wait_for_log(&["dw.mirror", "no topic for dbo.t"]);
    let connector = site.source();

    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'a'), (2, 'b')");
    let has = |count| site.accepts("SELECT * FROM dw.mirror") && site.count("dw.mirror") == count;
    loader.wait_until("two rows", || has(2));
    site.publish(&connector, "DELETE FROM dbo.t WHERE id = 1");
    loader.wait_until("one row", || has(1));

    loader.stop();
    site.assert_mirrored();
    assert_eq!(site.runs("mirror"), json!([["done", 3, 3]]));
}

/// Makes both targets, and then publishes `count` inserts for them.
fn backlog(site: &Site, count: i64) -> Config {
    let (connector, loader) = (site.source(), site.loader_of_t(&["mirror", "staging"]));
    site.load(&loader);
    insert(&site.rig, T, 1..=count);
    site.rig.run_once(&connector);
    loader
}

fn deadlock_rows() -> i64 {
    env::var("ROWTIDE_TEST_LOADER_ROWS").map_or(1000, |rows| rows.parse().expect("a number"))
}

mod postgres_server {
    use super::*;

    /// Runs `body` as the first batch of `dw.staging` commits.
    fn on_first_commit(site: &Site, body: &str) {
        site.exec(&format!(
            "CREATE SEQUENCE strikes; CREATE FUNCTION strike() RETURNS trigger LANGUAGE plpgsql AS \
             $$ BEGIN IF nextval('strikes') = 1 THEN {body}; END IF; RETURN NULL; END $$; \
             CREATE CONSTRAINT TRIGGER strike AFTER INSERT ON dw.staging INITIALLY DEFERRED \
             FOR EACH ROW EXECUTE FUNCTION strike()"
        ));
    }

    fn waits_for(site: &Site, event: &str) -> bool {
        let ours = "pg_stat_activity WHERE datname = current_database()";
        site.count(&format!("{ours} AND wait_event = '{event}'")) == 1
    }

    #[test]
    #[ignore = "needs PostgreSQL: run `cargo xtask test`"]
    fn a_deadlock_undoes_rows_and_offsets_alike() {
        let site = Site::postgres();
        let loader = backlog(&site, deadlock_rows());
        on_first_commit(&site, "RAISE deadlock_detected");

        site.load(&loader)
            .expect_log(&["dw.staging", "40P01", "next try"]);

        assert_staged_once(&site, deadlock_rows());
        site.assert_mirrored();
    }

    #[test]
    #[ignore = "needs PostgreSQL: run `cargo xtask test`"]
    fn a_commit_whose_answer_is_lost_is_not_repeated() {
        let (site, mut server) = Site::with_own_postgres();
        let loader = backlog(&site, 10);
        // A commit that waits for a standby is already durable, however its connection ends.
        site.exec("ALTER SYSTEM SET synchronous_commit = local");
        site.exec("ALTER SYSTEM SET synchronous_standby_names = 'absent'");
        server.restart();
        on_first_commit(&site, "SET LOCAL synchronous_commit = on");
        let mut load = site.rig.spawn(&loader, &["load", "--once"]);
        load.wait_until("the commit", || waits_for(&site, "SyncRep"));

        site.exec(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
        );

        load.finish()
            .expect_code(0)
            .expect_log(&["dw.staging", "next try"]);
        assert_staged_once(&site, 10);
        assert_eq!(site.runs("staging")[1], json!(["done", 10, 10]));
    }

    #[test]
    #[ignore = "needs PostgreSQL: run `cargo xtask test`"]
    fn a_crash_in_the_middle_of_a_batch_is_waited_out() {
        let (site, mut server) = Site::with_own_postgres();
        let loader = backlog(&site, 10);
        on_first_commit(&site, "PERFORM pg_sleep(3600)");
        let mut load = site.rig.spawn(&loader, &["load", "--once"]);
        load.wait_until("the batch", || waits_for(&site, "PgSleep"));
        // A crash would take back the first strike too.
        site.exec("CHECKPOINT");

        server.crash();
        load.wait_for_log(&["dw.staging", "cannot connect"]);
        server.restart();

        load.finish().expect_code(0);
        assert_staged_once(&site, 10);
        site.assert_mirrored();
    }

    #[test]
    #[ignore = "needs PostgreSQL: run `cargo xtask test`"]
    fn a_stuck_batch_does_not_hold_up_a_stop() {
        let site = Site::postgres();
        let loader = backlog(&site, 10);
        on_first_commit(&site, "PERFORM pg_sleep(3600)");
        let mut load = site.rig.spawn(&loader, &["load"]);
        load.wait_until("the batch", || waits_for(&site, "PgSleep"));

        load.stop();

        assert_staged_once(&site, 0);
    }
}

mod standin {
    use rowtide_rig::APPLICATION;
    use rowtide_rig::standin::{Action, Fault, FaultHandle, Trigger};

    use super::*;

    fn fail_write(site: &Site, object: &str, action: Action) -> FaultHandle {
        let (object, application) = (object.into(), Some(APPLICATION.into()));
        site.standin().inject(Fault {
            on: Trigger::Write {
                object,
                application,
            },
            after_rows: None,
            action,
            times: 1,
        })
    }

    #[test]
    fn a_loader_killed_between_offsets_and_rows_loses_nothing() {
        let site = Site::sqlserver();
        let loader = backlog(&site, 10);
        let held = fail_write(&site, "dw.staging", Action::Hold);
        let mut load = site.rig.spawn(&loader, &["load"]);
        load.wait_until("the batch", || held.hits() == 1);

        load.kill();
        held.release();
        site.load(&loader);

        assert_staged_once(&site, 10);
        assert_eq!(site.runs("staging")[1], json!(["interrupted", 0, 0]));
    }

    #[test]
    fn a_deadlock_keeps_the_batches_before_it() {
        let site = Site::sqlserver();
        let (connector, loader) = (site.source(), site.loader_of_t(&["mirror"]));
        insert(&site.rig, T, 1..=100);
        site.rig.run_once(&connector);
        let mut load = site.follow(&loader, &["dw.mirror"]);
        load.wait_until("the inserts", || site.count("dw.mirror") == 100);
        let deadlock = fail_write(&site, "dw.mirror", Action::Error(1205));

        site.publish(&connector, "UPDATE dbo.t SET v = 'new' WHERE id > 50");
        load.wait_until("the updates", || {
            site.count("dw.mirror WHERE v = 'new'") == 50
        });
        load.stop();

        assert_eq!(deadlock.hits(), 1);
        site.assert_mirrored();
        let runs = site.grid("SELECT SUM(events_read) AS n FROM dw.rowtide_loads");
        assert_eq!(runs, json!([[150]]));
    }

    #[test]
    fn a_deadlock_or_a_lost_connection_undoes_rows_and_offsets_alike() {
        let site = Site::sqlserver();
        let loader = backlog(&site, deadlock_rows());
        let faults = [
            fail_write(&site, "dw.mirror", Action::Error(1205)),
            fail_write(&site, "dw.staging", Action::Close),
        ];

        site.load(&loader)
            .expect_log(&["dw.mirror", "1205", "next try"]);

        assert_eq!(faults.map(|fault| fault.hits()), [1, 1]);
        assert_staged_once(&site, deadlock_rows());
        site.assert_mirrored();
        let merges = site
            .standin()
            .statements()
            .into_iter()
            .filter(|s| s.text.starts_with("MERGE"));
        // One for each batch, and one more for the deadlock.
        let merges: u64 = merges.map(|statement| statement.count).sum();
        let batches_max = 1 + deadlock_rows().unsigned_abs() / 10_000;
        assert!((2..=batches_max + 1).contains(&merges), "{merges}");
    }
}
