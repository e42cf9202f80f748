//! `[kafka]`

use std::time::Duration;

use rowtide_core::Result;
use rowtide_kafka::{Delivery, Format, KafkaOptions};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::fields::{choice, missing, required, secret, within};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KafkaConfig {
    pub brokers: String,
    /// A URL may hold credentials.
    #[serde(deserialize_with = "secret")]
    schema_registry: Option<SecretString>,
    #[serde(deserialize_with = "choice")]
    pub delivery: Delivery,
    #[serde(deserialize_with = "choice")]
    pub format: Format,
    pub topic: String,
    pub exact_time: bool,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i32>,
    pub batch_bytes: usize,
    #[serde(with = "humantime_serde")]
    pub(super) transaction_timeout: Option<Duration>,
}

impl Default for KafkaConfig {
    fn default() -> Self {
        Self {
            brokers: String::new(),
            schema_registry: None,
            delivery: Delivery::default(),
            format: Format::default(),
            topic: "{name}.{database}.{schema}.{table}".into(),
            exact_time: false,
            partitions: None,
            replication_factor: None,
            batch_bytes: 4 << 20,
            transaction_timeout: None,
        }
    }
}

impl KafkaConfig {
    pub(super) fn check(&self) -> Result<()> {
        within("kafka.partitions", self.partitions.unwrap_or(1), 1..=10_000)?;
        within(
            "kafka.replication_factor",
            self.replication_factor.unwrap_or(1),
            1..=100,
        )?;
        within("kafka.batch_bytes", self.batch_bytes, 1..=256 << 20)?;
        let timeouts = Duration::from_secs(1)..=Duration::from_secs(3600);
        within(
            "kafka.transaction_timeout",
            self.transaction_timeout(),
            timeouts,
        )
    }

    pub fn transaction_timeout(&self) -> Duration {
        self.transaction_timeout.unwrap_or(Duration::from_secs(60))
    }

    pub fn options(&self, name: &str) -> Result<KafkaOptions> {
        required("kafka.brokers", &self.brokers)?;
        let registry = self.schema_registry.as_ref();
        let registry = registry.ok_or_else(|| missing("kafka.schema_registry"))?;
        Ok(KafkaOptions {
            name: name.to_owned(),
            brokers: self.brokers.clone(),
            schema_registry: registry.expose_secret().to_owned(),
            delivery: self.delivery,
            format: self.format,
            exact_time: self.exact_time,
            partitions: self.partitions,
            replication_factor: self.replication_factor,
            transaction_timeout: self.transaction_timeout(),
        })
    }
}
