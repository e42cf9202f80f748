//! The SQL and the columns of a compiled query or table.

use std::sync::Arc;

use super::Typed;
use crate::catalog::{Column, Table};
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
    #[default]
    Other,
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
            table: Some(table),
            content: Content::Other,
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
