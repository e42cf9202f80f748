//! Runs statements in order, and decides how far each error reaches.

use std::time::{Duration, Instant};

use sqlparser::ast::Expr;

use super::{Session, watch_client};
use crate::compile::Typed;
use crate::context::Variables;
use crate::error::{Reach, Result, SqlError};
use crate::syntax::ast::Statement;
use crate::tds::token::Command;
use crate::types::{Payload, Type, Value};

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

impl Session {
    /// Runs one step. `None` means that it failed, and that the batch goes on.
    pub(super) fn attempt<T>(
        &mut self,
        step: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Run<Option<T>> {
        let outcome = step(self);
        // An open read would keep SQLite from trimming its log.
        let released = if self.holds_snapshot() {
            Ok(())
        } else {
            self.store.commit()
        };
        match outcome.and_then(|value| released.map(|()| value)) {
            Ok(value) => {
                self.state.last_error = 0;
                Ok(Some(value))
            }
            Err(error) => {
                let least = if self.state.options.aborts_transaction {
                    Reach::Transaction
                } else {
                    Reach::Statement
                };
                let reach = error.reach().max(least);
                self.fail(error, reach).map(|()| None)
            }
        }
    }

    fn fail(&mut self, error: SqlError, reach: Reach) -> Run {
        if !error.is_reportable() || reach == Reach::Connection {
            return Err(Stop::Interrupted(error));
        }
        (self.state.last_error, self.state.row_count) = (error.number, 0);
        // TRY does not catch what fails to compile in its own batch.
        if self.tries > 0
            && !error.is_unsupported()
            && (self.depth > 0 || !matches!(error.number, 207 | 208))
        {
            self.state.is_doomed |= reach == Reach::Transaction && self.state.transaction_count > 0;
            return Err(Stop::Caught(error));
        }
        self.report(&error, reach).map_err(Stop::Interrupted)?;
        if reach == Reach::Statement {
            Ok(())
        } else {
            Err(Stop::Aborted)
        }
    }

    pub(super) fn report(&mut self, error: &SqlError, reach: Reach) -> Result<()> {
        if reach == Reach::Transaction {
            self.roll_back()?;
        }
        self.reply.failed(self.ended(), error);
        Ok(())
    }

    /// Runs a batch with variables of its own, and gives their last values.
    pub(super) fn run_scope(
        &mut self,
        statements: &[Statement],
        variables: Variables,
    ) -> (Variables, Run) {
        let outer = std::mem::replace(&mut self.state.variables, variables);
        let known: Vec<_> = self.temporaries.keys().cloned().collect();
        let outcome = match self.run_all(statements) {
            Err(Stop::Break | Stop::Continue) => self.fail(error!(135, "Cannot use a BREAK or CONTINUE statement outside the scope of a WHILE statement."), Reach::Batch),
            Err(Stop::Return) => Ok(()),
            outcome => outcome,
        };
        let is_procedure = self.depth > 0;
        let dropped = self.drop_temporaries(|name| {
            (is_procedure || name.starts_with('@')) && !known.iter().any(|known| known == name)
        });
        (
            std::mem::replace(&mut self.state.variables, outer),
            outcome.and(dropped.map_err(Stop::Interrupted)),
        )
    }

    fn run_all(&mut self, statements: &[Statement]) -> Run {
        statements
            .iter()
            .try_for_each(|statement| self.run(statement))
    }

    pub(super) fn run(&mut self, statement: &Statement) -> Run {
        match statement {
            Statement::Block(statements) => self.run_all(statements),
            Statement::If(condition, then, otherwise) => match (self.test(condition)?, otherwise) {
                (Some(true), _) => self.run(then),
                (Some(false), Some(otherwise)) => self.run(otherwise),
                _ => Ok(()),
            },
            Statement::While(condition, body) => self.repeat(condition, body),
            Statement::Try(body, handler) => self.try_catch(body, handler),
            Statement::Break => Err(Stop::Break),
            Statement::Continue => Err(Stop::Continue),
            Statement::Return => Err(Stop::Return),
            Statement::RaiseError(arguments) => self.raise(arguments),
            Statement::Execute {
                status,
                procedure,
                arguments,
            } => self.execute(status.as_deref(), procedure, arguments),
            Statement::ExecuteText(text) => self.execute_text(text),
            Statement::Select(query) => self.step(|session| session.select(query)),
            Statement::Modify(common, modification) => {
                self.step(|session| session.modify(common, modification))
            }
            Statement::InsertBulk(statement) => {
                self.command(|session| session.announce_bulk(statement))
            }
            Statement::InsertResults {
                target,
                columns,
                call,
            } => self.insert_results(target, columns, call),
            Statement::Declare(variables) => self.step(|session| {
                variables
                    .iter()
                    .try_for_each(|variable| session.declare(variable))
            }),
            Statement::Assign(name, value) => self.step(|session| session.assign(name, value)),
            Statement::Set(setting) => self.step(|session| session.set(setting)),
            Statement::Print(text) => self.step(|session| session.print(text)),
            Statement::Throw(arguments) => self.step(|session| Err(session.thrown(arguments)?)),
            Statement::WaitFor(delay) => self.step(|session| session.wait(delay)),
            Statement::Begin => self.command(|session| {
                session.begin();
                Ok(())
            }),
            Statement::Commit => self.command(Self::commit),
            Statement::Rollback(name) => {
                self.command(|session| session.roll_back_to(name.as_deref()))
            }
            Statement::Save(name) => self.command(|session| session.save(name)),
            Statement::Use(name) => self.command(|session| session.use_database(name)),
            Statement::Define(definition, text) => self.command(|session| {
                session.edit_with(definition.sharing(), |editor| {
                    editor.define(definition, text)
                })
            }),
            Statement::Secure(change) => {
                self.command(|session| session.edit(|editor| editor.secure(change)))
            }
            Statement::Administer(administration) => {
                self.command(|session| session.administer(administration))
            }
        }
    }

    pub(super) fn step(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Run {
        self.attempt(step).map(drop)
    }

    /// A statement that counts no rows.
    fn command(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Run {
        self.step(|session| {
            step(session)?;
            session.state.row_count = 0;
            session.reply.done(session.ended(), Command::Other, None);
            Ok(())
        })
    }

    fn test(&mut self, condition: &Expr) -> Run<Option<bool>> {
        self.attempt(|session| {
            let (truth, _) = session
                .value(|compiler| Ok(Typed::sql(compiler.condition(condition)?, Type::Bit)))?;
            session.state.row_count = 0;
            Ok(truth == Value::Integer(1))
        })
    }

    fn repeat(&mut self, condition: &Expr, body: &Statement) -> Run {
        while self.test(condition)? == Some(true) {
            match self.run(body) {
                Ok(()) | Err(Stop::Continue) => self.keep_in_touch().map_err(Stop::Interrupted)?,
                Err(Stop::Break) => break,
                Err(stop) => return Err(stop),
            }
        }
        Ok(())
    }

    /// Sends what has piled up, and notices a client that has given up.
    pub(super) fn keep_in_touch(&mut self) -> Result<()> {
        self.reply.wire.send_full_packets()?;
        watch_client(&mut self.reply)
    }

    fn try_catch(&mut self, body: &[Statement], handler: &[Statement]) -> Run {
        self.tries += 1;
        let outcome = self.run_all(body);
        self.tries -= 1;
        let Err(Stop::Caught(error)) = outcome else {
            return outcome;
        };
        let outer = self.state.caught.replace(error);
        let outcome = self.run_all(handler);
        self.state.caught = outer;
        outcome
    }

    fn message_text(&mut self, text: &Expr) -> Result<String> {
        let text = self.value_as(text, Type::nvarchar_max(self.database.catalog().collation))?;
        Ok(if text.is_null() {
            String::new()
        } else {
            text.str().into()
        })
    }

    fn small_number(&mut self, number: &Expr) -> Result<u8> {
        let number = self.value_as(number, Type::TinyInt)?;
        Ok(if number.is_null() {
            0
        } else {
            number.int() as u8
        })
    }

    fn print(&mut self, text: &Expr) -> Result<()> {
        let message = self.message_text(text)?;
        self.reply.message(&SqlError {
            class: 0,
            ..SqlError::new(0, message)
        });
        Ok(())
    }

    fn thrown(&mut self, arguments: &[Expr]) -> Result<SqlError> {
        match arguments {
            [] => self.state.caught.clone().ok_or_else(|| {
                error!(
                    10704,
                    "To rethrow an error, a THROW statement must be used inside a CATCH block."
                )
            }),
            [number, message, state] => match self.value_as(number, Type::Int)? {
                Value::Integer(number @ 50_000..) => Ok(SqlError {
                    state: self.small_number(state)?,
                    ..SqlError::new(number as u32, self.message_text(message)?)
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
    fn raise(&mut self, arguments: &[Expr]) -> Run {
        let error = self.attempt(|session| {
            let [message, class, state] = arguments else {
                unsupported!("RAISERROR with arguments for its message")
            };
            let (class, state) = (session.small_number(class)?, session.small_number(state)?);
            Ok(SqlError {
                class,
                state,
                ..SqlError::new(50_000, session.message_text(message)?)
            })
        })?;
        match error {
            Some(error) if error.class > 10 => return self.fail(error, Reach::Statement),
            Some(information) => self.reply.message(&information),
            None => {}
        }
        Ok(())
    }

    fn wait(&mut self, delay: &Expr) -> Result<()> {
        let Value::Integer(ticks) = self.value_as(delay, Type::Time(7))? else {
            return Ok(());
        };
        let end = Instant::now() + Duration::from_nanos(ticks as u64 * 100);
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            std::thread::sleep(left.min(Duration::from_millis(20)));
            watch_client(&mut self.reply)?;
        }
        Ok(())
    }
}
