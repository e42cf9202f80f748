//! `[warehouse]` and `[[warehouse.tables]]`

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use rowtide_core::warehouse::{Apply, Destination};
use rowtide_core::{Error, Result, TableName};
use rowtide_warehouse::{Engine, Options};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::values::address::check_url;
use super::values::credentials::secret_or_file;
use super::values::fields::{choice, duration, is_topic_name, missing, required, secret, within};
use super::values::misplaced_secret::holds_secret;
use super::values::tls::Tls;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WarehouseConfig {
    /// A URL may hold a password.
    #[serde(deserialize_with = "secret")]
    url: Option<SecretString>,
    #[serde(deserialize_with = "secret")]
    password: Option<SecretString>,
    password_file: Option<PathBuf>,
    encrypt: bool,
    strict_tls: bool,
    ca_file: Option<PathBuf>,
    certificate_name: Option<String>,
    trust_server_certificate: bool,
    pub connections: usize,
    #[serde(deserialize_with = "duration")]
    pub poll_interval: Duration,
    #[serde(deserialize_with = "duration")]
    transaction_timeout: Duration,
    pub batch_bytes: usize,
    tables: Vec<TableEntry>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TableEntry {
    source: String,
    target: String,
    #[serde(deserialize_with = "choice")]
    apply: Apply,
    topic: Option<String>,
    active_column: Option<String>,
    updated_at_column: Option<String>,
}

/// A `[[warehouse.tables]]` entry, with its table names parsed.
pub struct WarehouseTable {
    pub destination: Destination,
    /// If this is not set, the topic is taken from the connector's checkpoint.
    pub topic: Option<String>,
}

impl Default for WarehouseConfig {
    fn default() -> Self {
        Self {
            url: None,
            password: None,
            password_file: None,
            encrypt: true,
            strict_tls: false,
            ca_file: None,
            certificate_name: None,
            trust_server_certificate: false,
            connections: 3,
            poll_interval: Duration::from_millis(250),
            transaction_timeout: Duration::from_secs(300),
            batch_bytes: 4 << 20,
            tables: Vec::new(),
        }
    }
}

impl WarehouseConfig {
    pub(super) fn check(&self) -> Result<()> {
        within("warehouse.connections", self.connections, 1..=64)?;
        within("warehouse.batch_bytes", self.batch_bytes, 1..=256 << 20)?;
        let intervals = Duration::from_millis(1)..=Duration::from_hours(1);
        within("warehouse.poll_interval", self.poll_interval, intervals)?;
        let timeouts = Duration::from_millis(100)..=Duration::from_hours(24);
        within(
            "warehouse.transaction_timeout",
            self.transaction_timeout,
            timeouts,
        )?;
        self.read_tables("").map(drop)
    }

    pub fn is_given(&self) -> bool {
        self.url.is_some() || !self.tables.is_empty()
    }

    pub fn options(&self) -> Result<Options> {
        let url = self.url.as_ref().ok_or_else(|| missing("warehouse.url"))?;
        let mut options = Options::from_url(
            url.expose_secret(),
            self.connections,
            self.transaction_timeout,
        )?;
        check_url("warehouse.url", url.expose_secret())?;
        if holds_secret(&options.database) || holds_secret(&options.user) {
            return Err(Error::config(
                "warehouse.url seems to have a password in its user or database. Give it in \
                 warehouse.password",
            ));
        }
        let key = "warehouse.password";
        let password = secret_or_file(key, &self.password, &self.password_file)?;
        options.password = password.or(options.password);
        if options.engine == Engine::SqlServer && options.password.is_none() {
            return Err(missing(key));
        }
        if options.engine == Engine::Postgres && self.strict_tls {
            return Err(Error::config("warehouse.strict_tls is for SQL Server only"));
        }
        options.encryption = self.tls().encryption()?;
        options.trust = self.tls().trust()?;
        Ok(options)
    }

    pub(super) fn insecure_setting(&self) -> Option<String> {
        self.tls().insecure_setting(&self.options().ok()?.host)
    }

    fn tls(&self) -> Tls<'_> {
        Tls {
            section: "warehouse",
            encrypt: self.encrypt,
            strict_tls: self.strict_tls,
            ca_file: &self.ca_file,
            certificate_name: &self.certificate_name,
            trust_server_certificate: self.trust_server_certificate,
        }
    }

    /// Returns the `[[warehouse.tables]]` entries, or an error if there are none.
    pub fn required_tables(&self, engine: Engine) -> Result<Vec<WarehouseTable>> {
        if self.tables.is_empty() {
            return Err(Error::config(
                "no warehouse table is configured. Add a [[warehouse.tables]] entry, or set \
                 ROWTIDE_WAREHOUSE__TABLES__0__SOURCE and ROWTIDE_WAREHOUSE__TABLES__0__TARGET",
            ));
        }
        self.read_tables(engine.default_schema())
    }

    fn read_tables(&self, default_schema: &str) -> Result<Vec<WarehouseTable>> {
        let mut targets = HashSet::new();
        let read = |(i, entry): (usize, &TableEntry)| {
            let table = entry.read(&format!("warehouse.tables.{i}"), default_schema)?;
            match targets.insert(table.destination.target.quoted().to_lowercase()) {
                true => Ok(table),
                false => Err(Error::config(format!(
                    "two [[warehouse.tables]] entries have the target {}. Give each its own",
                    entry.target
                ))),
            }
        };
        self.tables.iter().enumerate().map(read).collect()
    }
}

impl TableEntry {
    fn read(&self, key: &str, default_schema: &str) -> Result<WarehouseTable> {
        let name = |part: &str, text: &str| {
            let key = format!("{key}.{part}");
            required(&key, text)?;
            text.parse::<TableName>().map_err(|e| e.context(key))
        };
        let (source, mut target) = (name("source", &self.source)?, name("target", &self.target)?);
        // With a schema put in front, the name parses only if it had no schema of its own.
        if format!("s.{}", self.target).parse::<TableName>().is_ok() {
            target.schema = default_schema.into();
        }
        let active = self.active_column.as_deref().unwrap_or("active");
        let updated_at = self.updated_at_column.as_deref().unwrap_or("updated_at");
        required(&format!("{key}.active_column"), active)?;
        required(&format!("{key}.updated_at_column"), updated_at)?;
        if active.to_lowercase() == updated_at.to_lowercase() {
            return Err(Error::config(format!(
                "{key}: active_column and updated_at_column must differ"
            )));
        }
        if !self.topic.as_deref().is_none_or(is_topic_name) {
            return Err(Error::config(format!(
                "{key}.topic must be one topic's full name, without {{op}} or any other placeholder"
            )));
        }
        Ok(WarehouseTable {
            destination: Destination {
                source,
                target,
                apply: self.apply,
                active_column: active.into(),
                updated_column: updated_at.into(),
            },
            topic: self.topic.clone(),
        })
    }
}
