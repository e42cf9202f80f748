//! Locks, poolers, limits and servers that cannot be written.

use std::process::Stdio;

use rowtide_rig::pgbouncer::PgBouncer;
use rowtide_rig::postgres::Database;
use rowtide_rig::{Process, standin};
use serde_json::json;

use super::site::{Site, Warehouse, entry};
use crate::support::{COLUMNS, T, assert_mentions, command, insert, loaded};

/// A session that has run `statement` in a transaction, and keeps it open until it is dropped.
fn hold(site: &Site, database: &Database, statement: &str) -> Process {
    let mut psql = database.psql();
    let script = format!("BEGIN; {statement}; SELECT pg_sleep(3600)");
    psql.args(["-c", &script])
        .env("PGAPPNAME", "holder")
        .stdin(Stdio::null());
    let mut process = Process::spawn("psql", &mut psql);
    let sleeping = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    process.wait_until("the transaction", || site.count(sleeping) == 1);
    process
}

fn release(site: &Site) {
    site.exec(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
         WHERE datname = current_database() AND wait_event = 'PgSleep'",
    );
}

#[test]
#[ignore = "needs PostgreSQL: run `cargo xtask test`"]
fn an_alter_that_waits_for_a_reader_holds_up_no_other_query() {
    let site = Site::postgres();
    let (connector, loader) = (site.tracked(T, COLUMNS), site.loader_of_t(&["mirror"]));
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'a')");
    site.load(&loader);
    let _reader = hold(&site, site.database(), "SELECT * FROM dw.mirror");
    site.rig.sql.exec("ALTER TABLE dbo.t ADD n int NULL");
    site.publish(&connector, "UPDATE dbo.t SET n = 1");
    let mut load = site.rig.spawn(&loader, &["load", "--once"]);

    // A query that waited for the loader's whole attempt would time out if that took 10 s.
    load.wait_until("a few attempts", || {
        site.exec("SET lock_timeout = '5s'; SELECT * FROM dw.mirror");
        site.count("dw.rowtide_loads") == 2
    });
    for pause in ["50ms", "100ms", "200ms"] {
        site.exec("SET lock_timeout = '5s'; SELECT * FROM dw.mirror");
        load.wait_for_log(&["55P03", &format!("next try in {pause}")]);
    }
    release(&site);

    load.finish().expect_code(0);
    site.assert_mirrored();
}

