//! The check that follows every batch that is read.
//!
//! Invariant: rows are published only if, after they were read, the catalog still shows the same
//! version of the table and a min position that covers them. SQL Server raises no error when
//! cleanup or DDL changes a result while it is being read.

use std::sync::Arc;

use rowtide_core::{CaptureId, Error, Point, Result, Source, TableFacts, TableName};

use crate::pipeline::checkpoint::transitions::Observed;
use crate::pipeline::splitter::Projection;

/// A table between two DDL statements, as one capture delivers it.
#[derive(Clone, PartialEq)]
pub struct TableVersion {
    /// Its present name, which may not be the one that it is published under.
    pub name: TableName,
    pub object_id: i32,
    modified: String,
    pub capture: CaptureId,
    pub retypes: u32,
}

impl TableVersion {
    pub fn new(facts: &TableFacts, capture: &CaptureId) -> Self {
        Self {
            name: facts.name.clone(),
            object_id: facts.object_id,
            modified: facts.modified.clone(),
            capture: capture.clone(),
            retypes: facts.capture(capture).map_or(0, |capture| capture.retypes),
        }
    }

    /// Whether the table is unaltered, and the server still keeps every change after `position`.
    pub async fn is_intact_after(&self, source: &dyn Source, position: Point) -> Result<bool> {
        let tables = source
            .catalog(position.feed(), Some(self.object_id))
            .await?;
        let table = tables
            .first()
            .filter(|t| t.name == self.name && t.modified == self.modified);
        let min_position = table.and_then(|table| table.capture(&self.capture)?.min_position);
        Ok(min_position.is_some_and(|min_position| min_position <= position))
    }
}

/// A version of a table, with the columns that are read from it.
#[derive(Clone)]
pub struct DescribedTable {
    pub version: TableVersion,
    pub projection: Arc<Projection>,
    pub observed: Arc<Observed>,
}

impl DescribedTable {
    /// Fails if rows that were read since `position` may be incomplete or have other columns.
    pub async fn check_after_read(&self, source: &dyn Source, position: Point) -> Result<()> {
        let (version, masked) = (&self.version, &self.projection.masked);
        let mut is_intact = version.is_intact_after(source, position).await?;
        // The login can lose UNMASK without any change to the table.
        if let Some(masked) = masked.as_ref().filter(|_| is_intact) {
            is_intact = *masked
                == source
                    .masked_columns(&version.name, &version.capture)
                    .await?;
        }
        is_intact.then_some(()).ok_or_else(changed)
    }
}

pub fn changed() -> Error {
    Error::stale("the table or its capture changed during a read")
}
