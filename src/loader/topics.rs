//! Finds a table's topic in the connector's checkpoints, which hold the names that Kafka accepted.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use rowtide_core::topic::TopicReader;
use rowtide_core::{
    Checkpoint, Entries, Error, Layout, NameIndex, ReadMode, Result, StateStore, TableName,
    TablePattern, checkpoints_in,
};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::config::warehouse::WarehouseTable;

pub struct TopicFinder {
    connector: String,
    store: Arc<dyn StateStore>,
    cached: Mutex<Option<(Instant, Layouts)>>,
}

struct Layouts {
    by_table: BTreeMap<TableName, Result<Option<Layout>>>,
    by_topic: HashMap<String, Layout>,
    tables: NameIndex,
}

impl TopicFinder {
    pub fn new(connector: String, store: Arc<dyn StateStore>) -> Self {
        let cached = Mutex::default();
        Self {
            connector,
            store,
            cached,
        }
    }

    /// Reads the checkpoints again, unless the last read is younger than `age_max`. All tables share
    /// that read.
    pub async fn refresh(&self, age_max: Duration) -> Result<()> {
        let mut cached = self.cached.lock().await;
        if cached
            .as_ref()
            .is_none_or(|(at, _)| at.elapsed() >= age_max)
        {
            let stored = self.store.checkpoints(ReadMode::NoWait).await?;
            *cached = Some((Instant::now(), layouts(&stored)));
        }
        Ok(())
    }

    /// Uses the last [`Self::refresh`]. The error is transient if the table has no topic yet.
    pub async fn topic(&self, table: &WarehouseTable, reader: &dyn TopicReader) -> Result<String> {
        let (source, layout) = (&table.destination.source, self.layout(table).await?);
        match (
            layout.as_ref().map(|layout| &layout.topics[..]),
            &table.topic,
        ) {
            (Some([topic]), _) => Ok(topic.clone()),
            (None, Some(topic)) if !reader.is_operation_topic(topic).await? => Ok(topic.clone()),
            (None, None) => Err(Error::transient(format!(
                "connector {} has no topic for {source}. Check the name and start `rowtide run`, \
                 which also records a rename; or set the entry's topic if the connector's state is not in Kafka",
                self.connector
            ))),
            _ => Err(Error::permanent(format!(
                "{source} is published to {{op}} topics, between which a key's events have no \
                 order. Publish it to one topic"
            ))),
        }
    }

    async fn layout(&self, table: &WarehouseTable) -> Result<Option<Layout>> {
        let Some((_, layouts)) = &*self.cached.lock().await else {
            return Ok(None);
        };
        if let Some(topic) = &table.topic {
            return Ok(layouts.by_topic.get(topic).cloned());
        }
        let pattern: TablePattern = table.destination.source.quoted().parse()?;
        let found = layouts.tables.select(&pattern)?.pop();
        found.map_or(Ok(None), |name| layouts.by_table[name].clone())
    }
}

pub fn does_not_exist(topic: &str) -> String {
    format!("topic {topic} does not exist")
}

fn layouts(stored: &Entries) -> Layouts {
    let (mut by_table, mut renamed) = (BTreeMap::new(), Vec::new());
    for (published, checkpoint) in checkpoints_in(stored) {
        if let Ok(Checkpoint {
            table: Some(table),
            layout,
            ..
        }) = &checkpoint
        {
            let names = table.former_names.iter().chain([&table.name]).cloned();
            renamed.extend(names.map(|name| (name, layout.clone())));
        }
        by_table.insert(
            published.clone(),
            checkpoint.map(|checkpoint| checkpoint.layout),
        );
    }
    // A renamed table is also found by its other names, unless one is another table's.
    let published: NameIndex = by_table.keys().collect();
    renamed.retain(|(name, _)| published.similar(name).next().is_none());
    by_table.extend(renamed.into_iter().map(|(name, layout)| (name, Ok(layout))));
    let mut by_topic = HashMap::new();
    for layout in by_table.values().flatten().flatten() {
        for topic in &layout.topics {
            by_topic.entry(topic.clone()).or_insert(layout.clone());
        }
    }
    Layouts {
        tables: by_table.keys().collect(),
        by_table,
        by_topic,
    }
}
