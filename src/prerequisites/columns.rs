//! Which of a table's columns the config wants captured, and which index could be their key.

use std::collections::BTreeSet;

use rowtide_core::{Column, Description, Mode, Result, UniqueIndex};
use rowtide_sqlserver::inspect::WHOLE_TABLE;

use crate::pipeline::reader::describe::KnownTable;

/// Describes the table as a capture would whose index has the columns with these ids.
pub fn with_key(mut description: Description, key: &[i32]) -> Description {
    let schema = &mut description.schema;
    let place = |id: &i32| schema.columns.iter().position(|column| column.id == *id);
    let places: Option<Vec<_>> = key.iter().map(place).collect();
    if let Some(places) = places.filter(|places| !places.is_empty()) {
        (schema.key, schema.identity) = (places.clone(), places);
    }
    description
}

/// The ids of the columns that `run` would read from a capture of the whole table.
pub fn wanted(table: &KnownTable, description: &Description) -> Result<BTreeSet<i32>> {
    // A missing key is reported elsewhere.
    let mut config = table.config.clone();
    config.mode = Mode::All;
    let table = KnownTable {
        config: &config,
        ..*table
    };
    // What the login may see does not bear on what is captured.
    let description = Description {
        inexact_columns: Vec::new(),
        row_filters: Vec::new(),
        ..description.clone()
    };
    let projection = table.project(&WHOLE_TABLE, &description)?.projection;
    Ok(projection.read.columns.iter().map(|c| c.id).collect())
}

/// The first index whose columns are all NOT NULL, and published as they are.
pub fn choose_index(
    table: &KnownTable,
    description: &Description,
    indexes: Vec<UniqueIndex>,
) -> Option<UniqueIndex> {
    // If the config is refused whatever the key is, the index must not hide the reason.
    let published = wanted(table, description).ok();
    let is_usable = |id: &i32| {
        let mut columns = description.schema.columns.iter();
        columns.any(|column| column.id == *id && !column.nullable)
            && published.as_ref().is_none_or(|ids| ids.contains(id))
    };
    indexes.into_iter().find(|index| {
        let keyed = || wanted(table, &with_key(description.clone(), &index.columns));
        index.columns.iter().all(is_usable) && (published.is_none() || keyed().is_ok())
    })
}

/// The names of the columns with these ids, in the table's order.
pub fn names(description: &Description, ids: &BTreeSet<i32>) -> Vec<String> {
    let columns = description.schema.columns.iter();
    let name = |column: &Column| ids.contains(&column.id).then(|| column.name.clone());
    columns.filter_map(name).collect()
}
