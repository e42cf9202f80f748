//! The tables whose columns a name can mean, and the conditions on them.

use std::sync::Arc;

use sqlparser::ast::Expr;

use super::Typed;
use super::relation::Content;
use crate::catalog::Table;
use crate::types::Type;

/// One item of a FROM clause.
#[derive(Clone, Default)]
pub struct Source {
    /// What the statement calls it.
    pub name: String,
    /// What SQLite calls it.
    pub alias: String,
    pub columns: Vec<(String, Typed)>,
    pub table: Option<Arc<Table>>,
    /// Its SQL in FROM, with the alias.
    pub item: String,
    pub content: Content,
    /// An outer join can give NULLs in its place.
    pub is_optional: bool,
    /// Its join has the hint LOOP.
    pub is_looped: bool,
}

/// One of the conditions that AND joins in a WHERE or an ON.
pub struct Conjunct {
    pub sql: String,
    /// The sources that it mentions, in its own query or in one around it.
    pub aliases: Vec<String>,
    /// Those of them that lose the rows for which it is false.
    pub restricts: Vec<String>,
    pub bounds: Vec<Bound>,
    /// It is in the ON of an outer join.
    pub is_outer: bool,
}

/// What a conjunct says about one column, in a form that an index can seek on.
pub struct Bound {
    pub alias: String,
    /// The SQL of the column, or of `$PARTITION` of it.
    pub column: String,
    pub kind: BoundKind,
    /// The SQL of the other operand, if there is just one.
    pub operand: Option<String>,
    /// The sources that the other operand mentions.
    pub depends_on: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum BoundKind {
    Equal,
    /// IN.
    Among,
    Lower,
    Upper,
}

/// A call of a metadata function whose object varies from row to row.
pub struct ObjectCall {
    pub sql: String,
    /// The SQL of the object's id.
    pub id: String,
    pub aliases: Vec<String>,
}

#[derive(Clone)]
pub struct SortKey {
    /// With its collation.
    pub sql: String,
    pub ty: Type,
    pub descends: bool,
}

#[derive(Default)]
pub struct Scope {
    pub sources: Vec<Source>,
    pub conjuncts: Vec<Conjunct>,
    pub groups: Vec<(Expr, Typed)>,
    /// One for each aggregate. That of MIN or MAX is the order in which its value comes first.
    pub aggregates: Vec<Option<SortKey>>,
    pub has_window: bool,
    /// A column that was used outside any aggregate and is not grouped by.
    pub ungrouped: Option<String>,
}

impl Source {
    /// Whether this is the SQL of one of its columns.
    pub fn owns(&self, column: &str) -> bool {
        column
            .split_once('.')
            .is_some_and(|(alias, _)| alias == self.alias)
    }

    pub fn make_nullable(&mut self) {
        self.is_optional = true;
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
