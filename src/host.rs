//! Classifies host names and IP addresses.

use std::net::{IpAddr, Ipv6Addr};

/// Accepts a host name or an IP address. An IPv6 address may be in brackets, and may name its zone.
pub fn is_host(text: &str) -> bool {
    let is_name = |name: &str| {
        let is_legal = |c: char| c.is_alphanumeric() || matches!(c, '.' | '-' | '_');
        !name.is_empty() && name.chars().all(is_legal)
    };
    let bare = text.trim_matches(['[', ']']);
    let (address, zone) = bare.split_once('%').unwrap_or((bare, "none"));
    is_name(text) || (address.parse::<Ipv6Addr>().is_ok() && is_name(zone))
}

/// Accepts `localhost` and loopback addresses. An IPv6 address may be in brackets.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
