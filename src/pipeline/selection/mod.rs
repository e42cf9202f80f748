//! Which tables the config selects.

pub mod omissions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rowtide_core::{
    Checkpoint, Database, Entries, Error, Feed, NameIndex, Result, Source, StateKey, TableName,
    decode_state,
};

use super::settings::Settings;
use crate::config::TableConfig;
use crate::pipeline::reader::poller::Catalog;
use tracing::warn;

/// Each selected table, with its `[[tables]]` entry.
pub type TableSelection = BTreeMap<TableName, Arc<TableConfig>>;

/// The tables that a `[[tables]]` entry can select.
pub struct Candidates<'a> {
    pub catalog: &'a Catalog,
    /// Every table, captured or not.
    pub existing: &'a [TableName],
    /// The tables that have a position. One that is no longer captured stays selected, so that it
    /// stops with an error and does not silently drop out.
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
    // A pattern whose feed captures a table wins over a pattern that only matches its checkpoint.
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

/// Warns of tables that seem selected and are not, and fails if nothing would run.
pub(super) fn check(
    settings: &Settings,
    selection: &TableSelection,
    existing: &[TableName],
) -> Result<()> {
    let control_table = settings.control_table.as_ref();
    for text in omissions::warnings(&settings.tables, selection, existing, control_table) {
        warn!("{text}");
    }
    for pattern in &settings.only {
        if pattern.select(selection.keys())?.is_empty() {
            return Err(Error::config(format!(
                "--table {pattern} is none of the config's tables"
            )));
        }
    }
    let is_unused =
        |entry: &&Arc<TableConfig>| !selection.values().any(|used| Arc::ptr_eq(used, entry));
    let unused = settings.tables.iter().filter(is_unused);
    let unused: Vec<_> = unused.map(|entry| entry.pattern().to_string()).collect();
    let message = format!(
        "no captured table matches {}. Check the pattern, that the login can see the tables, and \
         that capture is on for them (sys.sp_cdc_enable_db and sys.sp_cdc_enable_table, or ENABLE \
         CHANGE_TRACKING)",
        unused.join(" or ")
    );
    if selection.is_empty() {
        return Err(Error::permanent(message));
    }
    if !unused.is_empty() {
        warn!("{message}");
    }
    Ok(())
}

/// The candidates, indexed so that an entry is compared only with tables that it may match.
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

/// An error that says why a table is missing from a feed's catalog, and how to fix that.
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
