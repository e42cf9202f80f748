//! What differs between the two servers.

use async_trait::async_trait;
use rowtide_core::warehouse::Field;
use rowtide_core::{Result, TableName, Value};

use crate::fit::Holds;
use crate::layout::Bound;

/// A column of a warehouse table.
#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// As the server spells it, and safe to place in a statement.
    pub declared: String,
    pub holds: Holds,
    pub collation: Option<String>,
}

#[async_trait]
pub trait Server: Send + Sync {
    fn dialect(&self) -> &'static dyn Dialect;

    async fn begin(&self) -> Result<Box<dyn Session + '_>>;
}

/// An open transaction. Dropping it closes its connection.
#[async_trait]
pub trait Session: Send {
    /// Returns how many rows were written. Parameters are `Value::Text` or `Value::Long`.
    async fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64>;

    /// For small results of text and `bigint`.
    async fn query(&mut self, statement: &str, parameters: &[Value]) -> Result<Vec<Vec<Value>>>;

    /// `None` if there is no such table.
    async fn columns(&mut self, table: &TableName) -> Result<Option<Vec<Column>>>;

    /// `None` if there is no such table. One that is made anew gets another id.
    async fn table_id(&mut self, table: &TableName) -> Result<Option<i64>>;

    async fn ensure_schema(&mut self, schema: &str) -> Result<()>;

    /// Copies rows to a temporary table. Returns a query that gives them in the columns' own types,
    /// as `c0`, `c1` and so on.
    async fn stage(&mut self, columns: &[Bound], rows: Vec<Vec<Value>>) -> Result<String>;

    async fn commit(self: Box<Self>) -> Result<()>;
}

/// Words and types that are spelt differently.
pub struct Words {
    pub yes: &'static str,
    pub no: &'static str,
    pub now: &'static str,
    /// The type of `now`.
    pub instant: &'static str,
    /// What precedes a parameter's number.
    pub parameter: &'static str,
    /// To lock what a query reads: after the table's name, and at the query's end.
    pub lock: (&'static str, &'static str),
}

pub trait Dialect: Send + Sync {
    fn words(&self) -> &'static Words;

    fn quote(&self, name: &str) -> String;

    fn check_name(&self, name: &str) -> Result<()>;

    /// The type of a new column, which holds every value of the field exactly.
    fn declare(&self, field: &Field, is_key: bool) -> String;

    /// A condition that holds where a key column has exactly the staged value.
    fn same_key(&self, column: &Column, stored: &str, staged: &str) -> String;

    /// Expressions that all compare equal only if two values of the column are identical.
    fn comparable(&self, column: &Column, value: &str) -> String;

    /// A condition that holds where two lists differ, NULL being equal to NULL.
    fn differ(&self, stored: &str, staged: &str) -> String;

    fn table(&self, name: &TableName) -> String {
        format!("{}.{}", self.quote(&name.schema), self.quote(&name.table))
    }
}

/// The result of a query for one `bigint`.
pub fn number(rows: &[Vec<Value>]) -> Option<i64> {
    match rows.first()?.first()? {
        Value::Long(number) => Some(*number),
        _ => None,
    }
}
