//! Procedure calls and assignments, which can be statements or parts of other statements.

use sqlparser::ast::{BinaryOperator, Expr, Ident};
use sqlparser::tokenizer::Token;

use super::ast::*;
use super::cursor::Cursor;
use crate::error::Result;

pub(super) fn take_output(cursor: &mut Cursor) -> bool {
    cursor.take("OUTPUT") || cursor.take("OUT")
}

/// `name = value`, or a compound form such as `name += value`.
pub fn assignment(cursor: &mut Cursor) -> Result<(String, Expr)> {
    let name = cursor.name()?;
    let operators = [
        (Token::Plus, BinaryOperator::Plus),
        (Token::Minus, BinaryOperator::Minus),
        (Token::Mul, BinaryOperator::Multiply),
    ];
    let operator = operators
        .into_iter()
        .find(|(token, _)| cursor.take_token(token.clone()));
    cursor.expect_token(Token::Eq)?;
    let value = match operator {
        Some((_, op)) => {
            let left = match &name.0[..] {
                [only] => Expr::Identifier(Ident::new(only)),
                parts => Expr::CompoundIdentifier(parts.iter().map(Ident::new).collect()),
            };
            Expr::BinaryOp {
                left: Box::new(left),
                op,
                right: cursor.boxed_expr()?,
            }
        }
        None => cursor.expr()?,
    };
    Ok((name.object().into(), value))
}

pub fn execute(cursor: &mut Cursor) -> Result<Statement> {
    if *cursor.peek(0) == Token::LParen {
        return Ok(Statement::ExecuteText(cursor.boxed_expr()?));
    }
    let status = variable_and_equals(cursor)?;
    let procedure = cursor.name()?;
    let has_arguments = match cursor.peek(0) {
        Token::EOF | Token::SemiColon => false,
        Token::Word(_) => cursor.sees_identifier() || cursor.sees("NULL"),
        _ => true,
    };
    let arguments = if has_arguments {
        cursor.list(argument)?
    } else {
        Vec::new()
    };
    Ok(Statement::Execute {
        status,
        procedure,
        arguments,
    })
}

fn variable_and_equals(cursor: &mut Cursor) -> Result<Option<String>> {
    if !cursor.sees_variable() || *cursor.peek(1) != Token::Eq {
        return Ok(None);
    }
    let name = cursor.identifier()?;
    cursor.expect_token(Token::Eq)?;
    Ok(Some(name))
}

/// A procedure takes constants and variables, never expressions. A bare word is a string.
fn argument(cursor: &mut Cursor) -> Result<ArgumentExpr> {
    let name = variable_and_equals(cursor)?.unwrap_or_default();
    let value = if cursor.sees_identifier() && !cursor.sees_variable() {
        Expr::value(sqlparser::ast::Value::NationalStringLiteral(
            cursor.identifier()?,
        ))
    } else {
        cursor.expr()?
    };
    if !matches!(
        value,
        Expr::Value(_) | Expr::Identifier(_) | Expr::UnaryOp { .. }
    ) {
        bail!(102, "Incorrect syntax near '{value}'.");
    }
    Ok(ArgumentExpr {
        name,
        value,
        is_output: take_output(cursor),
    })
}
