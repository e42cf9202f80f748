//! Taking over what Debezium left in Kafka.
//!
//! Invariant: a key keeps the schema id and the partition that the topic's newest record shows,
//! even where our own schema would be spelt differently. If it cannot, the table stops before
//! anything is published. Nothing here writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use rdkafka::Message;
use rowtide_core::{Error, Layout, Reading, Result};

use crate::avro::{self, Plan, debezium};
use crate::cluster::{Cluster, blocking};
use crate::registry::Registry;
use crate::{Format, Kafka, consume, topics};

/// Enough to reach a record behind the markers of some transactions.
const OFFSETS_SAMPLED: i64 = 16;

/// The text to register for a topic's key, and the id that it must have.
pub type KeySchema = (String, Option<u32>);

/// `None` for a table without a key. `route` is the topic's place in `known`.
pub async fn key_schema(
    cluster: &Arc<Cluster>,
    registry: &Registry,
    plan: &Plan,
    (topic, route): (&str, usize),
    known: Option<&Layout>,
) -> Result<Option<KeySchema>> {
    let mut id = known.and_then(|known| known.key_schema_ids.get(route).copied());
    let is_debezium = plan.format == Format::Debezium;
    let mismatch = |how: &str| {
        Error::permanent(format!(
            "topic {topic} has records {how}, which new events would not supersede. Give \
             key_columns and [kafka.debezium] the values that Debezium had, or give the table a \
             new topic and run `rowtide resync`"
        ))
    };
    if is_debezium
        && known.is_none()
        && let Some(newest) = newest_record(cluster, topic).await?
    {
        id = match (&newest.key, &plan.key_schema) {
            (None, None) => None,
            (None, Some(_)) => return Err(mismatch("without a key")),
            (Some(_), None) => return Err(mismatch("with a key, and the table has none")),
            (Some(key), Some(_)) => match avro::split_header(key) {
                None => return Err(mismatch("whose keys are not Confluent's Avro")),
                Some(_) if !newest.is_placed => return Err(mismatch("in other partitions")),
                Some((id, _)) => Some(id),
            },
        };
    }
    let Some(own) = &plan.key_schema else {
        return Ok(None);
    };
    let theirs = match id {
        _ if !is_debezium => None,
        Some(id) => Some(registry.schema(id).await?),
        None => registry.latest(&format!("{topic}-key")).await?,
    };
    match theirs {
        Some(theirs) if debezium::is_same_key(&theirs, own) => Ok(Some((theirs, id))),
        Some(_) if known.is_none() && id.is_some() => Err(mismatch("with another key schema")),
        _ => Ok(Some((own.clone(), id))),
    }
}

struct Sample {
    key: Option<Vec<u8>>,
    /// Whether Java's default partitioner would put it where it is.
    is_placed: bool,
    at_ms: Option<i64>,
}

async fn newest_record(cluster: &Arc<Cluster>, topic: &str) -> Result<Option<Sample>> {
    let Some(partitions) = topics::partitions(cluster, topic).await? else {
        return Ok(None);
    };
    let (cluster, topic) = (cluster.clone(), topic.to_owned());
    blocking(move || {
        let ends = consume::ends(&cluster.uncommitted, &topic, partitions)?;
        if ends.iter().all(|end| *end == 0) {
            return Ok(None);
        }
        let (consumer, mut newest) = (cluster.committed_reader()?, None::<Sample>);
        let mut has_strays = false;
        let spans = ends.iter().map(|&end| (end - OFFSETS_SAMPLED).max(0)..end);
        consume::read_spans(&consumer, &topic, spans, |record| {
            let (key, at_ms) = (record.key(), record.timestamp().to_millis());
            let partition = key.map(|key| avro::partition_of(key, partitions));
            has_strays |= partition.is_some_and(|partition| partition != record.partition());
            if newest.as_ref().is_none_or(|newest| newest.at_ms <= at_ms) {
                newest = Some(Sample {
                    key: key.map(<[u8]>::to_vec),
                    is_placed: partition == Some(record.partition()),
                    at_ms,
                });
            }
            Ok(())
        })?;
        if has_strays && newest.as_ref().is_some_and(|newest| newest.is_placed) {
            tracing::warn!(
                "topic {topic} has keys in other partitions than they get now: it has grown, or \
                 had another partitioner. `verify` and `resync` will need a new topic"
            );
        }
        // Closing a consumer takes a tenth of a second.
        std::thread::spawn(move || drop(consumer));
        Ok(newest)
    })
    .await
}

impl Kafka {
    /// The last value of each live key of a compacted topic. `name` says which keys are wanted,
    /// and what to call them.
    pub async fn last_values(
        &self,
        topic: &str,
        name: impl Fn(&[u8]) -> Option<String> + Send + 'static,
    ) -> Result<BTreeMap<String, Vec<u8>>> {
        let partitions = topics::partitions(&self.cluster, topic).await?;
        let missing = || Error::permanent(format!("topic {topic} does not exist"));
        let partitions = partitions.ok_or_else(missing)?;
        let (cluster, topic) = (self.cluster.clone(), topic.to_owned());
        blocking(move || {
            let mut values = BTreeMap::new();
            consume::read_committed(&cluster, &topic, partitions, Reading::Settled, |record| {
                match (record.key().and_then(&name), record.payload()) {
                    (Some(name), Some(value)) => drop(values.insert(name, value.to_vec())),
                    (Some(name), None) => drop(values.remove(&name)),
                    (None, _) => {}
                }
                Ok(())
            })?;
            Ok(values)
        })
        .await
    }
}
