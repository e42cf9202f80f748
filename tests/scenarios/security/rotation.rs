//! A secret's file is read again for each new connection.

use std::collections::BTreeMap;
use std::fs;

use rowtide_rig::issuer::{CLIENT_SECRET, Issuer};
use rowtide_rig::standin::Access;
use rowtide_rig::tls::{Authority, LOOPBACK};
use rowtide_rig::{Rig, basic_authorization};

use super::{HOUR, file, service_principal, trusting, with_certificate};
use crate::support::{T, assert_inserted_once, create, insert};

const NEW: &str = "The-new-passw0rd";

/// Replaces the file in one step, as Kubernetes and Vault's agent do.
pub fn replace(rig: &Rig, path: &str, secret: &str) {
    fs::rename(file(rig, secret), path).unwrap();
}

#[test]
fn the_registrys_password_is_read_again() {
    let rig = Rig::start();
    let path = file(&rig, "old");
    rig.registry.require(&basic_authorization("u", "old"));
    let config = (create(&rig, &[T]).stream("dbo.late*"))
        .set("kafka.registry.user", "u")
        .set("kafka.registry.password_file", &*path);
    let mut connector = rig.run(&config);
    connector.wait_started(T);

    replace(&rig, &path, NEW);
    rig.registry.require(&basic_authorization("u", NEW));
    create(&rig, &["dbo.later"]);

    connector.wait_started("dbo.later");
    connector.stop();
}

#[test]
fn a_password_from_a_pipe_is_read_once_and_kept() {
    let rig = Rig::start();
    let config = (create(&rig, &[T]).unset("source.password"))
        .set("source.password_file", "/dev/stdin")
        .set("http.listen", "127.0.0.1:0");
    let password = &rig.server.login.password;
    let pipe = format!("exec <<'END'\n{password}\nEND\ntrue");

    let mut connector = rig.spawn_from(rig.command_after(&pipe), &config, &["run"]);

    connector.wait_started(T);
    assert_eq!(connector.stop().log_lines(&["password_file"]), [""; 0]);
}

mod standin {
    use super::*;

    fn cut_connections(rig: &Rig) {
        rig.standin().kill_connections();
        rig.sql.reconnect();
    }

    #[test]
    fn the_source_and_the_warehouse_follow_a_changed_password() {
        let rig = Rig::start();
        let login = rig.server.create_login("owner");
        rig.sql.exec("ALTER ROLE db_owner ADD MEMBER [owner]");
        let path = file(&rig, &login.password);
        let (user, host, port, database) = (&login.user, &login.host, login.port, &login.database);
        let url = format!("sqlserver://{user}@{host}:{port}/{database}");
        let entry = BTreeMap::from([("source", T), ("target", "copy"), ("apply", "staging")]);
        let config = (create(&rig, &[T]).login(&login).unset("source.password"))
            .set("source.password_file", &*path)
            .set("warehouse.url", url)
            .set("warehouse.password_file", &*path)
            .set("warehouse.encrypt", false)
            .set("warehouse.tables", vec![entry]);
        let mut connector = rig.run(&config);
        connector.wait_started(T);
        let mut loader = rig.spawn(&config, &["load"]);
        let mut carry = |id: i64| {
            insert(&rig, T, id..=id);
            connector.wait_caught_up(T);
            loader.wait_until("the row in the warehouse", || {
                !rig.sql.value("SELECT OBJECT_ID(N'dbo.copy')").is_null()
                    && rig.sql.value("SELECT COUNT(*) FROM dbo.copy") == id
            });
        };
        carry(1);

        replace(&rig, &path, NEW);
        rig.sql
            .exec(format!("ALTER LOGIN [{user}] WITH PASSWORD = '{NEW}'"));
        cut_connections(&rig);
        carry(2);

        // A file that is being rewritten is empty for a moment, and some are removed after the start.
        replace(&rig, &path, "");
        cut_connections(&rig);
        carry(3);
        fs::remove_file(&path).unwrap();
        cut_connections(&rig);
        carry(4);

        loader.stop();
        let run = connector.stop();
        run.expect_log(&["source.password_file", "last"]);
        assert_inserted_once(&rig, T, 1..=4);
    }

    #[test]
    fn a_client_secret_is_read_for_each_token() {
        let (rig, authority) = (Rig::start(), Authority::create());
        let issuer = Issuer::start(HOUR, None);
        rig.standin().set_access(Access {
            tokens: Some(issuer.judge(&rig.server.login.user)),
            ..with_certificate(&authority, LOOPBACK)
        });
        let path = file(&rig, CLIENT_SECRET);
        let config = service_principal(trusting(&rig, create(&rig, &[T]), &authority), &issuer)
            .unset("source.entra.client_secret")
            .set("source.entra.client_secret_file", &*path);
        let mut connector = rig.run(&config);
        connector.wait_started(T);

        // The issuer knows one secret, so its refusal shows that the new one was sent.
        replace(&rig, &path, NEW);
        issuer.revoke_all();
        rig.standin().kill_connections();

        let refused = connector.finish().expect_code(1);
        refused.expect_log(&["Invalid client secret (hidden)"]);
    }
}
