//! DDL inside a database.

use sqlparser::tokenizer::Token;

use super::ast::*;
use super::cursor::Cursor;
use super::{dependents, row_security, storage};
use crate::error::Result;

const CLUSTERING: [(&str, bool); 2] = [("CLUSTERED", true), ("NONCLUSTERED", false)];
const CONSTRAINTS: [(&str, IndexKind); 2] = [
    ("PRIMARY KEY", IndexKind::PrimaryKey),
    ("UNIQUE", IndexKind::UniqueConstraint),
];

pub fn definition(cursor: &mut Cursor, is_first: bool) -> Result<Option<Definition>> {
    let starts_index = ["UNIQUE", "CLUSTERED", "NONCLUSTERED", "INDEX"]
        .iter()
        .any(|word| cursor.sees(&format!("CREATE {word}")));
    Ok(Some(if cursor.take("CREATE SCHEMA") {
        if !is_first {
            bail!(
                111,
                "'CREATE SCHEMA' must be the first statement in a query batch."
            );
        }
        Definition::CreateSchema(cursor.identifier()?)
    } else if cursor.take("CREATE TYPE") {
        let name = cursor.name()?;
        cursor.expect("FROM")?;
        let declaration = cursor.type_declaration()?;
        let nullable = cursor.choose(&[("NULL", true), ("NOT NULL", false)]);
        Definition::CreateType(
            name,
            Box::new(ColumnDefinition {
                declaration,
                nullable,
                ..Default::default()
            }),
        )
    } else if cursor.take("CREATE TABLE") {
        let (name, elements) = (cursor.name()?, table_body(cursor)?);
        let placement = storage::placement(cursor)?;
        Definition::CreateTable(
            name,
            Elements {
                placement,
                ..elements
            },
        )
    } else if cursor.take("ALTER TABLE") {
        let table = cursor.name()?;
        match storage::table_change(cursor, &table)? {
            Some(change) => Definition::Storage(change),
            None => Definition::AlterTable(table, Box::new(alteration(cursor)?)),
        }
    } else if cursor.take("ALTER SCHEMA") {
        let schema = cursor.identifier()?;
        cursor.expect("TRANSFER")?;
        Definition::Transfer {
            schema,
            table: cursor.name()?,
        }
    } else if cursor.take("DROP TABLE") {
        Definition::DropTables {
            if_exists: cursor.take("IF EXISTS"),
            names: cursor.list(Cursor::name)?,
        }
    } else if cursor.take("TRUNCATE TABLE") {
        Definition::Truncate(cursor.name()?)
    } else if cursor.take("DROP INDEX") {
        let name = cursor.identifier()?;
        cursor.expect("ON")?;
        Definition::DropIndex {
            name,
            table: cursor.name()?,
        }
    } else if starts_index && cursor.take("CREATE") {
        create_index(cursor)?
    } else if let Some(change) = storage::storage_change(cursor)? {
        Definition::Storage(change)
    } else if let Some(change) = row_security::row_security_change(cursor, is_first)? {
        Definition::RowSecurity(change)
    } else {
        return Ok(None);
    }))
}

fn create_index(cursor: &mut Cursor) -> Result<Definition> {
    let kind = if cursor.take("UNIQUE") {
        IndexKind::Unique
    } else {
        IndexKind::Plain
    };
    let clustered = cursor.choose(&CLUSTERING);
    cursor.expect("INDEX")?;
    let name = Some(cursor.identifier()?);
    cursor.expect("ON")?;
    let (table, keys) = (cursor.name()?, index_keys(cursor)?);
    let included = cursor
        .after("INCLUDE", |cursor| cursor.parenthesised(Cursor::identifier))?
        .unwrap_or_default();
    let not_null = cursor.after("WHERE", |cursor| {
        let column = cursor.identifier()?;
        cursor.expect("IS NOT NULL").map(|()| column)
    })?;
    Ok(Definition::CreateIndex(
        table,
        IndexDefinition {
            name,
            kind,
            clustered,
            keys,
            included,
            not_null,
            placement: storage::placement(cursor)?,
        },
    ))
}

fn index_keys(cursor: &mut Cursor) -> Result<Vec<(String, bool)>> {
    cursor.parenthesised(|cursor| {
        Ok((
            cursor.identifier()?,
            cursor.choose(&[("ASC", false), ("DESC", true)]) == Some(true),
        ))
    })
}

