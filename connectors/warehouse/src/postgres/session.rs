//! One transaction on a connection to PostgreSQL.

use std::io::Write;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::SinkExt;
use rowtide_core::{Result, TableName, Value};
use tokio::sync::SemaphorePermit;
use tokio::task::JoinHandle;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::dialect::PostgresDialect;
use super::errors::classify;
use super::{catalog, copy};
use crate::column::{Binding, Description};
use crate::server::{Dialect, Session, Stage, first_bigint, joined, text};

const COPY_BYTES: usize = 64 << 10;

/// The connections that no transaction is using.
pub type Idle = Arc<Mutex<Vec<Connection>>>;

pub struct Connection {
    pub client: Client,
    pub driver: JoinHandle<()>,
}

/// Unless it is aborted, the driver's task would wait for a statement that is still running.
impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

pub struct Transaction<'a> {
    connection: Connection,
    idle: Idle,
    temporary_tables: usize,
    _permit: SemaphorePermit<'a>,
}

impl<'a> Transaction<'a> {
    pub fn new(connection: Connection, idle: Idle, permit: SemaphorePermit<'a>) -> Self {
        Self {
            temporary_tables: 0,
            _permit: permit,
            connection,
            idle,
        }
    }

    fn new_temporary_name(&mut self) -> String {
        self.temporary_tables += 1;
        format!("pg_temp.rowtide_batch{}", self.temporary_tables)
    }

    async fn run(&self, statements: &str) -> Result<()> {
        self.connection
            .client
            .batch_execute(statements)
            .await
            .map_err(classify)
    }

    /// `end_row` follows each row's values, and is given the row's number.
    async fn copy(
        &self,
        table: &str,
        columns: &[&Binding],
        rows: &[&[Value]],
        end_row: impl Fn(&mut Vec<u8>, usize),
    ) -> Result<(), tokio_postgres::Error> {
        let statement = format!("COPY {table} FROM STDIN");
        let mut sink = pin!(self.connection.client.copy_in(&statement).await?);
        let mut text = Vec::new();
        for (number, row) in rows.iter().enumerate() {
            copy::write_values(&mut text, columns, row);
            end_row(&mut text, number);
            text.push(b'\n');
            if text.len() >= COPY_BYTES || number + 1 == rows.len() {
                sink.send(Bytes::copy_from_slice(&text)).await?;
                text.clear();
            }
        }
        sink.finish().await.map(drop)
    }
}

fn typed(parameters: &[Value]) -> Vec<(&(dyn ToSql + Sync), Type)> {
    let typed = parameters.iter().map(|value| match value {
        Value::Long(number) => (number as _, Type::INT8),
        Value::Text(text) => (text as _, Type::TEXT),
        _ => (&None::<&str> as _, Type::TEXT),
    });
    typed.collect()
}

fn values(row: &Row) -> Vec<Value> {
    let value = |i| {
        let number = row.try_get(i).map(Value::Long);
        number
            .or_else(|_| row.try_get(i).map(Value::Text))
            .unwrap_or(Value::Null)
    };
    (0..row.len()).map(value).collect()
}

