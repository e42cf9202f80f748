//! Predicts what the sink would refuse or warn of.
//!
//! Invariant: nothing here creates a topic, registers a schema or fences a producer.

use std::sync::Arc;

use rowtide_core::{Error, Result, TableSchema, Target};

use crate::avro::Plan;
use crate::registry::Registry;
use crate::topics::{self, Purpose};
use crate::{Kafka, KafkaOptions, group, output, producer, state, subjects, takeover};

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
}

impl Forecast {
    pub fn extend(&mut self, other: Self) {
        self.errors.extend(other.errors);
        self.warnings.extend(other.warnings);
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
        match self.topics_of(table, target) {
            Err(error) => forecast.errors.push(error),
            Ok((names, purpose)) => {
                for (i, topic) in names.iter().enumerate() {
                    let known = target.known.as_ref();
                    let partitions = known.and_then(|known| known.partitions.get(i).copied());
                    forecast.add(self.vet_topic(topic, partitions, purpose).await);
                }
            }
        }
        forecast
    }

    pub async fn forecast_schemas(&self, table: Arc<TableSchema>, target: &Target) -> Forecast {
        let (mut forecast, options) = (Forecast::default(), &self.cluster.options);
        // A table that has no topics has no subjects, and `forecast_topics` says why.
        let Ok((names, _)) = self.topics_of(&table, target) else {
            return forecast;
        };
        match Plan::of(options, options.format, table, &target.database) {
            Err(error) => forecast.errors.push(error),
            Ok(plan) => {
                for (i, topic) in names.iter().enumerate() {
                    let vetted = self.vet_key(&plan, (topic, i), target).await;
                    forecast.errors.extend(vetted.err());
                    forecast.add(self.vet_value(topic, &plan.value_schema).await);
                }
            }
        }
        forecast
    }

    fn topics_of(&self, table: &TableSchema, target: &Target) -> Result<(Vec<String>, Purpose)> {
        let (names, purpose) = output::destination(&self.cluster.options, table, target)?;
        let known = target.known.as_ref();
        Ok((known.map_or(names, |known| known.topics.clone()), purpose))
    }

    async fn vet_topic(
        &self,
        topic: &str,
        known_partitions: Option<i32>,
        purpose: Purpose,
    ) -> Result<Vec<String>> {
        if let Some(count) = known_partitions {
            output::check_unchanged(&self.cluster, topic, count).await?;
        } else if topics::partitions(&self.cluster, topic).await?.is_none() {
            return Ok(Vec::new());
        }
        match topics::settings(&self.cluster, topic).await? {
            Some(settings) => output::check_settings(topic, &settings, purpose),
            None => Ok(Vec::new()),
        }
    }

    async fn vet_key(&self, plan: &Plan, route: (&str, usize), target: &Target) -> Result<()> {
        let (topic, known) = (route.0, target.known.as_ref());
        let key = takeover::key_schema(&self.cluster, &self.registry, plan, route, known).await?;
        let Some((schema, known_id)) = &key else {
            return Ok(());
        };
        let subject = format!("{topic}-key");
        let id = subjects::find_key(&self.registry, topic, schema, *known_id).await?;
        if id.is_none() && !self.registry.is_compatible(&subject, schema).await? {
            return Err(Error::permanent(format!(
                "the registry finds its key incompatible with subject {subject}. Give the table \
                 another topic"
            )));
        }
        Ok(())
    }

    async fn vet_value(&self, topic: &str, schema: &str) -> Result<Vec<String>> {
        let subject = format!("{topic}-value");
        match self.registry.lookup(&subject, schema).await? {
            Some(_) => Ok(Vec::new()),
            None => subjects::vet_value(&self.registry, &subject, schema).await,
        }
    }
}
