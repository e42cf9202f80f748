//! The SQL and the columns of a compiled query or table.

use std::sync::Arc;

use super::Typed;
use crate::catalog::{Column, Table, TableKind};
use crate::faults::ObjectPath;
use crate::storage::layout::joined;
use crate::tds::Origin;
use crate::types::Type;

/// Rows. Each column's code is its bare name in `sql`.
#[derive(Clone)]
pub struct Relation {
    /// A table's name, or a SELECT in parentheses.
    pub sql: String,
    pub columns: Vec<(String, Typed)>,
    pub table: Option<Arc<Table>>,
    pub content: Content,
}

/// Where a server would get a relation's rows from.
#[derive(Clone, Default)]
pub enum Content {
    /// A view in `sys`, read under locks.
    Catalog,
    /// A table, through one of its indexes.
    Stored(Stored),
    /// A function that reads all of `rows`, which is what follows FROM, before it gives any.
    Changes { object: ObjectPath, rows: String },
    /// A query with TOP, in the order of the columns at these positions, each with whether it descends.
    Ordered(Vec<(usize, bool)>),
    #[default]
    Other,
}

#[derive(Clone)]
pub struct Stored {
    pub table: Arc<Table>,
    pub forced_index: Option<i32>,
    /// It is read without locks on its rows.
    pub is_dirty: bool,
    /// The number of rows in the pages that TABLESAMPLE picked.
    pub sampled: Option<u64>,
}

impl Content {
    pub(super) fn of(table: Arc<Table>) -> Self {
        match table.kind {
            TableKind::Temporary => Self::Other,
            _ => Self::Stored(Stored {
                table,
                forced_index: None,
                is_dirty: false,
                sampled: None,
            }),
        }
    }
}

impl Relation {
    /// `SELECT outputs rest`
    pub fn select(outputs: Vec<(String, Typed)>, rest: &str) -> Self {
        let list = joined(
            outputs
                .iter()
                .enumerate()
                .map(|(at, (_, value))| format!("{value} AS c{at}")),
        );
        Self::of(format!("(SELECT {list} {rest})"), outputs)
    }

    /// `sql` names its columns `c0`, `c1` and so on.
    pub(super) fn of(sql: String, outputs: Vec<(String, Typed)>) -> Self {
        let columns = outputs
            .into_iter()
            .enumerate()
            .map(|(at, (name, value))| (name, value.moved(format!("c{at}"))));
        Self {
            sql,
            columns: columns.collect(),
            table: None,
            content: Content::Other,
        }
    }

    /// A query as a statement of its own.
    pub fn statement(&self) -> &str {
        &self.sql[1..self.sql.len() - 1]
    }

    pub fn stored(table: Arc<Table>) -> Self {
        Self {
            sql: table.stored(),
            columns: stored_columns(&table.columns),
            content: Content::of(table.clone()),
            table: Some(table),
        }
    }
}

pub(super) fn stored_columns(columns: &[Column]) -> Vec<(String, Typed)> {
    let stored = |column: &Column| {
        let origin = match column {
            Column {
                identity: Some(_), ..
            } => Origin::Identity,
            Column {
                computed: Some(_), ..
            } => Origin::Computed,
            Column {
                ty: Type::RowVersion,
                ..
            } => Origin::RowVersion,
            _ => Origin::Plain,
        };
        (
            column.name.clone(),
            Typed {
                origin,
                ..Typed::column(column.stored(), column.ty, column.nullable)
            },
        )
    };
    columns.iter().map(stored).collect()
}
