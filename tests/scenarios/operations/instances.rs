//! Which capture instances `enable` makes, and what it and `check` say of those that exist.

use rowtide_rig::{ClosedPort, Config, Finished, Rig};
use serde_json::json;

use super::enable::{as_admin, instances};
use super::expect_line;
use crate::support::{T, begin, begin_with};

#[track_caller]
fn apply(rig: &Rig, config: &Config, code: i32) -> Finished {
    rig.exec(config, &["enable", "--apply"]).expect_code(code)
}

fn alter(rig: &Rig, statements: &[&str]) {
    statements.iter().for_each(|text| rig.sql.exec(text));
    rig.sql.wait_for_capture();
}

#[test]
fn an_instance_is_named_for_dropping_only_once_it_has_been_left() {
    const DROP: &str = "EXEC sys.sp_cdc_disable_table @source_schema = N'dbo', @source_name = N't', \
                        @capture_instance = N'dbo_t';";
    let rig = Rig::start();
    let config = begin_with(&rig, "id int PRIMARY KEY, email int NULL, v int NULL");
    let changes = [
        "ALTER TABLE dbo.t ADD a int NULL",
        "EXEC sp_rename 'dbo.t.a', 'b', 'COLUMN'",
        "ALTER TABLE dbo.t DROP COLUMN v",
        "ALTER TABLE dbo.t ADD v int NULL",
    ];
    alter(&rig, &changes);

    let second_connector = config.clone().set("name", format!("{}-2", rig.name));
    let applied = apply(
        &rig,
        &second_connector.with("exclude_columns", vec!["email"]),
        0,
    );
    expect_line(&applied, &["N'dbo_t_v2'", "N'[id], [email], [b], [v]';"]);

    rig.sql.wait_for_capture();
    alter(&rig, &["ALTER TABLE dbo.t ADD later int NULL"]);
    let early = apply(&rig, &config, 1);
    early.expect_log(&["at most two", "still reads dbo_t."]);
    assert!(!early.to_string().contains("sp_cdc_disable_table"));

    rig.run_once(&config);
    let refused = apply(&rig, &config, 1);
    refused.expect_log(&["later", "has left", "Another tool may", DROP]);
    assert_eq!(refused.stdout, "");
    assert_eq!(instances(&rig), ["dbo_t", "dbo_t_v2"]);
    let content = config.clone().with("exclude_columns", vec!["later"]);
    let checked = rig.exec(&content, &["check"]).expect_code(0);
    expect_line(&checked, &["warning", "has left capture instance dbo_t,"]);
    expect_line(&checked, &[DROP]);

    rig.sql.exec(DROP);
    let without_kafka = config.unset("kafka.brokers");
    expect_line(&apply(&rig, &without_kafka, 0), &["leaves out later"]);
    let closed = ClosedPort::reserve();
    let kafka_down = without_kafka.set("kafka.brokers", closed.address().to_string());
    apply(&rig, &kafka_down, 0).expect_log(&["checkpoints cannot be read"]);
}

#[test]
fn another_tools_narrower_instance_is_ignored_until_it_is_the_only_one() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    let narrow = "EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = N't', \
                  @capture_instance = N'narrow', @role_name = N'theirs', \
                  @captured_column_list = N'id'";
    alter(&rig, &[narrow]);
    let reader = config.clone().login(&rig.server.create_login("reader"));

    let granted = as_admin(&rig, &reader, &[]).expect_code(0);
    let checked = rig.exec(&config, &["check"]).expect_code(0);
    assert!(!granted.stdout.contains("theirs"), "{granted}");
    expect_line(&checked, &["0 errors, 0 warnings"]);

    rig.run_once(&config);
    let drop = "EXEC sys.sp_cdc_disable_table @source_schema = N'dbo', @source_name = N't', \
                @capture_instance = N'dbo_t'";
    alter(&rig, &[drop]);
    expect_line(&apply(&rig, &config, 0), &["leaves out v", "published"]);
    rig.sql.exec("INSERT INTO dbo.t VALUES (1, 'a')");
    rig.run_once(&config);
    rig.assert_replays(T);
    let settled = apply(&rig, &config, 0);
    assert!(!settled.to_string().contains("has left"), "{settled}");
}

