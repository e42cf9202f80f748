//! The named objects other than tables: inline functions, the security policies that apply them,
//! views, triggers and foreign keys.

use std::sync::Arc;

use sqlparser::ast::{Expr, Query};

use super::Table;
use crate::syntax::ast::OnDelete;
use crate::types::Type;

#[derive(Clone)]
pub struct Module {
    pub id: i32,
    pub schema: i32,
    pub name: String,
    pub created: i64,
    pub modified: i64,
    pub body: Body,
}

#[derive(Clone)]
pub enum Body {
    Function(Arc<Function>),
    Policy(Policy),
    /// Its columns, as a table that has the view's id and no storage.
    View(Arc<Table>),
    Trigger(Trigger),
    ForeignKey(ForeignKey),
}

#[derive(Clone)]
pub struct Trigger {
    pub table: i32,
    pub is_instead: bool,
    /// Of `INSERT`, `UPDATE` and `DELETE`.
    pub events: Vec<&'static str>,
}

#[derive(Clone)]
pub struct ForeignKey {
    pub table: i32,
    pub referenced: i32,
    /// The id of the referenced table's unique index.
    pub index: i32,
    /// The ids of each referencing column and of the column that it references.
    pub pairs: Vec<(i32, i32)>,
    pub on_delete: OnDelete,
}

impl Trigger {
    /// Whether it would run instead of what the key does to its rows.
    pub fn replaces_action_of(&self, key: &ForeignKey) -> bool {
        let event = match key.on_delete {
            OnDelete::NoAction => return false,
            OnDelete::Cascade => "DELETE",
            OnDelete::SetNull => "UPDATE",
        };
        self.is_instead && self.table == key.table && self.events.contains(&event)
    }
}

impl ForeignKey {
    /// Whether deleting a referenced row changes other rows.
    pub fn acts(&self) -> bool {
        self.on_delete != OnDelete::NoAction
    }

    pub fn joins(&self, table: i32) -> bool {
        self.table == table || self.referenced == table
    }

    pub fn uses(&self, table: i32, column: i32) -> bool {
        self.pairs.iter().any(|&(own, other)| {
            [(self.table, own), (self.referenced, other)].contains(&(table, column))
        })
    }
}

pub struct Function {
    pub parameters: Vec<(String, Type)>,
    pub query: Query,
}

#[derive(Clone, Default)]
pub struct Policy {
    pub is_enabled: bool,
    pub filters: Vec<Arc<Filter>>,
    pub last_filter_id: i32,
}

/// A row of `table` shows if the function gives a row for it.
pub struct Filter {
    pub id: i32,
    pub table: i32,
    pub function_id: i32,
    pub function: Arc<Function>,
    pub arguments: Vec<Expr>,
    /// As `sys.security_predicates` shows it.
    pub definition: String,
}

impl Module {
    /// Its `type` and `type_desc`.
    pub fn kind(&self) -> (&'static str, &'static str) {
        match self.body {
            Body::Function(_) => ("IF", "SQL_INLINE_TABLE_VALUED_FUNCTION"),
            Body::Policy(_) => ("SP", "SECURITY_POLICY"),
            Body::View(_) => ("V ", "VIEW"),
            Body::Trigger(_) => ("TR", "SQL_TRIGGER"),
            Body::ForeignKey(_) => ("F ", "FOREIGN_KEY_CONSTRAINT"),
        }
    }

    /// The table that it belongs to.
    pub fn parent(&self) -> Option<i32> {
        match &self.body {
            Body::Trigger(trigger) => Some(trigger.table),
            Body::ForeignKey(key) => Some(key.table),
            _ => None,
        }
    }

    pub fn view(&self) -> Option<&Arc<Table>> {
        match &self.body {
            Body::View(view) => Some(view),
            _ => None,
        }
    }

    pub fn policy(&self) -> Option<&Policy> {
        match &self.body {
            Body::Policy(policy) => Some(policy),
            _ => None,
        }
    }
}
