//! Where a server is, and how to log in to it.

use std::sync::Arc;
use std::time::Duration;

use rowtide_core::{Secret, TokenSource};

#[derive(Clone, Debug)]
pub struct ConnectOptions {
    pub host: String,
    pub port: Port,
    pub database: String,
    pub login: Login,
    pub encryption: Encryption,
    pub trust: Trust,
    /// Declares read-only intent, which a listener may answer with a redirect to a replica.
    pub read_only: bool,
    pub connections: usize,
    /// How long a read may wait for its next row.
    pub query_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Port {
    Fixed(u16),
    /// SQL Server Browser is asked at each connection, since a restart can change the port.
    OfInstance {
        name: String,
        browser: u16,
    },
}

#[derive(Clone, Debug)]
pub enum Login {
    Sql {
        user: String,
        password: Secret,
    },
    /// Logs in with the process's Kerberos ticket.
    #[cfg(feature = "windows-login")]
    Windows,
    Entra(Arc<dyn TokenSource>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encryption {
    /// The connection is not encrypted, unless the server requires it.
    Off,
    Required,
    /// TDS 8: TLS comes before the first byte of the protocol.
    Strict,
}

/// Which certificates are accepted.
#[derive(Clone, Debug)]
pub enum Trust {
    Any,
    Verified {
        /// PEM certificates, trusted beside the system's.
        ca: Option<String>,
        /// The name in the server's certificate, if it differs from the host.
        name: Option<String>,
    },
}
