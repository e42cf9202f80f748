use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::ClientConfig;

use crate::DebeziumOptions;
use crate::cluster::REQUEST_TIMEOUT;
use crate::properties::Properties;
use crate::registry::RegistryOptions;
use crate::security::Security;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Delivery {
    #[default]
    ExactlyOnce,
    AtLeastOnce,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Format {
    #[default]
    Envelope,
    Flat,
    Debezium,
}

#[derive(Clone)]
pub struct KafkaOptions {
    /// The connector's name.
    pub name: String,
    pub brokers: String,
    pub security: Security,
    pub properties: Properties,
    pub schema_registry: RegistryOptions,
    pub delivery: Delivery,
    pub format: Format,
    pub debezium: DebeziumOptions,
    /// Publish seven-digit times as strings, and not as microseconds.
    pub exact_time: bool,
    /// For new topics; `None` leaves it to the broker.
    pub partitions: Option<i32>,
    /// For new topics; `None` is three, or one for each broker if there are fewer.
    pub replication_factor: Option<i32>,
    /// Settings for the tables' new topics, which override rowtide's own.
    pub topic_config: BTreeMap<String, String>,
    pub transaction_timeout: Duration,
}

impl KafkaOptions {
    /// The client id, the transactional id, and the group that readers name but never join.
    pub(crate) fn client_name(&self) -> String {
        format!("{}-rowtide", self.name)
    }

    /// The workers' group and topic, and the start of their transactional ids.
    pub(crate) fn workers_name(&self) -> String {
        format!("{}-rowtide-workers", self.name)
    }

    pub(crate) fn state_topic(&self) -> String {
        format!("{}-rowtide-state", self.name)
    }

    pub(crate) fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        let timeout_ms = REQUEST_TIMEOUT.as_millis().to_string();
        config
            .set("bootstrap.servers", &self.brokers)
            .set("client.id", self.client_name())
            // A topic that the broker made would have the wrong cleanup policy.
            .set("allow.auto.create.topics", "false")
            // A broker that hangs keeps its connections open, and is left only after these.
            .set("socket.timeout.ms", &timeout_ms)
            .set("socket.connection.setup.timeout.ms", &timeout_ms)
            .set("socket.keepalive.enable", "true")
            .set("socket.nagle.disable", "true")
            .set("reconnect.backoff.max.ms", "2000")
            .set("enable.metrics.push", "false");
        self.security.apply(&mut config);
        config
    }
}
