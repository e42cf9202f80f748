//! Settings that let someone on the network read a login.

use std::net::IpAddr;

use super::Config;

impl Config {
    pub fn exposures(&self) -> Vec<String> {
        let causes = self.source.exposure().into_iter();
        let causes = causes.chain(self.kafka.exposures());
        let warn = |cause| {
            format!("{cause}, so anyone on the network path could read the traffic and its login")
        };
        causes.map(warn).collect()
    }
}

/// An IPv6 address may be in brackets.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
