//! A system view, and the temporary table that holds its rows.

use crate::catalog::Column;
use crate::context::Context;
use crate::error::Result;
use crate::storage::Store;
use crate::storage::layout::{joined, placeholders};
use crate::types::{Collation, Type, Value};

pub type Rows = Vec<Vec<Value>>;

/// The columns that a server can seek on, and that a copy therefore has an index for.
const SOUGHT_COLUMNS: [&str; 4] = [
    "object_id",
    "parent_object_id",
    "source_object_id",
    "capture_instance",
];

pub struct View {
    pub name: &'static str,
    /// As [`columns`] reads them.
    pub(super) columns: &'static str,
    pub(super) source: Source,
}

pub(super) enum Source {
    /// Rows that change only with the catalog, so that their copy can be kept.
    Catalog(fn(&Context) -> Rows),
    /// Rows whose copy can be kept until the catalog or the given number changes.
    Versioned(fn(&Context) -> u128, fn(&Context, &Store) -> Result<Rows>),
    Live(fn(&Context, &Store) -> Result<Rows>),
    /// A query for rows that SQLite already has, and that need no copy.
    Stored(fn(&Context) -> String),
}

/// Reads `name type, name type?, ...`, where `?` marks what may be NULL.
///
/// `@server` after a type gives it the server's collation. Codes and descriptions have the fixed
/// one of the resource database, which is why joining them to names can raise error 468.
pub fn columns(list: &str, collation: Collation) -> Vec<Column> {
    let column = |item: &str| {
        let (name, declaration) = item.trim().split_once(' ')?;
        let plain = declaration.trim_end_matches('?');
        let (plain, collation) = match plain.strip_suffix("@server") {
            Some(plain) => (plain, Collation::server()),
            None if name == "type" || name.ends_with("_desc") => {
                (plain, Collation::named("Latin1_General_CI_AS_KS_WS").ok()?)
            }
            None => (plain, collation),
        };
        Some(Column::new(
            name,
            Type::declared(plain, 1, collation).ok()?,
            declaration.ends_with('?'),
        ))
    };
    let columns = list.split(", ").filter(|item| !item.is_empty()).zip(1..);
    columns
        .map(|(item, id)| Column {
            id,
            ..column(item).expect("a valid column list")
        })
        .collect()
}

impl View {
    pub fn columns(&self, collation: Collation) -> Vec<Column> {
        columns(self.columns, collation)
    }

    /// Brings the copy up to date, and gives its name in SQLite.
    pub fn materialise(
        &self,
        context: &Context,
        store: &Store,
        columns: &[Column],
    ) -> Result<String> {
        // Both schemas have an `index_columns`.
        let bare = format!("view_{}_{}", self.name, columns.len());
        let name = format!("temp.{bare}");
        let stamp = match self.source {
            Source::Catalog(_) => Some((context.catalog().stamp, 0)),
            Source::Versioned(version, _) => Some((context.catalog().stamp, version(context))),
            Source::Live(_) | Source::Stored(_) => None,
        };
        if stamp.is_some() && store.view_stamps.borrow().get(&name) == stamp.as_ref() {
            return Ok(name);
        }
        let rows = match self.source {
            Source::Catalog(rows) => rows(context),
            Source::Versioned(_, rows) | Source::Live(rows) => rows(context, store)?,
            Source::Stored(query) => return Ok(query(context)),
        };
        store.execute(
            &format!(
                "CREATE TABLE IF NOT EXISTS {name} ({})",
                joined(columns.iter().map(Column::stored))
            ),
            &[],
        )?;
        for key in columns
            .iter()
            .filter(|column| SOUGHT_COLUMNS.contains(&column.name.as_str()))
        {
            let (column, collation) = (key.stored(), key.ty.sqlite_collation());
            store.execute(
                &format!(
                    "CREATE INDEX IF NOT EXISTS {name}_{column} ON {bare} ({column}{collation})"
                ),
                &[],
            )?;
        }
        store.execute(&format!("DELETE FROM {name}"), &[])?;
        let insert = format!(
            "INSERT INTO {name} VALUES ({})",
            placeholders(columns.len())
        );
        for row in &rows {
            assert_eq!(row.len(), columns.len(), "a row of {}", self.name);
            store.execute(&insert, row)?;
        }
        store
            .view_stamps
            .borrow_mut()
            .extend(stamp.map(|stamp| (name.clone(), stamp)));
        Ok(name)
    }
}
