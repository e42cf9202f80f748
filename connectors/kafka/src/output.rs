//! A table's topics, ready for its events.
//!
//! Invariant: a key always has the same bytes and the same partition. Whatever would change either
//! stops the table before anything is published.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use rowtide_core::{Error, Event, Layout, Output, Position, Records, Result, TableSchema, Target};

use tokio::time::{Instant, sleep};

use crate::avro::{Encoder, Plan, Route};
use crate::cluster::{Cluster, blocking};
use crate::producer::{BATCH_BYTES, MESSAGE_BYTES_MAX};
use crate::registry::Registry;
use crate::topics::{self, Purpose, Settings};
use crate::{KafkaOptions, consume, subjects, sweep, takeover, template};

/// Kafka's default, for brokers that do not tell.
const MESSAGE_BYTES_DEFAULT: usize = 1_048_588;

/// A broker that is starting up denies topics that it has.
const DENIAL_PATIENCE: Duration = Duration::from_secs(5);

pub struct TableOutput {
    pub cluster: Arc<Cluster>,
    pub encoder: Encoder,
    purpose: Purpose,
    layout: Layout,
    warnings: Vec<String>,
    schema_changes: Vec<String>,
}

pub async fn prepare(
    cluster: Arc<Cluster>,
    registry: &Registry,
    table: Arc<TableSchema>,
    target: Target,
) -> Result<TableOutput> {
    let options = &cluster.options;
    let (names, purpose) = destination(options, &table, &target)?;
    let plan = Plan::of(options, options.format, table, &target.database)?;
    let mut layout = Layout {
        format: options.format.to_string(),
        topics: Vec::new(),
        partitions: Vec::new(),
        key_schema_ids: Vec::new(),
    };
    let known = target.known.as_ref();

    let (mut routes, mut warnings, mut schema_changes) = (Vec::new(), Vec::new(), Vec::new());
    for (i, name) in names.iter().enumerate() {
        let (topic, partitions) = match known.and_then(|k| k.topics.get(i).zip(k.partitions.get(i)))
        {
            Some((topic, &count)) => (
                topic.clone(),
                check_unchanged(&cluster, topic, count).await?,
            ),
            None => find_or_create(&cluster, name, purpose).await?,
        };
        let settings = topics::settings(&cluster, &topic).await?;
        if let Some(settings) = &settings {
            warnings.extend(check_settings(&topic, settings, purpose)?);
        }
        let mut key_id = None;
        let key = takeover::key_schema(&cluster, registry, &plan, (&topic, i), known).await?;
        if let Some((schema, known_id)) = key {
            key_id = Some(subjects::register_key(registry, &topic, &schema, known_id).await?);
        }
        let (value_id, changes) =
            subjects::register_value(registry, &topic, &plan.value_schema).await?;
        if schema_changes.is_empty() {
            schema_changes = changes;
        }
        let limit = settings.and_then(|settings| settings.message_bytes_max());
        routes.push(Route {
            key_id,
            value_id,
            partitions,
            omits_large_values: target.omit_large_values,
            message_bytes_max: limit
                .unwrap_or(MESSAGE_BYTES_DEFAULT)
                .min(MESSAGE_BYTES_MAX),
        });
        layout.topics.push(topic);
        layout.partitions.push(partitions);
        layout.key_schema_ids.extend(key_id);
    }
    Ok(TableOutput {
        encoder: Encoder::new(plan, layout.topics.clone().into(), routes),
        cluster,
        purpose,
        layout,
        warnings,
        schema_changes,
    })
}

/// The names of a table's topics, and what they are for.
pub fn destination(
    options: &KafkaOptions,
    table: &TableSchema,
    target: &Target,
) -> Result<(Vec<String>, Purpose)> {
    let names = template::topics_of(options, target, &table.name);
    let purpose = match (table.key.is_empty(), names.len()) {
        (true, _) => Purpose::Keyless,
        (false, 1) => Purpose::Keyed,
        (false, _) => Purpose::Operation,
    };
    if let Some(known) = &target.known {
        check_same_destination(known, &options.format.to_string(), &names, purpose)?;
    }
    if names.contains(&options.state_topic()) {
        return Err(Error::permanent(
            "its topic would be the state topic. Choose another name",
        ));
    }
    Ok((names, purpose))
}

