//! Reads a topic's committed events for the loader and for `verify`.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use rowtide_core::topic::{Audit, OffsetKind, TopicFacts, TopicRead, TopicReader};
use rowtide_core::warehouse::{Batch, RowSchema};
use rowtide_core::{Layout, Result, TableSchema};
use tokio::sync::Semaphore;

use super::audit;
use super::batcher::{Batcher, Decoders};
use crate::client::blocking::{blocking, blocking_stream, lock};
use crate::client::cluster::Cluster;
use crate::client::long_lived::LongLivedConsumer;
use crate::client::lookup;
use crate::consumer::committed::high_watermarks;
use crate::consumer::range;
use crate::routing::OPERATIONS;
use crate::topics::{self, Purpose, Settings};

/// Each lookup blocks a thread, so only this many run at once.
const LOOKUPS_MAX: usize = 8;

pub struct KafkaTopicReader {
    cluster: Arc<Cluster>,
    decoders: Arc<Decoders>,
    /// The consumers that no read is using. They are kept for the next reads.
    idle: Arc<Mutex<Vec<Arc<LongLivedConsumer>>>>,
    lookups: Semaphore,
}

impl KafkaTopicReader {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self {
            decoders: Arc::new(Decoders::new(cluster.registry.clone())),
            idle: Arc::default(),
            lookups: Semaphore::new(LOOKUPS_MAX),
            cluster,
        }
    }
}

#[async_trait]
impl TopicReader for KafkaTopicReader {
    async fn describe(&self, topic: &str) -> Result<Option<TopicFacts>> {
        let _permit = self.lookups.acquire().await;
        let Some(partitions) = topics::partitions(&self.cluster, topic).await? else {
            return Ok(None);
        };
        let settings = topics::settings(&self.cluster, topic).await?;
        let own = || Settings::of_new_topic(&self.cluster.options, Purpose::Keyed);
        let settings = settings.unwrap_or_else(own);
        let retention = settings
            .tombstone_retention()
            .filter(|_| settings.is_compacted());
        Ok(Some(TopicFacts {
            partitions,
            // A tombstone's retention starts when it is first compacted.
            tombstone_retention: retention
                .map(|retention| retention.saturating_add(settings.compaction_lag())),
        }))
    }

    async fn id(&self, topic: &str) -> Result<Option<String>> {
        let _permit = self.lookups.acquire().await;
        topics::id(&self.cluster, topic).await
    }

    async fn is_operation_topic(&self, topic: &str) -> Result<bool> {
        let places = OPERATIONS.iter().flat_map(|op| topic.match_indices(op));
        'places: for (at, op) in Vec::from_iter(places) {
            for other in OPERATIONS {
                let sibling = [&topic[..at], other, &topic[at + op.len()..]].concat();
                if topics::partitions(&self.cluster, &sibling).await?.is_none() {
                    continue 'places;
                }
            }
            return Ok(true);
        }
        Ok(false)
    }

    async fn schema(&self, topic: &str) -> Result<Arc<RowSchema>> {
        let (decoders, topic) = (self.decoders.clone(), topic.to_owned());
        blocking(move || Ok(decoders.latest(&topic)?.schema.clone())).await
    }

    async fn offsets(&self, topic: &str, partitions: i32, kind: OffsetKind) -> Result<Vec<i64>> {
        let _permit = self.lookups.acquire().await;
        let (cluster, committed) = (self.cluster.clone(), self.cluster.committed()?);
        let topic = topic.to_owned();
        blocking(move || match kind {
            OffsetKind::Start => lookup::start_offsets(&committed, &topic, partitions),
            OffsetKind::LastStable => lookup::end_offsets(&committed, &topic, partitions),
            OffsetKind::End => high_watermarks(&cluster, &topic, partitions),
        })
        .await
    }

    fn read(&self, read: TopicRead) -> BoxStream<'static, Result<Batch>> {
        let (cluster, idle) = (self.cluster.clone(), self.idle.clone());
        let decoders = self.decoders.clone();
        blocking_stream(1, move |stream| {
            let (committed, partitions) = (cluster.committed()?, read.to.len() as i32);
            let starts = || lookup::start_offsets(&committed, &read.topic, partitions);
            let mut batcher = Batcher::new(&read, &decoders, stream, &starts);
            if read.from != read.to {
                let reused = lock(&idle).pop();
                let consumer = reused.map_or_else(
                    || cluster.new_loader_consumer().map(LongLivedConsumer::new),
                    Ok,
                )?;
                let ranges = read.from.iter().zip(&read.to).map(|(from, to)| *from..*to);
                consumer.read(|consumer| {
                    range::read(consumer, &read.topic, ranges, |record| batcher.add(&record))
                })?;
                lock(&idle).push(consumer);
            }
            batcher.finish()
        })
    }

    async fn why_unverifiable(&self, layout: &Layout) -> Result<Option<String>> {
        audit::why_unverifiable(&self.cluster, layout).await
    }

    async fn audit(
        &self,
        table: Arc<TableSchema>,
        database: &str,
        layout: &Layout,
        allows_omitted: bool,
    ) -> Result<Box<dyn Audit>> {
        audit::open(&self.cluster, table, database, layout, allows_omitted).await
    }
}
