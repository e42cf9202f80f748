//! Foreign keys, triggers and views.

use sqlparser::tokenizer::Token;

use super::ast::*;
use super::cursor::Cursor;
use crate::error::Result;

type Body = fn(&mut Cursor) -> Result<Vec<Statement>>;

/// What follows `ALTER TABLE name`, if it adds a foreign key.
pub fn foreign_key(cursor: &mut Cursor) -> Result<Option<ForeignKeyDefinition>> {
    if !cursor.sees("ADD CONSTRAINT") || !super::dialect::is_word(cursor.peek(3), "FOREIGN") {
        return Ok(None);
    }
    cursor.expect("ADD CONSTRAINT")?;
    let name = cursor.identifier()?;
    cursor.expect("FOREIGN KEY")?;
    let columns = cursor.parenthesised(Cursor::identifier)?;
    cursor.expect("REFERENCES")?;
    let (referenced, keys) = (cursor.name()?, cursor.parenthesised(Cursor::identifier)?);
    let on_delete = cursor.after("ON DELETE", |cursor| {
        cursor.expect_one(&[
            ("NO ACTION", OnDelete::NoAction),
            ("CASCADE", OnDelete::Cascade),
            ("SET NULL", OnDelete::SetNull),
        ])
    })?;
    Ok(Some(ForeignKeyDefinition {
        name,
        columns,
        referenced,
        keys,
        on_delete: on_delete.unwrap_or(OnDelete::NoAction),
    }))
}

/// `body` reads a trigger's statements.
pub fn trigger_or_view(
    cursor: &mut Cursor,
    is_first: bool,
    body: Body,
) -> Result<Option<Definition>> {
    if let Some(kind) = cursor.choose(&[("DROP TRIGGER", "TR"), ("DROP VIEW", "V ")]) {
        return Ok(Some(Definition::DropModule {
            kind,
            if_exists: cursor.take("IF EXISTS"),
            name: cursor.name()?,
        }));
    }
    let Some(is_view) = cursor.choose(&[("CREATE VIEW", true), ("CREATE TRIGGER", false)]) else {
        return Ok(None);
    };
    let name = cursor.name()?;
    if !is_first {
        bail!(
            111,
            "Creating '{name}' must be the first statement in a query batch."
        );
    }
    if name.database().is_some() {
        bail!(
            166,
            "The name of a new view or trigger cannot have the database name as a prefix."
        );
    }
    if name.is_temporary() {
        unsupported!("a temporary view or trigger");
    }
    let definition = if is_view {
        cursor.expect("AS")?;
        Definition::CreateView(name, cursor.parser.parse_query()?)
    } else {
        Definition::CreateTrigger(trigger(cursor, name, body)?)
    };
    // The definition takes up the whole batch.
    cursor.take_token(Token::SemiColon);
    if !cursor.at_end() {
        return Err(cursor.unexpected());
    }
    Ok(Some(definition))
}

fn trigger(cursor: &mut Cursor, name: Name, body: Body) -> Result<TriggerDefinition> {
    cursor.expect("ON")?;
    let table = cursor.name()?;
    let is_instead =
        cursor.expect_one(&[("INSTEAD OF", true), ("AFTER", false), ("FOR", false)])?;
    let events = ["INSERT", "UPDATE", "DELETE"].map(|event| (event, event));
    let events = cursor.list(|cursor| cursor.expect_one(&events))?;
    if (1..events.len()).any(|at| events[..at].contains(&events[at])) {
        bail!(
            1034,
            "Syntax error: Duplicate specification of an action in the trigger declaration."
        );
    }
    cursor.expect("AS")?;
    // The body never runs, so only its syntax matters.
    if body(cursor)?.is_empty() {
        return Err(cursor.unexpected());
    }
    Ok(TriggerDefinition {
        name,
        table,
        is_instead,
        events,
    })
}
