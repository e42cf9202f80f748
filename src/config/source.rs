//! `[source]`

use std::path::PathBuf;
use std::time::Duration;

use rowtide_core::Result;
use rowtide_sqlserver::ConnectOptions;
use secrecy::SecretString;
use serde::Deserialize;

use super::fields::{missing, required, secret, secret_or_file, within};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SourceConfig {
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: String,
    #[serde(deserialize_with = "secret")]
    password: Option<SecretString>,
    password_file: Option<PathBuf>,
    pub encrypt: bool,
    pub trust_server_certificate: bool,
    pub connections: usize,
    #[serde(with = "humantime_serde")]
    pub poll_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub query_timeout: Duration,
    pub range_changes: u32,
    pub chunk_rows: u32,
}

impl Default for SourceConfig {
    fn default() -> Self {
        Self {
            host: String::new(),
            port: 1433,
            database: String::new(),
            user: String::new(),
            password: None,
            password_file: None,
            encrypt: true,
            trust_server_certificate: false,
            connections: 4,
            poll_interval: Duration::from_millis(250),
            query_timeout: Duration::from_secs(300),
            range_changes: 50_000,
            // Below the 5,000 locks at which the server escalates to a table lock.
            chunk_rows: 4_000,
        }
    }
}

impl SourceConfig {
    pub(super) fn check(&self) -> Result<()> {
        // A read holds one connection while it checks retention on another.
        within("source.connections", self.connections, 2..=64)?;
        within(
            "source.poll_interval",
            self.poll_interval,
            Duration::from_millis(1)..=HOUR,
        )?;
        within(
            "source.query_timeout",
            self.query_timeout,
            Duration::from_millis(100)..=24 * HOUR,
        )?;
        within(
            "source.range_changes",
            self.range_changes,
            1..=1_000_000_000,
        )?;
        within("source.chunk_rows", self.chunk_rows, 1..=1_000_000)
    }

    pub fn connect_options(&self) -> Result<ConnectOptions> {
        required("source.host", &self.host)?;
        required("source.database", &self.database)?;
        required("source.user", &self.user)?;
        let key = "source.password";
        let password = secret_or_file(key, self.password.as_ref(), self.password_file.as_deref())?;
        Ok(ConnectOptions {
            host: self.host.trim().to_owned(),
            port: self.port,
            database: self.database.clone(),
            user: self.user.clone(),
            password: password.ok_or_else(|| missing(key))?,
            encrypt: self.encrypt,
            trust_server_certificate: self.trust_server_certificate,
            connections: self.connections,
            query_timeout: self.query_timeout,
        })
    }
}
