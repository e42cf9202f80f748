//! A topic's committed events, decoded and in batches, from offsets that the caller keeps.

mod batcher;
mod datum;
mod envelope;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use rowtide_core::Result;
use rowtide_core::topic::{OffsetKind, TopicFacts, TopicRead, TopicReader};
use rowtide_core::warehouse::{Batch, RowSchema};
use tokio::sync::Semaphore;

use self::batcher::{Batcher, Schemas};
use crate::cluster::{Cluster, blocking, blocking_stream};
use crate::producer::lock;
use crate::registry::Registry;
use crate::standby::Standby;
use crate::template::OPERATIONS;
use crate::topics::{self, Purpose, Settings};
use crate::{consume, lookup, range};

/// Each lookup blocks a thread.
const LOOKUPS_MAX: usize = 8;

pub struct Events {
    cluster: Arc<Cluster>,
    schemas: Arc<Schemas>,
    /// Only asked for offsets.
    committed: Arc<Standby>,
    /// Consumers between reads. There are never more than there were reads at once.
    idle: Arc<Mutex<Vec<Arc<Standby>>>>,
    lookups: Semaphore,
}

impl Events {
    pub fn new(cluster: Arc<Cluster>, registry: Arc<Registry>) -> Result<Self> {
        Ok(Self {
            schemas: Arc::new(Schemas::new(registry)),
            committed: cluster.committed()?,
            idle: Arc::default(),
            lookups: Semaphore::new(LOOKUPS_MAX),
            cluster,
        })
    }
}

#[async_trait]
impl TopicReader for Events {
    async fn describe(&self, topic: &str) -> Result<Option<TopicFacts>> {
        let _turn = self.lookups.acquire().await;
        let Some(partitions) = topics::partitions(&self.cluster, topic).await? else {
            return Ok(None);
        };
        let settings = topics::settings(&self.cluster, topic).await?;
        let own = || Settings::of_new_topic(&self.cluster.options, Purpose::Keyed);
        let settings = settings.unwrap_or_else(own);
        let life = settings
            .tombstone_life()
            .filter(|_| settings.is_compacted());
        Ok(Some(TopicFacts {
            partitions,
            // A tombstone's time starts to run at its first compaction.
            tombstone_retention: life.map(|life| life.saturating_add(settings.compaction_lag())),
        }))
    }

    async fn id(&self, topic: &str) -> Result<Option<String>> {
        let _turn = self.lookups.acquire().await;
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
        let (schemas, topic) = (self.schemas.clone(), topic.to_owned());
        blocking(move || Ok(schemas.latest(&topic)?.shape.clone())).await
    }

    async fn offsets(&self, topic: &str, partitions: i32, kind: OffsetKind) -> Result<Vec<i64>> {
        let _turn = self.lookups.acquire().await;
        let (cluster, committed) = (self.cluster.clone(), self.committed.clone());
        let topic = topic.to_owned();
        blocking(move || match kind {
            OffsetKind::Start => lookup::starts(&committed, &topic, partitions),
            OffsetKind::LastStable => lookup::ends(&committed, &topic, partitions),
            OffsetKind::End => consume::true_ends(&cluster, &topic, partitions),
        })
        .await
    }

    fn read(&self, read: TopicRead) -> BoxStream<'static, Result<Batch>> {
        let (cluster, idle) = (self.cluster.clone(), self.idle.clone());
        let (schemas, committed) = (self.schemas.clone(), self.committed.clone());
        blocking_stream(1, move |outlet| {
            let partitions = read.to.len() as i32;
            let starts = || lookup::starts(&committed, &read.topic, partitions);
            let mut batcher = Batcher::new(&read, &schemas, outlet, &starts);
            if read.from != read.to {
                let reused = lock(&idle).pop();
                let standby = reused.map_or_else(|| cluster.span_reader().map(Standby::new), Ok)?;
                let ranges = read.from.iter().zip(&read.to).map(|(from, to)| *from..*to);
                standby.read(|consumer| {
                    range::read(consumer, &read.topic, ranges, |record| batcher.add(&record))
                })?;
                lock(&idle).push(standby);
            }
            batcher.finish()
        })
    }
}
