//! No output holds a secret, whatever the log level.

use std::io::{Read, Write};
use std::net::TcpStream;

use rowtide_rig::issuer::{CLIENT_SECRET, Issuer};
use rowtide_rig::standin::Access;
use rowtide_rig::tls::{Authority, LOOPBACK};
use rowtide_rig::wait::wait_timeout;
use rowtide_rig::{Config, Finished, Rig, basic_authorization};

use super::{HOUR, service_principal, traced, trusting, with_certificate};
use crate::support::{T, create, insert};

/// The secret as text, in a form, and as bytes print in UTF-8 and UTF-16.
fn spellings(secret: &str) -> Vec<String> {
    let escape = |c: char| match c.is_ascii_alphanumeric() || "-._*".contains(c) {
        true => c.to_string(),
        false => format!("%{:02X}", u32::from(c)),
    };
    let mut spellings = vec![secret.to_owned(), secret.chars().map(escape).collect()];
    let wide = secret.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [secret.as_bytes().to_vec(), wide] {
        spellings.push(format!("{bytes:?}").trim_matches(['[', ']']).to_owned());
        spellings.push(hex::encode(bytes));
    }
    spellings
}

fn leak<'a>(output: &'a str, secret: &str) -> Option<&'a str> {
    let spellings = spellings(secret);
    let mut lines = output.lines();
    lines.find(|line| spellings.iter().any(|spelling| line.contains(spelling)))
}

#[track_caller]
pub fn assert_hidden(finished: &Finished, secrets: &[String]) {
    for secret in secrets {
        assert_eq!(leak(&finished.stdout, secret), None);
        assert_eq!(leak(&finished.stderr, secret), None);
    }
}

/// A password, and the header that carries it.
pub fn basic_secrets(user: &str, password: &str) -> [String; 2] {
    let header = basic_authorization(user, password);
    [password.to_owned(), header.replace("Basic ", "")]
}

#[test]
fn the_search_finds_a_secret_in_disguise() {
    for line in ["a+b", "x=a%2Bb", "[1, 97, 43, 98]", "61002b006200"] {
        assert_eq!(leak(&format!("first\n{line}"), "a+b"), Some(line));
    }
    assert_eq!(leak("a b", "a+b"), None);
}

fn page(address: &str, path: &str) -> String {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(wait_timeout())).unwrap();
    write!(socket, "GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    answer
}

/// What the commands that connect print and serve, all succeeding.
fn all_output(rig: &Rig, config: &Config) -> Vec<Finished> {
    let serving = config.clone().set("http.listen", "127.0.0.1:0");
    let mut connector = traced(rig, &serving, &["run"]);
    let line = connector.wait_for_log(&["serving", "http://"]);
    let address = line.split_once("http://").unwrap().1.trim();
    connector.wait_started(T);
    insert(rig, T, 1..=3);
    connector.wait_caught_up(T);
    let pages = ["/", "/readyz", "/metrics"].map(|path| page(address, path));
    assert!(pages[2].contains("rowtide_"), "{pages:?}");
    let mut run = connector.stop();
    run.expect_log(&["TRACE", "Sending a packet"]);
    run.stdout += &pages.concat();

    let json = config.clone().set("log.format", "json");
    let others = [
        (config, &["check"][..]),
        (config, &["enable"]),
        (config, &["enable", "--admin-user", &rig.server.login.user]),
        (config, &["status", "--json"]),
        (config, &["state", "show"]),
        (config, &["tail", T]),
        (config, &["verify"]),
        (config, &["resync", T]),
        (&json, &["run", "--once"]),
    ];
    let others = others.map(|(config, arguments)| traced(rig, config, arguments).finish());
    let others = others.map(|finished| finished.expect_code(0));
    [run].into_iter().chain(others).collect()
}

#[test]
fn passwords_show_nowhere() {
    let rig = Rig::start();
    let (registry_password, hash_key) = ("Registry+passw0rd", "Key-of-the-hashes");
    rig.registry
        .require(&basic_authorization("reader", registry_password));
    let config = create(&rig, &[T])
        .with("hash_columns", vec!["v"])
        .with("hash_key", hash_key)
        .set("kafka.registry.user", "reader")
        .set("kafka.registry.password", registry_password);

    let output = all_output(&rig, &config);

    let mut secrets = vec![rig.server.login.password.clone(), hash_key.into()];
    secrets.extend(basic_secrets("reader", registry_password));
    output.iter().for_each(|one| assert_hidden(one, &secrets));
}

mod standin {
    use super::*;

    #[test]
    fn tokens_show_nowhere() {
        let (rig, authority) = (Rig::start(), Authority::create());
        let issuer = Issuer::start(HOUR, None);
        rig.standin().set_access(Access {
            tokens: Some(issuer.judge(&rig.server.login.user)),
            ..with_certificate(&authority, LOOPBACK)
        });
        let registry_token = "Token-of-the-registry";
        rig.registry.require(&format!("Bearer {registry_token}"));
        let config = trusting(&rig, create(&rig, &[T]), &authority);
        let config = service_principal(config, &issuer).set("kafka.registry.token", registry_token);

        let output = all_output(&rig, &config);

        let mut secrets = issuer.tokens();
        assert!(!secrets.is_empty());
        secrets.extend([CLIENT_SECRET.into(), registry_token.into()]);
        output.iter().for_each(|one| assert_hidden(one, &secrets));
    }
}
