//! A target table as the catalog describes it, and how the values of rows are bound to its columns.

use rowtide_core::warehouse::Field;
use rowtide_core::{ColumnType, Value};

use crate::capacity::Capacity;

/// A column of a warehouse table.
#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// The column's type as the server spells it, or the type under its domain or alias. It is
    /// safe to place in a statement.
    pub declared: String,
    pub capacity: Capacity,
    pub collation: Option<String>,
    pub is_nullable: bool,
    pub filling: Filling,
}

/// What the server puts in a column that an insert does not name.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Filling {
    Nothing,
    /// A default, or perhaps a trigger.
    Default,
    /// An insert may name it only with a special clause, and an update never.
    Identity,
    /// No statement may name it.
    Computed,
}

#[derive(Clone, Debug, Default)]
pub struct Description {
    pub id: i64,
    pub columns: Vec<Column>,
    pub unique_indexes: Vec<UniqueIndex>,
    pub obstacles: Vec<(Obstacle, String)>,
}

#[derive(Clone, Debug)]
pub struct UniqueIndex {
    name: String,
    /// An empty name stands for an expression.
    pub columns: Vec<String>,
    /// Whether it holds for every row, after every statement.
    pub is_total: bool,
}

/// Something that would make a merge fail, miss rows or change other tables.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Obstacle {
    View,
    Rule,
    /// An `INSTEAD OF` trigger.
    Trigger,
    /// A row-level security policy that applies to the loader.
    Policy,
    /// A foreign key that deletes or changes other rows when a row of this table is deleted.
    Cascade,
}

impl Description {
    /// Adds rows of a kind, a name and a column. The kind is that of an obstacle, `unique` or
    /// `partial`, and an index has a row for each of its columns.
    pub fn add_features(&mut self, rows: Vec<Vec<Value>>) {
        for row in rows {
            let [Value::Text(kind), Value::Text(name), Value::Text(column)] = &row[..] else {
                continue;
            };
            if let Ok(obstacle) = kind.parse() {
                self.obstacles.push((obstacle, name.clone()));
            } else if let Some(index) = self.unique_indexes.iter_mut().find(|i| i.name == *name) {
                index.columns.push(column.clone());
            } else {
                self.unique_indexes.push(UniqueIndex {
                    name: name.clone(),
                    columns: vec![column.clone()],
                    is_total: kind == "unique",
                });
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Key,
    Value,
    /// A value that the loader adds to a row, such as its position. It is never compared.
    Added,
}

/// A value of the rows, and the column that it goes to.
#[derive(Clone)]
pub struct Binding {
    /// Where the value is in each row. It is staged as the column `c{index}`.
    pub index: usize,
    pub field: Field,
    pub column: Column,
    pub role: Role,
    /// Whether the events' times have more digits than `field`, and are cut to fit it.
    pub cuts_time: bool,
    /// Whether trailing spaces are taken off.
    pub trims: bool,
    /// Whether the source takes two values for one if they differ only in letter case.
    pub ignores_case: bool,
    /// The zone, as a literal, in which a time without an offset becomes an instant.
    pub zone: Option<String>,
}

impl Binding {
    pub fn new(index: usize, field: Field, column: Column, role: Role) -> Self {
        Self {
            index,
            field,
            column,
            role,
            cuts_time: false,
            trims: false,
            ignores_case: false,
            zone: None,
        }
    }
}

pub fn text_field(name: &str, declared: &str) -> Field {
    field(name, ColumnType::Text, declared)
}

pub fn field(name: &str, kind: ColumnType, declared: &str) -> Field {
    Field {
        name: name.into(),
        kind,
        declared: declared.into(),
    }
}
