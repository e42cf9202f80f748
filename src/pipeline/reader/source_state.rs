//! What one poll of the server has found.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use rowtide_core::{
    CaptureId, Database, Entries, ExistingTables, Feed, MaxPositions, Point, Result, Source,
    TableName, Witness,
};

use super::bindings::{Bindings, Catalog};
use super::plan::Facts;
use crate::config::TableConfig;

/// For each capture of a table, a position after which it has no change up to the max position.
/// Tables are listed by object id.
pub(super) type QuietSince = BTreeMap<i32, Vec<(CaptureId, Point)>>;

#[derive(Clone, Debug)]
pub struct SourceState {
    /// How many refreshes had been asked for when the poll began.
    pub(super) refreshes: u64,
    /// How often a poll has found that the witness of the poll before it was gone.
    pub(super) restores: u64,
    /// When the poll began.
    pub at: DateTime<Utc>,
    pub database: Arc<Database>,
    pub max_positions: MaxPositions,
    pub(super) witnesses: BTreeMap<Feed, Witness>,
    /// It stays the same allocation while nothing in it changes, so a change is cheap to detect.
    pub catalog: Arc<Catalog>,
    /// This is read again only while some table is renamed, dropped or not captured.
    pub existing: Arc<ExistingTables>,
    pub bindings: Arc<Bindings>,
    pub(super) quiet_since: QuietSince,
}

impl SourceState {
    /// Polls the feeds that are turned on. It does not probe which tables have changed, and it knows
    /// of no rename until it is [bound](Self::bind).
    pub async fn read(source: &dyn Source, feeds: &[Feed]) -> Result<Self> {
        let database = Arc::new(source.database().await?);
        let feeds = available(feeds, &database);
        let (at, max_positions) = (Utc::now(), source.max_positions(&feeds).await?);
        let mut witnesses = BTreeMap::new();
        for &feed in feeds.iter().filter(|feed| needs_witness(**feed, &database)) {
            let points = Vec::from_iter(max_positions.of(feed));
            let found = source.last_commits(&points).await?.pop().flatten();
            witnesses.extend(found.map(|witness| (feed, witness)));
        }
        Ok(Self {
            refreshes: 0,
            restores: 0,
            catalog: Arc::new(read_catalog(source, &feeds).await?),
            existing: Arc::new(source.existing_tables().await?),
            bindings: Arc::default(),
            quiet_since: QuietSince::new(),
            at,
            database,
            max_positions,
            witnesses,
        })
    }

    /// Finds the table of each checkpoint, whatever it is called now.
    #[must_use]
    pub fn bind(mut self, entries: &[Arc<TableConfig>], stored: &Entries) -> Self {
        self.bindings = Arc::new(self.follow(&Bindings::from_checkpoints(stored), entries));
        self
    }

    pub(super) fn follow(&self, known: &Bindings, entries: &[Arc<TableConfig>]) -> Bindings {
        known.follow(entries, &self.database, &self.catalog, &self.existing)
    }

    /// The facts about the table that is published under this name, if the feed captures it.
    pub fn facts(&self, feed: Feed, published: &TableName) -> Option<Facts<'_>> {
        let name = self.bindings.present_name(published)?;
        let table = self.catalog.get(&feed)?.get(name)?;
        let quiet_since = self.quiet_since.get(&table.object_id);
        Some(Facts {
            database: &self.database,
            max_position: self.max_positions.of(feed),
            witness: self.witnesses.get(&feed),
            quiet_since: quiet_since.map_or(&[], Vec::as_slice),
            table,
        })
    }
}

pub(super) fn available(feeds: &[Feed], database: &Database) -> Vec<Feed> {
    let is_on = |feed: &Feed| match feed {
        Feed::Cdc => database.cdc_enabled,
        Feed::Tracking => !database.read_only,
    };
    feeds.iter().copied().filter(is_on).collect()
}

/// Change Tracking's list of commits costs more to read than CDC's, so it is only a substitute for
/// the recovery fork.
pub(super) fn needs_witness(feed: Feed, database: &Database) -> bool {
    feed == Feed::Cdc || database.fork.is_none()
}

pub(super) async fn read_catalog(source: &dyn Source, feeds: &[Feed]) -> Result<Catalog> {
    let mut catalog = Catalog::new();
    for &feed in feeds {
        let tables = source.catalog(feed, None).await?.into_iter();
        catalog.insert(
            feed,
            tables.map(|table| (table.name.clone(), table)).collect(),
        );
    }
    Ok(catalog)
}
