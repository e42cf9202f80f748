//! `check` lists every problem at once, with its fix, and changes nothing.

use rowtide_rig::kafka::View;
use rowtide_rig::{ClosedPort, Rig};

use super::expect_line;
use crate::support::{COLUMNS, OTHER, T, begin, begin_with, create, insert};

#[test]
fn a_sound_setup_passes_and_nothing_is_created() {
    let rig = Rig::start();
    let config = create(&rig, &[T]);

    let checked = rig.exec(&config, &["check"]).expect_code(0);

    expect_line(&checked, &["ok", T, "mode net"]);
    expect_line(&checked, &["ok", "capture", "running"]);
    expect_line(&checked, &["ok", "CDC keeps changes for 3d"]);
    expect_line(&checked, &["0 errors, 0 warnings"]);
    assert!(
        !rig.kafka
            .topics()
            .iter()
            .any(|topic| topic.contains(&rig.name))
    );
    assert_eq!(rig.registry.subjects(), [""; 0]);
}

#[test]
fn every_problem_is_listed_in_one_run() {
    let rig = Rig::start();
    rig.sql
        .exec("CREATE TABLE dbo.off_ (id int PRIMARY KEY, a sql_variant, b sql_variant)");
    rig.sql.exec("CREATE TABLE dbo.heap (v int)");
    rig.sql
        .exec(format!("CREATE TABLE dbo.tracked ({COLUMNS})"));
    rig.sql.exec(format!("CREATE TABLE dbo.gross ({COLUMNS})"));
    rig.sql
        .enable_capture("dbo.gross", "@supports_net_changes = 0");
    let config = create(&rig, &[T]);
    rig.sql.exec("ALTER TABLE dbo.t ADD late int NULL");
    rig.sql
        .exec("EXEC sys.sp_cdc_change_job @job_type = N'cleanup', @retention = 90");
    let closed = ClosedPort::reserve();
    let config = [
        "dbo.off_",
        "dbo.heap",
        "dbo.gross",
        "dbo.missing",
        "dbo.tracked",
    ]
    .into_iter()
    .fold(config, |config, table| config.table(table))
    .with("mode", "change-tracking")
    .set(
        "kafka.schema_registry",
        format!("http://{}", closed.address()),
    );

    let checked = rig.exec(&config, &["check"]).expect_code(1);

    let expected: [&[&str]; 14] = [
        &["error", "registry", "kafka.schema_registry"],
        &["error", "dbo.off_", "CDC is off"],
        &["error", "dbo.off_", "column a", "exclude_columns"],
        &["error", "dbo.off_", "column b", "exclude_columns"],
        &["error", "dbo.heap", "primary key", "mode = \"all\""],
        &["error", "dbo.gross", "net changes"],
        &[
            "sp_cdc_enable_table",
            "N'dbo_gross_v2'",
            "@supports_net_changes = 1",
        ],
        &["error", "dbo.missing", "no such table"],
        &["ALTER DATABASE", "CHANGE_TRACKING = ON"],
        &["ALTER TABLE [dbo].[tracked] ENABLE CHANGE_TRACKING;"],
        &["SET ALLOW_SNAPSHOT_ISOLATION ON;"],
        &["warning", "dbo.t:", "late"],
        &["warning", "CDC keeps changes for 1h 30m"],
        &["sp_cdc_change_job", "@retention = 4320"],
    ];
    for words in expected {
        expect_line(&checked, words);
    }
}

#[test]
fn missing_rights_come_with_their_grants() {
    let rig = Rig::start();
    let config = create(&rig, &[T]).login(&rig.server.create_login("reader"));

    let checked = rig.exec(&config, &["check"]).expect_code(1);

    expect_line(&checked, &["GRANT SELECT ON SCHEMA::cdc TO [reader];"]);
    expect_line(&checked, &["GRANT SELECT ON [dbo].[t] TO [reader];"]);
    expect_line(&checked, &["warning", "capture health is unknown"]);
}

#[test]
fn an_assumed_retention_and_a_control_table_that_cannot_be_written_are_found() {
    let rig = Rig::start();
    let config = create(&rig, &[T])
        .set("state.store", "sqlserver")
        .set("kafka.delivery", "at-least-once");
    let reader = config.clone().login(&rig.server.create_login("reader"));
    rig.sql
        .exec("GRANT SELECT ON dbo.t TO reader; GRANT SELECT ON SCHEMA::cdc TO reader");

    let missing = rig.exec(&reader, &["check"]).expect_code(1);
    rig.exec(&config, &["check"]).expect_code(0);
    rig.run_once(&config);
    rig.sql.exec("GRANT SELECT ON dbo.rowtide_state TO reader");
    let read_only = rig.exec(&reader, &["check"]).expect_code(1);
    rig.sql
        .exec("GRANT INSERT, UPDATE ON dbo.rowtide_state TO reader");
    let told = rig.exec(&reader.set("health.cdc_retention", "2d"), &["check"]);

    expect_line(
        &missing,
        &["warning", "retention", "Set health.cdc_retention"],
    );
    expect_line(&missing, &["error", "state", "CREATE TABLE"]);
    expect_line(&read_only, &["error", "state", "INSERT and UPDATE"]);
    expect_line(&told.expect_code(0), &["ok", "retention", "2d"]);
}

