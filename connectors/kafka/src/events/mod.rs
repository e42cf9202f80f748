//! A topic's committed events, decoded and in batches, from offsets that the caller keeps.

mod batcher;
mod datum;
mod envelope;
mod fetch;
mod identity;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::stream::BoxStream;
use rdkafka::consumer::Consumer as _;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Offset, TopicPartitionList};
use rowtide_core::warehouse::{Batch, Shape};
use rowtide_core::{Error, Result};
use tokio::sync::Semaphore;

use self::batcher::{Batcher, Schemas};
use crate::cluster::{Cluster, Consumer, REQUEST_TIMEOUT, blocking, blocking_stream};
use crate::consume::cannot_read;
use crate::producer::lock;
use crate::standby::Standby;
use crate::template::OPERATIONS;
use crate::{Kafka, topics};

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

#[derive(Clone, Copy)]
pub struct TopicFacts {
    pub partitions: i32,
    /// How long compaction keeps a tombstone at least; `None` if it removes none.
    pub tombstone_life: Option<Duration>,
    /// The broker would not give the settings, so they are taken to be rowtide's own.
    pub is_assumed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    /// The oldest record that is kept.
    Start,
    /// The first open transaction, or else the end.
    Committed,
    End,
}

pub struct Read {
    pub topic: String,
    /// For each partition.
    pub from: Vec<i64>,
    pub to: Vec<i64>,
    pub batch_bytes: usize,
    /// Whether a tombstone right at `from` is left out, since its delete may be just before it.
    pub skips_first_tombstone: bool,
    /// The error to end with if records are missing that may have been a delete and its tombstone.
    pub on_hole: Option<Error>,
}

impl Kafka {
    pub fn events(&self) -> Result<Events> {
        Ok(Events {
            cluster: self.cluster.clone(),
            schemas: Arc::new(Schemas::new(self.registry.clone())),
            committed: Standby::new(self.cluster.committed_reader()?),
            idle: Arc::default(),
            lookups: Semaphore::new(LOOKUPS_MAX),
        })
    }
}

impl Events {
    /// `None` if there is no such topic.
    pub async fn describe(&self, topic: &str) -> Result<Option<TopicFacts>> {
        let _turn = self.lookups.acquire().await;
        let Some(partitions) = topics::partitions(&self.cluster, topic).await? else {
            return Ok(None);
        };
        let settings = topics::settings(&self.cluster, topic).await?;
        let is_assumed = settings.is_none();
        let settings = settings.unwrap_or_else(topics::Settings::of_keyed_topic);
        let life = settings
            .tombstone_life()
            .filter(|_| settings.is_compacted());
        Ok(Some(TopicFacts {
            partitions,
            // A tombstone's time starts to run at its first compaction.
            tombstone_life: life.map(|life| life.saturating_add(settings.compaction_lag())),
            is_assumed,
        }))
    }

    /// `None` where the broker has no topic ids.
    pub async fn id(&self, topic: &str) -> Result<Option<String>> {
        let _turn = self.lookups.acquire().await;
        let (cluster, topic) = (self.cluster.clone(), topic.to_owned());
        blocking(move || identity::topic_id(&cluster, &topic)).await
    }

    /// Whether the name is one of three existing ones that an `{op}` template would give.
    pub async fn is_operation_topic(&self, topic: &str) -> Result<bool> {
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

    /// The columns of the topic's newest schema.
    pub async fn shape(&self, topic: &str) -> Result<Arc<Shape>> {
        let (schemas, topic) = (self.schemas.clone(), topic.to_owned());
        blocking(move || Ok(schemas.latest(&topic)?.shape.clone())).await
    }

    /// Each partition's offset at an edge.
    pub async fn offsets(&self, topic: &str, partitions: i32, edge: Edge) -> Result<Vec<i64>> {
        let _turn = self.lookups.acquire().await;
        let (cluster, committed) = (self.cluster.clone(), self.committed.clone());
        let topic = topic.to_owned();
        blocking(move || match edge {
            Edge::Start => offsets(&committed, &topic, partitions, Offset::Beginning),
            Edge::Committed => offsets(&committed, &topic, partitions, Offset::End),
            Edge::End => offsets(&cluster.uncommitted, &topic, partitions, Offset::End),
        })
        .await
    }

    /// At least one batch, of which the last ends at `read.to`.
    pub fn read(&self, read: Read) -> BoxStream<'static, Result<Batch>> {
        let (cluster, idle) = (self.cluster.clone(), self.idle.clone());
        let (schemas, committed) = (self.schemas.clone(), self.committed.clone());
        blocking_stream(1, move |outlet| {
            let partitions = read.to.len() as i32;
            let starts = || offsets(&committed, &read.topic, partitions, Offset::Beginning);
            let mut batcher = Batcher::new(&read, &schemas, outlet, &starts);
            if read.from != read.to {
                let reused = lock(&idle).pop();
                let standby = reused.map_or_else(|| cluster.span_reader().map(Standby::new), Ok)?;
                let (topic, to, mut next) = (&read.topic, &read.to, read.from.clone());
                let mut pass = |next: &mut [i64]| {
                    let add = |record: &BorrowedMessage| batcher.add(record);
                    standby.read(|consumer| fetch::pass(consumer, topic, next, to, add))
                };
                pass(&mut next)?;
                // Compaction may have emptied the last offsets. Believe that only of a broker that
                // has them, and says so twice.
                if next != *to {
                    let ends = offsets(&committed, topic, partitions, Offset::End)?;
                    if ends.iter().zip(to).any(|(end, to)| end < to) {
                        return Err(Error::transient(format!(
                            "Kafka is still recovering topic {topic}"
                        )));
                    }
                    pass(&mut next)?;
                }
                lock(&idle).push(standby);
            }
            batcher.finish()
        })
    }
}

/// One request for each broker, where watermarks take two for each partition.
fn offsets(consumer: &Consumer, topic: &str, partitions: i32, edge: Offset) -> Result<Vec<i64>> {
    let mut wanted = TopicPartitionList::new();
    wanted.add_partition_range(topic, 0, partitions - 1);
    let found = wanted
        .set_all_offsets(edge)
        .and_then(|()| consumer.offsets_for_times(wanted, REQUEST_TIMEOUT));
    let found = found.map_err(|e| cannot_read(topic, &e))?;
    let offset = |partition| {
        let entry = found.find_partition(topic, partition);
        match entry.map(|entry| entry.error().map(|()| entry.offset())) {
            Some(Ok(Offset::Offset(offset))) => Ok(offset),
            Some(Err(error)) => Err(cannot_read(topic, &error)),
            _ => Err(Error::transient(format!(
                "Kafka gave no offset for topic {topic}"
            ))),
        }
    };
    (0..partitions).map(offset).collect()
}
