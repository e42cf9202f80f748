//! The objects of row-level security: inline functions, and the policies that apply them.

use std::sync::Arc;

use sqlparser::ast::{Expr, Query};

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
        }
    }

    pub fn policy(&self) -> Option<&Policy> {
        match &self.body {
            Body::Policy(policy) => Some(policy),
            Body::Function(_) => None,
        }
    }
}