#[test]
fn a_refused_login_does_not_hide_the_other_servers() {
    let rig = Rig::start();
    let config = rig
        .config()
        .table(T)
        .set("source.password", "Wrong-Passw0rd");

    let checked = rig.exec(&config, &["check"]).expect_code(1);

    expect_line(&checked, &["error", "source", "source.password"]);
    expect_line(&checked, &["ok", "kafka"]);
    assert!(!checked.to_string().contains("Wrong-Passw0rd"));
}

#[test]
fn a_schema_that_the_registry_would_refuse_is_predicted() {
    let rig = Rig::start();
    let config = begin_with(&rig, "id int PRIMARY KEY, n int NULL, wide int NULL");
    rig.sql
        .exec("ALTER TABLE dbo.t ALTER COLUMN wide bigint NULL");
    rig.sql.wait_for_capture();
    let widened = rig.exec(&config, &["check"]).expect_code(0);
    rig.sql
        .exec("ALTER TABLE dbo.t ALTER COLUMN n varchar(20) NULL");
    rig.sql.wait_for_capture();

    let retyped = rig.exec(&config, &["check"]).expect_code(1);

    expect_line(&widened, &["warning", T, "column wide changed"]);
    expect_line(&retyped, &["error", T, "incompatible", "column n changed"]);
    assert_eq!(
        rig.registry
            .versions(&format!("{}-value", rig.topic(T)))
            .len(),
        1
    );
}

#[test]
fn a_gap_is_found_without_touching_the_state() {
    let rig = Rig::start();
    let config = begin(&rig, &[T, OTHER]);
    insert(&rig, T, 1..=1);
    rig.sql.clean_up("dbo_t");
    let state = || {
        rig.kafka
            .records(&rig.state_topic(), View::Uncommitted)
            .len()
    };
    let before = state();

    let checked = rig.exec(&config, &["check"]).expect_code(1);

    expect_line(&checked, &["error", "dbo.t:", "gap", "rowtide resync"]);
    expect_line(&checked, &["ok", OTHER]);
    assert_eq!(state(), before);
}

#[test]
fn text_that_cdc_would_damage_is_refused() {
    let rig = Rig::start();
    rig.sql.create_captured(
        T,
        "id int PRIMARY KEY, v varchar(20) COLLATE Chinese_PRC_CI_AS",
    );

    let checked = rig.exec(&rig.config().table(T), &["check"]).expect_code(1);

    expect_line(&checked, &["error", "column v", "collation"]);
}

#[test]
fn offline_judges_the_config_alone() {
    let rig = Rig::start();
    let closed = ClosedPort::reserve().address();
    let config = (rig.config().table(T))
        .set("source.host", "127.0.0.1")
        .set("source.port", i64::from(closed.port()))
        .set("kafka.brokers", closed.to_string());
    let broken = config.clone().table("[dbo].[t]").unset("source.user");
    let broken = broken.set("kafka.schema_registry", "registry:8081");

    rig.exec(&config, &["check", "--offline"]).expect_code(0);
    let checked = rig.exec(&broken, &["check", "--offline"]).expect_code(2);

    for words in [
        "source.user",
        "kafka.schema_registry",
        "two [[tables]] entries",
    ] {
        expect_line(&checked, &["error", words]);
    }
}

#[test]
#[ignore = "the mock cluster has no topic settings"]
fn topic_settings_that_lose_data_are_found() {
    let rig = Rig::start_on_real_kafka();
    let config = create(&rig, &[T]);
    for topic in [rig.topic(T), rig.state_topic()] {
        rig.kafka
            .create_topic(&topic, 1, &[("cleanup.policy", "delete")]);
    }

    let checked = rig.exec(&config, &["check"]).expect_code(1);

    expect_line(&checked, &["error", "state", "cleanup.policy=compact"]);
    expect_line(&checked, &["warning", T, "cleanup.policy=compact"]);
}

mod standin {
    use rowtide_rig::Rig;
    use rowtide_rig::standin::Action;

    use super::{T, create, expect_line};

    #[test]
    fn a_question_that_fails_hides_no_table() {
        let rig = Rig::start();
        let config = create(&rig, &[T]);
        rig.fail_read("sys.dm_cdc_log_scan_sessions", None, Action::Error(1205));

        let checked = rig.exec(&config, &["check"]).expect_code(1);

        expect_line(&checked, &["error", "capture", "1205"]);
        expect_line(&checked, &["ok", T]);
    }

    #[test]
    fn the_limit_on_large_objects_is_warned_of_where_the_login_may_read_it() {
        let rig = Rig::start();
        rig.sql
            .create_captured(T, "id int PRIMARY KEY, body nvarchar(max)");
        let config = rig.config().table(T);

        let seen = rig.exec(&config, &["check"]).expect_code(0);
        rig.fail_read("sys.configurations", None, Action::Error(229));
        let denied = rig.exec(&config, &["check"]).expect_code(0);

        expect_line(&seen, &["warning", T, "65536 bytes", "body"]);
        expect_line(&seen, &["sp_configure", "max text repl size"]);
        expect_line(&denied, &["0 errors, 0 warnings"]);
    }
}
