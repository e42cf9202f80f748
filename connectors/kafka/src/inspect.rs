//! Decides whether a table may publish to its topics. `run` and `check` both decide here.
//!
//! Invariant: nothing here creates a topic or registers a schema. A key always has the same bytes
//! and the same partition, and a topic that has records is used only if it is known to be this
//! connector's, or an operator has adopted it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use rowtide_core::{Error, Layout, Result, TableSchema, Target};
use tokio::time::{Instant, sleep};

use crate::cluster::{Cluster, blocking};
use crate::topics::{self, Purpose, Settings};
use crate::{Format, KafkaOptions, avro, consume, lookup, replay, sample, template};

/// A broker that is starting up denies topics that it has.
const DENIAL_PATIENCE: Duration = Duration::from_secs(5);

/// How a topic's records were keyed and placed, which new ones must match.
#[derive(Clone, Copy)]
pub struct Keying {
    pub partitions: i32,
    /// `None` for a table without a key.
    pub schema_id: Option<u32>,
}

impl Keying {
    /// `None` if the layout does not name the topic.
    pub fn of(layout: &Layout, topic: &str) -> Option<Self> {
        let at = layout.topics.iter().position(|known| known == topic)?;
        Some(Self {
            partitions: *layout.partitions.get(at)?,
            schema_id: layout.key_schema_ids.get(at).copied(),
        })
    }
}

