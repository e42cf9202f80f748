//! Queries and DML.

use sqlparser::ast::{Cte, Expr, SetExpr};
use sqlparser::tokenizer::Token;

use super::ast::*;
use super::calls;
use super::cursor::Cursor;
use crate::error::Result;

pub fn query_hints(cursor: &mut Cursor) -> Result<QueryHints> {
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
    let hints = cursor.parenthesised(|cursor| {
        match cursor.choose(&["MAXDOP", "FAST", "MAXRECURSION"].map(|hint| (hint, hint))) {
            Some(hint) => cursor.integer().map(|_| hint),
            None => cursor.expect_one(&plain.map(|hint| (hint, hint))),
        }
    })?;
    let has = |hint| hints.contains(&hint);
    Ok(QueryHints {
        forces_loops: has("LOOP JOIN")
            && has("FORCE ORDER")
            && !has("HASH JOIN")
            && !has("MERGE JOIN"),
        recompiles: has("RECOMPILE"),
        ignores_parameters: has("OPTIMIZE FOR UNKNOWN"),
    })
}

pub fn data_statement(cursor: &mut Cursor) -> Result<Option<Statement>> {
    let start = cursor.parser.index();
    let common: Vec<Cte> = cursor
        .after("WITH", |cursor| {
            cursor.list(|cursor| Ok(cursor.parser.parse_cte()?))
        })?
        .unwrap_or_default();
    let modification = if cursor.take("INSERT") {
        cursor.take("INTO");
        let (target, columns) = (target(cursor)?, column_list(cursor)?);
        if common.is_empty() && (cursor.take("EXEC") || cursor.take("EXECUTE")) {
            let call = Box::new(calls::execute(cursor)?);
            return Ok(Some(Statement::InsertResults {
                target,
                columns,
                call,
            }));
        }
        insert(cursor, target, columns)?
    } else if cursor.take("UPDATE") {
        let (top, target) = (top(cursor)?, target(cursor)?);
        cursor.expect("SET")?;
        let assignments = cursor.list(calls::assignment)?;
        Modification::Update(selection(cursor, top, target)?, assignments)
    } else if cursor.take("DELETE") {
        let top = top(cursor)?;
        cursor.take("FROM");
        let target = target(cursor)?;
        Modification::Delete(selection(cursor, top, target)?)
    } else if cursor.take("MERGE") {
        Modification::Merge(Box::new(merge(cursor)?))
    } else if cursor.sees("SELECT") || *cursor.peek(0) == Token::LParen {
        while cursor.parser.index() > start {
            cursor.parser.prev_token();
        }
        return select(cursor).map(Some);
    } else if common.is_empty() {
        return Ok(None);
    } else {
        return Err(cursor.unexpected());
    };
    Ok(Some(Statement::Modify(common, Box::new(modification))))
}

fn select(cursor: &mut Cursor) -> Result<Statement> {
    let mut query = cursor.parser.parse_query()?;
    let mut first = &mut *query.body;
    while let SetExpr::SetOperation { left, .. } = first {
        first = left;
    }
    let into = match first {
        SetExpr::Select(select) => select.into.take(),
        _ => None,
    };
    let Some(into) = into else {
        return Ok(Statement::Select(query, QueryHints::default()));
    };
    let is_plain = !(into.temporary || into.unlogged || into.table);
    match &into.targets[..] {
        [Expr::Identifier(name)] if is_plain && name.value.starts_with('#') => {
            Ok(Statement::SelectInto(Name(vec![name.value.clone()]), query))
        }
        _ => unsupported!("SELECT INTO anything but a #table"),
    }
}

fn top(cursor: &mut Cursor) -> Result<Option<Expr>> {
    Ok(cursor
        .after("TOP", |cursor| cursor.parenthesised(Cursor::expr))?
        .and_then(|mut counts| counts.pop()))
}

/// A table to write. Its lock hints are moot, because a writer locks the whole database.
fn target(cursor: &mut Cursor) -> Result<Name> {
    let name = cursor.name()?;
    cursor.after("WITH", |cursor| cursor.parenthesised(Cursor::keyword))?;
    Ok(name)
}

