//! The command line, the configuration and connecting.

use rowtide_rig::ClosedPort;
use rowtide_rig::standin::{Access, Certificate};
use rowtide_rig::tls::{Authority, OTHER_NAME};

use super::site::{Site, entry, keys};
use crate::support::T;

on_both!(
    a_wrong_password_or_address_fails_at_once_and_shows_no_secret,
    check_judges_each_target_without_the_source_and_writes_nothing,
);

fn check_judges_each_target_without_the_source_and_writes_nothing(site: &Site) {
    site.source();
    site.exec("CREATE SCHEMA dw");
    site.exec("CREATE TABLE dw.dated (id int, v date)");
    let sound = [
        entry(T, "dw.new", "mirror"),
        entry("dbo.u", "dw.u", "mirror"),
    ];
    let check = |loader| site.rig.exec(&loader, &["check"]);

    let passed = check(site.loader(sound)).expect_code(0);
    let failed = check(site.loader([entry(T, "dw.dated", "mirror")])).expect_code(1);
    let incomplete = check(site.loader([])).expect_code(2);

    for (run, line) in [
        (&passed, "ok       dw.new: mirror of dbo.t"),
        (&passed, "warning  dw.u: connector"),
        (&failed, "error    dw.dated: column v is date"),
        (&incomplete, "error    config: no warehouse table"),
    ] {
        assert!(run.stdout.contains(line), "{line}\n{run}");
    }
    assert!(!site.accepts("SELECT * FROM dw.rowtide_loads"));
}

fn a_wrong_password_or_address_fails_at_once_and_shows_no_secret(site: &Site) {
    let loader = site
        .loader_of_t(&["mirror"])
        .set("warehouse.password", "s3cret");
    let (scheme, port) = (site.either("postgres", "sqlserver"), ClosedPort::reserve());
    let nowhere = format!("{scheme}://u:s3cret@{}/d", port.address());

    for (loader, key) in [
        (loader.clone(), "warehouse.password"),
        (loader.set("warehouse.url", nowhere), "warehouse.url"),
    ] {
        let run = site.try_load(&loader).expect_code(1);
        run.expect_log(&[key]);
        assert!(
            !run.stderr.contains("s3cret") && !run.stderr.contains("source."),
            "{run}"
        );
    }
}

#[test]
fn mistakes_in_the_configuration_are_named() {
    let site = Site::sqlserver();
    let one = || entry(T, "dw.a", "mirror");
    let mut by_operation = one();
    by_operation.insert("topic".into(), "t.{op}".into());
    let dimension = |text| site.loader([keys(entry(T, "dw.a", "dimension"), text)]);
    for (loader, words) in [
        (site.loader([]), "[[warehouse.tables]]"),
        (
            site.loader([one()]).unset("warehouse.url"),
            "ROWTIDE_WAREHOUSE__URL",
        ),
        (
            site.loader([one(), entry("dbo.u", "[DW].a", "staging")]),
            "the target [DW].a",
        ),
        (
            site.loader([entry(T, "dw.a", "scd2")]),
            "dimension, mirror, staging",
        ),
        (
            site.loader([entry("dbo.*", "dw.a", "mirror")]),
            "is a pattern",
        ),
        (
            site.loader([entry(T, "", "mirror")]),
            "ROWTIDE_WAREHOUSE__TABLES__0__TARGET",
        ),
        (site.loader([by_operation]), "{op}"),
        (
            site.loader([entry(T, "dw.{name}", "mirror")]),
            "no placeholders but",
        ),
        (dimension("active_values = ['Y']"), "two different values"),
        (
            dimension("columns = { a = 'x', b = 'X' }"),
            "two sources for column",
        ),
    ] {
        site.try_load(&loader).expect_code(2).expect_log(&[words]);
    }
}

#[test]
fn the_table_flag_chooses_entries_and_the_environment_can_give_every_key() {
    let site = Site::sqlserver();
    site.source();
    let variables = site.loader_of_t(&["mirror", "staging"]).to_environment();
    let load = |table| {
        let mut command = site.rig.command();
        command
            .args(["load", "--once", "--table", table])
            .envs(variables.clone());
        site.rig.spawn_command(&mut command).finish()
    };

    load("dbo.nothing")
        .expect_code(2)
        .expect_log(&["--table dbo.nothing"]);
    load("dw.mirror").expect_code(0);
    assert!(site.accepts("SELECT * FROM dw.mirror") && !site.accepts("SELECT * FROM dw.staging"));
    load(T).expect_code(0);
    assert!(site.accepts("SELECT * FROM dw.staging"));
}

#[test]
fn offsets_of_a_newer_format_are_refused() {
    let site = Site::sqlserver();
    site.source();
    let loader = site.loader_of_t(&["mirror"]);
    site.load(&loader);
    site.exec("UPDATE dw.rowtide_loads SET progress = N'{\"format\":999}'");

    site.try_load(&loader)
        .expect_code(1)
        .expect_log(&["dw.mirror", "999"]);
}

/// The server has a certificate from `authority`, for another name than its own.
fn assert_verified(site: &Site, authority: &Authority) {
    site.source();
    let loader = site.loader_of_t(&["mirror"]).unset("warehouse.encrypt");
    let ca_file = site.rig.file(authority.pem()).display().to_string();
    let trusting = loader.clone().set("warehouse.ca_file", ca_file);
    for (loader, words) in [
        (&loader, ["verify failed", "warehouse.ca_file"]),
        (&trusting, ["mismatch", "warehouse.certificate_name"]),
    ] {
        site.try_load(loader).expect_code(1).expect_log(&words);
    }
    site.load(&trusting.set("warehouse.certificate_name", OTHER_NAME));
    site.load(&loader.set("warehouse.trust_server_certificate", true));
}

#[test]
#[ignore = "needs PostgreSQL: run `cargo xtask test`"]
fn postgres_connections_are_encrypted_and_verified_by_default() {
    let ((site, mut server), authority) = (Site::with_own_postgres(), Authority::create());
    let loader = site.loader_of_t(&["mirror"]).unset("warehouse.encrypt");
    site.try_load(&loader)
        .expect_code(1)
        .expect_log(&["does not support TLS"]);

    server.restart_with_tls(&authority.issue(OTHER_NAME));

    assert_verified(&site, &authority);
    let with = |query: &str| {
        (loader.clone()).set(
            "warehouse.url",
            format!("{}?{query}", site.database().url()),
        )
    };
    site.load(&with("sslmode=require&channel_binding=require"));
    site.load(&with("sslmode=disable"));
    let ca_file = site.rig.file(authority.pem()).display().to_string();
    for (query, words) in [
        ("sslmode=verify-full".to_owned(), "verify failed"),
        (format!("sslmode=require&sslrootcert={ca_file}"), "mismatch"),
    ] {
        site.try_load(&with(&query))
            .expect_code(1)
            .expect_log(&[words]);
    }
    let contradiction = with("sslmode=require").set("warehouse.encrypt", false);
    site.try_load(&contradiction)
        .expect_code(2)
        .expect_log(&["cannot be combined"]);
}

#[test]
fn standin_connections_are_encrypted_and_verified_by_default() {
    let (site, authority) = (Site::sqlserver(), Authority::create());
    let identity = authority.issue(OTHER_NAME);
    site.standin().set_access(Access {
        certificate: Some(Certificate::from_pem(&identity.certificate, &identity.key).unwrap()),
        ..Access::default()
    });

    assert_verified(&site, &authority);
}