/// A topic that a table may use.
pub struct Inspected {
    pub name: String,
    /// `None` for a topic that has yet to be created.
    pub partitions: Option<i32>,
    /// `None` where new records may be keyed in any way.
    pub keying: Option<Keying>,
    /// `None` if the topic is missing, or the broker has no request for them.
    pub settings: Option<Settings>,
    pub warnings: Vec<String>,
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
    if names.contains(&options.state_topic()) {
        return Err(Error::permanent(
            "its topic would be the state topic. Choose another name",
        ));
    }
    match target.known.as_ref().filter(|_| !target.may_move) {
        Some(known) => {
            check_same_destination(known, &options.format.to_string(), &names, purpose)?;
            Ok((known.topics.clone(), purpose))
        }
        None => Ok((names, purpose)),
    }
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

/// Inspects one of the topics that [`destination`] has named.
pub async fn topic(
    cluster: &Arc<Cluster>,
    name: &str,
    purpose: Purpose,
    target: &Target,
) -> Result<Inspected> {
    let known = target.known.as_ref().filter(|_| !target.may_move);
    if let Some(keying) = known.and_then(|known| Keying::of(known, name)) {
        check_unchanged(cluster, name, keying.partitions).await?;
        return described(
            cluster,
            name.into(),
            keying.partitions,
            Some(keying),
            purpose,
        )
        .await;
    }
    if let Some((name, partitions)) = find(cluster, name).await? {
        return existing(cluster, name, partitions, purpose, target).await;
    }
    let settings = Settings::of_new_topic(&cluster.options, purpose);
    Ok(Inspected {
        name: name.to_owned(),
        partitions: None,
        keying: None,
        settings: None,
        warnings: check_settings(name, &settings, purpose)?,
    })
}

/// Inspects a topic that the table is about to start in, or to be loaded into again.
pub async fn existing(
    cluster: &Arc<Cluster>,
    name: String,
    partitions: i32,
    purpose: Purpose,
    target: &Target,
) -> Result<Inspected> {
    let (starts, ends) = edges(cluster, &name, partitions).await?;
    let own = target.known.as_ref().and_then(|k| Keying::of(k, &name));
    // Records that have expired count too, since they show that a position has been lost.
    if own.is_none() && ends.iter().any(|end| *end > 0) {
        check_adopted(&cluster.options, &name, target)?;
    }
    // New events supersede old records only if they give each key the same bytes and partition.
    let keying = match own {
        _ if purpose != Purpose::Keyed || starts == ends => None,
        Some(own) => check_count(&name, own.partitions, partitions).map(|()| Some(own))?,
        // The takeover judges Debezium's keys, whose schema may be spelt otherwise.
        None if cluster.options.format == Format::Debezium => None,
        None => sample_keying(cluster, &name, partitions).await?,
    };
    described(cluster, name, partitions, keying, purpose).await
}

/// How the newest records are keyed, where no checkpoint says. A key that is not Avro is no row's.
async fn sample_keying(
    cluster: &Arc<Cluster>,
    topic: &str,
    partitions: i32,
) -> Result<Option<Keying>> {
    let mut records = sample::newest(cluster, topic, partitions, sample::OFFSETS_PREVIEWED);
    let mut schema_id = None;
    while let Some(record) = records.try_next().await? {
        let key = record.key.as_deref().unwrap_or_default();
        let Some((id, _)) = avro::split_header(key) else {
            continue;
        };
        if *schema_id.get_or_insert(id) != id
            || avro::partition_of(key, partitions) != record.partition
        {
            return Err(replay::cannot_supersede(&record.place(topic)));
        }
    }
    Ok(schema_id.is_some().then_some(Keying {
        partitions,
        schema_id,
    }))
}

async fn described(
    cluster: &Arc<Cluster>,
    name: String,
    partitions: i32,
    keying: Option<Keying>,
    purpose: Purpose,
) -> Result<Inspected> {
    let settings = topics::settings(cluster, &name).await?;
    let warnings = match &settings {
        Some(settings) => check_settings(&name, settings, purpose)?,
        None => Vec::new(),
    };
    Ok(Inspected {
        name,
        partitions: Some(partitions),
        keying,
        settings,
        warnings,
    })
}

/// The topic of this name, or the one that was created in its place, with its partition count.
pub async fn find(cluster: &Arc<Cluster>, name: &str) -> Result<Option<(String, i32)>> {
    for name in [name.to_owned(), template::alternate(name)] {
        if let Some(count) = topics::partitions(cluster, &name).await? {
            return Ok(Some((name, count)));
        }
    }
    Ok(None)
}

/// Each partition's first offset and its end.
async fn edges(cluster: &Arc<Cluster>, topic: &str, count: i32) -> Result<(Vec<i64>, Vec<i64>)> {
    let (cluster, topic) = (cluster.clone(), topic.to_owned());
    blocking(move || {
        let ends = consume::true_ends(&cluster, &topic, count)?;
        match ends.iter().all(|end| *end == 0) {
            true => Ok((ends.clone(), ends)),
            false => Ok((lookup::starts(&cluster.uncommitted, &topic, count)?, ends)),
        }
    })
    .await
}

fn check_adopted(options: &KafkaOptions, topic: &str, target: &Target) -> Result<()> {
    if target.adopts || target.retired_topics.contains(topic) {
        return Ok(());
    }
    Err(Error::permanent(format!(
        "topic {topic} already has records, and no checkpoint of connector {} names it. Either \
         something else writes to it, or the connector's state was lost. Give the table another \
         topic. Or, if the records are this table's, go on from a known position with `rowtide \
         state set` or `rowtide state import`, or load the table again with `rowtide resync \
         --adopt`",
        options.name
    )))
}

pub async fn check_unchanged(cluster: &Arc<Cluster>, topic: &str, known: i32) -> Result<()> {
    let mut found = topics::partitions(cluster, topic).await?;
    let deadline = Instant::now() + DENIAL_PATIENCE;
    while found.is_none() && Instant::now() < deadline {
        sleep(DENIAL_PATIENCE / 20).await;
        found = topics::partitions(cluster, topic).await?;
    }
    match found {
        Some(count) => check_count(topic, known, count),
        None => Err(Error::permanent(format!(
            "topic {topic} was deleted, with the events in it. Run `rowtide resync` to fill it again"
        ))),
    }
}

fn check_count(topic: &str, known: i32, count: i32) -> Result<()> {
    if count != known {
        return Err(Error::permanent(format!(
            "topic {topic} went from {known} to {count} partitions, which would move its keys. \
             Delete it or give the table a new topic, and run `rowtide resync`"
        )));
    }
    Ok(())
}

/// Returns the warnings, or refuses settings that would lose events at once.
fn check_settings(topic: &str, settings: &Settings, purpose: Purpose) -> Result<Vec<String>> {
    if purpose != Purpose::Keyed && settings.is_compacted() {
        return Err(Error::permanent(format!(
            "topic {topic} is compacted, which would lose events of a table without a key or with \
             a topic for each operation. Set cleanup.policy=delete on it"
        )));
    }
    let fix = match purpose {
        Purpose::Keyed => "cleanup.policy=compact",
        _ => "retention.ms=-1 and retention.bytes=-1",
    };
    let warning = settings.can_expire().then(|| {
        format!(
            "topic {topic} expires old events, so replaying it will not give the whole table. \
             Set {fix} on it"
        )
    });
    Ok(Vec::from_iter(warning))
}