#[test]
#[ignore = "needs PostgreSQL: run `cargo xtask test`"]
fn locked_targets_give_their_connections_back() {
    let site = Site::postgres();
    let connector = loaded(&site.rig, "net", 1..=1);
    let loader =
        site.loader(["a", "b", "c", "free"].map(|name| entry(T, &format!("dw.{name}"), "mirror")));
    site.load(&loader);
    site.exec(
        "CREATE TABLE waits (setting text); CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS \
         $$ BEGIN INSERT INTO waits VALUES (current_setting('lock_timeout')); RETURN NULL; END $$; \
         CREATE TRIGGER note AFTER INSERT ON dw.free FOR EACH ROW EXECUTE FUNCTION note()",
    );
    let _locks = hold(&site, site.database(), "LOCK dw.a, dw.b, dw.c");
    site.publish(&connector, "INSERT INTO dbo.t VALUES (2, 'b')");

    let mut load = site.rig.spawn(&loader, &["load", "--once"]);

    load.wait_until("the free table's row", || site.count("dw.free") == 2);
    assert_eq!(site.grid("SELECT * FROM waits"), json!([["500ms"]]));
    load.wait_for_log(&["dw.a", "55P03", "next try"]);
    release(&site);
    load.finish().expect_code(0);
    assert_eq!(site.count("dw.a"), 2);
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer: run `cargo xtask test`"]
fn pgbouncer_carries_every_kind_of_work_and_its_refusals_are_told_apart() {
    let site = Site::postgres();
    let connector = loaded(&site.rig, "all", 1..=50);
    let pooler = PgBouncer::before(site.database(), 1);
    let loader = (site.loader_of_t(&["dimension", "history", "mirror"]))
        .set("warehouse.url", pooler.database.url())
        .set("warehouse.connections", 1)
        .set("warehouse.batch_bytes", 4000);

    let only_client = hold(&site, &pooler.database, "SELECT 1");
    let mut load = site.rig.spawn(&loader, &["load", "--once"]);
    load.wait_for_log(&["no more connections", "next try"]);
    release(&site);
    drop(only_client);
    load.finish().expect_code(0);

    let pooler = PgBouncer::before(site.database(), 10);
    let loader = loader
        .set("warehouse.url", pooler.database.url())
        .set("warehouse.connections", 3);
    site.publish(
        &connector,
        "UPDATE dbo.t SET v = 'new' WHERE id < 9; DELETE FROM dbo.t WHERE id > 40",
    );
    site.load(&loader);
    site.exec("INSERT INTO dw.mirror VALUES (0, 'stray')");
    command(&site.rig, &loader, "load --reconcile");
    command(&site.rig, &loader, "verify --warehouse");
    site.assert_mirrored();

    let wrong = site
        .try_load(&loader.set("warehouse.password", "s3cret"))
        .expect_code(1);
    wrong.expect_log(&["authentication failed", "warehouse.password"]);
    assert!(wrong.log_lines(&["next try"]).is_empty(), "{wrong}");
}

/// Makes each insert into `dw.mirror` fail with `code` while `condition` holds of its `added` rows.
fn fail_inserts(site: &Site, code: &str, condition: &str) {
    site.exec(&format!(
        "CREATE OR REPLACE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS \
         $$ BEGIN IF {condition} THEN RAISE SQLSTATE '{code}'; END IF; RETURN NULL; END $$; \
         CREATE OR REPLACE TRIGGER fail AFTER INSERT ON dw.mirror REFERENCING NEW TABLE AS added \
         FOR EACH STATEMENT EXECUTE FUNCTION fail()"
    ));
}

#[test]
#[ignore = "needs PostgreSQL: run `cargo xtask test`"]
fn a_limit_gives_smaller_batches_and_then_a_stop_and_other_errors_are_retried() {
    let site = Site::postgres();
    let (connector, loader) = (site.source(), site.loader_of_t(&["mirror"]));
    site.load(&loader);
    let publish = |ids| {
        insert(&site.rig, T, ids);
        site.rig.run_once(&connector);
    };

    publish(1..=100);
    fail_inserts(&site, "53400", "(SELECT count(*) FROM added) > 30");
    site.load(&loader).expect_log(&["53400", "smaller"]);
    site.assert_mirrored();

    publish(101..=110);
    fail_inserts(&site, "57014", "true");
    let run = site.try_load(&loader).expect_code(1);
    run.expect_log(&["stopped", "smallest batch", "57014", "transaction_timeout"]);

    for (code, id) in [("25P04", 111), ("58030", 112)] {
        publish(id..=id);
        site.exec(&format!("CREATE SEQUENCE s{id}"));
        fail_inserts(&site, code, &format!("nextval('s{id}') = 1"));
        site.load(&loader).expect_log(&[code, "next try"]);
    }
    site.assert_mirrored();
}

#[test]
#[ignore = "needs PostgreSQL: run `cargo xtask test`"]
fn check_names_another_encoding_and_a_value_that_it_refuses_is_located() {
    let database = Database::create_with("ENCODING 'SQL_ASCII' TEMPLATE template0");
    let site = Site {
        warehouse: Warehouse::Postgres(database),
        ..Site::postgres()
    };
    let connector = site.source_with("id int PRIMARY KEY, v nvarchar(5)");
    site.publish(
        &connector,
        "INSERT INTO dbo.t VALUES (1, N'Smith'), (2, N'Pérez'), (3, N'Jones')",
    );
    let loader = site.loader_of_t(&["mirror"]);

    assert_mentions(
        command(&site.rig, &loader, "check"),
        &["warning  warehouse: ", "SQL_ASCII"],
    );
    site.try_load(&loader)
        .expect_code(1)
        .expect_log(&["dw.mirror", "id = \"2\"", "column v"]);
}

#[test]
#[ignore = "needs PostgreSQL: run `cargo xtask test`"]
fn check_refuses_a_standby() {
    let (site, mut server) = Site::with_own_postgres();
    site.source();
    server.restart_as_standby();

    let checked = site.rig.exec(&site.loader_of_t(&["mirror"]), &["check"]);

    assert_mentions(
        checked.expect_code(1).stdout,
        &["error    warehouse: ", "standby"],
    );
}

#[test]
#[ignore = "runs in the full tier: run `cargo xtask test`"]
fn standin_that_is_read_only_is_refused_by_check_and_waited_for_by_the_loader() {
    let site = Site::sqlserver();
    loaded(&site.rig, "net", 1..=2);
    let loader = site.loader_of_t(&["mirror"]);
    let failover = site.standin().inject(standin::Fault {
        on: standin::Trigger::Write {
            object: "dw.mirror".into(),
            application: None,
        },
        after_rows: None,
        action: standin::Action::Error(3906),
        times: 2,
    });

    site.load(&loader).expect_log(&["3906", "next try"]);
    assert_eq!(failover.hits(), 2);
    site.assert_mirrored();

    site.exec("ALTER DATABASE CURRENT SET READ_ONLY WITH ROLLBACK IMMEDIATE");
    let checked = site.rig.exec(&loader, &["check"]).expect_code(1).stdout;
    assert_mentions(checked, &["error    warehouse: ", "read-only"]);
}
