//! The traits that hide the differences between PostgreSQL and SQL Server.

use async_trait::async_trait;
use rowtide_core::warehouse::Field;
use rowtide_core::{Result, TableName, Value};

use crate::column::{Binding, Column};

#[async_trait]
pub trait Server: Send + Sync {
    async fn begin(&self) -> Result<Box<dyn Session + '_>>;
}

/// An open transaction. Dropping it closes its connection.
#[async_trait]
pub trait Session: Send {
    /// Returns how many rows were written. Parameters are `Value::Text` or `Value::Long`.
    async fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64>;

    /// Runs a query whose result is small, and has only text and `bigint` columns.
    async fn query(&mut self, statement: &str, parameters: &[Value]) -> Result<Vec<Vec<Value>>>;

    /// Returns `None` if there is no such table.
    async fn columns(&mut self, table: &TableName) -> Result<Option<Vec<Column>>>;

    /// Returns `None` if there is no such table. A table that is created again gets another id.
    async fn table_id(&mut self, table: &TableName) -> Result<Option<i64>>;

    async fn ensure_schema(&mut self, schema: &str) -> Result<()>;

    /// Copies rows to a temporary table. Returns a query that gives them in the columns' own types,
    /// as `c0`, `c1` and so on.
    async fn stage(&mut self, columns: &[Binding], rows: Vec<Vec<Value>>) -> Result<String>;

    async fn commit(self: Box<Self>) -> Result<()>;
}

/// The parts of SQL that each server spells in its own way.
pub struct Syntax {
    pub yes: &'static str,
    pub no: &'static str,
    pub now: &'static str,
    /// The type of `now`.
    pub now_type: &'static str,
    /// What precedes a parameter's number.
    pub parameter: &'static str,
    /// What follows a table's name to lock the rows that a query reads.
    pub lock_hint: &'static str,
    /// What ends a query to lock the rows that it reads.
    pub lock_clause: &'static str,
}

pub trait Dialect: Send + Sync {
    fn syntax(&self) -> &'static Syntax;

    fn quote(&self, name: &str) -> String;

    fn check_name(&self, name: &str) -> Result<()>;

    /// The most digits of a second's fraction that the server's time types hold.
    fn time_digits_max(&self) -> u8;

    /// The type of a new column, which holds every value of the field exactly.
    fn declare(&self, field: &Field, is_key: bool) -> String;

    /// Expressions that all compare equal only if two values of the column are identical.
    fn exact(&self, column: &Column, value: &str) -> Vec<String>;

    /// A condition that holds where two lists differ, NULL being equal to NULL.
    fn differ(&self, stored: &str, staged: &str) -> String;

    fn table(&self, name: &TableName) -> String {
        format!("{}.{}", self.quote(&name.schema), self.quote(&name.table))
    }
}

/// The result of a query for one `bigint`.
pub fn first_bigint(rows: &[Vec<Value>]) -> Option<i64> {
    match rows.first()?.first()? {
        Value::Long(number) => Some(*number),
        _ => None,
    }
}
