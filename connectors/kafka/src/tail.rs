//! A table's records, decoded for people.

use std::sync::Arc;

use async_stream::try_stream;
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use rowtide_core::{Error, ReadMode, Result};
use serde_json::{Value as Json, json};

use crate::avro::JsonReader;
use crate::cluster::{Cluster, Outlet, blocking_stream};
use crate::range::{NO_END, RangeReader, Record};
use crate::registry::Registry;
use crate::{consume, topics};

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
                consume::read_committed(&cluster, topic, *partitions, ReadMode::NoWait, |record| {
                    outlet.send((topic.clone(), record.detach()))
                })
            }),
        });
        let mut reader = JsonReader::new(registry);
        while let Some((topic, record)) = records.try_next().await? {
            yield show(&mut reader, &topic, &record).await?;
        }
    })
}

/// A key or a value that cannot be decoded is shown as null, with the cause in `error`.
async fn show(reader: &mut JsonReader, topic: &str, record: &Record<Vec<u8>>) -> Result<Json> {
    let mut line = json!({"topic": topic, "partition": record.partition, "offset": record.offset});
    let mut error = None;
    for (part, bytes) in [("key", &record.key), ("value", &record.value)] {
        let read = reader.read(bytes.as_deref()).await;
        line[part] = read?.unwrap_or_else(|cause| {
            error.get_or_insert(format!("cannot decode its {part}: {cause}"));
            Json::Null
        });
    }
    if let Some(error) = error {
        tracing::warn!("{}: {error}", record.place(topic));
        line["error"] = error.into();
    }
    Ok(line)
}

fn read_for_ever(
    cluster: &Cluster,
    topics: &[(String, i32)],
    outlet: &Outlet<(String, Record<Vec<u8>>)>,
) -> Result<()> {
    let consumer = cluster.committed_reader()?;
    let whole = |partitions: &i32| (0..*partitions).map(|_| 0..NO_END).collect();
    let ranges = topics.iter().map(|(topic, count)| (&**topic, whole(count)));
    let mut reader = RangeReader::new(&consumer, ranges)?;
    loop {
        reader.poll(|topic, record| outlet.send((topic.to_owned(), record.detach())))?;
        outlet.check_wanted()?;
    }
}