#[async_trait]
impl Session for Transaction<'_> {
    async fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64> {
        let client = &self.connection.client;
        client
            .execute_typed(statement, &typed(parameters))
            .await
            .map_err(classify)
    }

    async fn query(&mut self, statement: &str, parameters: &[Value]) -> Result<Vec<Vec<Value>>> {
        let client = &self.connection.client;
        let rows = client.query_typed(statement, &typed(parameters)).await;
        Ok(rows.map_err(classify)?.iter().map(values).collect())
    }

    async fn limit_lock_wait(&mut self, limit: Duration) -> Result<()> {
        self.run(&format!("SET LOCAL lock_timeout = {}", limit.as_millis()))
            .await
    }

    async fn check_database(&mut self) -> Result<Vec<String>> {
        catalog::check_database(self).await
    }

    async fn describe(&mut self, table: &TableName) -> Result<Option<Description>> {
        catalog::describe(self, table).await
    }

    async fn table_id(&mut self, table: &TableName) -> Result<Option<i64>> {
        let name = [Value::Text(PostgresDialect.table(table))];
        let find = "SELECT pg_catalog.to_regclass($1)::oid::bigint";
        Ok(first_bigint(&self.query(find, &name).await?))
    }

    /// `IF NOT EXISTS` would need the right to create schemas even where this one exists.
    async fn ensure_schema(&mut self, schema: &str) -> Result<()> {
        let find = "SELECT 1 FROM pg_catalog.pg_namespace WHERE nspname = $1::name";
        match self
            .query(find, &[Value::Text(schema.into())])
            .await?
            .is_empty()
        {
            true => {
                self.run(&format!("CREATE SCHEMA {}", PostgresDialect.quote(schema)))
                    .await
            }
            false => Ok(()),
        }
    }

    async fn rename_column(&mut self, table: &TableName, from: &str, to: &str) -> Result<()> {
        let [from, to] = [from, to].map(|name| PostgresDialect.quote(name));
        let table = PostgresDialect.table(table);
        self.run(&format!("ALTER TABLE {table} RENAME COLUMN {from} TO {to}"))
            .await
    }

    async fn insert_identities(&mut self, _: &TableName, statement: &str) -> Result<u64> {
        self.execute(statement, &[]).await
    }

    async fn create_stage(&mut self, columns: &[&Binding]) -> Result<Stage> {
        let table = self.new_temporary_name();
        let (mut definitions, mut list) = (String::new(), String::new());
        for Binding {
            index,
            column,
            zone,
            ..
        } in columns
        {
            let declared = &column.declared;
            let (staged, value) = match zone {
                Some(zone) => (
                    "timestamp",
                    format!("CAST(c{index} AT TIME ZONE {zone} AS {declared}) AS "),
                ),
                None => (&**declared, String::new()),
            };
            definitions += &format!("c{index} {staged}, ");
            list += &format!(", {value}c{index}");
        }
        self.run(&format!(
            "CREATE TEMPORARY TABLE {table} ({definitions}n bigint) ON COMMIT DROP"
        ))
        .await?;
        let rows = format!("SELECT n{list} FROM {table}");
        Ok(Stage { table, rows })
    }

    async fn fill(&mut self, stage: &Stage, columns: &[&Binding], rows: &[&[Value]]) -> Result<()> {
        // Writing to a vector cannot fail.
        let end_row = |text: &mut Vec<u8>, number: usize| drop(write!(text, "{number}"));
        self.copy(&stage.table, columns, rows, end_row)
            .await
            .map_err(classify)
    }

    /// `COPY` has refused whatever it could not keep.
    async fn check_stage(&mut self, _: &Stage, _: &[&Binding]) -> Result<()> {
        Ok(())
    }

    async fn analyze(&mut self, stage: &Stage) -> Result<()> {
        self.run(&format!("ANALYZE {}", stage.table)).await
    }

    async fn materialize(&mut self, query: &str) -> Result<String> {
        let table = self.new_temporary_name();
        let create = format!("CREATE TEMPORARY TABLE {table} ON COMMIT DROP AS {query}");
        self.execute(&create, &[]).await.map(|_| table)
    }

    async fn try_append(
        &mut self,
        table: &TableName,
        columns: &[&Binding],
        constants: &[(String, String)],
        rows: &[&[Value]],
    ) -> Result<bool> {
        let expressions = joined(
            constants
                .iter()
                .map(|(_, value)| format!("({value})::text")),
            ", ",
        );
        let mut suffix = Vec::new();
        for value in self
            .query(&format!("SELECT {expressions}"), &[])
            .await?
            .concat()
        {
            copy::write_text(&mut suffix, &text(value).unwrap_or_default());
            suffix.push(b'\t');
        }
        let end_row = |text: &mut Vec<u8>, _| {
            text.extend(&suffix);
            text.pop();
        };
        let names = columns
            .iter()
            .map(|binding| PostgresDialect.quote(&binding.column.name));
        let names = joined(
            names.chain(constants.iter().map(|(name, _)| name.clone())),
            ", ",
        );
        let table = format!("{} ({names})", PostgresDialect.table(table));
        self.run("SAVEPOINT append").await?;
        match self.copy(&table, columns, rows, end_row).await {
            Ok(()) => Ok(true),
            Err(error) if error.code() == Some(&SqlState::UNIQUE_VIOLATION) => {
                self.run("ROLLBACK TO append").await.map(|()| false)
            }
            Err(error) => Err(classify(error)),
        }
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.run("COMMIT").await?;
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        idle.push(self.connection);
        Ok(())
    }
}
