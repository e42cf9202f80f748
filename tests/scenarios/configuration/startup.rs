//! Configuration, and the one clear message for each way of getting it wrong.

use rowtide_rig::{ClosedPort, Config, Finished, Rig};

use crate::support::{COLUMNS, T, assert_inserted_once, create, insert};

/// Asserts the exit code, and that exactly one line of stderr holds all of `words`.
#[track_caller]
fn assert_refused(rig: &Rig, config: &Config, code: i32, words: &[&str]) -> Finished {
    let refused = rig.exec(config, &["run"]).expect_code(code);
    assert_eq!(
        refused.log_lines(words).len(),
        1,
        "expected one line with {words:?}\n{refused}"
    );
    assert_eq!(refused.stdout, "");
    assert_eq!(refused.log_lines(&[&rig.server.login.password]), [""; 0]);
    refused
}

#[test]
fn the_environment_alone_can_configure_a_run() {
    let rig = Rig::start();
    let environment = create(&rig, &[T]).to_environment();
    let run_once = || {
        rig.sql.wait_for_capture();
        rig.spawn_command(
            rig.command()
                .args(["run", "--once"])
                .envs(environment.clone()),
        )
        .finish()
        .expect_code(0);
    };

    run_once();
    insert(&rig, T, 1..=3);
    run_once();

    assert_inserted_once(&rig, T, 1..=3);
}

#[test]
fn the_environment_overrides_the_file_and_no_log_level_shows_the_password() {
    let rig = Rig::start();
    let password = &rig.server.login.password;
    let file = rig.file(
        create(&rig, &[T])
            .set("source.password", "overridden")
            .to_string(),
    );
    let mut command = rig.command();
    command
        .args(["run", "--once", "--config"])
        .arg(file)
        .env("ROWTIDE_SOURCE__PASSWORD", password)
        .env("RUST_LOG", "trace");

    let log = rig.spawn_command(&mut command).finish().expect_code(0);

    assert!(rig.checkpoint(T).lsn().is_some());
    assert_eq!(log.log_lines(&[password]), [""; 0]);
}

#[test]
fn the_password_can_come_from_a_file() {
    let rig = Rig::start();
    let file = rig.file(format!("{}\n", rig.server.login.password));
    let config = create(&rig, &[T])
        .unset("source.password")
        .set("source.password_file", file.to_str().unwrap());

    rig.run_once(&config);

    assert!(rig.checkpoint(T).lsn().is_some());
}

#[test]
fn an_unknown_key_is_named_with_its_line() {
    let rig = Rig::start();
    let config = rig
        .config()
        .stream(T)
        .set("source.pasword", "misspelt-secret");
    let line = 1 + config
        .to_string()
        .lines()
        .position(|line| line.starts_with("pasword"))
        .unwrap();

    let refused = assert_refused(&rig, &config, 2, &["pasword", &format!("line {line}")]);

    assert_eq!(refused.log_lines(&["misspelt-secret"]), [""; 0]);
}

#[test]
fn an_unknown_mode_is_refused_with_the_choices() {
    let rig = Rig::start();
    assert_refused(
        &rig,
        &rig.config().stream(T).with("mode", "nett"),
        2,
        &["nett", "net-with-mask"],
    );
}

#[test]
fn a_missing_file_or_an_unknown_flag_is_wrong_usage() {
    let rig = Rig::start();
    for (arguments, named) in [
        (&["run", "--config", "absent.toml"][..], "absent.toml"),
        (&["run", "--twice"], "--twice"),
    ] {
        rig.spawn_command(rig.command().args(arguments))
            .finish()
            .expect_code(2)
            .expect_log(&[named]);
    }
}

#[test]
fn a_wrong_password_is_reported_once_and_not_shown() {
    let rig = Rig::start();
    let config = create(&rig, &[T]).set("source.password", "Not-the-passw0rd");

    let refused = assert_refused(&rig, &config, 1, &["Login failed"]);

    assert_eq!(refused.log_lines(&["Not-the-passw0rd"]), [""; 0]);
}

#[test]
fn a_wrong_host_is_named() {
    let (rig, closed) = (Rig::start(), ClosedPort::reserve());
    let address = closed.address();
    let config = rig
        .config()
        .stream(T)
        .set("source.host", address.ip().to_string())
        .set("source.port", i64::from(address.port()));
    assert_refused(&rig, &config, 1, &[&address.to_string()]);
}

#[test]
fn an_unreachable_broker_is_named() {
    let (rig, closed) = (Rig::start(), ClosedPort::reserve());
    let address = closed.address().to_string();
    assert_refused(
        &rig,
        &create(&rig, &[T]).set("kafka.brokers", &*address),
        1,
        &[&address],
    );
}

#[test]
fn an_unreachable_registry_is_named() {
    let (rig, closed) = (Rig::start(), ClosedPort::reserve());
    let address = closed.address().to_string();
    assert_refused(
        &rig,
        &create(&rig, &[T]).set("kafka.schema_registry", format!("http://{address}")),
        1,
        &[&address],
    );
}

#[test]
fn a_missing_table_is_named() {
    let rig = Rig::start();
    create(&rig, &[T]);
    assert_refused(&rig, &rig.config().stream("dbo.absent"), 1, &["dbo.absent"]);
}

#[test]
fn a_table_without_cdc_is_named_with_the_fix() {
    let rig = Rig::start();
    create(&rig, &[T]);
    rig.sql.exec(format!("CREATE TABLE dbo.plain ({COLUMNS})"));
    assert_refused(
        &rig,
        &rig.config().stream("dbo.plain"),
        1,
        &["dbo.plain", "sp_cdc_enable_table"],
    );
}

#[test]
fn a_database_without_cdc_is_named_with_the_fix() {
    let rig = Rig::start();
    rig.sql.exec(format!("CREATE TABLE {T} ({COLUMNS})"));
    assert_refused(&rig, &rig.config().stream(T), 1, &["sp_cdc_enable_db"]);
}

#[test]
fn net_mode_on_an_instance_without_net_support_is_refused_with_the_fix() {
    let rig = Rig::start();
    rig.sql.exec(format!("CREATE TABLE {T} ({COLUMNS})"));
    rig.sql.enable_capture(T, "@supports_net_changes = 0");
    rig.sql.wait_for_capture();
    assert_refused(
        &rig,
        &rig.config().stream(T),
        1,
        &[T, "supports_net_changes"],
    );
}

mod standin {
    use super::*;

    #[test]
    fn encryption_is_the_default_so_a_server_without_it_gets_no_login() {
        let rig = Rig::start();
        let config = create(&rig, &[T]).unset("source.encrypt");

        assert_refused(&rig, &config, 1, &["encrypt"]);

        let mut statements = rig.standin().statements().into_iter();
        assert!(statements.all(|statement| statement.application != rowtide_rig::APPLICATION));
    }
}
