//! The SQLite tables and indexes behind the catalog's objects.
//!
//! Columns have no declared type or collation, so SQLite converts nothing; every index and every
//! comparison names its collation.

use super::Store;
use crate::catalog::partitions::Partitions;
use crate::catalog::{Column, Index, Table, TableKind};
use crate::error::Result;
use crate::types::{IntoValue, Value};

pub fn joined(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().collect::<Vec<_>>().join(", ")
}

pub fn placeholders(count: usize) -> String {
    vec!["?"; count].join(", ")
}

/// A value as SQLite's SQL spells it.
pub fn literal(value: impl IntoValue) -> String {
    match value.into_value() {
        Value::Null => "NULL".into(),
        Value::Integer(number) => format!("({number})"),
        Value::Real(number) => format!("real_from_bits({})", number.to_bits() as i64),
        Value::Text(text) => format!(
            "('{}')",
            text.replace('\'', "''").replace('\0', "' || char(0) || '")
        ),
        Value::Blob(bytes) => format!("x'{}'", hex::encode(bytes)),
    }
}

fn collated(column: &Column) -> String {
    column.stored() + &column.ty.sqlite_collation()
}

/// The columns of a captured table's clustered index.
pub fn clustering(table: &Table) -> Vec<String> {
    table.indexes[0]
        .keys
        .iter()
        .map(|(id, _)| format!("c{id}"))
        .collect()
}

pub fn create_table(store: &Store, table: &Table) -> Result<()> {
    let (name, columns) = (
        table.stored(),
        joined(table.columns.iter().map(Column::stored)),
    );
    match table.kind {
        TableKind::Generated => Ok(()),
        TableKind::Captured => {
            store.run(&format!(
                "CREATE TABLE {name} ({columns}, PRIMARY KEY ({})) WITHOUT ROWID",
                joined(clustering(table))
            ))?;
            table.indexes[1..]
                .iter()
                .try_for_each(|index| create_index(store, table, index))
        }
        TableKind::User | TableKind::Temporary => {
            store.run(&format!("CREATE TABLE {name} ({columns})"))?;
            table
                .indexes
                .iter()
                .try_for_each(|index| create_index(store, table, index))
        }
    }
}

pub fn drop_table(store: &Store, table: &Table) -> Result<()> {
    store.run(&format!("DROP TABLE IF EXISTS {}", table.stored()))?;
    if table.tracking.is_some() {
        drop_side_table(store, table)
    } else {
        Ok(())
    }
}

pub fn index_name(table: &Table, index: &Index) -> String {
    format!("{}_{}", table.stored_name(), index.id)
}

/// An index's keys, as CREATE INDEX and ORDER BY take them.
pub fn index_keys(table: &Table, index: &Index) -> String {
    let keys = table.key_positions(index).into_iter().zip(&index.keys);
    joined(keys.map(|(at, &(_, descends))| {
        collated(&table.columns[at]) + if descends { " DESC" } else { "" }
    }))
}

pub fn create_index(store: &Store, table: &Table, index: &Index) -> Result<()> {
    let columns: Vec<_> = table
        .key_positions(index)
        .into_iter()
        .map(|at| &table.columns[at])
        .collect();
    let create = |unique: &str, suffix: &str, keys: String| {
        let filter = index
            .not_null
            .map(|id| format!("WHERE c{id} IS NOT NULL"))
            .unwrap_or_default();
        let (schema, name) = (table.stored_schema(), index_name(table, index));
        store.run(&format!(
            "CREATE {unique} INDEX {schema}.{name}{suffix} ON {} ({keys}) {filter}",
            table.stored_name()
        ))
    };
    let keys = index_keys(table, index);
    if !index.is_unique() || columns.iter().all(|column| !column.nullable) {
        return create(if index.is_unique() { "UNIQUE" } else { "" }, "", keys);
    }
    // SQL Server lets a unique index hold NULL once; SQLite holds all NULLs to be different.
    let null_as_value = |column: &&Column| {
        format!(
            "ifnull({}, 9e999){}",
            column.stored(),
            column.ty.sqlite_collation()
        )
    };
    create("", "", keys)?;
    create(
        "UNIQUE",
        "_nulls",
        joined(columns.iter().map(null_as_value)),
    )
}

/// Lets SQLite seek within one partition of a partitioned index, by its present boundaries.
pub fn index_partitions(
    store: &Store,
    table: &Table,
    index: &Index,
    partitions: &Partitions,
) -> Result<()> {
    let Some(by) = index.partitioning else {
        return Ok(());
    };
    let name = format!(
        "{}.{}_partitions",
        table.stored_schema(),
        index_name(table, index)
    );
    let number = partitions.functions[by.function].number_in_sql(&format!("c{}", by.column));
    store.run(&format!(
        "DROP INDEX IF EXISTS {name}; CREATE INDEX {name} ON {} ({number}, {})",
        table.stored_name(),
        index_keys(table, index)
    ))
}

pub fn drop_index(store: &Store, table: &Table, index: &Index) -> Result<()> {
    let name = format!("{}.{}", table.stored_schema(), index_name(table, index));
    store.run(&format!(
        "DROP INDEX {name}; DROP INDEX IF EXISTS {name}_nulls; DROP INDEX IF EXISTS {name}_partitions"
    ))
}

/// Change Tracking's record of a table: one row for each change to a key.
pub fn side_table(table: &Table) -> String {
    format!("k{}", table.id)
}

pub fn create_side_table(store: &Store, table: &Table) -> Result<()> {
    let (name, key) = (side_table(table), table.primary_key_columns());
    let (plain, collated) = (
        joined(key.iter().map(|column| column.stored())),
        joined(key.iter().map(|column| collated(column))),
    );
    store.run(&format!(
        "CREATE TABLE {name} (version, sequence, operation, mask, {plain}, PRIMARY KEY (version, {collated}, sequence)) WITHOUT ROWID;
         CREATE INDEX {name}_key ON {name} ({collated}, version, sequence, operation)"
    ))
}

pub fn drop_side_table(store: &Store, table: &Table) -> Result<()> {
    store.run(&format!("DROP TABLE {}", side_table(table)))
}