fn alteration(cursor: &mut Cursor) -> Result<Alteration> {
    Ok(if let Some(key) = dependents::foreign_key(cursor)? {
        Alteration::AddForeignKey(key)
    } else if cursor.take("ADD") {
        let mut elements = Elements::default();
        cursor.list(|cursor| element(cursor, &mut elements))?;
        Alteration::Add(elements)
    } else if cursor.take("ALTER COLUMN") {
        column_alteration(cursor)?
    } else if cursor.take("DROP COLUMN") {
        Alteration::DropColumns(cursor.list(Cursor::identifier)?)
    } else if cursor.take("DROP CONSTRAINT") {
        Alteration::DropConstraint(cursor.identifier()?)
    } else if cursor.take("ENABLE CHANGE_TRACKING") {
        let option = |cursor: &mut Cursor| {
            cursor.expect("TRACK_COLUMNS_UPDATED")?;
            cursor.expect_token(Token::Eq)?;
            cursor.on_or_off()
        };
        Alteration::EnableTracking {
            columns: cursor.after("WITH", |cursor| cursor.parenthesised(option))?
                == Some(vec![true]),
        }
    } else {
        cursor.expect("DISABLE CHANGE_TRACKING")?;
        Alteration::DisableTracking
    })
}

fn column_alteration(cursor: &mut Cursor) -> Result<Alteration> {
    let name = cursor.identifier()?;
    let Some(is_masked) = cursor.choose(&[("ADD MASKED", true), ("DROP MASKED", false)]) else {
        return Ok(Alteration::AlterColumn(Box::new(column(
            cursor,
            name,
            &mut Vec::new(),
        )?)));
    };
    if is_masked {
        masking_function(cursor)?;
    }
    Ok(Alteration::Mask {
        column: name,
        is_masked,
    })
}

fn masking_function(cursor: &mut Cursor) -> Result<()> {
    cursor.expect("WITH")?;
    let function = cursor.enclosed(|cursor| {
        cursor.expect("FUNCTION")?;
        cursor.expect_token(Token::Eq)?;
        cursor.string()
    })?;
    if !function.eq_ignore_ascii_case("default()") {
        unsupported!("the masking function {function}");
    }
    Ok(())
}

pub fn table_body(cursor: &mut Cursor) -> Result<Elements> {
    let mut elements = Elements::default();
    cursor.parenthesised(|cursor| element(cursor, &mut elements))?;
    Ok(elements)
}

fn element(cursor: &mut Cursor, elements: &mut Elements) -> Result<()> {
    if cursor.sees_identifier() {
        let name = cursor.identifier()?;
        let column = column(cursor, name, &mut elements.indexes)?;
        elements.columns.push(column);
        return Ok(());
    }
    let (name, kind) = match cursor.after("INDEX", Cursor::identifier)? {
        Some(name) => (
            Some(name),
            if cursor.take("UNIQUE") {
                IndexKind::Unique
            } else {
                IndexKind::Plain
            },
        ),
        None => (
            cursor.after("CONSTRAINT", Cursor::identifier)?,
            cursor.expect_one(&CONSTRAINTS)?,
        ),
    };
    let (clustered, keys) = (cursor.choose(&CLUSTERING), index_keys(cursor)?);
    elements.indexes.push(IndexDefinition {
        name,
        kind,
        clustered,
        keys,
        included: Vec::new(),
        not_null: None,
        placement: storage::placement(cursor)?,
    });
    Ok(())
}

fn column(
    cursor: &mut Cursor,
    name: String,
    indexes: &mut Vec<IndexDefinition>,
) -> Result<ColumnDefinition> {
    let mut column = ColumnDefinition {
        name,
        ..Default::default()
    };
    column.computed = cursor.after("AS", Cursor::expr)?;
    if column.computed.is_some() {
        cursor.take("PERSISTED");
    } else {
        column.declaration = cursor.type_declaration()?;
        // A mask can follow only these.
        column.collation = cursor.after("COLLATE", Cursor::identifier)?;
        column.sparse = cursor.take("SPARSE");
        column.is_masked = cursor.after("MASKED", masking_function)?.is_some();
    }
    loop {
        let name = cursor.after("CONSTRAINT", Cursor::identifier)?;
        if let Some(kind) = cursor.choose(&CONSTRAINTS) {
            let (clustered, keys) = (
                cursor.choose(&CLUSTERING),
                vec![(column.name.clone(), false)],
            );
            indexes.push(IndexDefinition {
                name,
                kind,
                clustered,
                keys,
                included: Vec::new(),
                not_null: None,
                placement: storage::placement(cursor)?,
            });
        } else if cursor.take("DEFAULT") {
            // A whole expression would swallow a following NOT NULL.
            column.default = Some(cursor.parser.parse_subexpr(25)?);
            column.default_name = name;
        } else if let Some(nullable) = cursor.choose(&[("NULL", true), ("NOT NULL", false)]) {
            column.nullable = Some(nullable);
        } else if cursor.take("COLLATE") {
            column.collation = Some(cursor.identifier()?);
        } else if cursor.take("IDENTITY") {
            let numbers = if *cursor.peek(0) == Token::LParen {
                cursor.parenthesised(Cursor::integer)?
            } else {
                vec![1, 1]
            };
            let [seed, step] = numbers[..] else {
                return Err(cursor.unexpected());
            };
            column.identity = Some((seed, step));
        } else if cursor.take("WITH VALUES") {
            column.fills_rows = true;
        } else if cursor.take("SPARSE") {
            column.sparse = true;
        } else {
            return Ok(column);
        }
    }
}
