//! rowtide's Kafka sink: Avro, the Schema Registry, topics, the producer and the state topic.
//!
//! This crate is an internal part of the `rowtide` binary, and its API may change in any release.

mod admin;
mod audit;
mod avro;
mod clients;
mod cluster;
mod commit_log;
mod consume;
mod diagnose;
mod errors;
mod events;
mod foreign;
mod group;
mod inspect;
mod logins;
mod lookup;
mod options;
mod output;
pub mod preflight;
mod producer;
mod properties;
mod range;
mod registry;
mod replay;
mod sample;
mod security;
mod standby;
mod state;
mod subjects;
mod sweep;
mod tail;
mod takeover;
mod template;
mod topics;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use rowtide_core::topic::{Auditor, TopicReader};
use rowtide_core::{Output, Records, Result, Sink, StateStore, TableName, TableSchema, Target};

pub use avro::debezium::{DebeziumOptions, DecimalMode, NameMode, OnUnfitValue, TimeMode};
use cluster::{Cluster, blocking};
pub use group::Workers;
pub use options::{Delivery, Format, KafkaOptions};
use producer::Publisher;
pub use properties::Properties;
use registry::Registry;
pub use registry::{RegistryLogin, RegistryOptions};
pub use sample::Contents;
pub use security::{Bearer, Identity, Sasl, Security, Tls};
pub use template::{check_topic_template, is_topic_char};

/// A Kafka cluster and its Schema Registry.
pub struct Kafka {
    cluster: Arc<Cluster>,
    registry: Arc<Registry>,
    publisher: Arc<Publisher>,
}

impl Kafka {
    /// Needs a Tokio runtime.
    pub fn new(options: KafkaOptions) -> Result<Self> {
        producer::try_settings(&options)?;
        let registry = Arc::new(Registry::new(&options.schema_registry)?);
        let cluster = Arc::new(Cluster::new(options)?);
        Ok(Self {
            publisher: Arc::new(Publisher::new(
                cluster.clone(),
                cluster.options.client_name(),
                None,
            )),
            cluster,
            registry,
        })
    }

    /// Fails unless the registry answers.
    pub async fn check_registry(&self) -> Result<()> {
        self.registry.check().await
    }

    /// The store whose checkpoints commit in this sink's transactions.
    pub fn state_topic(&self) -> Arc<dyn StateStore> {
        Arc::new(state::StateTopic::new(
            self.cluster.clone(),
            self.publisher.clone(),
        ))
    }

    pub fn topic_reader(&self) -> Result<Box<dyn TopicReader>> {
        let events = events::Events::new(self.cluster.clone(), self.registry.clone())?;
        Ok(Box::new(events))
    }

    pub fn auditor(&self) -> Box<dyn Auditor> {
        Box::new(audit::KafkaAuditor {
            cluster: self.cluster.clone(),
            registry: self.registry.clone(),
        })
    }

    /// The committed records of some topics, from their beginning, as JSON.
    pub fn tail(
        &self,
        topics: Vec<String>,
        follow: bool,
    ) -> BoxStream<'static, Result<serde_json::Value>> {
        tail::tail(self.cluster.clone(), self.registry.clone(), topics, follow)
    }
}

#[async_trait]
impl Sink for Kafka {
    fn topics(&self, table: &TableName, target: &Target) -> Vec<String> {
        template::topics_of(&self.cluster.options, target, table)
    }

    async fn prepare(&self, table: Arc<TableSchema>, target: Target) -> Result<Arc<dyn Output>> {
        let output = output::prepare(self.cluster.clone(), &self.registry, table, target).await?;
        Ok(Arc::new(output))
    }

    async fn open(&self) -> Result<()> {
        let publisher = self.publisher.clone();
        blocking(move || publisher.open()).await
    }

    async fn send(&self, batches: Vec<Records>) -> Result<()> {
        let publisher = self.publisher.clone();
        blocking(move || {
            publisher.begin()?;
            publisher.deliver(batches)
        })
        .await
    }

    async fn commit(&self) -> Result<()> {
        let publisher = self.publisher.clone();
        blocking(move || publisher.commit()).await
    }
}
