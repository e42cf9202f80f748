//! Row-level security and masks, which change what a login reads and raise no error.

use rowtide_rig::{Config, Rig};
use serde_json::json;

use crate::support::{
    News, T, TRACKING, assert_exact, assert_mentions, capture, command, filled, ids,
};

fn as_reader(rig: &Rig, config: Config) -> Config {
    let login = rig.server.create_login("reader");
    rig.sql
        .exec("GRANT SELECT TO reader; GRANT VIEW CHANGE TRACKING ON dbo.t TO reader");
    config.login(&login)
}

fn hide_ids_above_two(rig: &Rig) {
    rig.sql.exec(
        "CREATE FUNCTION dbo.f(@id int) RETURNS TABLE WITH SCHEMABINDING \
         AS RETURN SELECT 1 AS x WHERE @id <= 2 OR USER_NAME() = N'dbo'",
    );
    rig.sql.exec(
        "CREATE SECURITY POLICY dbo.p ADD FILTER PREDICATE dbo.f(id) ON dbo.t WITH (STATE = ON)",
    );
}

in_modes!(hidden_rows_are_deleted_only_when_that_is_allowed: net, change_tracking);
fn hidden_rows_are_deleted_only_when_that_is_allowed(mode: &str) {
    let rig = Rig::start();
    let owner = filled(&rig, mode, 1..=6);
    let config = as_reader(&rig, owner.clone());
    rig.run_once(&config);
    let mut news = News::from_now(&rig, T);
    hide_ids_above_two(&rig);

    // The owner can see the policy, and the reader only that rows are missing.
    let refused = rig.exec(&owner, &["check"]).expect_code(1);
    assert_mentions(refused.stdout, &["security policy p", "allow_hidden_rows"]);
    let refused = rig.exec(&config, &["verify"]).expect_code(1);
    assert_mentions(refused.stdout, &["sees 2 rows", "counts 6"]);
    command(&rig, &config, "resync dbo.t");
    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "sees 2 rows", "allow_hidden_rows"]);
    assert_eq!(ids(&news.take(), "d"), [0; 0]);

    rig.run_once(&config.with("allow_hidden_rows", true));
    assert_eq!(ids(&news.take(), "d"), [3, 4, 5, 6]);
}

#[test]
fn a_tracked_change_to_a_hidden_row_stops_the_table() {
    for isolation in ["ON", "OFF"] {
        let rig = Rig::start();
        rig.sql
            .set_database(&format!("ALLOW_SNAPSHOT_ISOLATION {isolation}"));
        let config = as_reader(&rig, filled(&rig, TRACKING, 1..=3));
        rig.run_once(&config);
        hide_ids_above_two(&rig);
        rig.sql.exec("UPDATE dbo.t SET v = 'hidden' WHERE id = 3");

        let stopped = rig.try_run_once(&config).expect_code(1);

        stopped.expect_log(&[T, "cannot see", "allow_hidden_rows"]);
    }
}

in_modes!(masked_values_are_published_only_by_name: net, change_tracking);
fn masked_values_are_published_only_by_name(mode: &str) {
    let rig = Rig::start();
    rig.sql.exec(
        "CREATE TABLE dbo.t (id int PRIMARY KEY, v varchar(9) MASKED WITH (FUNCTION = 'default()')); \
         INSERT INTO dbo.t VALUES (1, 'secret'), (2, 'secret')",
    );
    capture(&rig, T, mode);
    let config = as_reader(&rig, rig.config().table(T).with("mode", mode));
    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "column v", "UNMASK", "inexact_columns"]);

    let config = config.with("inexact_columns", vec!["v", "id"]);
    rig.run_once(&config);
    assert_eq!(rig.messages(T)[0].after()["v"], json!("xxxx"));

    rig.sql
        .exec("ALTER TABLE dbo.t ALTER COLUMN id ADD MASKED WITH (FUNCTION = 'default()')");
    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "key column id", "UNMASK"]);

    rig.sql.exec("GRANT UNMASK TO reader");
    let mut connector = rig.run(&config.with("inexact_columns", Vec::<&str>::new()));
    connector.wait_for_log(&[T, "the load has read all"]);
    connector.wait_caught_up(T);
    assert_exact(&rig, T);

    rig.sql
        .exec("REVOKE UNMASK FROM reader; UPDATE dbo.t SET v = 'new'");
    connector.finish().expect_code(1).expect_log(&[T, "UNMASK"]);
    assert!(rig.messages(T).iter().all(|message| message.op() == "r"));
}
