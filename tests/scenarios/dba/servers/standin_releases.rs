//! Azure SQL Database, and releases that are too old.

use rowtide_rig::standin::{Action, Fault, Release, Trigger};
use rowtide_rig::{APPLICATION, Config, Connector, Rig};

use crate::support::{
    COLUMNS, OTHER, T, TRACKING, assert_exact, assert_mentions, command, create_filled, filled,
    insert,
};

fn start(release: Release) -> Rig {
    let rig = Rig::start();
    rig.standin().set_release(release);
    rig
}

/// Streams a table of each feed, with a health poll every second.
fn both_feeds(rig: &Rig) -> Config {
    create_filled(rig, OTHER, TRACKING, 1..=1);
    (filled(rig, "net", 1..=1).table(OTHER))
        .with("mode", TRACKING)
        .set("http.listen", "127.0.0.1:0")
        .set("health.capture_stall_after", "2s")
}

/// Waits until the database's settings, with which each periodic poll begins, were read again.
fn wait_for_polls(rig: &Rig, connector: &mut Connector, count: u64) {
    let reads = || rig.standin().reads("sys.databases", Some(APPLICATION));
    let wanted = reads().statements + count;
    connector.wait_until("more polls", || reads().statements >= wanted);
}

/// A failed statement ends its connection, so with a full pool each failure shows as a login.
fn assert_steady(rig: &Rig, config: Config) {
    let mut connector = rig.run(&config.set("source.connections", 2));
    for table in [T, OTHER] {
        connector.wait_caught_up(table);
        insert(rig, table, 2..=2);
        connector.wait_caught_up(table);
    }
    wait_for_polls(rig, &mut connector, 2);
    let logins = || rig.standin().arrivals(APPLICATION).len();
    let before = logins();

    wait_for_polls(rig, &mut connector, 4);

    // The pool may have had no need yet of its second connection.
    assert!(logins() <= before + 1, "{before}, then {}", logins());
    connector.stop();
    assert_exact(rig, T);
    assert_exact(rig, OTHER);
}

#[test]
fn on_azure_check_finds_change_tracking_and_its_retention() {
    let rig = start(Release::AzureSqlDatabase);
    let config = both_feeds(&rig).unset("health.capture_stall_after");

    let checked = command(&rig, &config, "check");

    assert_mentions(checked, &["12.0.2000.8", "Change Tracking keeps changes"]);
    assert_eq!(command(&rig, &config, "enable"), "");
}

#[test]
fn on_azure_nothing_fails_and_nothing_logs_in_again() {
    let rig = start(Release::AzureSqlDatabase);

    assert_steady(&rig, both_feeds(&rig));

    let mut sent = rig.standin().statements().into_iter();
    assert!(!sent.any(|statement| statement.text.contains("database_recovery_status")));
}

/// Azure's small tiers and elastic pools refuse some views even to a login with VIEW DATABASE STATE.
#[test]
fn a_view_that_was_denied_is_not_asked_for_again() {
    let rig = Rig::start();
    let views = [
        "sys.database_recovery_status",
        "sys.dm_cdc_log_scan_sessions",
        "sys.dm_tran_commit_table",
        "sys.change_tracking_databases",
    ];
    let config = both_feeds(&rig);
    for view in views {
        rig.standin().inject(Fault {
            on: Trigger::Read {
                object: view.into(),
                application: Some(APPLICATION.into()),
            },
            after_rows: None,
            action: Action::Error(297),
            times: u32::MAX,
        });
    }

    assert_steady(&rig, config);
}

#[test]
fn cdc_is_refused_once_before_2016_sp1_cu2() {
    let rig = start(Release::Sql2016Sp1);
    create_filled(&rig, OTHER, "net", 1..=1);
    let config = filled(&rig, "net", 1..=1).table(OTHER).table("dbo.bare");
    rig.sql.exec(format!("CREATE TABLE dbo.bare ({COLUMNS})"));

    for line in [&["run", "--once"][..], &["run"], &["check"], &["enable"]] {
        let refused = rig.exec(&config, line).expect_code(1);
        let output = format!("{}{}", refused.stdout, refused.stderr);
        assert_mentions(&output, &["13.0.4001", "2016 SP1 CU2 (13.0.4422)"]);
        assert_eq!(output.matches("SP1 CU2").count(), 1, "{output}");
        assert!(!output.contains("sp_cdc_enable_table"), "{output}");
    }
    assert!(!rig.kafka.topics().contains(&rig.state_topic()));
}

#[test]
fn change_tracking_needs_no_cumulative_update() {
    let rig = start(Release::Sql2016Sp1);
    let config = filled(&rig, TRACKING, 1..=2);

    command(&rig, &config, "check");
    rig.run_once(&config);

    assert_exact(&rig, T);
}

#[test]
fn a_change_table_that_an_upgrade_left_behind_is_named_with_its_fix() {
    let rig = start(Release::Sql2016Sp1);
    let config = filled(&rig, "all", 1..=1);
    rig.standin().set_release(Release::Sql2025);
    rig.run_once(&config);
    insert(&rig, T, 2..=2);

    let stopped = rig.try_run_once(&config).expect_code(1);

    stopped.expect_log(&[T, "207", "sp_cdc_vupgrade", "SP1 CU2"]);
}
