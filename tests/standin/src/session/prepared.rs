//! Prepared statements: `sp_prepexec`, `sp_execute` and `sp_unprepare`.
//!
//! A handle stands for the first two arguments of `sp_executesql`, which does the rest.

use std::collections::HashMap;

use super::Session;
use super::flow::Run;
use crate::error::{Result, SqlError};
use crate::tds::request::Argument;
use crate::types::{Type, Value};

#[derive(Default)]
pub struct Prepared {
    /// The text and its declarations, by handle.
    statements: HashMap<i64, [Argument; 2]>,
    last_handle: i64,
}

fn handle_of(argument: &Argument) -> i64 {
    match argument.value {
        Value::Integer(handle) => handle,
        _ => 0,
    }
}

fn unknown(handle: i64) -> SqlError {
    error!(
        8179,
        "Could not find prepared statement with handle {handle}."
    )
}

impl Prepared {
    fn find(&self, handle: i64) -> Result<[Argument; 2]> {
        let statement = self.statements.get(&handle).cloned();
        statement.ok_or_else(|| unknown(handle))
    }
}

impl Session {
    /// `None` if `procedure` is none of the three.
    pub(super) fn call_prepared(
        &mut self,
        procedure: &str,
        arguments: &mut [Argument],
        is_remote: bool,
    ) -> Option<Run<i32>> {
        Some(match (procedure, arguments) {
            ("sp_prepexec", [handle, declarations, text, values @ ..]) => {
                let prepared = &mut self.prepared;
                // A driver passes the handle that the new one replaces.
                prepared.statements.remove(&handle_of(handle));
                prepared.last_handle += 1;
                let statement = [text.clone(), declarations.clone()];
                prepared.statements.insert(prepared.last_handle, statement);
                (handle.ty, handle.value) = (Type::Int, prepared.last_handle.into());
                self.execute_prepared(handle_of(handle), values, is_remote)
            }
            ("sp_execute", [handle, values @ ..]) => {
                self.execute_prepared(handle_of(handle), values, is_remote)
            }
            ("sp_unprepare", [handle]) => {
                let handle = handle_of(handle);
                let removed = self.prepared.statements.remove(&handle);
                self.attempt(|_| removed.ok_or_else(|| unknown(handle)))
                    .map(|removed| i32::from(removed.is_none()))
            }
            _ => return None,
        })
    }

    fn execute_prepared(
        &mut self,
        handle: i64,
        values: &mut [Argument],
        is_remote: bool,
    ) -> Run<i32> {
        let Some(statement) = self.attempt(|session| session.prepared.find(handle))? else {
            return Ok(1);
        };
        let mut arguments = [&statement[..], values].concat();
        let status = self.execute_sql(&mut arguments, is_remote);
        values.swap_with_slice(&mut arguments[statement.len()..]);
        status
    }
}
