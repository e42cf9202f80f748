//! Runs one step of a batch, and decides how far its error reaches.

use super::state::Session;
use crate::error::{Reach, Result, SqlError};
use crate::tds::token::Command;

/// Why the statements that follow do not run.
pub enum Stop {
    Break,
    Continue,
    Return,
    /// An error that ends the batch has been reported.
    Aborted,
    /// For the nearest CATCH.
    Caught(SqlError),
    /// The request was cancelled, or the connection has to close.
    Interrupted(SqlError),
}

pub type Run<T = ()> = Result<T, Stop>;

/// Runs one step. `None` means that it failed, and that the batch goes on.
pub(super) fn attempt<T>(
    session: &mut Session,
    step: impl FnOnce(&mut Session) -> Result<T>,
) -> Run<Option<T>> {
    let outcome = step(session);
    // An open read would keep SQLite from trimming its log.
    let released = if session.holds_snapshot() {
        Ok(())
    } else {
        session.store.commit()
    };
    match outcome.and_then(|value| released.map(|()| value)) {
        Ok(value) => {
            session.state.last_error = 0;
            Ok(Some(value))
        }
        Err(error) => {
            let least = if session.state.options.aborts_transaction {
                Reach::Transaction
            } else {
                Reach::Statement
            };
            let reach = error.reach().max(least);
            fail(session, error, reach).map(|()| None)
        }
    }
}

pub(super) fn fail(session: &mut Session, error: SqlError, reach: Reach) -> Run {
    if !error.is_reportable() || reach == Reach::Connection {
        return Err(Stop::Interrupted(error));
    }
    (session.state.last_error, session.state.row_count) = (error.number, 0);
    // TRY does not catch what fails to compile in its own batch.
    if session.tries > 0
        && !error.is_unsupported()
        && (session.depth > 0 || !matches!(error.number, 207 | 208))
    {
        session.state.is_doomed |=
            reach == Reach::Transaction && session.state.transaction_count > 0;
        return Err(Stop::Caught(error));
    }
    report(session, &error, reach).map_err(Stop::Interrupted)?;
    if reach == Reach::Statement {
        Ok(())
    } else {
        Err(Stop::Aborted)
    }
}

pub(super) fn report(session: &mut Session, error: &SqlError, reach: Reach) -> Result<()> {
    if reach == Reach::Transaction {
        session.roll_back()?;
    }
    session.reply.failed(session.ended(), error);
    Ok(())
}

pub(super) fn step(session: &mut Session, step: impl FnOnce(&mut Session) -> Result<()>) -> Run {
    attempt(session, step).map(drop)
}

/// A statement that counts no rows.
pub(super) fn command(session: &mut Session, run: impl FnOnce(&mut Session) -> Result<()>) -> Run {
    step(session, |session| {
        run(session)?;
        session.state.row_count = 0;
        session.reply.done(session.ended(), Command::Other, None);
        Ok(())
    })
}
