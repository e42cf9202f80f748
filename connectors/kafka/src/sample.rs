//! A look at a topic's newest records, to learn who wrote them and how.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use rowtide_core::{ReadMode, Result, TableName, Target};

use crate::avro::JsonReader;
use crate::cluster::{Cluster, blocking_stream};
use crate::range::Record;
use crate::{Kafka, consume, inspect, template};

pub const OFFSETS_PREVIEWED: i64 = 200;

/// The committed records among the last `offsets` of each partition.
pub fn newest(
    cluster: &Arc<Cluster>,
    topic: &str,
    partitions: i32,
    offsets: i64,
) -> BoxStream<'static, Result<Record<Vec<u8>>>> {
    let (cluster, topic) = (cluster.clone(), topic.to_owned());
    blocking_stream(1, move |outlet| {
        let ends = consume::true_ends(&cluster, &topic, partitions)?;
        let from = Vec::from_iter(ends.iter().map(|end| (end - offsets).max(0)));
        consume::read_committed_between(
            &cluster,
            &topic,
            &from,
            &ends,
            ReadMode::AwaitTransactions,
            |record| outlet.send(record.detach()),
        )
    })
}

/// The table that an event names, as `database.schema.table`.
pub fn source_of(event: &serde_json::Value) -> Option<String> {
    let parts = ["db", "schema", "table"].map(|part| event["source"][part].as_str());
    Some(parts.into_iter().collect::<Option<Vec<_>>>()?.join("."))
}

/// How many of a topic's newest events come from each table, or name none.
pub struct Contents {
    pub topic: String,
    /// By `database.schema.table`.
    pub events: BTreeMap<Option<String>, u64>,
    /// Whether Debezium wrote them all.
    pub is_debeziums: bool,
}

impl Kafka {
    /// What the existing topics of a table hold.
    pub async fn contents(&self, table: &TableName, target: &Target) -> Result<Vec<Contents>> {
        let (mut all, mut reader) = (Vec::new(), JsonReader::new(self.registry.clone()));
        for name in template::topics_of(&self.cluster.options, target, table) {
            let Some((topic, partitions)) = inspect::find(&self.cluster, &name).await? else {
                continue;
            };
            let (mut events, mut is_debeziums) = (BTreeMap::new(), true);
            let mut records = newest(&self.cluster, &topic, partitions, OFFSETS_PREVIEWED);
            while let Some(record) = records.try_next().await? {
                let Some(value) = record.value else { continue };
                let event = reader.read(Some(&value)).await?.unwrap_or_default();
                *events.entry(source_of(&event)).or_default() += 1;
                let version = event["source"]["version"].as_str();
                is_debeziums &= version.is_some_and(|version| !version.starts_with("rowtide-"));
            }
            all.push(Contents {
                topic,
                events,
                is_debeziums,
            });
        }
        Ok(all)
    }
}
