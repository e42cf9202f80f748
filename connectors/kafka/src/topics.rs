//! Finding, describing and creating topics.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::metadata::Metadata;
use rowtide_core::{Error, Result};

use crate::cluster::{Cluster, REQUEST_TIMEOUT, blocking};
use crate::errors::{classify, classify_code};
use crate::producer::lock;
use crate::{KafkaOptions, admin, diagnose, lookup};

const SEVEN_DAYS_MS: &str = "604800000";
const FOR_EVER: &str = "-1";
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
    fn defaults(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Keyed => &[
                ("cleanup.policy", "compact"),
                ("min.compaction.lag.ms", SEVEN_DAYS_MS),
                ("delete.retention.ms", SEVEN_DAYS_MS),
            ],
            // No later event stands in for an earlier one, so the table is the whole topic.
            Self::Operation | Self::Keyless => &[
                ("cleanup.policy", "delete"),
                ("retention.ms", FOR_EVER),
                ("retention.bytes", FOR_EVER),
            ],
            Self::Workers => &[("cleanup.policy", "delete")],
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
        let limited = |key| self.0.get(key).is_none_or(|value| value != FOR_EVER);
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

    /// What rowtide gives a topic that it creates.
    pub fn of_new_topic(options: &KafkaOptions, purpose: Purpose) -> Self {
        let own = purpose.defaults().iter();
        let mut settings = HashMap::from_iter(own.map(|&(k, v)| (k.into(), v.into())));
        if !matches!(purpose, Purpose::State | Purpose::Workers) {
            settings.extend(options.topic_config.clone());
        }
        Self(settings)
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
        let metadata = lookup::metadata(cluster.admin.inner(), &topic);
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

/// Asks a broker about a topic that exists. Brokers learn of a new one a moment apart.
async fn describe<T: Send + 'static>(
    cluster: &Arc<Cluster>,
    topic: &str,
    request: fn(&Cluster, i32, &str) -> Result<T, Code>,
) -> Result<Result<T, Code>> {
    let deadline = Instant::now() + REQUEST_TIMEOUT;
    loop {
        let metadata = metadata(cluster, topic).await?;
        // The broker that has just answered is alive. An address from the config has no id.
        let ids = metadata.brokers().iter().map(|broker| broker.id());
        let broker = ids.max_by_key(|id| *id == metadata.orig_broker_id());
        let broker = broker.ok_or_else(|| Error::transient("Kafka names no broker"))?;
        let (cluster, topic) = (cluster.clone(), topic.to_owned());
        match blocking(move || Ok(request(&cluster, broker, &topic))).await? {
            Err(Code::UnknownTopicOrPartition) if Instant::now() < deadline => {
                tokio::time::sleep(5 * CREATION_POLL).await;
            }
            answer => return Ok(answer),
        }
    }
}

fn cannot_describe(topic: &str, code: Code) -> Error {
    classify_code(format_args!("cannot describe topic {topic}"), code)
}

/// `None` where the broker has no topic ids.
pub async fn id(cluster: &Arc<Cluster>, topic: &str) -> Result<Option<String>> {
    let id = describe(cluster, topic, admin::topic_id).await?;
    id.map_err(|code| cannot_describe(topic, code))
}

/// `None` where the broker has no such request.
pub async fn settings(cluster: &Arc<Cluster>, topic: &str) -> Result<Option<Settings>> {
    let settings = match describe(cluster, topic, admin::topic_settings).await? {
        Ok(settings) => Settings(settings),
        Err(Code::UnsupportedFeature) => return Ok(None),
        Err(Code::TopicAuthorizationFailed) => {
            return Err(Error::permanent(format!(
                "the login may not read the settings of topic {topic}, so rowtide cannot tell \
                 whether it keeps its events. Allow DescribeConfigs on the topic"
            )));
        }
        Err(code) => return Err(cannot_describe(topic, code)),
    };
    if let Some(limit) = settings.message_bytes_max() {
        lock(&cluster.message_limits).insert(topic.to_owned(), limit);
    }
    Ok(Some(settings))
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
    let doing = format!("cannot create topic {topic}");
    match request_creation(cluster, topic, purpose, false).await? {
        Code::NoError => tracing::info!(topic, "created topic"),
        Code::InvalidTopic => return Ok(None),
        _ => {}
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

/// Has the broker judge a new topic's settings, and create nothing.
pub async fn check_creation(cluster: &Cluster, topic: &str, purpose: Purpose) -> Result<()> {
    request_creation(cluster, topic, purpose, true)
        .await
        .map(drop)
}

/// Returns `NoError`, `TopicAlreadyExists` or `InvalidTopic`.
async fn request_creation(
    cluster: &Cluster,
    topic: &str,
    purpose: Purpose,
    is_trial: bool,
) -> Result<Code> {
    let count = match purpose {
        Purpose::Keyless | Purpose::State => 1,
        Purpose::Workers => crate::group::SLOTS,
        _ => cluster.options.partitions.unwrap_or(BROKER_DEFAULT),
    };
    let Settings(settings) = Settings::of_new_topic(&cluster.options, purpose);
    let options = AdminOptions::new()
        .request_timeout(Some(REQUEST_TIMEOUT))
        .validate_only(is_trial);
    let doing = format!("cannot create topic {topic}");
    let configured = cluster.options.replication_factor;
    loop {
        let replicas = configured.unwrap_or_else(|| cluster.replicas.load(Ordering::Relaxed));
        let mut new_topic = NewTopic::new(topic, count, TopicReplication::Fixed(replicas));
        new_topic.config = settings.iter().map(|(k, v)| (&**k, &**v)).collect();
        let results = cluster.admin.create_topics([&new_topic], &options).await;
        match results.map_err(|e| classify(&doing, &e))?.pop() {
            Some(Ok(_)) => return Ok(Code::NoError),
            // Metadata lists only the brokers that are up, so only the controller can count them.
            Some(Err((_, Code::InvalidReplicationFactor)))
                if configured.is_none() && replicas > 1 =>
            {
                cluster.replicas.fetch_min(replicas - 1, Ordering::Relaxed);
            }
            Some(Err((_, code @ (Code::TopicAlreadyExists | Code::InvalidTopic)))) => {
                return Ok(code);
            }
            Some(Err((_, code))) => return Err(classify_code(doing, code)),
            None => return Err(Error::transient(doing)),
        }
    }
}
