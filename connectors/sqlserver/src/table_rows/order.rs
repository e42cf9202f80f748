//! The order in which a table is read, and the cursors that mark a place in it.
//!
//! Invariant: a cursor names its order, and a read from a cursor keeps that order. A cursor is the
//! key's values, then a sign for each column unless all ascend, then the partition if the table is
//! read one partition at a time.

use std::sync::Arc;

use rowtide_core::{Cursor, KeyRange, Result, TableSchema, Value, quote};

use super::key_index::{KeyIndex, Partitioning, partitions_changed};
use crate::decode::Cells;
use crate::keys::{self, unusable_cursor};
use crate::seeks::{Seeks, Term};
use crate::statement::Statement;
use crate::types::{SelectFrom, is_character, select_column};

/// The name of the column that has a row's partition number.
const PARTITION: &str = "[__$partition]";

/// Its SQL gives the table the alias `t`.
pub struct Order {
    pub table: Arc<TableSchema>,
    index: Arc<KeyIndex>,
    is_descending: Vec<bool>,
    by_partition: bool,
}

impl Order {
    /// The cursor's order, or else the index's.
    pub fn new(table: &Arc<TableSchema>, index: &Arc<KeyIndex>, cursor: Option<&Cursor>) -> Self {
        let length = table.identity.len();
        let signs = |cursor: &Cursor| match cursor.get(length) {
            Some(signs) => signs.chars().map(|sign| sign == '-').collect(),
            None => vec![false; length],
        };
        Self {
            is_descending: cursor.map_or_else(|| index.is_descending.clone(), signs),
            by_partition: cursor.map_or(index.partitioning.is_some(), |c| c.len() > length + 1),
            table: table.clone(),
            index: index.clone(),
        }
    }

    pub fn partitioning(&self) -> Option<&Partitioning> {
        let partitioning = self.index.partitioning.as_ref();
        partitioning.filter(|_| self.by_partition)
    }

    /// The table with its alias. The server may prefer sorting the whole table to looking up a
    /// chunk's rows, so a nonclustered index is named.
    pub fn source(&self) -> String {
        let is_served = self.is_descending == self.index.is_descending
            && self.by_partition == self.index.partitioning.is_some();
        let id = self.index.nonclustered_id.filter(|_| is_served);
        let hint = id.map(|id| format!(" WITH (INDEX({id}))"));
        format!(
            "{} AS t{}",
            self.table.name.quoted(),
            hint.unwrap_or_default()
        )
    }

    /// The order of the rows within a partition.
    pub fn of_key(&self, alias: &str, is_reversed: bool) -> String {
        let columns = keys::identity_columns(&self.table, alias).zip(&self.is_descending);
        let terms = columns.map(
            |(column, is_descending)| match *is_descending != is_reversed {
                true => column + " DESC",
                false => column,
            },
        );
        Vec::from_iter(terms).join(", ")
    }

    /// The expression for a row's partition number, if the order begins with that.
    pub fn partition(&self) -> Option<String> {
        self.partitioning().map(|partitioning| {
            let column = quote(&self.table.columns[partitioning.column].name);
            let function = quote(&partitioning.function.name);
            format!("$PARTITION.{function}(t.{column})")
        })
    }

    /// The columns that place a row in this order, for a derived table.
    pub fn place_columns(&self) -> String {
        let partition = self
            .partition()
            .map(|number| format!("{number} AS {PARTITION}"));
        let columns = partition
            .into_iter()
            .chain(keys::identity_columns(&self.table, "t"));
        Vec::from_iter(columns).join(", ")
    }

    /// Selects [`Self::place_columns`] from that derived table, for [`Self::decode_place`].
    pub fn select_place(&self, alias: &str) -> String {
        let partition = self.partitioning().map(|_| format!("{alias}.{PARTITION}"));
        let key = self.table.identity.iter();
        let key = key.map(|&i| select_column(&self.table, i, alias, SelectFrom::Table));
        Vec::from_iter(partition.into_iter().chain(key)).join(", ")
    }

