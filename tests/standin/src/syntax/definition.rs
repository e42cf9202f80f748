//! DDL inside a database.

use sqlparser::tokenizer::Token;

use super::ast::*;
use super::cursor::Cursor;
use crate::error::Result;

const CLUSTERING: [(&str, bool); 2] = [("CLUSTERED", true), ("NONCLUSTERED", false)];
const CONSTRAINTS: [(&str, IndexKind); 2] = [
    ("PRIMARY KEY", IndexKind::PrimaryKey),
    ("UNIQUE", IndexKind::UniqueConstraint),
];

impl Cursor<'_> {
    pub fn definition(&mut self, is_first: bool) -> Result<Option<Definition>> {
        let starts_index = ["UNIQUE", "CLUSTERED", "NONCLUSTERED", "INDEX"]
            .iter()
            .any(|word| self.sees(&format!("CREATE {word}")));
        Ok(Some(if self.take("CREATE SCHEMA") {
            if !is_first {
                bail!(
                    111,
                    "'CREATE SCHEMA' must be the first statement in a query batch."
                );
            }
            Definition::CreateSchema(self.identifier()?)
        } else if self.take("CREATE TYPE") {
            let name = self.name()?;
            self.expect("FROM")?;
            let declaration = self.type_declaration()?;
            let nullable = self.choose(&[("NULL", true), ("NOT NULL", false)]);
            Definition::CreateType(
                name,
                Box::new(ColumnDefinition {
                    declaration,
                    nullable,
                    ..Default::default()
                }),
            )
        } else if self.take("CREATE TABLE") {
            Definition::CreateTable(self.name()?, self.table_body()?)
        } else if self.take("ALTER TABLE") {
            Definition::AlterTable(self.name()?, Box::new(self.alteration()?))
        } else if self.take("DROP TABLE") {
            Definition::DropTables {
                if_exists: self.take("IF EXISTS"),
                names: self.list(Self::name)?,
            }
        } else if self.take("TRUNCATE TABLE") {
            Definition::Truncate(self.name()?)
        } else if self.take("DROP INDEX") {
            let name = self.identifier()?;
            self.expect("ON")?;
            Definition::DropIndex {
                name,
                table: self.name()?,
            }
        } else if starts_index && self.take("CREATE") {
            self.create_index()?
        } else {
            return Ok(None);
        }))
    }

    fn create_index(&mut self) -> Result<Definition> {
        let kind = if self.take("UNIQUE") {
            IndexKind::Unique
        } else {
            IndexKind::Plain
        };
        let clustered = self.choose(&CLUSTERING);
        self.expect("INDEX")?;
        let name = Some(self.identifier()?);
        self.expect("ON")?;
        let (table, keys) = (self.name()?, self.index_keys()?);
        let included = self
            .after("INCLUDE", |cursor| cursor.parenthesised(Self::identifier))?
            .unwrap_or_default();
        let not_null = self.after("WHERE", |cursor| {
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
            },
        ))
    }

    fn index_keys(&mut self) -> Result<Vec<(String, bool)>> {
        self.parenthesised(|cursor| {
            Ok((
                cursor.identifier()?,
                cursor.choose(&[("ASC", false), ("DESC", true)]) == Some(true),
            ))
        })
    }

    fn alteration(&mut self) -> Result<Alteration> {
        Ok(if self.take("ADD") {
            let mut elements = Elements::default();
            self.list(|cursor| cursor.element(&mut elements))?;
            Alteration::Add(elements)
        } else if self.take("ALTER COLUMN") {
            Alteration::AlterColumn(Box::new(self.column(&mut Vec::new())?))
        } else if self.take("DROP COLUMN") {
            Alteration::DropColumns(self.list(Self::identifier)?)
        } else if self.take("DROP CONSTRAINT") {
            Alteration::DropConstraint(self.identifier()?)
        } else if self.take("ENABLE CHANGE_TRACKING") {
            let option = |cursor: &mut Self| {
                cursor.expect("TRACK_COLUMNS_UPDATED")?;
                cursor.expect_token(Token::Eq)?;
                cursor.on_or_off()
            };
            Alteration::EnableTracking {
                columns: self.after("WITH", |cursor| cursor.parenthesised(option))?
                    == Some(vec![true]),
            }
        } else {
            self.expect("DISABLE CHANGE_TRACKING")?;
            Alteration::DisableTracking
        })
    }

    pub fn table_body(&mut self) -> Result<Elements> {
        let mut elements = Elements::default();
        self.parenthesised(|cursor| cursor.element(&mut elements))?;
        Ok(elements)
    }

    fn element(&mut self, elements: &mut Elements) -> Result<()> {
        if self.sees_identifier() {
            let column = self.column(&mut elements.indexes)?;
            elements.columns.push(column);
            return Ok(());
        }
        let (name, kind) = match self.after("INDEX", Self::identifier)? {
            Some(name) => (
                Some(name),
                if self.take("UNIQUE") {
                    IndexKind::Unique
                } else {
                    IndexKind::Plain
                },
            ),
            None => (
                self.after("CONSTRAINT", Self::identifier)?,
                self.expect_one(&CONSTRAINTS)?,
            ),
        };
        let (clustered, keys) = (self.choose(&CLUSTERING), self.index_keys()?);
        elements.indexes.push(IndexDefinition {
            name,
            kind,
            clustered,
            keys,
            included: Vec::new(),
            not_null: None,
        });
        Ok(())
    }

    fn column(&mut self, indexes: &mut Vec<IndexDefinition>) -> Result<ColumnDefinition> {
        let mut column = ColumnDefinition {
            name: self.identifier()?,
            ..Default::default()
        };
        column.computed = self.after("AS", Self::expr)?;
        if column.computed.is_some() {
            self.take("PERSISTED");
        } else {
            column.declaration = self.type_declaration()?;
        }
        loop {
            let name = self.after("CONSTRAINT", Self::identifier)?;
            if let Some(kind) = self.choose(&CONSTRAINTS) {
                let (clustered, keys) =
                    (self.choose(&CLUSTERING), vec![(column.name.clone(), false)]);
                indexes.push(IndexDefinition {
                    name,
                    kind,
                    clustered,
                    keys,
                    included: Vec::new(),
                    not_null: None,
                });
            } else if self.take("DEFAULT") {
                // A whole expression would swallow a following NOT NULL.
                column.default = Some(self.parser.parse_subexpr(25)?);
                column.default_name = name;
            } else if let Some(nullable) = self.choose(&[("NULL", true), ("NOT NULL", false)]) {
                column.nullable = Some(nullable);
            } else if self.take("COLLATE") {
                column.collation = Some(self.identifier()?);
            } else if self.take("IDENTITY") {
                let numbers = if *self.peek(0) == Token::LParen {
                    self.parenthesised(Self::integer)?
                } else {
                    vec![1, 1]
                };
                let [seed, step] = numbers[..] else {
                    return Err(self.unexpected());
                };
                column.identity = Some((seed, step));
            } else if self.take("WITH VALUES") {
                column.fills_rows = true;
            } else if self.take("SPARSE") {
                column.sparse = true;
            } else {
                return Ok(column);
            }
        }
    }
}
