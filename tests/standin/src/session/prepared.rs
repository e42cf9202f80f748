//! Prepared statements: `sp_prepexec`, `sp_execute` and `sp_unprepare`.
//!
//! A handle stands for the first two arguments of `sp_executesql`, which does the rest.

use std::collections::HashMap;

use crate::error::{Result, SqlError};
use crate::tds::request::Argument;
use crate::types::Value;

#[derive(Default)]
pub struct Prepared {
    /// The text and its declarations, by handle.
    pub statements: HashMap<i64, [Argument; 2]>,
    pub last_handle: i64,
}

pub fn handle_of(argument: &Argument) -> i64 {
    match argument.value {
        Value::Integer(handle) => handle,
        _ => 0,
    }
}

pub fn unknown(handle: i64) -> SqlError {
    error!(
        8179,
        "Could not find prepared statement with handle {handle}."
    )
}

impl Prepared {
    pub fn find(&self, handle: i64) -> Result<[Argument; 2]> {
        let statement = self.statements.get(&handle).cloned();
        statement.ok_or_else(|| unknown(handle))
    }
}
