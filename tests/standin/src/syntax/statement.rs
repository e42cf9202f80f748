//! Control flow, settings, procedure calls and DML.

use sqlparser::ast::{BinaryOperator, Cte, Expr, Ident};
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

    fn control_flow(&mut self) -> Result<Option<Statement>> {
        let transaction = |cursor: &mut Self, statement| {
            if cursor.take("TRAN") || cursor.take("TRANSACTION") || cursor.take("WORK") {
                // The transaction's name, which changes nothing.
                if cursor.sees_identifier() {
                    cursor.identifier()?;
                }
            }
            Ok(Some(statement))
        };
        Ok(Some(if self.take("BEGIN") {
            if self.sees("TRAN") || self.sees("TRANSACTION") {
                return transaction(self, Statement::Begin);
            } else if self.take("TRY") {
                Statement::Try(self.block("END TRY BEGIN CATCH")?, self.block("END CATCH")?)
            } else {
                Statement::Block(self.block("END")?)
            }
        } else if self.take("COMMIT") {
            return transaction(self, Statement::Commit);
        } else if self.take("ROLLBACK") {
            return transaction(self, Statement::Rollback);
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
    fn assignment(&mut self) -> Result<(String, Expr)> {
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

    fn execute(&mut self) -> Result<Statement> {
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

    /// Hints choose plans, and plans are SQLite's business.
    fn query_hints(&mut self) -> Result<()> {
        let plain = [
            "RECOMPILE",
            "OPTIMIZE FOR UNKNOWN",
            "FORCE ORDER",
            "KEEPFIXED PLAN",
            "KEEP PLAN",
            "LOOP JOIN",
            "HASH JOIN",
            "MERGE JOIN",
        ];
        self.parenthesised(|cursor| {
            match cursor.choose(&[("MAXDOP", ()), ("FAST", ()), ("MAXRECURSION", ())]) {
                Some(()) => cursor.integer().map(drop),
                None => cursor.expect_one(&plain.map(|hint| (hint, ()))),
            }
        })?;
        Ok(())
    }

    fn data_statement(&mut self) -> Result<Option<Statement>> {
        let start = self.parser.index();
        let common: Vec<Cte> = self
            .after("WITH", |cursor| {
                cursor.list(|cursor| Ok(cursor.parser.parse_cte()?))
            })?
            .unwrap_or_default();
        let modification = if self.take("INSERT") {
            self.insert()?
        } else if self.take("UPDATE") {
            let (top, target) = (self.top()?, self.target()?);
            self.expect("SET")?;
            let assignments = self.list(Self::assignment)?;
            Modification::Update(self.selection(top, target)?, assignments)
        } else if self.take("DELETE") {
            let top = self.top()?;
            self.take("FROM");
            let target = self.target()?;
            Modification::Delete(self.selection(top, target)?)
        } else if self.take("MERGE") {
            Modification::Merge(Box::new(self.merge()?))
        } else if self.sees("SELECT") || *self.peek(0) == Token::LParen {
            while self.parser.index() > start {
                self.parser.prev_token();
            }
            return Ok(Some(Statement::Select(self.parser.parse_query()?)));
        } else if common.is_empty() {
            return Ok(None);
        } else {
            return Err(self.unexpected());
        };
        Ok(Some(Statement::Modify(common, Box::new(modification))))
    }

    fn top(&mut self) -> Result<Option<Expr>> {
        Ok(self
            .after("TOP", |cursor| cursor.parenthesised(Self::expr))?
            .and_then(|mut counts| counts.pop()))
    }

    /// A table to write. Its lock hints are moot, because a writer locks the whole database.
    fn target(&mut self) -> Result<Name> {
        let name = self.name()?;
        self.after("WITH", |cursor| cursor.parenthesised(Self::keyword))?;
        Ok(name)
    }

    fn selection(&mut self, top: Option<Expr>, target: Name) -> Result<Selection> {
        let from = self.after("FROM", |cursor| {
            cursor.list(|cursor| Ok(cursor.parser.parse_table_and_joins()?))
        })?;
        Ok(Selection {
            top,
            target,
            from: from.unwrap_or_default(),
            filter: self.after("WHERE", Self::expr)?,
        })
    }

    fn column_list(&mut self) -> Result<Vec<String>> {
        if *self.peek(0) == Token::LParen {
            self.parenthesised(Self::identifier)
        } else {
            Ok(Vec::new())
        }
    }

    fn insert(&mut self) -> Result<Modification> {
        self.take("INTO");
        let (target, columns) = (self.target()?, self.column_list()?);
        let source = if self.take("DEFAULT VALUES") {
            InsertSource::Defaults
        } else if self.take("VALUES") {
            let rows = self.list(|cursor| cursor.parenthesised(Self::expr))?;
            if rows.len() > 1000 {
                bail!(
                    10738,
                    "The number of row value expressions in the INSERT statement exceeds the maximum allowed number of 1000 row values."
                );
            }
            InsertSource::Rows(rows)
        } else if self.sees("SELECT") {
            InsertSource::Query(self.parser.parse_query()?)
        } else {
            return Err(self.unexpected());
        };
        Ok(Modification::Insert {
            target,
            columns,
            source,
        })
    }

    fn merge(&mut self) -> Result<Merge> {
        self.take("INTO");
        let target = self.target()?;
        self.take("AS");
        let alias = if self.sees("USING") {
            None
        } else {
            Some(self.identifier()?)
        };
        self.expect("USING")?;
        let source = self.parser.parse_table_factor()?;
        self.expect("ON")?;
        let on = self.expr()?;
        let mut clauses = Vec::new();
        while self.take("WHEN") {
            clauses.push(self.merge_clause()?);
        }
        if *self.peek(0) != Token::SemiColon && !self.sees("OPTION") {
            bail!(
                10713,
                "A MERGE statement must be terminated by a semi-colon (;)."
            );
        }
        Ok(Merge {
            target,
            alias,
            source,
            on,
            clauses,
        })
    }

    fn merge_clause(&mut self) -> Result<MergeClause> {
        let matching = self.expect_one(&[
            ("MATCHED", Matching::Both),
            ("NOT MATCHED BY SOURCE", Matching::TargetOnly),
            ("NOT MATCHED BY TARGET", Matching::SourceOnly),
            ("NOT MATCHED", Matching::SourceOnly),
        ])?;
        let condition = self.after("AND", Self::expr)?;
        self.expect("THEN")?;
        let action = if matching == Matching::SourceOnly {
            self.expect("INSERT")?;
            let columns = self.column_list()?;
            self.expect("VALUES")?;
            MergeAction::Insert(columns, self.parenthesised(Self::expr)?)
        } else if self.take("DELETE") {
            MergeAction::Delete
        } else {
            self.expect("UPDATE SET")?;
            MergeAction::Update(self.list(Self::assignment)?)
        };
        Ok(MergeClause {
            matching,
            condition,
            action,
        })
    }
}
