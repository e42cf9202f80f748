//! Procedure calls, by RPC or by EXEC, and dynamic SQL.

use std::rc::Rc;

use sqlparser::ast::Expr;

use super::Session;
use super::flow::{Run, Stop};
use crate::catalog::SYS;
use crate::context::Variables;
use crate::error::Result;
use crate::journal::Reads;
use crate::procedures;
use crate::syntax::ast::{ArgumentExpr, Name, Statement};
use crate::syntax::{self, name_in_string};
use crate::tds::request::{Argument, Call};
use crate::tds::token::{Command, Ended};
use crate::types::{Payload, Type, Value, convert};

const EXECUTE_SQL: &str = "sp_executesql";
const MOST_ARGUMENTS: usize = 2100;
const MOST_PARSED_TEXTS: usize = 256;

/// The text of `sp_executesql`, ready to run.
struct Dynamic {
    statements: Rc<[Statement]>,
    variables: Variables,
    /// The variable that each argument went to, after the text and the declarations.
    names: Vec<String>,
}

fn unicode_text<'a>(argument: Option<&'a Argument>, parameter: &str) -> Result<Option<&'a str>> {
    match argument {
        None
        | Some(Argument {
            value: Value::Null, ..
        }) => Ok(None),
        Some(Argument {
            ty: Type::Text(text),
            value,
            ..
        }) if text.unicode => Ok(Some(value.str())),
        Some(_) => bail!(
            214,
            "Procedure expects parameter '{parameter}' of type 'ntext/nchar/nvarchar'."
        ),
    }
}

impl Session {
    pub(super) fn answer_call(&mut self, mut call: Call) -> Run {
        let name = name_in_string(&call.procedure).unwrap_or(Name(vec![call.procedure]));
        let outcome = self.call(&name, &mut call.arguments, true);
        if let Ok(status) = outcome {
            self.reply.return_status(status);
            for (ordinal, argument) in call
                .arguments
                .iter()
                .enumerate()
                .filter(|(_, argument)| argument.is_output)
            {
                self.reply
                    .return_value(ordinal, &argument.name, argument.ty, &argument.value);
            }
        }
        match outcome {
            Ok(_) => self.reply.done(Ended::Procedure, Command::Execute, None),
            Err(Stop::Aborted) => self.reply.fail_procedure(),
            Err(stop) => return Err(stop),
        }
        Ok(())
    }

    pub(super) fn execute(
        &mut self,
        status: Option<&str>,
        name: &Name,
        given: &[ArgumentExpr],
    ) -> Run {
        let evaluate = |session: &mut Self, argument: &ArgumentExpr| {
            let (value, ty) = session.value(|compiler| compiler.scalar(&argument.value))?;
            Ok(Argument {
                name: argument.name.clone(),
                ty,
                value,
                is_output: argument.is_output,
            })
        };
        let arguments = self.attempt(|session| {
            given
                .iter()
                .map(|argument| evaluate(session, argument))
                .collect::<Result<Vec<_>>>()
        })?;
        let Some(mut arguments) = arguments else {
            return Ok(());
        };
        let returned = self.call(name, &mut arguments, false)?;
        let outputs = given
            .iter()
            .zip(arguments)
            .filter(|(given, _)| given.is_output)
            .map(|(given, output)| (given.value.to_string(), output.value, output.ty));
        for (variable, value, ty) in
            outputs.chain(status.map(|status| (status.into(), returned.into(), Type::Int)))
        {
            self.attempt(|session| session.store_variable(&variable, value, ty))?;
        }
        if self.diverted.is_none() {
            self.reply.return_status(returned);
            self.reply.done(Ended::Procedure, Command::Execute, None);
        }
        Ok(())
    }

    pub(super) fn execute_text(&mut self, text: &Expr) -> Run {
        let statements = self.attempt(|session| {
            let text = session.value_as(
                text,
                Type::nvarchar_max(session.database.catalog().collation),
            )?;
            session.parse(if text.is_null() { "" } else { text.str() })
        })?;
        let Some(statements) = statements else {
            return Ok(());
        };
        self.nested(|session| {
            session
                .run_scope(&statements, Variables::new())
                .1
                .map(|()| 0)
        })
        .map(drop)
    }

