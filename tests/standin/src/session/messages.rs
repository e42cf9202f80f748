//! PRINT, THROW and RAISERROR.

use sqlparser::ast::Expr;

use super::errors::Run;
use super::state::Session;
use super::{data, errors};
use crate::error::{Reach, Result, SqlError};
use crate::types::{Payload, Type, Value};

fn message_text(session: &mut Session, text: &Expr) -> Result<String> {
    let text = data::value_as(
        session,
        text,
        Type::nvarchar_max(session.database.catalog().collation),
    )?;
    Ok(if text.is_null() {
        String::new()
    } else {
        text.str().into()
    })
}

fn small_number(session: &mut Session, number: &Expr) -> Result<u8> {
    let number = data::value_as(session, number, Type::TinyInt)?;
    Ok(if number.is_null() {
        0
    } else {
        number.int() as u8
    })
}

pub(super) fn print(session: &mut Session, text: &Expr) -> Result<()> {
    let message = message_text(session, text)?;
    session.reply.message(&SqlError {
        class: 0,
        ..SqlError::new(0, message)
    });
    Ok(())
}

pub(super) fn thrown(session: &mut Session, arguments: &[Expr]) -> Result<SqlError> {
    match arguments {
        [] => session.state.caught.clone().ok_or_else(|| {
            error!(
                10704,
                "To rethrow an error, a THROW statement must be used inside a CATCH block."
            )
        }),
        [number, message, state] => match data::value_as(session, number, Type::Int)? {
            Value::Integer(number @ 50_000..) => Ok(SqlError {
                state: small_number(session, state)?,
                ..SqlError::new(number as u32, message_text(session, message)?)
            }),
            _ => bail!(
                35100,
                "The error number in the THROW statement is outside the valid range."
            ),
        },
        _ => bail!(102, "Incorrect syntax near 'THROW'."),
    }
}

/// RAISERROR ends nothing by itself, whatever XACT_ABORT says.
pub(super) fn raise(session: &mut Session, arguments: &[Expr]) -> Run {
    let error = errors::attempt(session, |session| {
        let [message, class, state] = arguments else {
            unsupported!("RAISERROR with arguments for its message")
        };
        let (class, state) = (small_number(session, class)?, small_number(session, state)?);
        Ok(SqlError {
            class,
            state,
            ..SqlError::new(50_000, message_text(session, message)?)
        })
    })?;
    match error {
        Some(error) if error.class > 10 => return errors::fail(session, error, Reach::Statement),
        Some(information) => session.reply.message(&information),
        None => {}
    }
    Ok(())
}
