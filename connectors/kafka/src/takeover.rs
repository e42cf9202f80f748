//! Taking over what Debezium left in Kafka.
//!
//! Invariant: a key keeps the schema id and the partition that the topic's newest record shows,
//! even where our own schema would be spelt differently. If it cannot, the table stops before
//! anything is published. Nothing here writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::TryStreamExt;
use rowtide_core::{Error, ReadMode, Result};

use crate::avro::{self, Plan, debezium};
use crate::cluster::{Cluster, blocking};
use crate::inspect::Keying;
use crate::registry::Registry;
use crate::subjects::{self, Accepted};
use crate::{Format, Kafka, consume, sample, topics};

/// Enough to reach a record behind the markers of some transactions.
const OFFSETS_SAMPLED: i64 = 16;

/// The schema that a topic's keys must have. `None` for a table without a key.
pub async fn inspect_key(
    cluster: &Arc<Cluster>,
    registry: &Registry,
    plan: &Plan,
    topic: &str,
    known: Option<Keying>,
) -> Result<Option<Accepted>> {
    let mut id = known.and_then(|known| known.schema_id);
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
    let schema = match theirs {
        Some(theirs) if debezium::is_same_key(&theirs, own) => theirs,
        Some(_) if known.is_none() && id.is_some() => {
            return Err(mismatch("with another key schema"));
        }
        _ => own.clone(),
    };
    let accepted = subjects::inspect_key(registry, topic, schema, id).await;
    accepted.map(Some)
}

struct Sample {
    key: Option<Vec<u8>>,
    /// Whether Java's default partitioner would put it where it is.
    is_placed: bool,
    at_ms: i64,
}

async fn newest_record(cluster: &Arc<Cluster>, topic: &str) -> Result<Option<Sample>> {
    let Some(partitions) = topics::partitions(cluster, topic).await? else {
        return Ok(None);
    };
    let (mut newest, mut has_moved_keys) = (None::<Sample>, false);
    let mut records = sample::newest(cluster, topic, partitions, OFFSETS_SAMPLED);
    while let Some(record) = records.try_next().await? {
        let (key, at_ms) = (record.key, record.timestamp_ms);
        let partition = key.as_ref().map(|key| avro::partition_of(key, partitions));
        has_moved_keys |= partition.is_some_and(|partition| partition != record.partition);
        if newest.as_ref().is_none_or(|newest| newest.at_ms <= at_ms) {
            newest = Some(Sample {
                key,
                is_placed: partition == Some(record.partition),
                at_ms,
            });
        }
    }
    if has_moved_keys && newest.as_ref().is_some_and(|newest| newest.is_placed) {
        tracing::warn!(
            "topic {topic} has keys in other partitions than they get now: it has grown, or had \
             another partitioner. `verify` and `resync` will need a new topic"
        );
    }
    Ok(newest)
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
            consume::read_committed(
                &cluster,
                &topic,
                partitions,
                ReadMode::AwaitTransactions,
                |record| {
                    match (record.key.and_then(&name), record.value) {
                        (Some(name), Some(value)) => drop(values.insert(name, value.to_vec())),
                        (Some(name), None) => drop(values.remove(&name)),
                        (None, _) => {}
                    }
                    Ok(())
                },
            )?;
            Ok(values)
        })
        .await
    }
}