    /// Gives the return status, and leaves outputs in `arguments`.
    fn call(&mut self, name: &Name, arguments: &mut [Argument], is_remote: bool) -> Run<i32> {
        let catalog = self.database.catalog();
        let is_system = name.schema().is_none() || catalog.schema_of(name) == Some(SYS);
        self.nested(|session| {
            if is_system && catalog.collation.same_name(name.object(), EXECUTE_SQL) {
                return session.execute_sql(arguments, is_remote);
            }
            if is_system
                && let Some(outcome) = session.call_prepared(name.object(), arguments, is_remote)
            {
                return outcome;
            }
            let done = session.attempt(|session| {
                let procedure =
                    procedures::find(name.object(), catalog.collation).filter(|_| is_system);
                let procedure = procedure
                    .ok_or_else(|| error!(2812, "Could not find stored procedure '{name}'."))?;
                let context = session.context()?;
                context.require_local(name)?;
                let path = [context.path("sys", procedure.name)];
                session.strike_on(&path, &[])?;
                session.count_reads(
                    &path,
                    Reads {
                        statements: 1,
                        rows: 0,
                    },
                );
                procedure.call(session, arguments)
            })?;
            Ok(done.map_or(1, |()| 0))
        })
    }

    /// Settings end with a procedure, and so must any transaction that it began.
    fn nested(&mut self, body: impl FnOnce(&mut Self) -> Run<i32>) -> Run<i32> {
        if self.depth == 32 {
            return self
                .attempt::<()>(|_| {
                    bail!(
                        217,
                        "Maximum stored procedure nesting level exceeded (limit 32)."
                    )
                })
                .map(|_| 1);
        }
        let (options, before) = (self.state.options.clone(), self.state.transaction_count);
        self.depth += 1;
        let mut outcome = body(self);
        let after = self.state.transaction_count;
        if outcome.is_ok() && after != before && !options.implicit_transactions {
            let mismatch = error!(
                266,
                "Transaction count after EXECUTE indicates a mismatching number of BEGIN and COMMIT statements. Previous count = {before}, current count = {after}."
            );
            outcome = self.attempt::<()>(|_| Err(mismatch)).and(outcome);
        }
        self.depth -= 1;
        self.state.options = options;
        outcome
    }

    pub(super) fn execute_sql(&mut self, arguments: &mut [Argument], is_remote: bool) -> Run<i32> {
        let Some(dynamic) = self.attempt(|session| session.prepare(arguments, is_remote))? else {
            return Ok(1);
        };
        let (variables, outcome) = self.run_scope(&dynamic.statements, dynamic.variables);
        for (argument, name) in arguments
            .iter_mut()
            .skip(2)
            .zip(&dynamic.names)
            .filter(|(argument, _)| argument.is_output)
        {
            (argument.ty, argument.value) = variables[name].clone();
        }
        outcome.map(|()| self.state.last_error as i32)
    }

    fn prepare(&mut self, arguments: &[Argument], is_remote: bool) -> Result<Dynamic> {
        if arguments.len() > MOST_ARGUMENTS {
            bail!(
                8003,
                "The incoming request has too many parameters. The server supports a maximum of {MOST_ARGUMENTS} parameters."
            );
        }
        let text = unicode_text(arguments.first(), "@statement")?.unwrap_or_default();
        let declarations = unicode_text(arguments.get(1), "@params")?;
        if is_remote {
            self.record(text, declarations);
        }
        let (catalog, declared) = (
            self.database.catalog(),
            syntax::parameters(declarations.unwrap_or_default())?,
        );
        let (mut variables, mut names) = (Variables::new(), Vec::new());
        for (at, argument) in arguments.iter().skip(2).enumerate() {
            let is_named = |variable: &&syntax::ast::Variable| {
                variable.name.eq_ignore_ascii_case(&argument.name)
            };
            let variable = declared
                .get(at)
                .filter(|variable| argument.name.is_empty() || is_named(variable))
                .or_else(|| declared.iter().find(is_named));
            let variable = variable.ok_or_else(|| {
                error!(
                    8144,
                    "Procedure or function has too many arguments specified."
                )
            })?;
            let (name, ty) = (
                variable.name.to_lowercase(),
                catalog.resolve_type(&variable.declaration, 1)?,
            );
            variables.insert(
                name.clone(),
                (
                    ty,
                    convert::assign(argument.value.clone(), argument.ty, ty)?,
                ),
            );
            names.push(name);
        }
        if let Some(missing) = declared
            .iter()
            .find(|variable| !variables.contains_key(&variable.name.to_lowercase()))
        {
            bail!(
                8178,
                "The parameterized query expects the parameter '{}', which was not supplied.",
                missing.name
            );
        }
        Ok(Dynamic {
            statements: self.parse(text)?,
            variables,
            names,
        })
    }

    fn parse(&mut self, text: &str) -> Result<Rc<[Statement]>> {
        if let Some(statements) = self.parsed.get(text) {
            return Ok(statements.clone());
        }
        if self.parsed.len() == MOST_PARSED_TEXTS {
            self.parsed.clear();
        }
        let statements: Rc<[Statement]> = syntax::batch(text)?.into();
        self.parsed.insert(text.into(), statements.clone());
        Ok(statements)
    }
}
