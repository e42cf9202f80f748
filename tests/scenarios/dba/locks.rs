//! One table's open DDL holds up no other table.

use rowtide_rig::kafka::View;
use rowtide_rig::sql::Sql;
use rowtide_rig::{Config, Connector, Rig};

use super::polling::create_many;
use crate::support::{COLUMNS, Http, T, assert_inserted_once, insert};

const LOCKED: &str = "dbo.t000";
const BUSY: &str = "dbo.t001";
const QUIET: &str = "dbo.t002";
const ADD_COLUMN: &str = "ALTER TABLE dbo.t000 ADD x int NULL";
const WAITING: [&str; 3] = [LOCKED, "waiting", "an open transaction"];

fn three_tables(mode: &str) -> (Rig, Config) {
    let rig = Rig::start();
    // Without a snapshot, Change Tracking repeats a row that is written between a poll and its read.
    rig.sql
        .exec("ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON");
    let (_, config) = create_many(&rig, 3, mode);
    let config = config.set("health.stall_after", "2s");
    rig.run_once(&config);
    (rig, config)
}

fn leave_open(rig: &Rig, statement: &str) -> Sql {
    let session = rig.sql.session();
    session.exec(format!("BEGIN TRAN; {statement}"));
    session
}

/// The rig's other waits read the catalog, which is locked.
fn publish(rig: &Rig, connector: &mut Connector, table: &str, id: i64) {
    rig.sql
        .exec(format!("INSERT INTO {table} (id) VALUES ({id})"));
    connector.wait_for_messages(&rig.topic(table), View::Committed, id as usize);
}

fn assert_no_alarm(connector: Connector) {
    let log = connector.stop();
    for word in ["stopped", "gap", "renamed", "left out"] {
        assert_eq!(log.log_lines(&[word]), [""; 0]);
    }
}

fn only_the_altered_table_waits(mode: &str) {
    let (rig, config) = three_tables(mode);
    let (mut connector, http) = Http::run(&rig, &config);
    publish(&rig, &mut connector, LOCKED, 1);

    let ddl = leave_open(&rig, ADD_COLUMN);
    publish(&rig, &mut connector, BUSY, 1);
    // Only a refresh shows which table is locked.
    http.wait_unready(&mut connector, &[LOCKED, "an open transaction"]);
    publish(&rig, &mut connector, BUSY, 2);
    publish(&rig, &mut connector, QUIET, 1);
    let problems = http.get("/readyz").1;
    assert_eq!(problems.trim().lines().count(), 1, "{problems}");
    let status = rig.exec(&config, &["status"]).stdout;
    assert!(status.contains("an open transaction"), "{status}");
    assert!(!status.contains("stopped"), "{status}");

    ddl.exec("COMMIT");
    publish(&rig, &mut connector, LOCKED, 2);
    http.wait_ready(&mut connector);
    assert_no_alarm(connector);
    assert_inserted_once(&rig, BUSY, 1..=2);
}
in_modes!(only_the_altered_table_waits: net, change_tracking);

fn a_start_during_open_ddl_runs_the_other_tables(mode: &str) {
    let (rig, config) = three_tables(mode);
    insert(&rig, LOCKED, 1..=1);
    insert(&rig, BUSY, 1..=1);
    let ddl = leave_open(&rig, ADD_COLUMN);

    let mut connector = rig.run(&config);
    connector.wait_for_log(&WAITING);
    publish(&rig, &mut connector, BUSY, 2);
    assert_eq!(rig.messages(LOCKED).len(), 0);

    ddl.exec("ROLLBACK");
    publish(&rig, &mut connector, LOCKED, 2);
    assert_no_alarm(connector);
    assert_inserted_once(&rig, LOCKED, 1..=2);
    assert_inserted_once(&rig, BUSY, 1..=2);
}
in_modes!(a_start_during_open_ddl_runs_the_other_tables: net, change_tracking);

#[test]
fn a_single_run_waits_for_a_new_table_whose_name_is_locked() {
    let rig = Rig::start();
    let (_, config) = create_many(&rig, 2, "net");
    let config = config.with("initial_load", true);
    insert(&rig, LOCKED, 1..=1);
    rig.sql.wait_for_capture();
    let ddl = leave_open(&rig, ADD_COLUMN);

    let mut connector = rig.spawn(&config, &["run", "--once"]);
    connector.wait_for_log(&[BUSY, "caught up"]);
    ddl.exec("ROLLBACK");

    connector.finish().expect_code(0);
    rig.assert_replays(LOCKED);
}

#[test]
fn enable_gives_up_instead_of_queueing_the_application() {
    let rig = Rig::start();
    rig.sql.exec(format!("CREATE TABLE {T} ({COLUMNS})"));
    rig.sql
        .exec("ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON");
    let config = rig.config().table(T).with("mode", "change-tracking");
    let application = leave_open(&rig, "INSERT INTO dbo.t (id) VALUES (1)");

    let refused = rig.exec(&config, &["enable", "--apply"]).expect_code(1);

    refused.expect_log(&["gave up waiting for a lock", "Run this again"]);
    application.exec("COMMIT");
    rig.exec(&config, &["enable", "--apply"]).expect_code(0);
}

mod standin {
    use rowtide_rig::APPLICATION;

    use super::*;

    /// The locked table fails the statement that probes them all.
    #[test]
    fn quiet_tables_get_no_query_of_their_own_beside_a_locked_one() {
        let (rig, config) = three_tables("change-tracking");
        let mut connector = rig.run(&config);
        publish(&rig, &mut connector, QUIET, 1);
        publish(&rig, &mut connector, BUSY, 1);
        let reads = || -> u64 {
            let statements = rig.standin().statements().into_iter();
            let own = statements.filter(|s| s.application == APPLICATION);
            let reads = own.filter(|s| s.text.contains("JOIN [dbo].[t002]"));
            reads.map(|statement| statement.count).sum()
        };
        let before = reads();

        let _ddl = leave_open(&rig, ADD_COLUMN);
        (2..=10).for_each(|id| publish(&rig, &mut connector, BUSY, id));

        assert!(before > 0);
        assert_eq!(reads(), before);
    }
}
