//! Queries and DML.

use sqlparser::ast::{Cte, Expr};
use sqlparser::tokenizer::Token;

use super::ast::*;
use super::cursor::Cursor;
use crate::error::Result;

impl Cursor<'_> {
    /// Hints choose plans, and plans are SQLite's business.
    pub fn query_hints(&mut self) -> Result<()> {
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

    pub fn data_statement(&mut self) -> Result<Option<Statement>> {
        let start = self.parser.index();
        let common: Vec<Cte> = self
            .after("WITH", |cursor| {
                cursor.list(|cursor| Ok(cursor.parser.parse_cte()?))
            })?
            .unwrap_or_default();
        let modification = if self.take("INSERT") {
            self.take("INTO");
            let (target, columns) = (self.target()?, self.column_list()?);
            if common.is_empty() && (self.take("EXEC") || self.take("EXECUTE")) {
                let call = Box::new(self.execute()?);
                return Ok(Some(Statement::InsertResults {
                    target,
                    columns,
                    call,
                }));
            }
            self.insert(target, columns)?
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

    fn insert(&mut self, target: Name, columns: Vec<String>) -> Result<Modification> {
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

    pub fn bulk_insert(&mut self) -> Result<BulkInsert> {
        let target = self.name()?;
        let columns = self.parenthesised(|cursor| {
            let column = (cursor.identifier()?, cursor.type_declaration()?);
            cursor.after("COLLATE", Self::identifier).map(|_| column)
        })?;
        let options = [
            ("KEEP_NULLS", true),
            ("TABLOCK", false),
            ("CHECK_CONSTRAINTS", false),
            ("FIRE_TRIGGERS", false),
        ];
        let options = self.after("WITH", |cursor| {
            cursor.parenthesised(|cursor| cursor.expect_one(&options))
        })?;
        Ok(BulkInsert {
            target,
            columns,
            keeps_nulls: options.is_some_and(|options| options.contains(&true)),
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
