//! `[http]`

use std::net::SocketAddr;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpConfig {
    /// If this is not set, no HTTP server is started.
    #[serde(deserialize_with = "address")]
    pub listen: Option<SocketAddr>,
}

fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SocketAddr>, D::Error> {
    let text = String::deserialize(deserializer)?;
    // An empty variable turns off what a file or an image has turned on.
    if text.trim().is_empty() {
        return Ok(None);
    }
    text.trim().parse().map(Some).map_err(|_| {
        D::Error::custom(format!(
            "`{text}` is not an IP address with a port, such as 127.0.0.1:9090 or [::]:9090"
        ))
    })
}
