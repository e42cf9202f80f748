//! What the connector's checkpoints say about each table: its topic, its columns, and how much of
//! it has been published. The loader never asks the source.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use rowtide_core::topic::TopicReader;
use rowtide_core::warehouse::SourceColumns;
use rowtide_core::{
    Checkpoint, Completeness, Entries, Error, InitialLoad, Layout, NameIndex, Outcome, ReadMode,
    Result, StateKey, StateStore, TableName, TablePattern, decode_state,
};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use crate::config::warehouse::WarehouseTable;

#[derive(Clone, Debug, PartialEq)]
pub struct Publication {
    /// The name that the table is published under, and then every other that it has had.
    pub names: Vec<TableName>,
    pub layout: Option<Layout>,
    pub completeness: Completeness,
    pub has_skipped: bool,
    pub has_position: bool,
    /// While the whole table is being loaded, the offsets at which that began, as far as known.
    pub load: Option<Vec<i64>>,
    pub columns: SourceColumns,
    /// Why the connector has stopped the table.
    pub stop: Option<String>,
    /// This changes with every commit, so a change of it wakes nobody.
    pub counters: Counters,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counters {
    /// The topic has had at least this many records.
    pub records: u64,
    /// When the table's last run began, and when it last saved.
    pub last_run: Option<(DateTime<Utc>, DateTime<Utc>)>,
    pub is_running: bool,
}

impl Publication {
    fn new(published: &TableName, checkpoint: Checkpoint) -> Self {
        let (stream, table) = (checkpoint.stream.as_ref(), checkpoint.table.as_ref());
        let load = stream
            .filter(|stream| stream.loads_whole_table())
            .map(|stream| match &stream.load {
                Some(InitialLoad::Copying { topic_ends, .. }) => {
                    topic_ends.clone().unwrap_or_default()
                }
                Some(InitialLoad::Sweeping { topic_ends }) => topic_ends.clone(),
                _ => Vec::new(),
            });
        let others = table
            .into_iter()
            .flat_map(|t| t.former_names.iter().chain([&t.name]));
        let run = checkpoint.last_run;
        Self {
            names: [published].into_iter().chain(others).cloned().collect(),
            has_position: stream.is_some(),
            columns: SourceColumns {
                object_id: table.map(|table| table.object_id),
                columns: checkpoint.columns,
            },
            counters: Counters {
                records: checkpoint.records,
                last_run: run.as_ref().map(|run| (run.started, run.updated)),
                is_running: run
                    .as_ref()
                    .is_some_and(|run| run.outcome == Outcome::Running),
            },
            stop: run.and_then(|run| match run.outcome {
                Outcome::Stopped(cause) => Some(cause),
                _ => None,
            }),
            layout: checkpoint.layout,
            completeness: checkpoint.completeness,
            has_skipped: checkpoint.has_skipped,
            load,
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        let counters = other.counters;
        Self {
            counters,
            ..self.clone()
        } == *other
    }

    /// Why a target that has all the topic's events still lacks rows or changes of the table.
    pub fn shortfall(&self) -> Option<String> {
        let table = &self.names[0];
        match &self.stop {
            Some(cause) => Some(format!("the connector has stopped {table}: {cause}")),
            None if self.load.is_some() && self.completeness == Completeness::Incomplete => Some(
                format!("the connector has not finished loading {table}. Let `rowtide run` finish"),
            ),
            None => None,
        }
    }
}

/// The checkpoints at one time.
#[derive(Default)]
pub struct Snapshot {
    /// By the name that each table is published under.
    pub tables: BTreeMap<TableName, Result<Arc<Publication>>>,
    /// Every name that finds a table, with the name that it is published under.
    published: BTreeMap<TableName, TableName>,
    index: NameIndex,
    by_topic: HashMap<String, Arc<Publication>>,
}

impl Snapshot {
    fn new(tables: BTreeMap<TableName, Result<Arc<Publication>>>) -> Self {
        let mut published =
            BTreeMap::from_iter(tables.keys().map(|name| (name.clone(), name.clone())));
        let (taken, mut by_topic) = (NameIndex::from_iter(tables.keys()), HashMap::new());
        for publication in tables.values().flatten() {
            // A renamed table is also found by its other names, unless one is another table's.
            let others = publication
                .names
                .iter()
                .filter(|name| taken.similar(name).next().is_none());
            published.extend(others.map(|name| (name.clone(), publication.names[0].clone())));
            for topic in publication.layout.iter().flat_map(|layout| &layout.topics) {
                by_topic.entry(topic.clone()).or_insert(publication.clone());
            }
        }
        Self {
            index: published.keys().collect(),
            tables,
            published,
            by_topic,
        }
    }

