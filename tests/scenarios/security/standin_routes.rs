//! Redirects, read-only intent and named instances.

use rowtide_rig::sql::{Login, Sql};
use rowtide_rig::standin::{Access, Options, Redirect, Standin};
use rowtide_rig::tls::{Authority, LOOPBACK, OTHER_NAME};
use rowtide_rig::{APPLICATION, Browser, ClosedPort, Config, Rig};

use super::{assert_no_login_arrived, assert_refused, assert_streams, trusting, with_certificate};
use crate::support::{COLUMNS, T, assert_inserted_once, create, insert};

fn to(port: u16) -> Redirect {
    Redirect {
        server: LOOPBACK.into(),
        port,
        only_if_read_only: false,
    }
}

/// A server with the rig's login and database, but none of its tables.
fn gateway(rig: &Rig, access: Access, redirect: Redirect) -> Standin {
    let options = Options {
        database: rig.server.login.database.clone(),
        ..Options::default()
    };
    let gateway = Standin::start(options).unwrap();
    gateway.set_access(Access {
        redirect: Some(redirect),
        ..access
    });
    gateway
}

fn through(rig: &Rig, gateway: &Standin) -> Config {
    create(rig, &[T]).set("source.port", i64::from(gateway.port()))
}

#[test]
fn two_redirects_are_followed_over_tls_and_the_login_names_the_instance() {
    let (rig, authority) = (Rig::start(), Authority::create());
    let access = with_certificate(&authority, LOOPBACK);
    rig.standin().set_access(access.clone());
    let server = format!("{LOOPBACK}\\node7");
    let last = Redirect {
        server: server.clone(),
        ..to(rig.standin().port())
    };
    let second = gateway(&rig, access.clone(), last);
    let first = gateway(&rig, access, to(second.port()));

    assert_streams(&rig, &trusting(&rig, through(&rig, &first), &authority));

    assert_eq!(rig.standin().arrivals(APPLICATION)[0].server, server);
}

#[test]
fn the_target_of_a_redirect_is_verified_too() {
    let (rig, authority) = (Rig::start(), Authority::create());
    let access = with_certificate(&authority, LOOPBACK);
    let gateway = gateway(&rig, access, to(rig.standin().port()));
    let config = trusting(&rig, through(&rig, &gateway), &authority);
    let target = format!("{LOOPBACK}:{}", rig.standin().port());

    assert_refused(&rig, &config, &[&target, "source.encrypt"]);
    rig.standin()
        .set_access(with_certificate(&authority, OTHER_NAME));
    assert_refused(&rig, &config, &[&target, "mismatch", "redirect"]);

    assert_no_login_arrived(&rig);
}

#[test]
fn the_target_of_a_redirect_may_bear_its_own_name_or_the_expected_one() {
    let (rig, authority) = (Rig::start(), Authority::create());
    let access = with_certificate(&authority, OTHER_NAME);
    let gateway = gateway(&rig, access, to(rig.standin().port()));
    let config = trusting(&rig, through(&rig, &gateway), &authority)
        .set("source.certificate_name", OTHER_NAME);

    for name in [LOOPBACK, OTHER_NAME] {
        rig.standin().set_access(with_certificate(&authority, name));
        rig.run_once(&config);
    }
    rig.standin()
        .set_access(with_certificate(&authority, "third.invalid"));
    assert_refused(&rig, &config, &["mismatch", "redirect"]);
}

#[test]
fn a_target_that_cannot_be_reached_is_named() {
    let (rig, closed) = (Rig::start(), ClosedPort::reserve());
    let gateway = gateway(&rig, Access::default(), to(closed.address().port()));
    let target = closed.address().to_string();
    assert_refused(&rig, &through(&rig, &gateway), &[&target, "firewall"]);
}

#[test]
fn a_circle_of_redirects_ends() {
    let rig = Rig::start();
    rig.standin().set_access(Access {
        redirect: Some(to(rig.standin().port())),
        ..Access::default()
    });
    let refused = rig.spawn_capped(&create(&rig, &[T]), &["run"]).finish();
    refused.expect_code(1).expect_log(&["after 3 redirects"]);
}

#[test]
fn read_only_intent_leads_to_the_replica() {
    let rig = Rig::start();
    let routing = Redirect {
        only_if_read_only: true,
        ..to(rig.standin().port())
    };
    let listener = gateway(&rig, Access::default(), routing);
    let config = through(&rig, &listener);
    assert_refused(&rig, &config, &["no such table"]);
    assert_no_login_arrived(&rig);

    assert_streams(&rig, &config.set("source.read_only_intent", true));

    let arrivals = rig.standin().arrivals(APPLICATION);
    assert!(arrivals.iter().all(|arrival| arrival.is_read_only));
}

#[test]
fn a_replica_that_lags_is_not_read() {
    let rig = Rig::start();
    let lagging = Standin::start(Options {
        database: rig.server.login.database.clone(),
        idle_interval: super::HOUR,
        ..Options::default()
    })
    .unwrap();
    let copy = Sql::connect(&Login {
        port: lagging.port(),
        ..rig.server.login.clone()
    });
    copy.create_captured(T, COLUMNS);
    let listener = gateway(&rig, Access::default(), to(rig.standin().port()));
    let route_to = |replica: &Standin| {
        listener.set_access(Access {
            redirect: Some(to(replica.port())),
            ..Access::default()
        });
    };
    let mut connector = rig.run(&through(&rig, &listener).set("source.read_only_intent", true));
    connector.wait_started(T);
    (1..=10).for_each(|id| insert(&rig, T, id..=id));
    connector.wait_caught_up(T);

    route_to(&lagging);
    rig.standin().kill_connections();
    rig.sql.reconnect();
    insert(&rig, T, 11..=12);
    connector.wait_for_log(&["the replica that answered is behind"]);
    route_to(rig.standin());
    lagging.kill_connections();
    connector.wait_caught_up(T);

    connector.stop();
    assert_inserted_once(&rig, T, 1..=12);
}

#[test]
fn a_named_instance_is_found_by_the_browser_unless_a_port_is_given() {
    let rig = Rig::start();
    let browser = Browser::start("HR", rig.standin().port());
    let with_port = create(&rig, &[T]).set("source.browser_port", i64::from(browser.port()));
    let named = |name: &str| {
        let host = format!("{LOOPBACK}\\{name}");
        with_port.clone().set("source.host", host)
    };

    assert_streams(&rig, &named("hr").unset("source.port"));
    let words = ["\\absent", "Browser", "source.port"];
    assert_refused(&rig, &named("absent").unset("source.port"), &words);
    rig.run_once(&named("absent"));
}
