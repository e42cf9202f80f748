//! Entra logins to SQL Server.

use std::time::Duration;

use rowtide_rig::issuer::{CLIENT_ID, IDENTITY_HEADER, Issuer};
use rowtide_rig::standin::Access;
use rowtide_rig::tls::{Authority, LOOPBACK};
use rowtide_rig::{APPLICATION, Config, Finished, Rig};

use super::secrets::assert_hidden;
use super::{
    HOUR, assert_no_login_arrived, assert_refused, service_principal, traced, trusting,
    with_certificate,
};
use crate::support::{T, assert_inserted_once, create, insert};

const BRIEF: Duration = Duration::from_secs(3);

/// A server that takes the issuer's tokens for `login`, and a service principal's config.
fn start_for(login: &str, lifetime: Duration) -> (Rig, Issuer, Config) {
    let (rig, authority) = (Rig::start(), Authority::create());
    let issuer = Issuer::start(lifetime, None);
    rig.standin().set_access(Access {
        tokens: Some(issuer.judge(login)),
        ..with_certificate(&authority, LOOPBACK)
    });
    let config = trusting(&rig, create(&rig, &[T]), &authority);
    let config = service_principal(config, &issuer);
    (rig, issuer, config)
}

fn start(lifetime: Duration) -> (Rig, Issuer, Config) {
    start_for("sa", lifetime)
}

/// The config and the variable that stands in for it both name the rig's issuer.
fn run_as_managed_identity(
    rig: &Rig,
    issuer: &Issuer,
    config: Config,
    header: Option<&str>,
) -> Finished {
    let config = config
        .unset("source.entra.client_secret")
        .set("source.auth", "managed-identity")
        .set("source.entra.identity_url", issuer.identity_url());
    let mut command = rig.command();
    command
        .args(["run", "--once", "--config"])
        .arg(rig.file(config.to_string()))
        .env("RUST_LOG", super::EVERYTHING)
        .env("IDENTITY_ENDPOINT", issuer.identity_url())
        .env("IDENTITY_HEADER", header.unwrap_or_default());
    rig.sql.wait_for_capture();
    let finished = rig.spawn_command(&mut command).finish();
    assert_hidden(&finished, &issuer.tokens());
    assert_hidden(&finished, &[IDENTITY_HEADER.into()]);
    finished
}

#[test]
fn all_connections_of_a_service_principal_share_one_token() {
    let (rig, issuer, config) = start(HOUR);
    let mut connector = rig.run(&config);
    connector.wait_started(T);

    rig.standin().kill_connections();
    rig.sql.reconnect();
    insert(&rig, T, 1..=3);
    connector.wait_caught_up(T);

    connector.stop();
    assert_inserted_once(&rig, T, 1..=3);
    assert!(rig.standin().arrivals(APPLICATION).len() > 1);
    assert_eq!(issuer.tokens().len(), 1);
}

#[test]
fn a_stream_outlives_its_tokens_and_an_outage_of_the_issuer() {
    let (rig, issuer, config) = start(BRIEF);
    let mut connector = rig.run(&config);
    connector.wait_started(T);
    connector.wait_until("a third token", || issuer.tokens().len() >= 3);

    issuer.set_down(true);
    connector.wait_until("every token to expire", || {
        issuer.turned_away() > 0 && !issuer.tokens().iter().any(|t| issuer.is_valid(t))
    });
    insert(&rig, T, 1..=3);
    issuer.set_down(false);
    connector.wait_caught_up(T);

    connector.stop().expect_log(&["cannot get a token", "503"]);
    assert_inserted_once(&rig, T, 1..=3);
}

#[test]
fn a_revoked_token_is_replaced() {
    let (rig, issuer, config) = start(HOUR);
    let mut connector = rig.run(&config);
    connector.wait_started(T);

    issuer.revoke_all();
    rig.standin().kill_connections();
    rig.sql.reconnect();
    insert(&rig, T, 1..=3);
    connector.wait_caught_up(T);

    connector.stop();
    assert_inserted_once(&rig, T, 1..=3);
}

#[test]
fn a_wrong_client_secret_is_named_and_not_shown() {
    let (rig, _issuer, config) = start(HOUR);
    let config = config.set("source.entra.client_secret", "Not-the-s3cret");

    let refused = traced(&rig, &config, &["run"]).finish().expect_code(1);

    refused.expect_log(&["Invalid client secret", "[source.entra]"]);
    assert_hidden(&refused, &["Not-the-s3cret".into()]);
    assert_no_login_arrived(&rig);
}

#[test]
fn an_identity_without_a_user_is_told_the_fix() {
    let (rig, _issuer, config) = start_for("nobody", HOUR);
    assert_refused(&rig, &config, &["Login failed", "FROM EXTERNAL PROVIDER"]);
}

#[test]
fn a_managed_identity_streams_on_a_virtual_machine_and_in_app_service() {
    let (rig, issuer, config) = start(HOUR);
    let system_assigned = config.clone().unset("source.entra.client_id");

    run_as_managed_identity(&rig, &issuer, system_assigned, None).expect_code(0);
    insert(&rig, T, 1..=3);
    run_as_managed_identity(&rig, &issuer, config, Some(IDENTITY_HEADER)).expect_code(0);

    assert_inserted_once(&rig, T, 1..=3);
}

#[test]
fn an_unknown_managed_identity_is_named() {
    let (rig, issuer, config) = start(HOUR);
    let config = config.set("source.entra.client_id", format!("not-{CLIENT_ID}"));

    let refused = run_as_managed_identity(&rig, &issuer, config, None).expect_code(1);

    refused.expect_log(&["Identity not found", "[source.entra]"]);
}