    /// The published names of the tables that fit a pattern by any of their names.
    pub fn matching(&self, pattern: &TablePattern) -> Vec<&TableName> {
        let names = self.index.matching(pattern).into_iter();
        let mut names = Vec::from_iter(names.map(|name| &self.published[name]));
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn of(&self, table: &WarehouseTable) -> Result<Option<Arc<Publication>>> {
        if let Some(topic) = &table.topic {
            return Ok(self.by_topic.get(topic).cloned());
        }
        let pattern: TablePattern = table.destination.source.quoted().parse()?;
        let found = self.index.select(&pattern)?.pop();
        found
            .map(|name| self.tables[&self.published[name]].clone())
            .transpose()
    }
}

pub struct Publications {
    connector: String,
    store: Arc<dyn StateStore>,
    /// When the last read began, and what it found.
    last_read: Mutex<Option<(Instant, Entries)>>,
    /// Its receivers are woken by any change but that of a table's counters.
    snapshot: watch::Sender<Arc<Snapshot>>,
}

impl Publications {
    pub fn new(connector: String, store: Arc<dyn StateStore>) -> Self {
        Self {
            last_read: Mutex::default(),
            snapshot: watch::Sender::default(),
            connector,
            store,
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshot.subscribe()
    }

    /// Reads the checkpoints again, unless a read has begun since `since`. All tables share it.
    pub async fn refresh(&self, since: Instant) -> Result<()> {
        let mut last_read = self.last_read.lock().await;
        if last_read.as_ref().is_some_and(|(began, _)| *began >= since) {
            return Ok(());
        }
        let (began, old) = (Instant::now(), self.snapshot());
        let stored = self.store.checkpoints(ReadMode::NoWait).await?;
        let known = last_read
            .take()
            .map(|(_, stored)| stored)
            .unwrap_or_default();
        if stored != known {
            let decode = |(key, bytes): (&StateKey, &Vec<u8>)| {
                let name = key.table()?;
                let unchanged = old
                    .tables
                    .get(name)
                    .filter(|_| known.get(key) == Some(bytes));
                let decode = || decode_state(bytes).map(|c| Arc::new(Publication::new(name, c)));
                Some((name.clone(), unchanged.cloned().unwrap_or_else(decode)))
            };
            let new = Snapshot::new(stored.iter().filter_map(decode).collect());
            let is_alike = new.tables.keys().eq(old.tables.keys())
                && (new.tables.values().zip(old.tables.values())).all(|pair| match pair {
                    (Ok(new), Ok(old)) => Arc::ptr_eq(new, old) || new.is_like(old),
                    (new, old) => new == old,
                });
            self.snapshot.send_if_modified(|snapshot| {
                *snapshot = Arc::new(new);
                !is_alike
            });
        }
        *last_read = Some((began, stored));
        Ok(())
    }

    /// Uses the last [`Self::refresh`]. The error is transient if the table has no topic yet.
    pub async fn topic(&self, table: &WarehouseTable, reader: &dyn TopicReader) -> Result<String> {
        let (source, publication) = (&table.destination.source, self.snapshot().of(table)?);
        let layout = publication.as_ref().and_then(|found| found.layout.as_ref());
        match (layout.map(|layout| &layout.topics[..]), &table.topic) {
            (Some([topic]), _) => Ok(topic.clone()),
            (None, Some(topic)) if !reader.is_operation_topic(topic).await? => Ok(topic.clone()),
            (None, None) => Err(Error::transient(
                publication.and_then(|found| found.shortfall()).unwrap_or_else(|| format!(
                    "connector {} has no topic for {source}. Check the name and start `rowtide run`, \
                     which also records a rename; or set the entry's topic if the connector's state is not in Kafka",
                    self.connector
                )),
            )),
            _ => Err(Error::permanent(format!(
                "{source} is published to {{op}} topics, between which a key's events have no \
                 order. Publish it to one topic"
            ))),
        }
    }

    /// The error for a pattern that fits no table.
    pub fn no_match(&self, pattern: &TablePattern) -> Error {
        Error::transient(format!(
            "connector {} has no table that fits {pattern}. Check the pattern and start `rowtide \
             run`. A pattern needs the connector's state to be in Kafka",
            self.connector
        ))
    }
}

pub fn does_not_exist(topic: &str) -> String {
    format!("topic {topic} does not exist")
}
