//! Functions that report on the session.

use crate::compile::{Compiler, Typed};
use crate::error::Result;
use crate::types::{Type, number};

impl Compiler<'_> {
    /// The functions that take no parentheses.
    pub(in crate::compile) fn session_value(&self, name: &str) -> Option<Typed> {
        let state = self.state;
        let int = |number: i64| Typed::constant(number, Type::Int);
        let value = match name.to_ascii_uppercase().as_str() {
            "@@ROWCOUNT" => int(state.row_count as i64),
            "@@ERROR" => int(state.last_error.into()),
            "@@TRANCOUNT" => int(state.transaction_count.into()),
            "@@LOCK_TIMEOUT" => int(state
                .options
                .lock_timeout_ms
                .map_or(-1, |timeout| timeout as i64)),
            "@@SPID" => Typed::constant(i64::from(state.spid), Type::SmallInt),
            "@@VERSION" => self.text_constant(&self.context.server.release().description(), true),
            "@@SERVERNAME" => self.text_constant("standin", true),
            "CURRENT_TIMESTAMP" => Typed::constant(self.context.server.datetime(), Type::DateTime),
            "SYSTEM_USER" => Typed::constant(&state.login, self.sysname()),
            "CURRENT_USER" => {
                return Some(Typed::constant(
                    self.context.rights.user.as_ref(),
                    self.sysname(),
                ));
            }
            _ => return None,
        };
        Some(value.never_null())
    }

    pub(super) fn session_function(
        &mut self,
        name: &str,
        arguments: &[Typed],
    ) -> Result<Option<Typed>> {
        let (state, caught) = (self.state, self.state.caught.as_ref());
        Ok(Some(match name {
            _ if !arguments.is_empty() => return Ok(None),
            "SUSER_SNAME" | "SUSER_NAME" | "ORIGINAL_LOGIN" => {
                Typed::constant(&state.login, self.sysname())
            }
            "USER_NAME" => Typed::constant(self.context.rights.user.as_ref(), self.sysname()),
            "APP_NAME" => Typed::constant(&state.application, self.sysname()),
            "ROWCOUNT_BIG" => Typed::constant(state.row_count as i64, Type::BigInt),
            "XACT_STATE" => Typed::constant(
                if state.is_doomed {
                    -1
                } else {
                    i32::from(state.transaction_count > 0)
                },
                Type::SmallInt,
            ),
            "SCOPE_IDENTITY" => Typed::constant(
                state
                    .last_identity
                    .map(|last| number::decimal_value(last.into())),
                Type::numeric(38, 0),
            ),
            "ERROR_NUMBER" => {
                Typed::constant(caught.map(|error| i64::from(error.number)), Type::Int)
            }
            "ERROR_SEVERITY" => {
                Typed::constant(caught.map(|error| i64::from(error.class)), Type::Int)
            }
            "ERROR_STATE" => Typed::constant(caught.map(|error| i64::from(error.state)), Type::Int),
            "ERROR_MESSAGE" => {
                Typed::constant(caught.map(|error| &error.message), self.long_text())
            }
            _ => return Ok(None),
        }))
    }
}
