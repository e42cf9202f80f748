//! The config's keys, their defaults and their limits.
//!
//! Every key has a default, so that a file and the environment can each give a part. What a
//! command cannot do without is checked when it asks for that section.

mod address;
mod credentials;
mod debezium;
mod entra;
mod environment;
mod exposure;
mod fields;
mod health;
mod http;
mod kafka;
mod keys;
mod log;
mod misplaced;
mod read;
mod registry;
mod sasl;
mod secret_file;
mod source;
mod state;
mod table;
#[cfg(test)]
mod tests;
mod tls;
pub mod warehouse;
mod workers;

use std::sync::Arc;

use rowtide_core::{Error, Result};
use serde::Deserialize;

pub use crate::log::LogFormat;
pub use health::HealthConfig;
pub use http::HttpConfig;
pub use kafka::KafkaConfig;
pub use log::LogConfig;
pub use misplaced::holds_secret;
pub use source::SourceConfig;
pub use state::{StateConfig, Store};
pub use table::{OnGap, TableConfig};
pub use workers::WorkersConfig;

use fields::required;

/// Leaves room in a topic name for the database, the schema and the table.
const NAME_CHARS_MAX: usize = 64;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub name: String,
    pub source: SourceConfig,
    pub kafka: KafkaConfig,
    pub state: StateConfig,
    pub workers: WorkersConfig,
    pub tables: Vec<TableConfig>,
    pub http: HttpConfig,
    pub health: HealthConfig,
    pub log: LogConfig,
    pub warehouse: warehouse::WarehouseConfig,
}

impl Config {
    /// Fills in the defaults that depend on another section.
    fn complete(&mut self) {
        if self.workers.enabled {
            self.kafka
                .transaction_timeout
                .get_or_insert(workers::TRANSACTION_TIMEOUT);
        }
    }

    fn check(&self) -> Result<()> {
        required("name", &self.name)?;
        if self.name.len() > NAME_CHARS_MAX || !self.name.chars().all(rowtide_kafka::is_topic_char)
        {
            return Err(Error::config(format!(
                "name becomes part of topic names, so it may have up to {NAME_CHARS_MAX} ASCII \
                 letters, digits, `.`, `_` and `-`"
            )));
        }
        self.source.check()?;
        self.kafka.check()?;
        self.health.check()?;
        self.warehouse.check()?;
        self.state.check(self.kafka.delivery)?;
        self.workers.check(self.kafka.delivery)?;
        self.tables
            .iter()
            .try_for_each(|table| table.check(self.kafka.format))
    }

    /// The `[[tables]]` entries, for a command that needs some.
    pub fn required_tables(&self) -> Result<Vec<Arc<TableConfig>>> {
        if self.tables.is_empty() {
            return Err(Error::config(
                "no table is configured. Add a [[tables]] entry, or set ROWTIDE_TABLES__0__NAME",
            ));
        }
        let sharing = self.tables.iter().filter(|table| table.topic.is_none());
        let serves_many =
            sharing.clone().count() > 1 || sharing.clone().any(TableConfig::is_pattern);
        rowtide_kafka::check_topic_template(&self.kafka.topic, serves_many)?;
        Ok(self.tables.iter().cloned().map(Arc::new).collect())
    }
}
