//! Notes the tracked tables in which one key has had two spellings, such as `a` and `A`.
//!
//! CHANGETABLE has to look up each key's oldest spelling in those, and SQLite cannot seek or page
//! on a value that is looked up. The note spares every other table that cost.

use super::Store;
use super::layout::{joined, side_table};
use crate::catalog::Table;
use crate::error::Result;
use crate::types::Payload;

pub const CREATE: &str = "CREATE TABLE IF NOT EXISTS respelled (id INTEGER PRIMARY KEY)";

/// Watches a new side table, if its key can have more than one spelling.
pub fn watch(store: &Store, table: &Table) -> Result<()> {
    let (side, key) = (side_table(table), table.primary_key_columns());
    if key
        .iter()
        .all(|column| column.ty.sqlite_collation().is_empty())
    {
        return Ok(());
    }
    let plain = joined(key.iter().map(|column| column.stored()));
    let new = joined(key.iter().map(|column| format!("new.{}", column.stored())));
    let is_equal = key.iter().map(|column| {
        format!(
            "{0}{1} = new.{0}",
            column.stored(),
            column.ty.sqlite_collation()
        )
    });
    let is_equal = is_equal.collect::<Vec<_>>().join(" AND ");
    store.run(&format!(
        "CREATE TRIGGER {side}_spelling BEFORE INSERT ON {side}
         WHEN ({new}) <> (SELECT {plain} FROM {side} INDEXED BY {side}_key WHERE {is_equal} LIMIT 1)
         BEGIN INSERT OR IGNORE INTO respelled VALUES ({}); END",
        table.id
    ))
}

pub fn vary(store: &Store, table: &Table) -> Result<bool> {
    Ok(!store
        .scalar("SELECT 1 FROM main.respelled WHERE id = ?", &row![table.id])?
        .is_null())
}
