//! Reads the catalog of every feed, also while open DDL locks a part of it.
//!
//! Invariant: a table that is locked keeps the entry that it had. So it is taken neither for dropped
//! nor for renamed, and what the DDL did shows as a change once it has committed.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowtide_core::{CapturedTables, Feed, Result, Source};

use super::bindings::{Bindings, Catalog};

/// What open DDL kept from a read of the catalog. That may be only tables that are not captured.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Locks {
    /// The object ids of the captured tables that are locked.
    pub tables: BTreeSet<i32>,
    /// There may be a captured table that has no entry.
    pub may_lack_tables: bool,
}

/// `None` if a part of the catalog is locked.
pub(super) async fn poll(source: &dyn Source, feeds: &[Feed]) -> Result<Option<Catalog>> {
    let mut catalog = Catalog::new();
    for &feed in feeds {
        let Some(tables) = source.poll_catalog(feed).await? else {
            return Ok(None);
        };
        catalog.insert(feed, tables);
    }
    Ok(Some(catalog))
}

/// Reads each table apart, which costs far more than [`poll`].
pub(super) async fn read_unlocked(
    source: &dyn Source,
    feeds: &[Feed],
    before: &Catalog,
    bindings: &Bindings,
) -> Result<(Catalog, Locks)> {
    let (mut catalog, mut locks) = (Catalog::new(), Locks::default());
    for &feed in feeds {
        let earlier = || before.get(&feed).into_iter().flat_map(|t| t.values());
        let bound = bindings.last_seen().map(|(_, id)| id);
        let known = earlier().map(|t| t.object_id).chain(bound).collect();
        let found = source.unlocked_catalog(feed, &known).await?;

        let locked = earlier().filter(|table| found.locked.contains(&table.object_id));
        let locked = Vec::from_iter(locked.cloned());
        locks.may_lack_tables |= found.may_lack_tables || locked.len() < found.locked.len();
        locks.tables.extend(found.locked);
        // Of two tables with one name, the one that was just read has it.
        let tables = locked.into_iter().chain(found.tables);
        let mut by_name = CapturedTables::new();
        by_name.extend(tables.map(|table| (table.name.clone(), table)));
        catalog.insert(feed, Arc::new(by_name));
    }
    Ok((catalog, locks))
}
