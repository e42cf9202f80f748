//! Finding, describing and creating topics.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rowtide_core::{Error, Result};

use crate::cluster::{Cluster, REQUEST_TIMEOUT, blocking};
use crate::diagnose;
use crate::errors::{classify, classify_code};

const SEVEN_DAYS_MS: &str = "604800000";
const BROKER_DEFAULT: i32 = -1;
const CREATION_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The newest event of each key is the table.
    Keyed,
    /// One operation of a keyed table, whose whole history matters.
    Operation,
    /// Rows without a key, which only one partition keeps in order.
    Keyless,
    State,
    /// Stays empty: workers share its partitions.
    Workers,
}

impl Purpose {
    fn config(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Keyed => &[
                ("cleanup.policy", "compact"),
                ("min.compaction.lag.ms", SEVEN_DAYS_MS),
                ("delete.retention.ms", SEVEN_DAYS_MS),
            ],
            Self::Operation | Self::Keyless | Self::Workers => &[("cleanup.policy", "delete")],
            // Small segments get compacted soon, which keeps starting quick.
            Self::State => &[
                ("cleanup.policy", "compact"),
                ("min.compaction.lag.ms", "0"),
                ("segment.bytes", "16777216"),
            ],
        }
    }
}

pub struct Settings(HashMap<String, String>);

impl Settings {
    fn has_policy(&self, policy: &str) -> bool {
        self.0
            .get("cleanup.policy")
            .is_some_and(|value| value.contains(policy))
    }

    pub fn is_compacted(&self) -> bool {
        self.has_policy("compact")
    }

    pub fn can_expire(&self) -> bool {
        let limited = |key| self.0.get(key).is_none_or(|value| value != "-1");
        self.has_policy("delete") && (limited("retention.ms") || limited("retention.bytes"))
    }

    pub fn tombstone_life(&self) -> Option<Duration> {
        self.duration("delete.retention.ms")
    }

    pub fn compaction_lag(&self) -> Duration {
        self.duration("min.compaction.lag.ms").unwrap_or_default()
    }

    fn duration(&self, key: &str) -> Option<Duration> {
        self.0.get(key)?.parse().ok().map(Duration::from_millis)
    }

    pub fn of_keyed_topic() -> Self {
        let own = Purpose::Keyed.config().iter();
        Self(own.map(|&(k, v)| (k.into(), v.into())).collect())
    }

    pub fn message_bytes_max(&self) -> Option<usize> {
        self.0.get("max.message.bytes")?.parse().ok()
    }
}

async fn metadata(cluster: &Arc<Cluster>, topic: &str) -> Result<Metadata> {
    let ready = cluster.clients.ready().await;
    ready.map_err(|error| diagnose::no_token(cluster, error))?;
    let (cluster, topic) = (cluster.clone(), topic.to_owned());
    blocking(move || {
        let metadata = cluster
            .admin
            .inner()
            .fetch_metadata(Some(&topic), REQUEST_TIMEOUT);
        metadata.map_err(|error| diagnose::unreachable(&cluster, &topic, &error))
    })
    .await
}

/// The topic's partition count, or `None` if it does not exist.
pub async fn partitions(cluster: &Arc<Cluster>, topic: &str) -> Result<Option<i32>> {
    let metadata = metadata(cluster, topic).await?;
    let doing = format!("cannot describe topic {topic}");
    let found = metadata
        .topics()
        .first()
        .ok_or_else(|| Error::transient(&doing))?;
    match (
        found.error().map(Code::from),
        found.partitions().len() as i32,
    ) {
        (Some(Code::UnknownTopicOrPartition), _) => Ok(None),
        (Some(code), _) => Err(classify_code(doing, code)),
        (None, 0) => Err(Error::transient(doing)),
        (None, count) => Ok(Some(count)),
    }
}

/// `None` where the broker does not offer the topic's settings.
pub async fn settings(cluster: &Arc<Cluster>, topic: &str) -> Result<Option<Settings>> {
    // Any broker can answer. Waiting for the controller would hang on a cluster that names none.
    let broker = metadata(cluster, topic)
        .await?
        .brokers()
        .first()
        .map(|broker| broker.id());
    let options = AdminOptions::new()
        .request_timeout(Some(REQUEST_TIMEOUT))
        .broker_id(broker);
    let resource = ResourceSpecifier::Topic(topic);
    let described = match cluster.admin.describe_configs([&resource], &options).await {
        Ok(results) => results.into_iter().flatten().next(),
        Err(KafkaError::AdminOp(Code::UnsupportedFeature)) => None,
        Err(error) => {
            return Err(classify(
                format_args!("cannot describe topic {topic}"),
                &error,
            ));
        }
    };
    let entries = described.into_iter().flat_map(|resource| resource.entries);
    let settings: HashMap<_, _> = entries.filter_map(|e| Some((e.name, e.value?))).collect();
    Ok((!settings.is_empty()).then_some(Settings(settings)))
}

/// Creates the topic and returns its partition count.
pub async fn create(cluster: &Arc<Cluster>, topic: &str, purpose: Purpose) -> Result<i32> {
    let created = try_create(cluster, topic, purpose).await?;
    created.ok_or_else(|| {
        Error::permanent(format!(
            "Kafka refuses the topic name {topic}. It may differ from another topic's only in \
             dots and underscores; choose another name"
        ))
    })
}

/// Like [`create`], but `None` if Kafka refuses the name.
pub async fn try_create(
    cluster: &Arc<Cluster>,
    topic: &str,
    purpose: Purpose,
) -> Result<Option<i32>> {
    let count = match purpose {
        Purpose::Keyless | Purpose::State => 1,
        Purpose::Workers => crate::group::SLOTS,
        _ => cluster.options.partitions.unwrap_or(BROKER_DEFAULT),
    };
    let replicas = cluster.options.replication_factor.unwrap_or(BROKER_DEFAULT);
    let mut new_topic = NewTopic::new(topic, count, TopicReplication::Fixed(replicas));
    new_topic.config = purpose.config().to_vec();
    let doing = format!("cannot create topic {topic}");
    let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
    let results = cluster.admin.create_topics([&new_topic], &options).await;
    match results.map_err(|e| classify(&doing, &e))?.pop() {
        Some(Err((_, Code::InvalidTopic))) => return Ok(None),
        Some(Err((_, code))) if code != Code::TopicAlreadyExists => {
            return Err(classify_code(doing, code));
        }
        _ => tracing::info!(topic, "created topic"),
    }

    // Brokers learn of a new topic a moment after the controller.
    let deadline = Instant::now() + REQUEST_TIMEOUT;
    while Instant::now() < deadline {
        if let Some(count) = partitions(cluster, topic).await? {
            return Ok(Some(count));
        }
        tokio::time::sleep(CREATION_POLL).await;
    }
    Err(Error::transient(format!(
        "{doing}: it has not appeared yet"
    )))
}
