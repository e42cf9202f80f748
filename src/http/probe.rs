//! Calls a running rowtide's health endpoint, for container images that have no other HTTP client.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, StatusCode};
use rowtide_core::{Error, Result, root_cause};

const TIMEOUT: Duration = Duration::from_secs(4);
const BODY_BYTES_MAX: usize = 64 << 10;

/// Fails unless the server that listens on `address` answers `path` with 200.
pub async fn probe(mut address: SocketAddr, path: &str) -> Result<()> {
    match address.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(ip) if ip.is_unspecified() => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    let message = match get(address, path).await {
        Ok((StatusCode::OK, _)) => return Ok(()),
        Ok((_, body)) => format!("{path} fails: {}", body.trim().replace('\n', "; ")),
        Err(error) if error.is_timeout() => format!("no answer from {address}: timed out"),
        Err(error) => format!("no answer from {address}: {}", root_cause(&error)),
    };
    Err(Error::permanent(message))
}

async fn get(address: SocketAddr, path: &str) -> reqwest::Result<(StatusCode, String)> {
    // The address is given through `resolve`, because a URL cannot hold an IPv6 zone.
    let client = Client::builder().no_proxy().resolve("localhost", address);
    let client = client.redirect(Policy::none()).timeout(TIMEOUT).build()?;
    let url = format!("http://localhost:{}{path}", address.port());
    let (mut response, mut body) = (client.get(url).send().await?, Vec::new());
    while body.len() < BODY_BYTES_MAX
        && let Some(chunk) = response.chunk().await?
    {
        body.extend(chunk);
    }
    body.truncate(BODY_BYTES_MAX);
    Ok((response.status(), String::from_utf8_lossy(&body).into()))
}
