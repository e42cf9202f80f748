//! A table's records, decoded for people.

use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use rdkafka::consumer::Consumer as _;
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use rowtide_core::{Error, Reading, Result};
use serde_json::{Value as Json, json};

use crate::avro::JsonReader;
use crate::cluster::{Cluster, Outlet, blocking_stream};
use crate::consume::{self, cannot_read, check_consumer_error};
use crate::registry::Registry;
use crate::topics;

const RECORDS_AHEAD: usize = 64;

pub fn tail(
    cluster: Arc<Cluster>,
    registry: Arc<Registry>,
    names: Vec<String>,
    follow: bool,
) -> BoxStream<'static, Result<Json>> {
    Box::pin(try_stream! {
        let mut found = Vec::new();
        for topic in names {
            let missing = || Error::permanent(format!("topic {topic} does not exist"));
            let partitions = topics::partitions(&cluster, &topic).await?.ok_or_else(missing)?;
            found.push((topic, partitions));
        }
        let mut records = blocking_stream(RECORDS_AHEAD, move |outlet| match follow {
            true => read_for_ever(&cluster, &found, outlet),
            false => found.iter().try_for_each(|(topic, partitions)| {
                consume::read_committed(&cluster, topic, *partitions, Reading::Glance, |record| {
                    outlet.send(record.detach())
                })
            }),
        });
        let mut reader = JsonReader::new(registry);
        while let Some(record) = records.try_next().await? {
            let (topic, partition, offset) = (record.topic(), record.partition(), record.offset());
            let place = |e: Error| e.context(format!("{topic}, partition {partition}, offset {offset}"));
            let key = reader.read(record.key()).await.map_err(place)?;
            let value = reader.read(record.payload()).await.map_err(place)?;
            yield json!({
                "topic": topic, "partition": partition, "offset": offset, "key": key, "value": value,
            });
        }
    })
}

fn read_for_ever(
    cluster: &Cluster,
    topics: &[(String, i32)],
    outlet: &Outlet<OwnedMessage>,
) -> Result<()> {
    let names: Vec<_> = topics.iter().map(|(topic, _)| topic.as_str()).collect();
    let names = names.join(", ");
    let mut assignment = TopicPartitionList::new();
    for (topic, partitions) in topics {
        assignment.add_partition_range(topic, 0, partitions - 1);
    }
    let consumer = cluster.committed_reader()?;
    let assigned = assignment
        .set_all_offsets(Offset::Beginning)
        .and_then(|()| consumer.assign(&assignment));
    assigned.map_err(|e| cannot_read(&names, &e))?;
    loop {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(record)) => outlet.send(record.detach())?,
            Some(Err(error)) => check_consumer_error(&names, &error)?,
            None => outlet.check_wanted()?,
        }
    }
}
