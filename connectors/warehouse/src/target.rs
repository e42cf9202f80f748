//! A target table whose columns are bound, and the conditions that its statements share. They call
//! the table `t`, and the staged rows `s`.
//!
//! Invariant: a stored row is matched only by exactly its key, whatever the column's collation.

use std::iter::zip;

use rowtide_core::warehouse::{Apply, Destination, RowSchema};

use crate::capacity::Capacity;
use crate::column::{Binding, Column, Description, Filling, Role, UniqueIndex};
use crate::server::{Dialect, joined};

/// The column that tells live rows from retired ones, and its two values as expressions.
pub struct Flag {
    pub column: Column,
    pub live: String,
    pub retired: String,
}

pub struct Target<'a> {
    pub dialect: &'a dyn Dialect,
    pub table: &'a Destination,
    /// The table's name, quoted.
    pub name: String,
    /// The source's columns.
    pub columns: Vec<Binding>,
    /// The indexes of the key's values, in the key's order.
    key_order: Vec<usize>,
    /// How many values a row has before those of `added`.
    pub width: usize,
    pub added: Vec<Binding>,
    pub flag: Option<Flag>,
    pub updated_at: Option<Column>,
    unique_indexes: Vec<UniqueIndex>,
}

/// Holds for the rows that `keep_where` does not spare, also where it is NULL.
pub fn not_kept(table: &Destination) -> String {
    match &table.keep_where {
        // The line break ends any comment.
        Some(condition) => format!("CASE WHEN ({condition}\n) THEN 1 ELSE 0 END = 0"),
        None => "1 = 1".into(),
    }
}

pub fn staged(binding: &Binding) -> String {
    format!("s.c{}", binding.index)
}

impl<'a> Target<'a> {
    pub fn new(
        dialect: &'a dyn Dialect,
        table: &'a Destination,
        description: &Description,
        schema: &RowSchema,
    ) -> Self {
        Self {
            width: schema.fields.len(),
            key_order: schema.key.clone(),
            name: dialect.table(&table.target),
            unique_indexes: description.unique_indexes.clone(),
            columns: Vec::new(),
            added: Vec::new(),
            flag: None,
            updated_at: None,
            dialect,
            table,
        }
    }

    pub fn key(&self) -> Vec<&Binding> {
        let of_index = |index: &usize| self.columns.iter().find(|b| b.index == *index);
        self.key_order.iter().filter_map(of_index).collect()
    }

    /// Whether a delete changes anything.
    pub fn can_retire(&self) -> bool {
        self.table.apply == Apply::Mirror || self.flag.is_some()
    }

    /// Whether an index keeps two rows from having one key.
    pub fn has_unique_key(&self) -> bool {
        let key = self.key();
        let is_key = |name: &String| key.iter().any(|binding| binding.column.name == *name);
        let mut indexes = self.unique_indexes.iter();
        indexes.any(|index| index.is_total && index.columns.iter().all(is_key))
    }

    /// Whether one row's new value can be refused because another row still has it.
    pub fn has_unique_values(&self) -> bool {
        let values = self.columns.iter().filter(|b| b.role == Role::Value);
        let mut indexed = self.unique_indexes.iter().flat_map(|index| &index.columns);
        indexed.any(|name| name.is_empty() || values.clone().any(|b| b.column.name == *name))
    }

    pub fn writes_identity(&self) -> bool {
        self.columns
            .iter()
            .any(|b| b.column.filling == Filling::Identity)
    }

    pub fn quoted(&self, column: &Column) -> String {
        self.dialect.quote(&column.name)
    }

    pub fn stored(&self, binding: &Binding) -> String {
        self.stored_as("t", &binding.column)
    }

    pub fn stored_as(&self, alias: &str, column: &Column) -> String {
        format!("{alias}.{}", self.quoted(column))
    }

    /// The server's clock, as this column takes it.
    pub fn now(&self, column: &Column) -> String {
        let syntax = self.dialect.syntax();
        match column.capacity {
            Capacity::TimestampOffset(_) => syntax.now.into(),
            _ => syntax.utc_now.into(),
        }
    }

