//! What a client meets before its session begins: TLS, tokens and redirects.

use std::sync::Arc;

use crate::tds::transport::{Certificate, Encryption};

/// Settings for [`Standin::set_access`](crate::Standin::set_access).
#[derive(Clone, Default)]
pub struct Access {
    /// Without one, the server offers no encryption.
    pub certificate: Option<Certificate>,
    /// Only TDS 8 clients are served, as with "Force Strict Encryption".
    pub strict_only: bool,
    /// Without it, the server takes no tokens.
    pub tokens: Option<TokenJudge>,
    pub redirect: Option<Redirect>,
}

/// Gives the login that a valid access token stands for.
pub type TokenJudge = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// Where clients are sent once their login is accepted.
#[derive(Clone)]
pub struct Redirect {
    /// A host, or `host\instance`.
    pub server: String,
    pub port: u16,
    /// As a listener does, and not as Azure's gateway does.
    pub only_if_read_only: bool,
}

/// A login that reached the server, whether or not it was accepted.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub application: String,
    /// The server's name, as the client has it.
    pub server: String,
    pub encryption: Encryption,
    pub is_read_only: bool,
    pub token: Option<String>,
}
