//! A table's topics, ready for its events.
//!
//! Invariant: every topic and schema of a table is inspected before the first is created, so a
//! refusal leaves nothing behind.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use rowtide_core::{Event, Layout, Output, Position, Records, Result, TableSchema, Target};

use crate::avro::{Encoder, Plan, Route};
use crate::cluster::{Cluster, blocking};
use crate::inspect::{self, Inspected};
use crate::producer::MESSAGE_BYTES_MAX;
use crate::registry::Registry;
use crate::subjects::{self, Accepted};
use crate::topics::{self, Purpose};
use crate::{consume, sweep, takeover, template};

/// Kafka's default, for brokers that do not tell.
const MESSAGE_BYTES_DEFAULT: usize = 1_048_588;

pub struct TableOutput {
    pub cluster: Arc<Cluster>,
    pub registry: Arc<Registry>,
    pub database: String,
    pub encoder: Encoder,
    purpose: Purpose,
    layout: Layout,
    warnings: Vec<String>,
    schema_changes: Vec<String>,
}

pub async fn prepare(
    cluster: Arc<Cluster>,
    registry: &Arc<Registry>,
    table: Arc<TableSchema>,
    target: Target,
) -> Result<TableOutput> {
    let options = &cluster.options;
    let (names, purpose) = inspect::destination(options, &table, &target)?;
    let plan = Plan::of(options, options.format, table, &target.database)?;
    let mut inspected = Vec::new();
    for name in &names {
        let topic = inspect::topic(&cluster, name, purpose, &target).await?;
        let schemas = inspect_schemas(&cluster, registry, &plan, &topic).await?;
        inspected.push((topic, schemas));
    }

    let mut layout = Layout {
        format: options.format.to_string(),
        topics: Vec::new(),
        partitions: Vec::new(),
        key_schema_ids: Vec::new(),
    };
    let (mut routes, mut warnings, mut schema_changes) = (Vec::new(), Vec::new(), Vec::new());
    for (mut topic, mut schemas) in inspected {
        let partitions = match topic.partitions {
            Some(count) => count,
            None => {
                let (name, count) = create(&cluster, &topic.name, purpose).await?;
                // Another connector may have created it first, and Kafka may have refused the name.
                let created = inspect::existing(&cluster, name, count, purpose, &target).await?;
                if created.name != topic.name {
                    schemas = inspect_schemas(&cluster, registry, &plan, &created).await?;
                }
                topic = created;
                count
            }
        };
        let (key, value) = schemas;
        let key_id = match key {
            Some(key) => Some(key.register(registry).await?),
            None => None,
        };
        let limit = topic.settings.and_then(|s| s.message_bytes_max());
        routes.push(Route {
            key_id,
            value_id: value.register(registry).await?,
            partitions,
            omits_large_values: target.omit_large_values,
            message_bytes_max: limit
                .unwrap_or(MESSAGE_BYTES_DEFAULT)
                .min(MESSAGE_BYTES_MAX),
        });
        if schema_changes.is_empty() {
            schema_changes = value.changes;
        }
        warnings.extend(topic.warnings);
        layout.topics.push(topic.name);
        layout.partitions.push(partitions);
        layout.key_schema_ids.extend(key_id);
    }
    Ok(TableOutput {
        encoder: Encoder::new(plan, layout.topics.clone().into(), routes),
        cluster,
        registry: registry.clone(),
        database: target.database,
        purpose,
        layout,
        warnings,
        schema_changes,
    })
}

async fn inspect_schemas(
    cluster: &Arc<Cluster>,
    registry: &Registry,
    plan: &Plan,
    topic: &Inspected,
) -> Result<(Option<Accepted>, Accepted)> {
    let key = takeover::inspect_key(cluster, registry, plan, &topic.name, topic.keying).await?;
    let value = subjects::inspect_value(registry, &topic.name, &plan.value_schema).await?;
    Ok((key, value))
}

/// Returns the name that Kafka accepted, and the partition count.
async fn create(cluster: &Arc<Cluster>, name: &str, purpose: Purpose) -> Result<(String, i32)> {
    if let Some(count) = topics::try_create(cluster, name, purpose).await? {
        return Ok((name.into(), count));
    }
    let alternate = template::alternate(name);
    let count = topics::create(cluster, &alternate, purpose).await?;
    Ok((alternate, count))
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
        let ends = blocking(move || consume::true_ends(&cluster, &topic, partitions)).await?;
        Ok(ends.iter().any(|end| *end > 0).then_some(ends))
    }

    async fn await_readable(&self) -> Result<()> {
        let (cluster, layout) = (self.cluster.clone(), self.layout.clone());
        blocking(move || {
            let mut topics = layout.topics.iter().zip(layout.partitions);
            topics.try_for_each(|(topic, count)| consume::await_readable(&cluster, topic, count))
        })
        .await
    }

    fn check_keys(self: Arc<Self>, adopts: bool) -> BoxStream<'static, Result<()>> {
        match self.purpose {
            Purpose::Keyed => sweep::check_keys(self, adopts),
            _ => Box::pin(futures_util::stream::empty()),
        }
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