#[test]
fn a_unique_index_is_the_key_unless_the_table_is_published_without_one() {
    let rig = Rig::start();
    for table in ["net", "gross", "keyless"] {
        rig.sql.exec(format!(
            "CREATE TABLE dbo.{table} (a int NOT NULL, b int NOT NULL, code int NOT NULL, \
             secret int NOT NULL, maybe int NULL); \
             CREATE UNIQUE INDEX a_wide ON dbo.{table} (a, b); \
             CREATE UNIQUE INDEX b_nullable ON dbo.{table} (maybe); \
             CREATE UNIQUE INDEX c_excluded ON dbo.{table} (secret); \
             CREATE UNIQUE INDEX d_code ON dbo.{table} (code); \
             INSERT INTO dbo.{table} VALUES (1, 2, 3, 4, 5)"
        ));
    }
    rig.sql
        .exec("CREATE UNIQUE CLUSTERED INDEX e_clustered ON dbo.gross (b, a)");
    rig.sql
        .enable_capture("dbo.keyless", "@supports_net_changes = 0");
    let keyless = rig.config().table("dbo.keyless").with("mode", "all");
    rig.run_once(&keyless);
    alter(&rig, &["ALTER TABLE dbo.keyless ADD added int NULL"]);
    let config = keyless.table("dbo.gross").with("mode", "all");
    let config = config
        .table("dbo.net")
        .with("exclude_columns", vec!["secret"]);

    let checked = rig.exec(&config, &["check"]).expect_code(1);
    let applied = apply(&rig, &config, 0);
    rig.run_once(&config);

    expect_line(&checked, &["N'net'", "@index_name = N'd_code'"]);
    checked.expect_log(&["2 errors"]);
    expect_line(&checked, &["dbo.keyless", "cannot be compacted"]);
    assert_eq!(checked.stdout.matches("cannot be compacted").count(), 1);
    expect_line(&applied, &["N'dbo_keyless_v2'", "@role_name = NULL;"]);
    assert_eq!(rig.messages("dbo.net")[0].key, json!({ "code": 3 }));
    assert_eq!(rig.messages("dbo.gross")[0].key, json!({ "b": 2, "a": 1 }));

    rig.sql.disable_capture("dbo.keyless");
    let again = rig.exec(&config, &["enable"]).expect_code(0);
    expect_line(&again, &["N'dbo_keyless'", "@role_name = NULL;"]);

    let withholding = "@supports_net_changes = 0, @captured_column_list = N'a, b'";
    rig.sql.enable_capture("dbo.keyless", withholding);
    let net = rig.exec(
        &rig.config().table("dbo.keyless").set("name", "new"),
        &["enable"],
    );
    expect_line(&net, &["@index_name = N'a_wide'", "N'[a], [b]';"]);
}

#[test]
fn a_renamed_table_is_checked_and_enabled_under_its_old_name() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    let changes = [
        "EXEC sp_rename 'dbo.t', 'b'",
        "ALTER TABLE dbo.b ADD added int NULL",
    ];
    alter(&rig, &changes);

    let checked = rig.exec(&config, &["check"]).expect_code(0);
    let applied = apply(&rig, &config, 0);

    expect_line(&checked, &["warning", "dbo.t:", "renamed to dbo.b"]);
    assert_eq!(checked.stdout.matches("renamed to").count(), 1);
    applied.expect_log(&["WARN", "dbo.t:", "renamed to dbo.b"]);
    expect_line(&applied, &["sp_cdc_enable_table", "@source_name = N'b'"]);
}

mod standin {
    use rowtide_rig::{APPLICATION, Rig};

    use super::{T, expect_line};
    use crate::support::create;

    #[test]
    fn enable_waits_until_capture_has_reached_a_new_column() {
        let rig = Rig::start();
        let config = create(&rig, &[T]);
        rig.sql.stop_capture();
        let newest = "(SELECT MAX(tran_end_time) FROM cdc.lsn_time_mapping)";
        let has_ticked = format!("SELECT COUNT(*) WHERE GETDATE() > {newest}");
        rowtide_rig::wait::wait_until("the clock", || rig.sql.value(&has_ticked) == 1);
        rig.sql.exec("ALTER TABLE dbo.t ADD added int NULL");
        let reads = || rig.standin().reads("cdc.ddl_history", Some(APPLICATION));

        let mut enable = rig.spawn(&config, &["enable"]);
        enable.wait_until("a few looks at the history", || reads().statements >= 4);
        rig.sql.start_capture();

        expect_line(&enable.finish().expect_code(0), &["N'dbo_t_v2'"]);
    }
}
