//! A SQL Server client for scenarios. It sends only T-SQL that a real server accepts.

mod cdc;
mod cell;
mod database;
mod server;
mod table;
mod tracking;

use std::sync::{Mutex, PoisonError};

use serde::Serialize;
use serde_json::{Map, Value};
use tiberius::{AuthMethod, Client, Config, EncryptionLevel};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

pub use self::cdc::Lsn;
pub use self::server::{SERVER_VARIABLE, STATEMENTS_VARIABLE, Server};
use crate::net::runtime;
use crate::wait::{patience, unwind_if_interrupted};

/// Column names and their values, written as decoded Avro is.
pub type Row = Map<String, Value>;

#[derive(Clone, Debug, Serialize)]
pub struct Login {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    pub database: String,
}

/// One connection, and so one session: a transaction may span calls.
pub struct Sql {
    login: Login,
    client: Mutex<Client<Compat<TcpStream>>>,
}

impl Sql {
    #[track_caller]
    pub fn connect(login: &Login) -> Self {
        Self::try_connect(login).expect("a connection to SQL Server")
    }

    pub fn try_connect(login: &Login) -> tiberius::Result<Self> {
        let mut config = Config::new();
        config.host(&login.host);
        config.port(login.port);
        config.database(&login.database);
        config.authentication(AuthMethod::sql_server(&login.user, &login.password));
        config.application_name("rig");
        config.encryption(EncryptionLevel::NotSupported);
        config.command_timeout(Some(patience()));
        config.lossy_utf16_decoding(true);
        let client = runtime().block_on(async {
            let socket = TcpStream::connect(config.get_addr()).await?;
            socket.set_nodelay(true)?;
            Client::connect(config, socket.compat_write()).await
        })?;
        Ok(Self {
            login: login.clone(),
            client: Mutex::new(client),
        })
    }

    /// Another session under the same login.
    #[track_caller]
    pub fn session(&self) -> Self {
        Self::connect(&self.login)
    }

    /// Replaces a connection that the server has closed.
    #[track_caller]
    pub fn reconnect(&self) {
        let fresh = self.session().client.into_inner().expect("a new mutex");
        *self.client.lock().unwrap_or_else(PoisonError::into_inner) = fresh;
    }

    /// Runs one batch, and panics if the server reports an error.
    #[track_caller]
    pub fn exec(&self, batch: impl AsRef<str>) {
        self.results(batch.as_ref());
    }

    pub fn try_exec(&self, batch: impl AsRef<str>) -> tiberius::Result<()> {
        self.send(batch.as_ref()).map(drop)
    }

    #[track_caller]
    pub fn rows(&self, query: impl AsRef<str>) -> Vec<Row> {
        let rows = self.results(query.as_ref()).into_iter();
        let named = |row: tiberius::Row| {
            row.cells()
                .map(|(column, data)| (column.name().to_owned(), cell::to_json(data, false)))
                .collect()
        };
        rows.map(named).collect()
    }

    /// The first column of the only row.
    #[track_caller]
    pub fn value(&self, query: impl AsRef<str>) -> Value {
        let rows = self.rows(&query);
        assert_eq!(rows.len(), 1, "expected one row from {}", query.as_ref());
        rows[0].values().next().expect("a column").clone()
    }

    /// Inserts rows, each given as its parenthesised values, in one transaction.
    #[track_caller]
    pub fn insert(&self, table: &str, rows: impl IntoIterator<Item = String>) {
        let rows: Vec<_> = rows.into_iter().collect();
        self.exec("BEGIN TRANSACTION");
        // SQL Server allows 1,000 rows in one VALUES clause.
        for chunk in rows.chunks(1000) {
            self.exec(format!("INSERT INTO {table} VALUES {}", chunk.join(", ")));
        }
        self.exec("COMMIT TRANSACTION");
    }

    #[track_caller]
    fn results(&self, batch: &str) -> Vec<tiberius::Row> {
        match self.send(batch) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {batch:.2000}"),
        }
    }

    fn send(&self, batch: &str) -> tiberius::Result<Vec<tiberius::Row>> {
        unwind_if_interrupted();
        let mut client = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        // An error surfaces only at the end of the response, so all of it is read.
        let results =
            runtime().block_on(async { client.simple_query(batch).await?.into_results().await })?;
        Ok(results.into_iter().flatten().collect())
    }
}

/// A T-SQL string literal.
pub fn literal(text: &str) -> String {
    format!("N'{}'", text.replace('\'', "''"))
}
