//! Answers that a registry or a token service should never give.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use rowtide_rig::issuer::Issuer;
use rowtide_rig::{Config, Rig};
use serde_json::json;

use super::service_principal;
use crate::support::{T, begin, create, insert};

const MIB: u64 = 1 << 20;

/// Starts a server that gives every request this answer, padded with spaces to `bytes`, and returns
/// its URL. It announces no length, so a client can only count what it reads.
fn serve(status: u16, body: impl ToString, bytes: u64) -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let body = body.to_string();
    let answer = move |mut client: TcpStream| {
        let mut request = BufReader::new(client.try_clone()?);
        let mut lines = request.by_ref().lines().map_while(Result::ok);
        lines.find(String::is_empty);
        write!(client, "HTTP/1.0 {status} \r\n\r\n{body}")?;
        let padding = bytes.saturating_sub(body.len() as u64);
        io::copy(&mut io::repeat(b' ').take(padding), &mut client)?;
        // Closing with a part of the request unread would reset the connection.
        client.shutdown(std::net::Shutdown::Write)?;
        io::copy(&mut request, &mut io::sink())
    };
    thread::spawn(move || listener.incoming().flatten().map(answer).for_each(drop));
    url
}

/// Publishes one row, and returns the config.
fn publish(rig: &Rig) -> Config {
    let config = begin(rig, &[T]);
    insert(rig, T, 1..=1);
    rig.run_once(&config);
    config
}

#[test]
fn a_wrong_registry_path_fails_every_command_that_uses_it() {
    let rig = Rig::start();
    let wrong = format!("{}/wrong", rig.registry.url());
    let config = publish(&rig).set("kafka.schema_registry", wrong);
    let words = ["404", "path in kafka.schema_registry"];

    let checked = rig.exec(&config, &["check"]).expect_code(1);
    let is_named = |line: &str| words.iter().all(|word| line.contains(word));
    assert!(checked.stdout.lines().any(is_named), "{checked}");
    for command in [&["run", "--once"][..], &["tail", T]] {
        rig.exec(&config, command).expect_code(1).expect_log(&words);
    }
}

#[test]
fn check_takes_only_a_registrys_own_answer_for_one() {
    let rig = Rig::start();
    let config = create(&rig, &[T]);
    for (status, body, verdict) in [
        (404, r#"{"error_code":40401}"#, "ok"),
        // A login may be allowed nothing but its tables' subjects.
        (403, r#"{"error_code":40301}"#, "ok"),
        (404, r#"{"error_code":40408}"#, "error"),
        (404, r#"{"message":"no \"error_code\""}"#, "error"),
        (200, "<html>Sign in</html>", "error"),
        (503, "", "error"),
    ] {
        let config = (config.clone()).set("kafka.schema_registry", serve(status, body, 0));
        let checked = rig.exec(&config, &["check"]);
        let mut lines = checked.stdout.lines().map(str::split_whitespace);
        let found = lines.any(|words| words.take(2).eq([verdict, "registry:"]));
        assert!(found, "{status} {body}\n{checked}");
    }
}

#[test]
fn a_registrys_answer_is_read_up_to_its_limit() {
    let rig = Rig::start();
    let config = publish(&rig);
    let tail = |bytes| {
        // A key of this table is one int. Its value fails later, and for another reason.
        let url = serve(200, json!({"schema": "\"int\""}), bytes);
        let config = config.clone().set("kafka.schema_registry", url);
        rig.spawn_capped(&config, &["tail", T]).finish()
    };

    let at_limit = tail(4 * MIB);
    assert!(at_limit.to_string().contains("left over"), "{at_limit}");
    for bytes in [4 * MIB + 1, 3000 * MIB] {
        let refused = tail(bytes).expect_code(1);
        refused.expect_log(&["Schema Registry", "limit of 4 MiB"]);
    }
}

#[test]
fn a_schema_is_read_up_to_its_limit_of_nesting() {
    let rig = Rig::start();
    let config = publish(&rig);
    let tail = |levels: usize| {
        let (open, close) = (r#"{"type":"#.repeat(levels), "}".repeat(levels));
        let url = serve(200, json!({"schema": format!("{open}\"int\"{close}")}), 0);
        let config = config.clone().set("kafka.schema_registry", url);
        rig.spawn_capped(&config, &["tail", T]).finish()
    };

    let at_limit = tail(64);
    assert!(at_limit.to_string().contains("left over"), "{at_limit}");
    for levels in [65, 100_000] {
        let refused = tail(levels).expect_code(1);
        refused.expect_log(&["Schema Registry", "limit of 64 levels"]);
    }
}

#[test]
fn a_token_services_answer_is_refused_past_its_limit() {
    let rig = Rig::start();
    let issuer = Issuer::start(Duration::ZERO, None);
    let config = service_principal(create(&rig, &[T]), &issuer).unset("source.encrypt");
    for bytes in [MIB + 1, 3000 * MIB] {
        let url = serve(200, json!({"access_token": "t"}), bytes);
        let config = config.clone().set("source.entra.authority", url);
        let refused = rig.spawn_capped(&config, &["run", "--once"]).finish();
        refused
            .expect_code(1)
            .expect_log(&["cannot get a token", "limit of 1 MiB"]);
    }
}
