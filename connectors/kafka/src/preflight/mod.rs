//! Predicts what the sink would refuse or warn of.
//!
//! Invariant: nothing here creates a topic, registers a schema or fences a producer.

use std::sync::Arc;

use rowtide_core::{Error, Result, TableSchema, Target};

use crate::avro::Plan;
use crate::inspect::{self, Keying};
use crate::registry::Registry;
use crate::topics::{self, Purpose};
use crate::{Kafka, KafkaOptions, group, producer, state, subjects, takeover};

/// Refuses what [`Kafka::new`] would, without reaching for a server.
pub fn check_options(options: &KafkaOptions) -> Result<()> {
    producer::try_settings(options)?;
    Registry::new(&options.schema_registry).map(drop)
}

/// What preparing a table would run into.
#[derive(Default)]
pub struct Forecast {
    pub errors: Vec<Error>,
    pub warnings: Vec<String>,
    /// What is as it should be, and yet worth knowing.
    pub notes: Vec<String>,
}

impl Forecast {
    pub fn extend(&mut self, other: Self) {
        self.errors.extend(other.errors);
        self.warnings.extend(other.warnings);
        self.notes.extend(other.notes);
    }

    /// Takes one check's warnings, or its error.
    pub fn add(&mut self, outcome: Result<Vec<String>>) {
        match outcome {
            Ok(warnings) => self.warnings.extend(warnings),
            Err(error) => self.errors.push(error),
        }
    }
}

impl Kafka {
    /// Fails unless a broker answers.
    pub async fn check_brokers(&self) -> Result<()> {
        let topic = self.cluster.options.state_topic();
        topics::partitions(&self.cluster, &topic).await.map(drop)
    }

    /// Fails if the state topic exists and could lose positions.
    pub async fn check_state_topic(&self) -> Result<()> {
        let topic = self.cluster.options.state_topic();
        match topics::partitions(&self.cluster, &topic).await? {
            Some(_) => state::check_settings(&self.cluster, &topic).await,
            None => Ok(()),
        }
    }

    /// Fails if the workers' topic exists and cannot serve them.
    pub async fn check_workers_topic(&self) -> Result<()> {
        let topic = self.cluster.options.workers_name();
        let partitions = topics::partitions(&self.cluster, &topic).await?;
        partitions.map_or(Ok(()), |count| group::check_slots(&topic, count))
    }

    pub async fn forecast_topics(&self, table: &TableSchema, target: &Target) -> Forecast {
        let mut forecast = Forecast::default();
        match inspect::destination(&self.cluster.options, table, target) {
            Err(error) => forecast.errors.push(error),
            Ok((names, purpose)) => {
                for topic in &names {
                    let warnings = self.forecast_topic(topic, purpose, target).await;
                    if purpose != Purpose::Keyed && warnings.as_ref().is_ok_and(Vec::is_empty) {
                        forecast.notes.push(format!(
                            "topic {topic} cannot be compacted, so it keeps every event and only \
                             grows"
                        ));
                    }
                    forecast.add(warnings);
                }
            }
        }
        forecast
    }

    async fn forecast_topic(
        &self,
        topic: &str,
        purpose: Purpose,
        target: &Target,
    ) -> Result<Vec<String>> {
        let inspected = inspect::topic(&self.cluster, topic, purpose, target).await?;
        // Only the broker knows which settings it has.
        if inspected.partitions.is_none() && !self.cluster.options.topic_config.is_empty() {
            topics::check_creation(&self.cluster, topic, purpose).await?;
        }
        Ok(inspected.warnings)
    }

    pub async fn forecast_schemas(&self, table: Arc<TableSchema>, target: &Target) -> Forecast {
        let (mut forecast, options) = (Forecast::default(), &self.cluster.options);
        // A table that has no topics has no subjects, and `forecast_topics` says why.
        let Ok((names, purpose)) = inspect::destination(options, &table, target) else {
            return forecast;
        };
        match Plan::of(options, options.format, table, &target.database) {
            Err(error) => forecast.errors.push(error),
            Ok(plan) => {
                for topic in &names {
                    let key = self.forecast_key(&plan, topic, purpose, target).await;
                    forecast.errors.extend(key.err());
                    let value = subjects::inspect_value(&self.registry, topic, &plan.value_schema);
                    forecast.add(value.await.map(|value| value.changes));
                }
            }
        }
        forecast
    }

    async fn forecast_key(
        &self,
        plan: &Plan,
        topic: &str,
        purpose: Purpose,
        target: &Target,
    ) -> Result<()> {
        let cluster = &self.cluster;
        let keying = match &target.known {
            Some(known) if !target.may_move => Keying::of(known, topic),
            _ => {
                let inspected = inspect::topic(cluster, topic, purpose, target).await?;
                inspected.keying
            }
        };
        let key = takeover::inspect_key(cluster, &self.registry, plan, topic, keying);
        key.await.map(drop)
    }
}
