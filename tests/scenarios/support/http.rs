//! A client of the HTTP server of `rowtide run` and `rowtide load`.

use std::io::{Read, Write};
use std::net::TcpStream;

use rowtide_rig::wait::wait_timeout;
use rowtide_rig::{Config, Connector, Rig};

/// A connector's HTTP server.
pub struct Http(pub String);

impl Http {
    /// Starts `rowtide run` with a server on a free port.
    #[track_caller]
    pub fn run<'a>(rig: &'a Rig, config: &Config) -> (Connector<'a>, Self) {
        Self::spawn(rig, config, "run")
    }

    /// The same for either command that serves.
    #[track_caller]
    pub fn spawn<'a>(rig: &'a Rig, config: &Config, command: &str) -> (Connector<'a>, Self) {
        let config = config.clone().set("http.listen", "127.0.0.1:0");
        let mut connector = rig.spawn(&config, &[command]);
        let line = connector.wait_for_log(&["serving", "http://"]);
        let (_, address) = line.split_once("http://").expect("an address");
        (connector, Self(address.trim().to_owned()))
    }

    #[track_caller]
    pub fn request(&self, method: &str, path: &str) -> (u16, String) {
        let mut socket = TcpStream::connect(&self.0).expect("a connection");
        socket.set_read_timeout(Some(wait_timeout())).unwrap();
        write!(
            socket,
            "{method} {path} HTTP/1.1\r\nHost: {}\r\n\r\n",
            self.0
        )
        .unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).expect("an answer");
        let (head, body) = answer.split_once("\r\n\r\n").expect("a head");
        (
            head.split(' ').nth(1).unwrap().parse().unwrap(),
            body.to_owned(),
        )
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        self.request("GET", path)
    }

    /// The sample of `rowtide_<name>` whose labels hold all of `labels`.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let (_, text) = self.get("/metrics");
        let start = format!("rowtide_{name}{{");
        let mut samples = text.lines().filter(|line| line.starts_with(&start));
        let sample = samples.find(|line| labels.iter().all(|l| line.contains(&format!("\"{l}\""))));
        Some(sample?.rsplit(' ').next()?.parse().expect("a number"))
    }

    #[track_caller]
    pub fn wait_for_metric(
        &self,
        connector: &mut Connector,
        name: &str,
        labels: &[&str],
        value: f64,
    ) {
        connector.wait_until(format_args!("{name} {labels:?} to be {value}"), || {
            self.metric(name, labels) == Some(value)
        });
    }

    #[track_caller]
    pub fn wait_ready(&self, connector: &mut Connector) {
        connector.wait_until("readiness", || self.get("/readyz").0 == 200);
    }

    #[track_caller]
    pub fn wait_unready(&self, connector: &mut Connector, words: &[&str]) {
        connector.wait_until(format_args!("/readyz to fail with {words:?}"), || {
            let (code, body) = self.get("/readyz");
            code == 503 && words.iter().all(|word| body.contains(word))
        });
    }
}
