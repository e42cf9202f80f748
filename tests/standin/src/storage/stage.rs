//! Applies one DML statement.
//!
//! The statement's rows are first gathered in a temporary table, each with its action and the
//! rowid that it replaces. So the statement never reads its own writes, keys need to be unique only
//! at its end, and the change records can be made from whole sets, in SQLite.

use std::sync::Arc;

use super::layout::{self, joined};
use super::{Database, Store};
use crate::catalog::{Column, Table};
use crate::error::{Result, SqlError};
use crate::types::number::Exact;
use crate::types::{Payload, Type};

/// The actions, numbered as CDC numbers its operations.
pub const DELETE: i64 = 1;
pub const INSERT: i64 = 2;
pub const UPDATE: i64 = 4;

pub struct Plan {
    pub table: Arc<Table>,
    /// A query for the action, the old rowid, and the new value of each column.
    pub rows: String,
    /// The actions that can occur.
    pub actions: Vec<i64>,
    /// The ids of the columns that an update names.
    pub assigned: Vec<i32>,
    /// `column = formula` for each computed column.
    pub computed: Vec<String>,
    pub can_repeat_rows: bool,
}

pub struct Stage<'a> {
    pub store: &'a Store,
    pub plan: &'a Plan,
    pub name: String,
    pub count: i64,
}

pub fn column(column: &Column) -> String {
    format!("v{}", column.id)
}

impl<'a> Stage<'a> {
    pub fn fill(store: &'a Store, plan: &'a Plan) -> Result<Self> {
        let columns: Vec<_> = plan.table.columns.iter().map(column).collect();
        let name = format!("temp.stage_{}", columns.concat());
        store.execute(
            &format!(
                "CREATE TABLE IF NOT EXISTS {name} (action, old_id, {})",
                joined(columns)
            ),
            &[],
        )?;
        store.run(&format!("INSERT INTO {name} {}", plan.rows))?;
        let count = store
            .scalar(&format!("SELECT ifnull(max(rowid), 0) FROM {name}"), &[])?
            .int();
        if !plan.computed.is_empty() {
            store.run(&format!(
                "UPDATE {name} SET {} WHERE action <> {DELETE}",
                plan.computed.join(", ")
            ))?;
        }
        if plan.can_repeat_rows
            && store
                .scalar(
                    &format!("SELECT count(old_id) > count(DISTINCT old_id) FROM {name}"),
                    &[],
                )?
                .int()
                == 1
        {
            bail!(
                8672,
                "The MERGE statement attempted to UPDATE or DELETE the same row more than once."
            );
        }
        Ok(Self {
            store,
            plan,
            name,
            count,
        })
    }

    pub fn can(&self, action: i64) -> bool {
        self.plan.actions.contains(&action)
    }

    /// Moves the counter past any values that were given, and gives the last one inserted.
    pub fn advance_identity(&self, database: &Database) -> Result<Option<i64>> {
        let table = &self.plan.table;
        let identity = table
            .columns
            .iter()
            .find_map(|column| Some((column, column.identity?)));
        let Some((identity, (_, step))) = identity.filter(|_| self.can(INSERT)) else {
            return Ok(None);
        };
        let furthest = if step < 0 { "min" } else { "max" };
        let last = self.store.scalar(
            &format!(
                "SELECT {furthest}({}) FROM {} WHERE action = {INSERT}",
                column(identity),
                self.name
            ),
            &[],
        )?;
        if last.is_null() {
            return Ok(None);
        }
        let last = Exact::of(&last, identity.ty).store(Type::BigInt)?.int();
        let mut identities = database.identities.lock();
        let counter = identities.entry(table.id).or_insert(last);
        *counter = if step < 0 {
            last.min(*counter)
        } else {
            last.max(*counter)
        };
        Ok(Some(last))
    }

    pub fn apply(self) -> Result<()> {
        let (table, stage) = (&self.plan.table, &self.name);
        if self.can(DELETE) || self.can(UPDATE) {
            self.store.execute(
                &format!(
                    "DELETE FROM {} WHERE rowid IN (SELECT old_id FROM {stage})",
                    table.stored()
                ),
                &[],
            )?;
        }
        if self.can(INSERT) || self.can(UPDATE) {
            let values = joined(table.columns.iter().map(column));
            let insert = format!(
                "INSERT INTO {} ({}) SELECT {values} FROM {stage} WHERE action <> {DELETE} ORDER BY rowid",
                table.stored(),
                joined(table.columns.iter().map(Column::stored))
            );
            self.store
                .execute(&insert, &[])
                .map_err(|error| name_duplicate(table, error))?;
        }
        self.store.execute(&format!("DELETE FROM {stage}"), &[])
    }
}

/// SQLite names the violated index by its columns, or by its name if it is on expressions.
fn name_duplicate(table: &Table, error: SqlError) -> SqlError {
    let violated = table.indexes.iter().find(|index| {
        let columns = joined(
            index
                .keys
                .iter()
                .map(|(id, _)| format!("{}.c{id}", table.stored_name())),
        );
        index.is_unique()
            && (error.message.ends_with(&format!(": {columns}"))
                || error
                    .message
                    .contains(&format!("{}_nulls", layout::index_name(table, index))))
    });
    match violated {
        Some(index) if index.is_constraint() => error!(
            2627,
            "Violation of constraint '{}'. Cannot insert duplicate key in object '{}'.",
            index.name,
            table.name
        ),
        Some(index) => error!(
            2601,
            "Cannot insert duplicate key row in object '{}' with unique index '{}'.",
            table.name,
            index.name
        ),
        None => error,
    }
}
