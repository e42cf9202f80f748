//! `enable` does not make the application's writes fail by `max text repl size`.
//!
//! That limit belongs to the whole server, which other scenarios change if it is a real one.

mod standin {
    use rowtide_rig::standin::{Action, Release};
    use rowtide_rig::{Config, Rig};

    use crate::support::{COLUMNS, OTHER, T, assert_mentions, begin, command};

    const LARGE_WRITE: &str = "INSERT INTO dbo.t (id, body) \
        SELECT COUNT(*), REPLICATE(CAST('x' AS varchar(max)), 70000) FROM dbo.t";
    const LIFT: &str = "EXEC sp_configure N'max text repl size', -1; RECONFIGURE;";

    fn uncaptured(rig: &Rig) -> Config {
        rig.sql
            .exec("CREATE TABLE dbo.t (id int PRIMARY KEY, body varchar(max))");
        rig.sql.exec(format!("CREATE TABLE {OTHER} ({COLUMNS})"));
        rig.config().table(OTHER).table(T)
    }

    fn instances(rig: &Rig, table: &str) -> serde_json::Value {
        rig.sql.value(format!(
            "SELECT COUNT(*) FROM cdc.change_tables WHERE source_object_id = OBJECT_ID(N'{table}')"
        ))
    }

    #[test]
    fn a_table_is_not_captured_until_the_limit_is_lifted() {
        let rig = Rig::start();
        let config = uncaptured(&rig);

        let preview = rig.exec(&config, &["enable"]);
        let checked = rig.exec(&config, &["check"]).expect_code(1).stdout;
        let applied = rig.exec(&config, &["enable", "--apply"]);

        rig.sql.exec(LARGE_WRITE);
        assert_eq!([instances(&rig, T), instances(&rig, OTHER)], [0, 1]);
        assert_eq!(applied.stdout, preview.expect_code(1).stdout);
        let applied = applied.expect_code(1);
        applied.expect_log(&[T, "65536 bytes", "body", "exclude_columns", LIFT]);
        assert_mentions(&checked, &["65536 bytes", LIFT]);
        assert_eq!(checked.matches("65536 bytes").count(), 1);
        assert_eq!(checked.matches("sp_cdc_enable_table").count(), 1);

        rig.sql.exec(LIFT);
        command(&rig, &config, "enable --apply");
        rig.sql.exec(LARGE_WRITE);
        assert_eq!(instances(&rig, T), 1);
    }

    #[test]
    fn an_excluded_column_is_left_out_of_the_instance() {
        let rig = Rig::start();
        let config = uncaptured(&rig).with("exclude_columns", vec!["body"]);

        let checked = rig.exec(&config, &["check"]).stdout;
        command(&rig, &config, "enable --apply");

        rig.sql.exec(LARGE_WRITE);
        assert_eq!(instances(&rig, T), 1);
        assert!(!checked.contains("65536"), "{checked}");
    }

    #[test]
    fn the_limit_can_be_accepted() {
        let rig = Rig::start();
        let config = uncaptured(&rig);

        command(&rig, &config, "enable --apply --accept-write-limit");

        assert_eq!(
            rig.sql.try_exec(LARGE_WRITE).unwrap_err().code(),
            Some(7139)
        );
        assert_mentions(rig.exec(&config, &["check"]).stdout, &["65536 bytes", LIFT]);
    }

    #[test]
    fn a_second_instance_does_not_limit_a_new_column() {
        let rig = Rig::start();
        let config = begin(&rig, &[T]);
        rig.sql.exec("ALTER TABLE dbo.t ADD body varchar(max)");
        rig.sql.wait_for_capture();

        let applied = rig.exec(&config, &["enable", "--apply"]);

        rig.sql.exec(LARGE_WRITE);
        assert_eq!(instances(&rig, T), 1);
        applied.expect_code(1).expect_log(&[T, "body", LIFT]);
    }

    #[test]
    fn a_column_that_is_limited_already_does_not_hold_a_second_instance_back() {
        let rig = Rig::start();
        rig.sql
            .create_captured(T, "id int PRIMARY KEY, body varchar(max)");
        rig.sql.exec("ALTER TABLE dbo.t ADD n int");
        rig.sql.wait_for_capture();

        command(&rig, &rig.config().table(T), "enable --apply");

        assert_eq!(instances(&rig, T), 2);
    }

    #[test]
    fn a_script_for_tables_that_the_login_cannot_see_looks_for_itself() {
        let rig = Rig::start();
        let config = uncaptured(&rig).login(&rig.server.create_login("reader"));
        let script = command(&rig, &config, "enable");

        let refused = rig.sql.try_exec(&script);

        rig.sql.exec(LARGE_WRITE);
        assert_eq!([instances(&rig, T), instances(&rig, OTHER)], [0, 1]);
        assert_mentions(refused.unwrap_err(), &["[dbo].[t]", "max text repl size"]);

        rig.sql.exec(LIFT);
        let capture = script.lines().filter(|line| line.contains("enable_table"));
        capture.for_each(|statement| rig.sql.exec(statement));
        assert_eq!(instances(&rig, T), 1);
    }

    #[test]
    fn a_limit_that_cannot_be_read_is_not_taken_for_none() {
        let rig = Rig::start();
        let config = uncaptured(&rig);
        // The first read is the login's own, and the second decides what to capture.
        for _ in 0..2 {
            rig.fail_read("sys.configurations", None, Action::Error(229));
        }
        let denied = rig.exec(&config, &["enable", "--apply"]);
        rig.standin().set_release(Release::AzureSqlDatabase);
        let on_azure = rig.exec(&config, &["enable", "--apply"]);

        assert_eq!(instances(&rig, T), 0);
        denied.expect_log(&[T, "--admin-user"]);
        assert!(!(on_azure.expect_log(&[T, "--accept-write-limit"])).contains("sp_configure"));
    }
}
