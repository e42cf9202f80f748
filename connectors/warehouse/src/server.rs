//! The traits that hide the differences between PostgreSQL and SQL Server.

use std::time::Duration;

use async_trait::async_trait;
use rowtide_core::warehouse::Field;
use rowtide_core::{Result, TableName, Value};

use crate::column::{Binding, Column, Description};

/// How long a statement waits for a lock on a target. A locked target would otherwise hold a
/// connection that other tables need.
pub const LOCK_WAIT: Duration = Duration::from_millis(500);

#[async_trait]
pub trait Server: Send + Sync {
    /// The server ends any statement that takes longer than `limit`, if it can.
    async fn begin(&self, limit: Duration) -> Result<Box<dyn Session + '_>>;
}

/// A temporary table, which lasts until its transaction ends.
pub struct Stage {
    pub table: String,
    /// A query that gives each row's number as `n`, and its values in the types of their columns.
    pub rows: String,
}

/// An open transaction. Dropping it closes its connection.
#[async_trait]
pub trait Session: Send {
    /// Returns how many rows were written. Parameters are `Value::Text` or `Value::Long`.
    async fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64>;

    /// Runs a query whose result is small, and has only text and `bigint` columns.
    async fn query(&mut self, statement: &str, parameters: &[Value]) -> Result<Vec<Vec<Value>>>;

    /// Sets how long the transaction's later statements wait for a lock.
    async fn limit_lock_wait(&mut self, limit: Duration) -> Result<()>;

    /// Fails if the database cannot be written, and otherwise returns warnings about it.
    async fn check_database(&mut self) -> Result<Vec<String>>;

    /// Returns `None` if there is no such table.
    async fn describe(&mut self, table: &TableName) -> Result<Option<Description>>;

    /// Returns `None` if there is no such table. A table that is created again gets another id.
    async fn table_id(&mut self, table: &TableName) -> Result<Option<i64>>;

    async fn ensure_schema(&mut self, schema: &str) -> Result<()>;

    async fn rename_column(&mut self, table: &TableName, from: &str, to: &str) -> Result<()>;

    /// Runs an insert that gives an identity column its values.
    async fn insert_identities(&mut self, table: &TableName, statement: &str) -> Result<u64>;

    async fn create_stage(&mut self, columns: &[&Binding]) -> Result<Stage>;

    /// Adds rows to a stage. Each call numbers its rows from 0.
    async fn fill(&mut self, stage: &Stage, columns: &[&Binding], rows: &[&[Value]]) -> Result<()>;

    /// Fails if converting a staged value to its column's type would change it without an error.
    async fn check_stage(&mut self, stage: &Stage, columns: &[&Binding]) -> Result<()>;

    /// Prepares a large stage for a join with a whole table.
    async fn analyze(&mut self, stage: &Stage) -> Result<()>;

    /// Saves a query's rows in a temporary table, and returns its name.
    async fn materialize(&mut self, query: &str) -> Result<String>;

    /// Copies rows straight into a table, where the server can. Each of `constants` is a quoted
    /// column and an expression. Returns false, and writes nothing, if a unique index refuses a row.
    async fn try_append(
        &mut self,
        table: &TableName,
        columns: &[&Binding],
        constants: &[(String, String)],
        rows: &[&[Value]],
    ) -> Result<bool>;

    async fn commit(self: Box<Self>) -> Result<()>;
}

/// Copies rows to a new stage, and returns its query.
pub async fn stage(
    session: &mut dyn Session,
    columns: &[&Binding],
    rows: &[&[Value]],
) -> Result<String> {
    let stage = session.create_stage(columns).await?;
    session.fill(&stage, columns, rows).await?;
    session.check_stage(&stage, columns).await?;
    Ok(stage.rows)
}

/// The parts of SQL that each server spells in its own way.
pub struct Syntax {
    pub now: &'static str,
    /// The time in UTC, for a column that has no offset.
    pub utc_now: &'static str,
    /// The type of `now`.
    pub now_type: &'static str,
    /// What precedes a parameter's number.
    pub parameter: &'static str,
    /// What follows a table's name to lock the rows that a query reads.
    pub lock_hint: &'static str,
    /// What ends a query to lock the rows that it reads.
    pub lock_clause: &'static str,
    /// What precedes an insert's values if one of them is for an identity column.
    pub overriding: &'static str,
    pub count: &'static str,
    pub length: &'static str,
    /// The most digits of a second's fraction that the server's time types hold.
    pub time_digits_max: u8,
    /// The type for an instant, if it is not the one that `Dialect::declare` gives.
    pub instant_type: Option<&'static str>,
}

pub trait Dialect: Send + Sync {
    fn syntax(&self) -> &'static Syntax;

    fn quote(&self, name: &str) -> String;

    fn literal(&self, text: &str) -> String;

    fn check_name(&self, name: &str) -> Result<()>;

    /// Whether the server keeps this column name for itself.
    fn is_reserved(&self, name: &str) -> bool;

    /// Whether one table might be unable to have columns of both names.
    fn names_clash(&self, a: &str, b: &str) -> bool;

    /// The type of a new column, which holds every value of the field exactly.
    fn declare(&self, field: &Field, is_key: bool) -> String;

    /// The clause of `ALTER TABLE` that changes a column's type and nothing else.
    fn retype(&self, column: &Column, declared: &str) -> String;

    /// Creates the index by which a history's rows are found.
    fn create_index(&self, table: &str, columns: &str) -> String;

    /// Expressions that all compare equal only if two values of the column are identical.
    fn exact(&self, column: &Column, value: &str) -> Vec<String>;

    /// A condition that holds where two lists differ, NULL being equal to NULL.
    fn differ(&self, stored: &str, staged: &str) -> String;

    /// A value of the column as text, with nothing lost.
    fn to_text(&self, column: &Column, value: &str) -> String;

    /// The reverse of [`Self::to_text`].
    fn parse_text(&self, column: &Column, text: &str) -> String;

    /// A time as a `bigint` of microseconds since 1970.
    fn micros(&self, value: &str) -> String;

    /// The table is called `t` in the assignments and the condition.
    fn update(&self, table: &str, assignments: &str, condition: &str) -> String;

    fn delete(&self, table: &str, condition: &str) -> String;

    fn table(&self, name: &TableName) -> String {
        format!("{}.{}", self.quote(&name.schema), self.quote(&name.table))
    }
}

/// Ends an ordered query after so many rows, on both servers.
pub fn first_rows(count: u64) -> String {
    format!("OFFSET 0 ROWS FETCH FIRST {count} ROWS ONLY")
}

/// The result of a query for one `bigint`.
pub fn first_bigint(rows: &[Vec<Value>]) -> Option<i64> {
    bigint(rows.first()?.first()?)
}

pub fn bigint(value: &Value) -> Option<i64> {
    match value {
        Value::Long(number) => Some(*number),
        _ => None,
    }
}

pub fn text(value: Value) -> Option<String> {
    match value {
        Value::Text(text) => Some(text),
        _ => None,
    }
}

pub async fn exists(session: &mut dyn Session, query: &str) -> Result<bool> {
    let any_row = format!("SELECT 1 WHERE EXISTS ({query})");
    Ok(!session.query(&any_row, &[]).await?.is_empty())
}

pub fn joined(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(parts).join(separator)
}
