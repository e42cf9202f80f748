//! TLS to SQL Server.

use rowtide_rig::standin::{Access, Encryption};
use rowtide_rig::tls::{Authority, LOOPBACK, OTHER_NAME};
use rowtide_rig::{APPLICATION, Config, Rig};

use super::secrets::assert_hidden;
use super::{
    assert_no_login_arrived, assert_refused, assert_streams, file, run_once_with, traced, trusting,
    with_certificate,
};
use crate::support::{T, assert_inserted_once, create, insert};

/// A server with a certificate for `name`, and a config that trusts its CA.
fn start(name: &str, strict_only: bool) -> (Rig, Config) {
    let (rig, authority) = (Rig::start(), Authority::create());
    rig.standin().set_access(Access {
        strict_only,
        ..with_certificate(&authority, name)
    });
    let config = trusting(&rig, create(&rig, &[T]), &authority);
    (rig, config)
}

#[track_caller]
fn assert_all_were(rig: &Rig, encryption: Encryption) {
    let arrivals = rig.standin().arrivals(APPLICATION);
    let all = arrivals.iter().all(|a| a.encryption == encryption);
    assert!(all && !arrivals.is_empty(), "{arrivals:?}");
}

#[test]
fn a_range_of_many_packets_streams_over_verified_tls() {
    let (rig, config) = start(LOOPBACK, false);

    rig.run_once(&config);
    insert(&rig, T, 1..=1000);
    rig.run_once(&config);

    assert_inserted_once(&rig, T, 1..=1000);
    assert_all_were(&rig, Encryption::Negotiated);
}

#[test]
fn strict_mode_reaches_a_server_that_takes_nothing_else() {
    let (rig, config) = start(LOOPBACK, true);
    assert_refused(&rig, &config, &["source.strict_tls"]);

    assert_streams(&rig, &config.set("source.strict_tls", true));

    assert_all_were(&rig, Encryption::Strict);
}

#[test]
fn strict_mode_never_falls_back() {
    let (rig, config) = start(LOOPBACK, false);
    rig.standin().set_access(Access::default());

    assert_refused(
        &rig,
        &config.set("source.strict_tls", true),
        &["source.strict_tls"],
    );

    assert_no_login_arrived(&rig);
}

#[test]
fn a_wrong_ca_or_none_is_refused_before_the_password_is_sent() {
    let (rig, config) = start(LOOPBACK, false);
    let wrong = trusting(&rig, config.clone(), &Authority::create());

    for config in [wrong, config.unset("source.ca_file")] {
        for strict in [false, true] {
            let config = config.clone().set("source.strict_tls", strict);
            assert_refused(&rig, &config, &["verify failed", "source.ca_file"]);
        }
    }

    assert_no_login_arrived(&rig);
}

#[test]
fn a_wrong_host_name_is_refused_until_the_config_expects_it() {
    let (rig, config) = start(OTHER_NAME, false);

    assert_refused(&rig, &config, &["mismatch", "source.certificate_name"]);
    assert_no_login_arrived(&rig);

    assert_streams(&rig, &config.set("source.certificate_name", OTHER_NAME));
}

#[test]
fn a_ca_that_the_system_trusts_needs_no_setting() {
    let (rig, authority) = (Rig::start(), Authority::create());
    rig.standin()
        .set_access(with_certificate(&authority, LOOPBACK));
    let config = create(&rig, &[T]).unset("source.encrypt");

    run_once_with(
        &rig,
        &config,
        "SSL_CERT_FILE",
        &file(&rig, &authority.pem()),
    );

    assert_all_were(&rig, Encryption::Negotiated);
}

#[test]
fn trusting_any_certificate_still_encrypts() {
    let (rig, config) = start(OTHER_NAME, false);
    let config = config
        .unset("source.ca_file")
        .set("source.trust_server_certificate", true);

    assert_streams(&rig, &config);

    assert_all_were(&rig, Encryption::Negotiated);
}

#[test]
fn a_wrong_password_over_tls_is_named_and_not_shown() {
    let (rig, config) = start(LOOPBACK, false);
    let config = config.set("source.password", "Not-the-passw0rd");

    let refused = traced(&rig, &config, &["run"]).finish().expect_code(1);

    refused.expect_log(&["Login failed", "source.password"]);
    assert_hidden(&refused, &["Not-the-passw0rd".into()]);
}