    pub fn decode_place(&self, row: &mut Cells) -> Result<Cursor> {
        let partition = self.decode_partition(row)?;
        let mut values = vec![Value::Null; self.table.columns.len()];
        for &i in &self.table.identity {
            values[i] = row.key(&self.table.columns[i])?;
        }
        Ok(self.cursor(partition, &values))
    }

    /// Reads the cell that [`Self::partition`] selected, and counts from 0.
    pub fn decode_partition(&self, row: &mut Cells) -> Result<Option<usize>> {
        let Some(partitioning) = self.partitioning() else {
            return Ok(None);
        };
        let index = usize::try_from(row.get::<i32>()? - 1).ok();
        let index = index.filter(|index| *index < partitioning.partitions.len());
        index.map(Some).ok_or_else(partitions_changed)
    }

    pub fn cursor(&self, partition: Option<usize>, values: &[Value]) -> Cursor {
        let mut cursor = keys::identity_cursor(&self.table, values);
        if self.by_partition || self.is_descending.contains(&true) {
            let sign = |is_descending: &bool| if *is_descending { '-' } else { '+' };
            cursor.push(self.is_descending.iter().map(sign).collect());
        }
        let partition = self.partitioning().zip(partition);
        cursor.extend(partition.map(|(all, index)| all.partitions[index].clone()));
        cursor
    }

    /// The number that the cursor's partition has now. It fails if there is no such partition.
    pub fn partition_of(&self, cursor: &Cursor) -> Result<Option<i32>> {
        let Some(name) = cursor.get(self.table.identity.len() + 1) else {
            return Ok(None);
        };
        let partitions = self
            .partitioning()
            .into_iter()
            .flat_map(|all| &all.partitions);
        let found = partitions.zip(1..).find(|(known, _)| *known == name);
        found
            .map(|(_, number)| Some(number))
            .ok_or_else(partitions_changed)
    }

    pub fn seeks(&self, statement: &mut Statement, range: &KeyRange) -> Result<Seeks> {
        let table = &*self.table;
        if self.is_descending.len() != table.identity.len() {
            return Err(unusable_cursor());
        }
        let columns = keys::identity_columns(table, "t").zip(&table.identity);
        let key = columns
            .zip(&self.is_descending)
            .map(|((column, &i), &is_descending)| Term {
                collation: keys::collation(&table.columns[i]).map(str::to_owned),
                column,
                is_descending,
            });
        let terms = self.partition().map(Term::ascending).into_iter().chain(key);
        let count = self.partitioning().map(|all| all.partitions.len() as i32);
        let mut declarations = Vec::new();
        let mut bind = |cursor: &Option<Cursor>| {
            let bind = |cursor| self.bind(statement, cursor, &mut declarations);
            cursor.as_ref().map(bind).transpose()
        };
        Ok(Seeks {
            terms: terms.collect(),
            after: bind(&range.after)?,
            through: bind(&range.through)?,
            partitions: count.map(|count| statement.bind(count)),
            declarations,
        })
    }

    /// Each value gets a variable of its column's type, so that the seek converts nothing. Text
    /// does not, because a variable would give it the database's code page.
    fn bind(
        &self,
        statement: &mut Statement,
        cursor: &Cursor,
        declarations: &mut Vec<String>,
    ) -> Result<Vec<String>> {
        let table = &*self.table;
        let partition = self.partition_of(cursor)?;
        let key = cursor.get(..table.identity.len());
        let key = key.filter(|_| partition.is_some() == self.by_partition);
        let bounds = keys::identity_bounds(statement, table, "t", key.unwrap_or_default())?;
        let mut values = Vec::from_iter(partition.map(|number| statement.bind(number)));
        for (bound, &i) in bounds.into_iter().zip(&table.identity) {
            let column = &table.columns[i];
            if is_character(column) {
                values.push(bound.value);
                continue;
            }
            let name = format!("@key{}", declarations.len());
            let declared = &column.sql.declared;
            declarations.push(format!("DECLARE {name} {declared} = {};", bound.value));
            values.push(name);
        }
        Ok(values)
    }
}
