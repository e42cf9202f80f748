//! Which tables the config selects, and which topics are theirs.

pub mod omissions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use rowtide_core::{
    Checkpoint, Database, Entries, Error, Feed, NameIndex, Result, Source, StateKey, TableName,
    decode_state,
};

use crate::config::TableConfig;
use crate::pipeline::reader::poller::Catalog;

pub type TableSelection = BTreeMap<TableName, Arc<TableConfig>>;

/// The names that an entry can stand for.
pub struct Candidates<'a> {
    pub catalog: &'a Catalog,
    /// Every table, captured or not.
    pub existing: &'a [TableName],
    /// The tables that have a checkpoint. One that is no longer captured must stop aloud.
    pub started: &'a [TableName],
}

/// An exact name wins over a pattern, and an earlier pattern over a later one.
pub fn select(entries: &[Arc<TableConfig>], candidates: &Candidates) -> Result<TableSelection> {
    let mut selection = TableSelection::new();
    let (patterns, exact): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.is_pattern());
    let index = Index::of(candidates);
    for entry in exact {
        let name = index.exact_name(entry)?;
        if selection.insert(name.clone(), entry.clone()).is_some() {
            return Err(Error::config(format!(
                "table {name} has two [[tables]] entries. Keep one"
            )));
        }
    }
    // A table that is captured goes to the entry that can read it, before one that only knew it.
    for entry in &patterns {
        for name in index.captured(entry) {
            selection
                .entry(name.clone())
                .or_insert_with(|| Arc::clone(entry));
        }
    }
    for entry in &patterns {
        for name in index.started.matching(entry.pattern()) {
            selection
                .entry(name.clone())
                .or_insert_with(|| Arc::clone(entry));
        }
    }
    Ok(selection)
}

/// The candidates, arranged so that an entry costs about as much as the tables that it fits.
struct Index {
    captured: BTreeMap<Feed, NameIndex>,
    existing: NameIndex,
    started: NameIndex,
}

impl Index {
    fn of(candidates: &Candidates) -> Self {
        let feeds = candidates.catalog.iter();
        let captured = feeds.map(|(feed, tables)| (*feed, tables.keys().collect()));
        Self {
            captured: captured.collect(),
            existing: candidates.existing.iter().collect(),
            started: candidates.started.iter().collect(),
        }
    }

    fn captured(&self, entry: &TableConfig) -> Vec<&TableName> {
        let of_feed = self.captured.get(&entry.mode.feed());
        of_feed.map_or_else(Vec::new, |tables| tables.matching(entry.pattern()))
    }

    fn exact_name(&self, entry: &TableConfig) -> Result<TableName> {
        let pattern = entry.pattern();
        let mut live = BTreeSet::from_iter(self.captured(entry));
        live.extend(self.existing.matching(pattern));
        let found = match pattern.select(live)?.pop() {
            None => self.started.select(pattern)?.pop(),
            found => found,
        };
        Ok(found
            .cloned()
            .or_else(|| pattern.exact())
            .expect("the entry has no wildcard"))
    }
}

/// The tables that have a checkpoint, other than one that was reset.
pub fn started_tables(stored: &Entries) -> Vec<TableName> {
    let started = stored.iter().filter_map(|(key, bytes)| {
        let StateKey::Checkpoint(table) = key else {
            return None;
        };
        let is_reset = decode_state::<Checkpoint>(bytes).is_ok_and(|c| c.stream.is_none());
        (!is_reset).then(|| table.clone())
    });
    started.collect()
}

/// Why a table is missing from a feed's catalog, and the fix.
pub async fn explain_uncaptured(
    source: &dyn Source,
    database: &Database,
    feed: Feed,
    table: &TableName,
) -> Error {
    let exists = match source.table_names().await {
        Ok(names) => names.contains(table),
        Err(error) => return error,
    };
    let name = &database.name;
    Error::permanent(match feed {
        _ if !exists => format!(
            "database {name} has no such table, or the login cannot see it. Check its name, and \
             grant the login SELECT on it. If it was dropped, take it out of the config or, under \
             a pattern, run `rowtide state reset`"
        ),
        Feed::Cdc if !database.cdc_enabled => {
            format!("CDC is off for database {name}. Turn it on with EXEC sys.sp_cdc_enable_db")
        }
        Feed::Cdc => "CDC is off for this table. Turn it on with sys.sp_cdc_enable_table and \
                      @supports_net_changes = 1"
            .into(),
        Feed::Tracking if database.read_only => format!(
            "database {name} is read-only, and Change Tracking cannot be read on a replica. \
             Connect to the primary, or use CDC"
        ),
        Feed::Tracking => format!(
            "Change Tracking is off for this table. Run ALTER DATABASE CURRENT SET \
             CHANGE_TRACKING = ON if it is off there too, then ALTER TABLE {} ENABLE CHANGE_TRACKING",
            table.quoted()
        ),
    })
}

/// Keeps two tables out of one topic, where each one's load would delete the other's keys.
#[derive(Default)]
pub struct TopicOwners {
    owners: Mutex<BTreeMap<String, TableName>>,
    /// The tables that want each topic, where another process may be running them.
    wanted_by: Mutex<BTreeMap<String, BTreeSet<TableName>>>,
}

impl TopicOwners {
    /// The tables that have published before keep their topics.
    pub fn from_checkpoints(selection: &TableSelection, stored: &Entries) -> Self {
        let mut owners = BTreeMap::new();
        for table in selection.keys() {
            let bytes = stored.get(&StateKey::Checkpoint(table.clone()));
            let layout = bytes.and_then(|bytes| decode_state::<Checkpoint>(bytes).ok()?.layout);
            let topics = layout.into_iter().flat_map(|layout| layout.topics);
            owners.extend(topics.map(|topic| (topic, table.clone())));
        }
        Self {
            owners: Mutex::new(owners),
            wanted_by: Mutex::default(),
        }
    }

    pub fn announce(&self, table: &TableName, topics: Vec<String>) {
        let mut wanted_by = self
            .wanted_by
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        for topic in topics {
            wanted_by.entry(topic).or_default().insert(table.clone());
        }
    }

    pub fn claim(&self, table: &TableName, topics: &[String]) -> Result<()> {
        let mut owners = self.owners.lock().unwrap_or_else(PoisonError::into_inner);
        let wanted_by = self
            .wanted_by
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        for topic in topics {
            let rival = wanted_by
                .get(topic)
                .into_iter()
                .flatten()
                .find(|t| *t != table);
            let clash = match (owners.get(topic), rival) {
                (Some(owner), _) if owner != table => format!("already belongs to {owner}"),
                (None, Some(rival)) => format!("is also wanted by {rival}"),
                _ => {
                    owners.insert(topic.clone(), table.clone());
                    continue;
                }
            };
            return Err(Error::permanent(format!(
                "topic {topic} {clash}. Give each table a topic of its own, with {{schema}} and \
                 {{table}} in the template"
            )));
        }
        Ok(())
    }
}
