//! Batches, control flow and settings.

use std::sync::Arc;

use sqlparser::tokenizer::Token;

use super::ast::*;
use super::cursor::Cursor;
use super::{administration, calls, data, definition, dependents};
use crate::error::Result;

/// Statements up to the end of the batch or of the enclosing block.
pub fn statements(cursor: &mut Cursor) -> Result<Vec<Statement>> {
    let mut statements = Vec::new();
    loop {
        while cursor.take_token(Token::SemiColon) {}
        if cursor.at_end() || cursor.sees("END") {
            return Ok(statements);
        }
        statements.push(statement(cursor)?);
    }
}

fn statement(cursor: &mut Cursor) -> Result<Statement> {
    let start = cursor.location();
    let is_first = cursor.parser.index() == 0;
    if let Some(statement) = control_flow(cursor)? {
        Ok(statement)
    } else if cursor.take("INSERT BULK") {
        data::bulk_insert(cursor).map(Statement::InsertBulk)
    } else if let Some(mut statement) = data::data_statement(cursor)? {
        if let (Some(given), Statement::Select(_, hints)) =
            (cursor.after("OPTION", data::query_hints)?, &mut statement)
        {
            *hints = given;
        }
        Ok(statement)
    } else if let Some(definition) = definition::definition(cursor, is_first)? {
        Ok(Statement::Define(
            Arc::new(definition),
            cursor.text_since(start),
        ))
    } else if let Some(definition) = dependents::trigger_or_view(cursor, is_first, statements)? {
        Ok(Statement::Define(Arc::new(definition), String::new()))
    } else if let Some(change) = administration::security_change(cursor)? {
        Ok(Statement::Secure(change))
    } else if let Some(administration) = administration::administration(cursor)? {
        Ok(Statement::Administer(administration))
    } else if cursor.take("DECLARE") {
        declare(cursor)
    } else if cursor.take("SET") {
        set(cursor)
    } else if cursor.take("USE") {
        Ok(Statement::Use(cursor.identifier()?))
    } else if cursor.take("EXEC")
        || cursor.take("EXECUTE")
        || (is_first && cursor.sees_identifier())
    {
        calls::execute(cursor)
    } else {
        Err(cursor.unexpected())
    }
}

fn block(cursor: &mut Cursor, end: &str) -> Result<Vec<Statement>> {
    let statements = statements(cursor)?;
    cursor.expect(end)?;
    Ok(statements)
}

fn transaction_name(cursor: &mut Cursor) -> Result<Option<String>> {
    let has_keyword = cursor.take("TRAN") || cursor.take("TRANSACTION") || cursor.take("WORK");
    (has_keyword && cursor.sees_identifier())
        .then(|| cursor.identifier())
        .transpose()
}

fn control_flow(cursor: &mut Cursor) -> Result<Option<Statement>> {
    Ok(Some(if cursor.take("BEGIN") {
        if cursor.sees("TRAN") || cursor.sees("TRANSACTION") {
            transaction_name(cursor).map(|_| Statement::Begin)?
        } else if cursor.take("TRY") {
            Statement::Try(
                block(cursor, "END TRY BEGIN CATCH")?,
                block(cursor, "END CATCH")?,
            )
        } else {
            Statement::Block(block(cursor, "END")?)
        }
    } else if cursor.take("COMMIT") {
        transaction_name(cursor).map(|_| Statement::Commit)?
    } else if cursor.take("ROLLBACK") {
        Statement::Rollback(transaction_name(cursor)?)
    } else if cursor.take("SAVE") {
        Statement::Save(transaction_name(cursor)?.ok_or_else(|| cursor.unexpected())?)
    } else if cursor.take("IF") {
        let (condition, then) = (cursor.boxed_expr()?, statement(cursor)?);
        while cursor.take_token(Token::SemiColon) {}
        Statement::If(
            condition,
            Box::new(then),
            cursor.after("ELSE", statement)?.map(Box::new),
        )
    } else if cursor.take("WHILE") {
        Statement::While(cursor.boxed_expr()?, Box::new(statement(cursor)?))
    } else if cursor.take("BREAK") {
        Statement::Break
    } else if cursor.take("CONTINUE") {
        Statement::Continue
    } else if cursor.take("RETURN") {
        Statement::Return
    } else if cursor.take("PRINT") {
        Statement::Print(cursor.boxed_expr()?)
    } else if cursor.take("THROW") {
        let has_arguments = matches!(cursor.peek(0), Token::Number(..)) || cursor.sees_variable();
        Statement::Throw(if has_arguments {
            cursor.list(Cursor::expr)?
        } else {
            Vec::new()
        })
    } else if cursor.take("RAISERROR") {
        Statement::RaiseError(cursor.parenthesised(Cursor::expr)?)
    } else if cursor.take("WAITFOR DELAY") {
        Statement::WaitFor(cursor.boxed_expr()?)
    } else {
        return Ok(None);
    }))
}

pub fn variable(cursor: &mut Cursor) -> Result<Variable> {
    if !cursor.sees_variable() {
        return Err(cursor.unexpected());
    }
    let name = cursor.identifier()?;
    cursor.take("AS");
    let declaration = cursor.type_declaration()?;
    let initial = cursor
        .take_token(Token::Eq)
        .then(|| cursor.expr())
        .transpose()?;
    calls::take_output(cursor);
    Ok(Variable {
        name,
        declaration,
        initial,
    })
}

fn declare(cursor: &mut Cursor) -> Result<Statement> {
    if !super::dialect::is_word(cursor.peek(1), "TABLE") {
        return Ok(Statement::Declare(cursor.list(variable)?));
    }
    let name = cursor.name()?;
    cursor.expect("TABLE")?;
    Ok(Statement::Define(
        Arc::new(Definition::CreateTable(
            name,
            definition::table_body(cursor)?,
        )),
        String::new(),
    ))
}

fn set(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.sees_variable() {
        let (name, value) = calls::assignment(cursor)?;
        return Ok(Statement::Assign(name, Box::new(value)));
    }
    Ok(Statement::Set(
        if cursor.take("TRANSACTION ISOLATION LEVEL") {
            Setting::Isolation(cursor.expect_one(&[
                ("READ UNCOMMITTED", Isolation::ReadUncommitted),
                ("READ COMMITTED", Isolation::ReadCommitted),
                ("REPEATABLE READ", Isolation::RepeatableRead),
                ("SERIALIZABLE", Isolation::Serializable),
                ("SNAPSHOT", Isolation::Snapshot),
            ])?)
        } else if cursor.take("LOCK_TIMEOUT") {
            Setting::LockTimeout(cursor.integer()?)
        } else if cursor.take("IDENTITY_INSERT") {
            Setting::IdentityInsert(cursor.name()?, cursor.on_or_off()?)
        } else if cursor.take("DEADLOCK_PRIORITY") {
            if cursor
                .choose(&[("LOW", ()), ("NORMAL", ()), ("HIGH", ())])
                .is_none()
            {
                cursor.integer()?;
            }
            Setting::Inert
        } else if cursor.take("TEXTSIZE") {
            cursor.integer()?;
            Setting::Inert
        } else if cursor.take("LANGUAGE us_english")
            || cursor.take("DATEFORMAT ymd")
            || cursor.take("DATEFORMAT mdy")
        {
            Setting::Inert
        } else {
            Setting::Switches(cursor.list(Cursor::keyword)?, cursor.on_or_off()?)
        },
    ))
}
