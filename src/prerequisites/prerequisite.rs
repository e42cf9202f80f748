//! One unmet prerequisite.

use std::fmt;

use rowtide_core::TableName;
use rowtide_sqlserver::inspect::Fix;

pub struct Prerequisite {
    pub table: Option<TableName>,
    pub reason: String,
    /// `None` if a person must decide what to do.
    pub fix: Option<Fix>,
    /// Whether `run` fails without it.
    pub is_required: bool,
    /// The setting may be intended, so `enable` only warns of it.
    pub is_note: bool,
}

impl Prerequisite {
    pub(super) fn new(table: Option<&TableName>, reason: impl Into<String>) -> Self {
        Self {
            table: table.cloned(),
            reason: reason.into(),
            fix: None,
            is_required: true,
            is_note: false,
        }
    }

    pub(super) fn note(table: &TableName, reason: String) -> Self {
        Self {
            is_note: true,
            ..Self::new(Some(table), reason).required_if(false)
        }
    }

    pub(super) fn with_fix(self, fix: Fix) -> Self {
        Self {
            fix: Some(fix),
            ..self
        }
    }

    pub(super) fn required_if(self, is_required: bool) -> Self {
        Self {
            is_required,
            ..self
        }
    }
}

impl fmt::Display for Prerequisite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.table {
            Some(table) => write!(f, "{table}: {}", self.reason),
            None => f.write_str(&self.reason),
        }
    }
}