fn selection(cursor: &mut Cursor, top: Option<Expr>, target: Name) -> Result<Selection> {
    let from = cursor.after("FROM", |cursor| {
        cursor.list(|cursor| Ok(cursor.parser.parse_table_and_joins()?))
    })?;
    Ok(Selection {
        top,
        target,
        from: from.unwrap_or_default(),
        filter: cursor.after("WHERE", Cursor::expr)?,
    })
}

fn column_list(cursor: &mut Cursor) -> Result<Vec<String>> {
    if *cursor.peek(0) == Token::LParen {
        cursor.parenthesised(Cursor::identifier)
    } else {
        Ok(Vec::new())
    }
}

fn insert(cursor: &mut Cursor, target: Name, columns: Vec<String>) -> Result<Modification> {
    let source = if cursor.take("DEFAULT VALUES") {
        InsertSource::Defaults
    } else if cursor.take("VALUES") {
        let rows = cursor.list(|cursor| cursor.parenthesised(Cursor::expr))?;
        if rows.len() > 1000 {
            bail!(
                10738,
                "The number of row value expressions in the INSERT statement exceeds the maximum allowed number of 1000 row values."
            );
        }
        InsertSource::Rows(rows)
    } else if cursor.sees("SELECT") {
        InsertSource::Query(cursor.parser.parse_query()?)
    } else {
        return Err(cursor.unexpected());
    };
    Ok(Modification::Insert {
        target,
        columns,
        source,
    })
}

pub fn bulk_insert(cursor: &mut Cursor) -> Result<BulkInsert> {
    let target = cursor.name()?;
    let columns = cursor.parenthesised(|cursor| {
        let column = (cursor.identifier()?, cursor.type_declaration()?);
        cursor.after("COLLATE", Cursor::identifier).map(|_| column)
    })?;
    let options = [
        ("KEEP_NULLS", true),
        ("TABLOCK", false),
        ("CHECK_CONSTRAINTS", false),
        ("FIRE_TRIGGERS", false),
    ];
    let options = cursor.after("WITH", |cursor| {
        cursor.parenthesised(|cursor| cursor.expect_one(&options))
    })?;
    Ok(BulkInsert {
        target,
        columns,
        keeps_nulls: options.is_some_and(|options| options.contains(&true)),
    })
}

fn merge(cursor: &mut Cursor) -> Result<Merge> {
    cursor.take("INTO");
    let target = target(cursor)?;
    cursor.take("AS");
    let alias = if cursor.sees("USING") {
        None
    } else {
        Some(cursor.identifier()?)
    };
    cursor.expect("USING")?;
    let source = cursor.parser.parse_table_factor()?;
    cursor.expect("ON")?;
    let on = cursor.expr()?;
    let mut clauses = Vec::new();
    while cursor.take("WHEN") {
        clauses.push(merge_clause(cursor)?);
    }
    if *cursor.peek(0) != Token::SemiColon && !cursor.sees("OPTION") {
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

fn merge_clause(cursor: &mut Cursor) -> Result<MergeClause> {
    let matching = cursor.expect_one(&[
        ("MATCHED", Matching::Both),
        ("NOT MATCHED BY SOURCE", Matching::TargetOnly),
        ("NOT MATCHED BY TARGET", Matching::SourceOnly),
        ("NOT MATCHED", Matching::SourceOnly),
    ])?;
    let condition = cursor.after("AND", Cursor::expr)?;
    cursor.expect("THEN")?;
    let action = if matching == Matching::SourceOnly {
        cursor.expect("INSERT")?;
        let columns = column_list(cursor)?;
        cursor.expect("VALUES")?;
        MergeAction::Insert(columns, cursor.parenthesised(Cursor::expr)?)
    } else if cursor.take("DELETE") {
        MergeAction::Delete
    } else {
        cursor.expect("UPDATE SET")?;
        MergeAction::Update(cursor.list(calls::assignment)?)
    };
    Ok(MergeClause {
        matching,
        condition,
        action,
    })
}
