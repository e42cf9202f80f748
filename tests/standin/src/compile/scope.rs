//! The tables whose columns a name can mean.

use std::sync::Arc;

use sqlparser::ast::Expr;

use super::Typed;
use crate::catalog::Table;

/// One item of a FROM clause.
#[derive(Clone)]
pub struct Source {
    /// What the statement calls it.
    pub name: String,
    /// What SQLite calls it.
    pub alias: String,
    pub columns: Vec<(String, Typed)>,
    pub table: Option<Arc<Table>>,
}

#[derive(Default)]
pub struct Scope {
    pub sources: Vec<Source>,
    pub groups: Vec<(Expr, Typed)>,
    pub has_aggregate: bool,
    /// A column that was used outside any aggregate and is not grouped by.
    pub ungrouped: Option<String>,
}

impl Source {
    pub fn make_nullable(&mut self) {
        self.columns
            .iter_mut()
            .for_each(|(_, column)| column.nullable = true);
    }
}

impl Scope {
    pub(super) fn note_use(&mut self, name: &str, column: &Typed) {
        if self.ungrouped.is_none()
            && !self
                .groups
                .iter()
                .any(|(_, group)| group.to_string() == column.to_string())
        {
            self.ungrouped = Some(name.into());
        }
    }
}