fn check_same_destination(
    known: &Layout,
    format: &str,
    names: &[String],
    purpose: Purpose,
) -> Result<()> {
    let is_named =
        |(topic, name): (&String, &String)| topic == name || *topic == template::alternate(name);
    let change =
        if known.topics.len() != names.len() || !known.topics.iter().zip(names).all(is_named) {
            format!(
                "its topic changed from {} to {}",
                known.topics.join(", "),
                names.join(", ")
            )
        } else if known.format != format {
            format!("its format changed from {} to {format}", known.format)
        } else if known.key_schema_ids.is_empty() != (purpose == Purpose::Keyless) {
            "it gained or lost its key".into()
        } else {
            return Ok(());
        };
    Err(Error::permanent(format!(
        "{change}. Undo that, or run `rowtide resync` to load the table into a new topic"
    )))
}

pub async fn check_unchanged(cluster: &Arc<Cluster>, topic: &str, known: i32) -> Result<i32> {
    let mut found = topics::partitions(cluster, topic).await?;
    let deadline = Instant::now() + DENIAL_PATIENCE;
    while found.is_none() && Instant::now() < deadline {
        sleep(DENIAL_PATIENCE / 20).await;
        found = topics::partitions(cluster, topic).await?;
    }
    match found {
        Some(count) if count == known => Ok(count),
        Some(count) => Err(Error::permanent(format!(
            "topic {topic} went from {known} to {count} partitions, which would move its keys. \
             Delete it or give the table a new topic, and run `rowtide resync`"
        ))),
        None => Err(Error::permanent(format!(
            "topic {topic} was deleted, with the events in it. Run `rowtide resync` to fill it again"
        ))),
    }
}

async fn find_or_create(
    cluster: &Arc<Cluster>,
    name: &str,
    purpose: Purpose,
) -> Result<(String, i32)> {
    if let Some(count) = topics::partitions(cluster, name).await? {
        return Ok((name.into(), count));
    }
    if let Some(count) = topics::try_create(cluster, name, purpose).await? {
        return Ok((name.into(), count));
    }
    let alternate = template::alternate(name);
    let count = topics::create(cluster, &alternate, purpose).await?;
    Ok((alternate, count))
}

pub fn check_settings(topic: &str, settings: &Settings, purpose: Purpose) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    if purpose != Purpose::Keyed && settings.is_compacted() {
        return Err(Error::permanent(format!(
            "topic {topic} is compacted, which would lose events of a table without a key or with \
             a topic for each operation. Set cleanup.policy=delete on it"
        )));
    }
    if purpose == Purpose::Keyed && settings.can_expire() {
        warnings.push(format!(
            "topic {topic} expires old events, so replaying it will not give the whole table. \
             Set cleanup.policy=compact on it"
        ));
    }
    if settings
        .message_bytes_max()
        .is_some_and(|limit| limit < BATCH_BYTES)
    {
        warnings.push(format!(
            "topic {topic} may refuse whole batches. Raise its max.message.bytes to {BATCH_BYTES}"
        ));
    }
    Ok(warnings)
}

#[async_trait]
impl Output for TableOutput {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn schema_changes(&self) -> &[String] {
        &self.schema_changes
    }

    fn encode(&self, events: &[Event], now_ms: i64) -> Result<Records> {
        self.encoder.encode(events, now_ms)
    }

    async fn topic_ends(&self) -> Result<Option<Vec<i64>>> {
        if self.purpose != Purpose::Keyed {
            return Ok(None);
        }
        let cluster = self.cluster.clone();
        let (topic, partitions) = (self.layout.topics[0].clone(), self.layout.partitions[0]);
        let ends =
            blocking(move || consume::ends(&cluster.uncommitted, &topic, partitions)).await?;
        Ok(ends.iter().any(|end| *end > 0).then_some(ends))
    }

    fn delete_vanished(
        self: Arc<Self>,
        topic_ends: Vec<i64>,
        position: Position,
        batch_bytes: usize,
    ) -> BoxStream<'static, Result<Records>> {
        sweep::delete_vanished(self, topic_ends, position, batch_bytes)
    }
}
