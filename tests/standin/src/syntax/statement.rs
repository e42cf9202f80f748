//! Control flow, settings and procedure calls.

use sqlparser::ast::{BinaryOperator, Expr, Ident};
use sqlparser::tokenizer::Token;

use super::ast::*;
use super::cursor::Cursor;
use crate::error::Result;

impl Cursor<'_> {
    /// Statements up to the end of the batch or of the enclosing block.
    pub fn statements(&mut self) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        loop {
            while self.take_token(Token::SemiColon) {}
            if self.at_end() || self.sees("END") {
                return Ok(statements);
            }
            statements.push(self.statement()?);
        }
    }

    fn statement(&mut self) -> Result<Statement> {
        let start = self.location();
        let is_first = self.parser.index() == 0;
        if let Some(statement) = self.control_flow()? {
            Ok(statement)
        } else if self.take("INSERT BULK") {
            self.bulk_insert().map(Statement::InsertBulk)
        } else if let Some(statement) = self.data_statement()? {
            self.after("OPTION", Self::query_hints)?;
            Ok(statement)
        } else if let Some(definition) = self.definition(is_first)? {
            Ok(Statement::Define(
                Box::new(definition),
                self.text_since(start),
            ))
        } else if let Some(change) = self.security_change()? {
            Ok(Statement::Secure(change))
        } else if let Some(administration) = self.administration()? {
            Ok(Statement::Administer(administration))
        } else if self.take("DECLARE") {
            self.declare()
        } else if self.take("SET") {
            self.set()
        } else if self.take("USE") {
            Ok(Statement::Use(self.identifier()?))
        } else if self.take("EXEC") || self.take("EXECUTE") || (is_first && self.sees_identifier())
        {
            self.execute()
        } else {
            Err(self.unexpected())
        }
    }

    fn boxed_expr(&mut self) -> Result<Box<Expr>> {
        self.expr().map(Box::new)
    }

    fn block(&mut self, end: &str) -> Result<Vec<Statement>> {
        let statements = self.statements()?;
        self.expect(end)?;
        Ok(statements)
    }

    fn transaction_name(&mut self) -> Result<Option<String>> {
        let has_keyword = self.take("TRAN") || self.take("TRANSACTION") || self.take("WORK");
        (has_keyword && self.sees_identifier())
            .then(|| self.identifier())
            .transpose()
    }

    fn control_flow(&mut self) -> Result<Option<Statement>> {
        Ok(Some(if self.take("BEGIN") {
            if self.sees("TRAN") || self.sees("TRANSACTION") {
                self.transaction_name().map(|_| Statement::Begin)?
            } else if self.take("TRY") {
                Statement::Try(self.block("END TRY BEGIN CATCH")?, self.block("END CATCH")?)
            } else {
                Statement::Block(self.block("END")?)
            }
        } else if self.take("COMMIT") {
            self.transaction_name().map(|_| Statement::Commit)?
        } else if self.take("ROLLBACK") {
            Statement::Rollback(self.transaction_name()?)
        } else if self.take("SAVE") {
            Statement::Save(self.transaction_name()?.ok_or_else(|| self.unexpected())?)
        } else if self.take("IF") {
            let (condition, then) = (self.boxed_expr()?, self.statement()?);
            while self.take_token(Token::SemiColon) {}
            Statement::If(
                condition,
                Box::new(then),
                self.after("ELSE", Self::statement)?.map(Box::new),
            )
        } else if self.take("WHILE") {
            Statement::While(self.boxed_expr()?, Box::new(self.statement()?))
        } else if self.take("BREAK") {
            Statement::Break
        } else if self.take("CONTINUE") {
            Statement::Continue
        } else if self.take("RETURN") {
            Statement::Return
        } else if self.take("PRINT") {
            Statement::Print(self.boxed_expr()?)
        } else if self.take("THROW") {
            let has_arguments = matches!(self.peek(0), Token::Number(..)) || self.sees_variable();
            Statement::Throw(if has_arguments {
                self.list(Self::expr)?
            } else {
                Vec::new()
            })
        } else if self.take("RAISERROR") {
            Statement::RaiseError(self.parenthesised(Self::expr)?)
        } else if self.take("WAITFOR DELAY") {
            Statement::WaitFor(self.boxed_expr()?)
        } else {
            return Ok(None);
        }))
    }

    pub fn variable(&mut self) -> Result<Variable> {
        if !self.sees_variable() {
            return Err(self.unexpected());
        }
        let name = self.identifier()?;
        self.take("AS");
        let declaration = self.type_declaration()?;
        let initial = self
            .take_token(Token::Eq)
            .then(|| self.expr())
            .transpose()?;
        self.take_output();
        Ok(Variable {
            name,
            declaration,
            initial,
        })
    }

    fn take_output(&mut self) -> bool {
        self.take("OUTPUT") || self.take("OUT")
    }

    fn declare(&mut self) -> Result<Statement> {
        if !super::dialect::is_word(self.peek(1), "TABLE") {
            return Ok(Statement::Declare(self.list(Self::variable)?));
        }
        let name = self.name()?;
        self.expect("TABLE")?;
        Ok(Statement::Define(
            Box::new(Definition::CreateTable(name, self.table_body()?)),
            String::new(),
        ))
    }

    /// `name = value`, or a compound form such as `name += value`.
    pub fn assignment(&mut self) -> Result<(String, Expr)> {
        let name = self.name()?;
        let operators = [
            (Token::Plus, BinaryOperator::Plus),
            (Token::Minus, BinaryOperator::Minus),
            (Token::Mul, BinaryOperator::Multiply),
        ];
        let operator = operators
            .into_iter()
            .find(|(token, _)| self.take_token(token.clone()));
        self.expect_token(Token::Eq)?;
        let value = match operator {
            Some((_, op)) => {
                let left = match &name.0[..] {
                    [only] => Expr::Identifier(Ident::new(only)),
                    parts => Expr::CompoundIdentifier(parts.iter().map(Ident::new).collect()),
                };
                Expr::BinaryOp {
                    left: Box::new(left),
                    op,
                    right: self.boxed_expr()?,
                }
            }
            None => self.expr()?,
        };
        Ok((name.object().into(), value))
    }

    fn set(&mut self) -> Result<Statement> {
        if self.sees_variable() {
            let (name, value) = self.assignment()?;
            return Ok(Statement::Assign(name, Box::new(value)));
        }
        Ok(Statement::Set(
            if self.take("TRANSACTION ISOLATION LEVEL") {
                Setting::Isolation(self.expect_one(&[
                    ("READ UNCOMMITTED", Isolation::ReadUncommitted),
                    ("READ COMMITTED", Isolation::ReadCommitted),
                    ("REPEATABLE READ", Isolation::RepeatableRead),
                    ("SERIALIZABLE", Isolation::Serializable),
                    ("SNAPSHOT", Isolation::Snapshot),
                ])?)
            } else if self.take("LOCK_TIMEOUT") {
                Setting::LockTimeout(self.integer()?)
            } else if self.take("IDENTITY_INSERT") {
                Setting::IdentityInsert(self.name()?, self.on_or_off()?)
            } else if self.take("DEADLOCK_PRIORITY") {
                if self
                    .choose(&[("LOW", ()), ("NORMAL", ()), ("HIGH", ())])
                    .is_none()
                {
                    self.integer()?;
                }
                Setting::Inert
            } else if self.take("TEXTSIZE") {
                self.integer()?;
                Setting::Inert
            } else if self.take("LANGUAGE us_english")
                || self.take("DATEFORMAT ymd")
                || self.take("DATEFORMAT mdy")
            {
                Setting::Inert
            } else {
                Setting::Switches(self.list(Self::keyword)?, self.on_or_off()?)
            },
        ))
    }

    pub fn execute(&mut self) -> Result<Statement> {
        if *self.peek(0) == Token::LParen {
            return Ok(Statement::ExecuteText(self.boxed_expr()?));
        }
        let status = self.variable_and_equals()?;
        let procedure = self.name()?;
        let has_arguments = match self.peek(0) {
            Token::EOF | Token::SemiColon => false,
            Token::Word(_) => self.sees_identifier() || self.sees("NULL"),
            _ => true,
        };
        let arguments = if has_arguments {
            self.list(Self::argument)?
        } else {
            Vec::new()
        };
        Ok(Statement::Execute {
            status,
            procedure,
            arguments,
        })
    }

    fn variable_and_equals(&mut self) -> Result<Option<String>> {
        if !self.sees_variable() || *self.peek(1) != Token::Eq {
            return Ok(None);
        }
        let name = self.identifier()?;
        self.expect_token(Token::Eq)?;
        Ok(Some(name))
    }

    /// A procedure takes constants and variables, never expressions. A bare word is a string.
    fn argument(&mut self) -> Result<ArgumentExpr> {
        let name = self.variable_and_equals()?.unwrap_or_default();
        let value = if self.sees_identifier() && !self.sees_variable() {
            Expr::value(sqlparser::ast::Value::NationalStringLiteral(
                self.identifier()?,
            ))
        } else {
            self.expr()?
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
            is_output: self.take_output(),
        })
    }
}