    pub fn same_key(&self) -> String {
        self.same_key_as("t", staged)
    }

    /// Holds where the row `alias` has exactly the key that `other` gives. The plain comparison is
    /// kept beside the exact ones, because only it can use an index.
    pub fn same_key_as(&self, alias: &str, other: impl Fn(&Binding) -> String) -> String {
        let conditions = self.key().into_iter().flat_map(|binding| {
            let (stored, other) = (self.stored_as(alias, &binding.column), other(binding));
            let exact = |value| self.dialect.exact(&binding.column, value);
            let mut conditions = vec![format!("{stored} = {other}")];
            conditions
                .extend(zip(exact(&stored), exact(&other)).map(|(a, b)| format!("{a} = {b}")));
            conditions.dedup();
            conditions
        });
        joined(conditions, " AND ")
    }

    /// The staged rows, without those whose stored row `keep_where` spares.
    pub fn without_kept(&self, rows: String) -> String {
        if self.table.keep_where.is_none() {
            return rows;
        }
        format!(
            "SELECT * FROM ({rows}) AS s WHERE NOT EXISTS \
             (SELECT 1 FROM {} AS t WHERE {} AND {} AND NOT ({}))",
            self.name,
            self.same_key(),
            self.is_live("t"),
            not_kept(self.table)
        )
    }

    /// Holds where any of these columns, outside the key, has another value than the staged row.
    pub fn values_differ(&self, columns: &[&Binding]) -> String {
        let list = |value: &dyn Fn(&Binding) -> String| {
            let values = columns.iter().filter(|b| b.role == Role::Value);
            joined(
                values.flat_map(|b| self.dialect.exact(&b.column, &value(b))),
                ", ",
            )
        };
        match (list(&|binding| self.stored(binding)), list(&staged)) {
            (stored, _) if stored.is_empty() => "1 = 0".into(),
            (stored, staged) => self.dialect.differ(&stored, &staged),
        }
    }

    /// Holds where the flag does not say yes, or no. A row without a flag is live.
    pub fn flag_is_not(&self, alias: &str, is_live: bool) -> String {
        let Some(flag) = &self.flag else {
            return if is_live { "1 = 0" } else { "1 = 1" }.into();
        };
        let (stored, value) = (self.stored_as(alias, &flag.column), flag.value(is_live));
        format!("({stored} IS NULL OR {stored} <> {value})")
    }

    /// Holds for a history's current versions, and for any other row that is not retired.
    pub fn is_live(&self, alias: &str) -> String {
        match (&self.flag, self.table.apply) {
            (Some(flag), Apply::History) => {
                format!("{} = {}", self.stored_as(alias, &flag.column), flag.live)
            }
            _ => self.flag_is_not(alias, false),
        }
    }

    /// The quoted columns and the expressions that a written row gets besides its values.
    pub fn marks(&self, is_live: bool) -> Vec<(String, String)> {
        let flag = self
            .flag
            .iter()
            .map(|flag| (&flag.column, flag.value(is_live).to_owned()));
        let time = self
            .updated_at
            .iter()
            .map(|column| (column, self.now(column)));
        let marks = flag.chain(time);
        marks
            .map(|(column, value)| (self.quoted(column), value))
            .collect()
    }

    /// The key as a select list of text.
    pub fn key_as_text(&self, value: impl Fn(&Binding) -> String) -> String {
        let key = self.key().into_iter();
        joined(
            key.map(|b| self.dialect.to_text(&b.column, &value(b))),
            ", ",
        )
    }
}

impl Flag {
    pub fn value(&self, is_live: bool) -> &str {
        if is_live { &self.live } else { &self.retired }
    }
}

pub fn assignments(pairs: &[(String, String)]) -> String {
    joined(
        pairs
            .iter()
            .map(|(name, value)| format!("{name} = {value}")),
        ", ",
    )
}
