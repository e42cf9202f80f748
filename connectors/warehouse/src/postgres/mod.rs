//! PostgreSQL, over tokio-postgres.
//!
//! Invariant: a connection is reused only after a commit, and no setting or temporary table
//! outlasts a transaction.

mod copy;
mod dialect;
mod errors;
mod tls;

use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::SinkExt;
use rowtide_core::{Error, ErrorKind, Result, TableName, Value};
use rowtide_sqlserver::Encryption;
use secrecy::ExposeSecret;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::JoinHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Row};

pub use self::dialect::PostgresDialect;
use self::errors::{causes, classify};
use self::tls::Tls;
use crate::column::{Binding, Column, staged};
use crate::options::Options;
use crate::server::{Dialect, Server, Session, first_bigint};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const KEEPALIVE_AFTER: Duration = Duration::from_secs(30);
/// The first version with MERGE.
const VERSION_MIN: u32 = 15;
const COPY_BYTES: usize = 64 << 10;
const BEGIN: [&str; 5] = [
    "BEGIN ISOLATION LEVEL READ COMMITTED",
    // These keep a loader that hangs from blocking the next loader, and a table that is locked from
    // holding a connection that other tables need.
    "SET LOCAL idle_in_transaction_session_timeout = '60s'",
    "SET LOCAL lock_timeout = '10s'",
    // Compiling a statement for one batch takes longer than running it.
    "SET LOCAL jit = off",
    "SET LOCAL TimeZone = 'UTC'",
];
const COLUMNS: &str = "\
    SELECT a.attname::text, pg_catalog.format_type(a.atttypid, a.atttypmod), t.typname::text, \
    a.atttypmod::bigint FROM pg_catalog.pg_class AS c \
    JOIN pg_catalog.pg_namespace AS n ON n.oid = c.relnamespace \
    LEFT JOIN pg_catalog.pg_attribute AS a \
    ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped \
    LEFT JOIN pg_catalog.pg_type AS t ON t.oid = a.atttypid \
    WHERE n.nspname = $1::name AND c.relname = $2::name ORDER BY a.attnum";

pub struct Postgres {
    options: Options,
    tls: Tls,
    idle: Mutex<Vec<Connection>>,
    permits: Semaphore,
}

struct Connection {
    client: Client,
    driver: JoinHandle<()>,
}

/// Unless it is aborted, the driver's task would wait for a statement that is still running.
impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Postgres {
    pub fn new(options: Options) -> Result<Self> {
        Ok(Self {
            tls: Tls::new(&options.trust)?,
            idle: Mutex::default(),
            permits: Semaphore::new(options.connections),
            options,
        })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn connect(&self) -> Result<Connection> {
        let Options { host, port, .. } = &self.options;
        let mut config = Config::new();
        config
            .host(host)
            .port(*port)
            .dbname(&self.options.database)
            .user(&self.options.user)
            .application_name("rowtide")
            .keepalives_idle(KEEPALIVE_AFTER)
            .ssl_mode(match self.options.encryption {
                Encryption::Off => SslMode::Disable,
                _ => SslMode::Require,
            });
        if let Some(password) = &self.options.password {
            config.password(password.current().expose_secret());
        }
        let unreachable = |cause: String| {
            let message = format!(
                "cannot connect to PostgreSQL at {host}:{port}: {cause}. Check warehouse.url, \
                 warehouse.password, warehouse.encrypt, warehouse.ca_file and \
                 warehouse.certificate_name"
            );
            Error::new(ErrorKind::Unreachable, message)
        };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, config.connect(self.tls.clone()));
        let (client, driver) = match connected.await {
            Ok(Ok(connected)) => connected,
            Ok(Err(error)) if error.as_db_error().is_some() => return Err(classify(error)),
            Ok(Err(error)) => return Err(unreachable(causes(&error))),
            Err(_) => return Err(unreachable("timed out".into())),
        };
        let version = driver.parameter("server_version").unwrap_or_default();
        let major = version.split(|c: char| !c.is_ascii_digit()).next();
        if major.and_then(|major| major.parse().ok()) < Some(VERSION_MIN) {
            return Err(Error::permanent(format!(
                "the warehouse is PostgreSQL {version}, and the loader needs {VERSION_MIN} or later"
            )));
        }
        // The driver's error is dropped, because the client's own calls report the failure.
        let driver = tokio::spawn(async { drop(driver.await) });
        Ok(Connection { client, driver })
    }
}

