//! SQL Server as a warehouse.

mod dialect;
mod stage;

use async_trait::async_trait;
use rowtide_core::{Error, Result, Secret, TableName, Value, quote};
use rowtide_sqlserver::writer::{self, Writer};
use rowtide_sqlserver::{ConnectOptions, Login, Port};

pub use self::dialect::SqlServerDialect;
use crate::column::{Binding, Column, staged};
use crate::options::Options;
use crate::server::{Dialect, Server, Session, first_bigint};

/// An alias type is described by its system type, and a CLR type by its own name.
const COLUMNS: &str = "\
    SELECT name, COALESCE(TYPE_NAME(system_type_id), TYPE_NAME(user_type_id)), \
    CAST(max_length AS bigint), CAST([precision] AS bigint), CAST(scale AS bigint), collation_name \
    FROM sys.columns WHERE object_id = OBJECT_ID(@P1) ORDER BY column_id";

pub fn open(options: Options) -> Writer {
    Writer::new(ConnectOptions {
        host: options.host,
        port: Port::Fixed(options.port),
        database: options.database,
        login: Login::Sql {
            user: options.user,
            password: options.password.unwrap_or_else(|| Secret::fixed("")),
        },
        encryption: options.encryption,
        trust: options.trust,
        read_only: false,
        connections: options.connections,
        query_timeout: options.transaction_timeout,
    })
}

#[async_trait]
impl Server for Writer {
    async fn begin(&self) -> Result<Box<dyn Session + '_>> {
        Ok(Box::new(Transaction {
            session: Writer::begin(self).await?,
            has_staged: false,
        }))
    }
}

struct Transaction {
    session: writer::Transaction,
    has_staged: bool,
}

#[async_trait]
impl Session for Transaction {
    async fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64> {
        self.session.execute(statement, parameters).await
    }

    async fn query(&mut self, statement: &str, parameters: &[Value]) -> Result<Vec<Vec<Value>>> {
        self.session.query(statement, parameters).await
    }

    async fn columns(&mut self, table: &TableName) -> Result<Option<Vec<Column>>> {
        use Value::{Long, Text};
        let rows = self.query(COLUMNS, &[Text(table.quoted())]).await?;
        let column = |row: &Vec<Value>| {
            let [
                Text(name),
                Text(base),
                Long(bytes),
                Long(precision),
                Long(scale),
                collation,
            ] = &row[..]
            else {
                return None;
            };
            let (declared, capacity) =
                dialect::resolve(base, *bytes, *precision as u32, *scale as u32);
            // COLLATE takes no brackets.
            let is_word = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let collation = match collation {
                Text(name) if is_word(name) => Some(name.clone()),
                _ => None,
            };
            Some(Column {
                name: name.clone(),
                declared,
                capacity,
                collation,
            })
        };
        Ok((!rows.is_empty()).then(|| rows.iter().filter_map(column).collect()))
    }

    async fn table_id(&mut self, table: &TableName) -> Result<Option<i64>> {
        let name = [Value::Text(table.quoted())];
        let find = "SELECT CAST(OBJECT_ID(@P1) AS bigint)";
        Ok(first_bigint(&self.query(find, &name).await?))
    }

    async fn ensure_schema(&mut self, schema: &str) -> Result<()> {
        let find = "SELECT 1 FROM sys.schemas WHERE name = @P1";
        if self
            .query(find, &[Value::Text(schema.into())])
            .await?
            .is_empty()
        {
            self.session
                .run(&format!("CREATE SCHEMA {}", quote(schema)))
                .await?;
        }
        Ok(())
    }

    async fn stage(&mut self, columns: &[Binding], rows: Vec<Vec<Value>>) -> Result<String> {
        let rows = rows.into_iter().map(|row| stage::row(columns, row));
        let bulk_columns = stage::bulk_columns(columns);
        self.session.fill(stage::TABLE, &bulk_columns, rows).await?;
        self.has_staged = true;
        for (i, binding) in staged(columns) {
            if let Some(query) = stage::unrepresentable(i, binding)
                && !self.query(&query, &[]).await?.is_empty()
            {
                return Err(Error::permanent(format!(
                    "a value has characters that do not fit column {}, which is {}. Change its \
                     type to {}",
                    binding.column.name,
                    binding.column.declared,
                    SqlServerDialect.declare(&binding.field, false)
                )));
            }
        }
        Ok(stage::select(columns))
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        if self.has_staged {
            self.session
                .run(&format!("DROP TABLE {}", stage::TABLE))
                .await?;
        }
        self.session.commit().await
    }
}
