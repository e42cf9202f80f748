//! The requests that find, describe and create topics.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::metadata::Metadata;
use rowtide_core::{Error, Result, TopicIds};

use super::settings::{Purpose, SLOTS, Settings};
use crate::client::admin::{self, ByTopic, DescribedTopic};
use crate::client::blocking::{blocking, lock};
use crate::client::cluster::Cluster;
use crate::client::errors::{classify, classify_code};
use crate::client::factory::DebugLogger;
use crate::client::previews::Preview;
use crate::client::{diagnose, lookup};
use crate::options::REQUEST_TIMEOUT;
use crate::routing;

const BROKER_DEFAULT: i32 = -1;
const CREATION_POLL: Duration = Duration::from_millis(20);

type AdminRequest<T> =
    fn(&AdminClient<DebugLogger>, i32, &[String], Duration) -> Result<ByTopic<T>, Code>;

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

/// Like [`partitions`], but fails if the topic does not exist.
pub async fn existing_partitions(cluster: &Arc<Cluster>, topic: &str) -> Result<i32> {
    let missing = || Error::permanent(format!("topic {topic} does not exist"));
    partitions(cluster, topic).await?.ok_or_else(missing)
}

/// Finds a table's topic under its name or its alternate name, and returns its partition count too.
pub async fn find(cluster: &Arc<Cluster>, name: &str) -> Result<Option<(String, i32)>> {
    for name in [name.to_owned(), routing::alternate(name)] {
        if let Some(count) = partitions(cluster, &name).await? {
            return Ok(Some((name, count)));
        }
    }
    Ok(None)
}

async fn live_broker(cluster: &Arc<Cluster>, topic: &str) -> Result<i32> {
    let metadata = metadata(cluster, topic).await?;
    let broker = lookup::live_broker(&metadata);
    broker.ok_or_else(|| Error::transient("Kafka names no broker"))
}

/// Asks a broker about a topic that exists. It retries while the broker does not know the topic,
/// since brokers learn of a new one at slightly different times.
async fn describe<T: Send + 'static>(
    cluster: &Arc<Cluster>,
    topic: &str,
    request: AdminRequest<T>,
) -> Result<Result<T, Code>> {
    let deadline = Instant::now() + REQUEST_TIMEOUT;
    loop {
        let broker = live_broker(cluster, topic).await?;
        let (cluster, topic) = (cluster.clone(), topic.to_owned());
        let ask = move || {
            let topics = [topic];
            let mut answers = request(&cluster.admin, broker, &topics, REQUEST_TIMEOUT)?;
            answers.remove(&topics[0]).unwrap_or(Err(Code::Partial))
        };
        match blocking(move || Ok(ask())).await? {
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

/// Returns `None` if the broker has no topic ids.
pub async fn id(cluster: &Arc<Cluster>, topic: &str) -> Result<Option<String>> {
    let described = describe(cluster, topic, admin::describe_topics).await?;
    described
        .map(|topic| topic.id)
        .map_err(|code| cannot_describe(topic, code))
}

/// The ids of the topics that one broker knows.
pub async fn ids(cluster: &Arc<Cluster>, topics: Vec<String>) -> Result<TopicIds> {
    let Some(first) = topics.first() else {
        return Ok(TopicIds::new());
    };
    let (broker, cluster) = (live_broker(cluster, first).await?, cluster.clone());
    let ask = move || admin::describe_topics(&**cluster.admin, broker, &topics, REQUEST_TIMEOUT);
    let ids = blocking(move || Ok(ask())).await?;
    let ids = ids.map_err(|code| classify_code("cannot describe the topics", code))?;
    let known = |(name, topic): (_, Result<DescribedTopic, _>)| Some((name, topic.ok()?.id));
    Ok(ids.into_iter().filter_map(known).collect())
}

/// Returns `None` if the broker does not support DescribeConfigs.
pub async fn settings(cluster: &Arc<Cluster>, topic: &str) -> Result<Option<Settings>> {
    let settings = match describe(cluster, topic, admin::topics_settings).await? {
        Ok(settings) => settings,
        Err(Code::UnsupportedFeature) => return Ok(None),
        Err(Code::TopicAuthorizationFailed) => {
            return Err(Error::permanent(format!(
                "the login may not read the settings of topic {topic}, so rowtide cannot tell \
                 whether it keeps its events. Allow DescribeConfigs on the topic"
            )));
        }
        Err(code) => return Err(cannot_describe(topic, code)),
    };
    Ok(Some(keep_limit(cluster, topic, settings)))
}

/// The preview of a topic that was expected, and its settings if they were part of it.
pub async fn preview(cluster: &Arc<Cluster>, topic: &str) -> Option<(Preview, Option<Settings>)> {
    if !cluster.previews.is_expected(topic) {
        return None;
    }
    let (shared, name) = (cluster.clone(), topic.to_owned());
    let take = move || {
        Ok(shared
            .previews
            .take(&shared.admin, &shared.uncommitted, &name))
    };
    let mut preview = blocking(take).await.ok()??;
    let settings = preview.settings.take();
    Some((
        preview,
        settings.map(|found| keep_limit(cluster, topic, found)),
    ))
}

fn keep_limit(cluster: &Cluster, topic: &str, settings: HashMap<String, String>) -> Settings {
    let settings = Settings(settings);
    if let Some(limit) = settings.message_bytes_max() {
        lock(&cluster.message_limits).insert(topic.to_owned(), limit);
    }
    settings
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

/// Like [`create`], but returns `None` if Kafka refuses the name.
pub async fn try_create(
    cluster: &Arc<Cluster>,
    topic: &str,
    purpose: Purpose,
) -> Result<Option<i32>> {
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
        "cannot create topic {topic}: it has not appeared yet"
    )))
}

/// Asks the broker to validate a new topic's settings, without creating the topic.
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
    validate_only: bool,
) -> Result<Code> {
    let count = match purpose {
        Purpose::Keyless | Purpose::State => 1,
        Purpose::Workers => SLOTS,
        _ => cluster.options.partitions.unwrap_or(BROKER_DEFAULT),
    };
    let Settings(settings) = Settings::of_new_topic(&cluster.options, purpose);
    let options = AdminOptions::new()
        .request_timeout(Some(REQUEST_TIMEOUT))
        .validate_only(validate_only);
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