#[async_trait]
impl Server for Postgres {
    async fn begin(&self) -> Result<Box<dyn Session + '_>> {
        let permit = self
            .permits
            .acquire()
            .await
            .expect("the semaphore is never closed");
        let reused = std::iter::from_fn(|| self.idle().pop()).find(|c| !c.client.is_closed());
        let connection = match reused {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        // Closing the connection would not end a statement that is running.
        let limit = self.options.transaction_timeout.as_millis();
        let begin = format!(
            "{}; SET LOCAL statement_timeout = {limit}",
            BEGIN.join("; ")
        );
        let begun = connection.client.batch_execute(&begin).await;
        begun.map_err(classify)?;
        Ok(Box::new(Transaction {
            server: self,
            connection,
            _permit: permit,
        }))
    }
}

struct Transaction<'a> {
    server: &'a Postgres,
    connection: Connection,
    _permit: SemaphorePermit<'a>,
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

    async fn columns(&mut self, table: &TableName) -> Result<Option<Vec<Column>>> {
        let name = [&table.schema, &table.table].map(|part| Value::Text(part.clone()));
        let rows = self.query(COLUMNS, &name).await?;
        let column = |row: &Vec<Value>| match &row[..] {
            [
                Value::Text(name),
                Value::Text(declared),
                Value::Text(base),
                Value::Long(modifier),
            ] => Some(Column {
                name: name.clone(),
                declared: declared.clone(),
                capacity: dialect::capacity(base, *modifier),
                collation: None,
            }),
            _ => None,
        };
        Ok((!rows.is_empty()).then(|| rows.iter().filter_map(column).collect()))
    }

    async fn table_id(&mut self, table: &TableName) -> Result<Option<i64>> {
        let name = [Value::Text(PostgresDialect.table(table))];
        let find = "SELECT pg_catalog.to_regclass($1)::oid::bigint";
        Ok(first_bigint(&self.query(find, &name).await?))
    }

    /// `IF NOT EXISTS` would need the right to create schemas even where this one exists.
    async fn ensure_schema(&mut self, schema: &str) -> Result<()> {
        let find = "SELECT 1 FROM pg_catalog.pg_namespace WHERE nspname = $1::name";
        if self
            .query(find, &[Value::Text(schema.into())])
            .await?
            .is_empty()
        {
            let create = format!("CREATE SCHEMA {}", PostgresDialect.quote(schema));
            self.execute(&create, &[]).await?;
        }
        Ok(())
    }

    async fn stage(&mut self, columns: &[Binding], rows: Vec<Vec<Value>>) -> Result<String> {
        let definitions = staged(columns).map(|(i, c)| format!("c{i} {}", c.column.declared));
        let create = format!(
            "CREATE TEMPORARY TABLE rowtide_batch ({}) ON COMMIT DROP",
            definitions.collect::<Vec<_>>().join(", ")
        );
        self.execute(&create, &[]).await?;
        let copy = self
            .connection
            .client
            .copy_in("COPY pg_temp.rowtide_batch FROM STDIN");
        let mut copy = pin!(copy.await.map_err(classify)?);
        let mut text = Vec::new();
        let mut rows = rows.into_iter().peekable();
        while let Some(row) = rows.next() {
            copy::write_row(&mut text, columns, &row);
            if text.len() >= COPY_BYTES || rows.peek().is_none() {
                copy.send(Bytes::copy_from_slice(&text))
                    .await
                    .map_err(classify)?;
                text.clear();
            }
        }
        copy.finish().await.map_err(classify)?;
        Ok("SELECT * FROM pg_temp.rowtide_batch".into())
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        let client = &self.connection.client;
        client.batch_execute("COMMIT").await.map_err(classify)?;
        self.server.idle().push(self.connection);
        Ok(())
    }
}
