//! The targets of `rowtide load`: PostgreSQL and SQL Server.
//!
//! Invariant: a batch's rows, its changes to the table's columns and its offsets commit in one
//! transaction, which starts by locking the run's row of the control table.
//!
//! This crate is an internal part of the `rowtide` binary, and its API may change in any release.

mod batch;
mod capacity;
mod column;
mod compare;
mod control;
mod fingerprint;
mod keys;
mod names;
mod options;
mod postgres;
mod repairs;
mod samples;
mod server;
mod sqlserver;
mod table;
mod target;
mod transactions;
mod write;

use std::sync::Arc;

use rowtide_core::Result;
use rowtide_core::warehouse::Warehouse;

pub use names::styled;
pub use options::{Engine, Options, SslMode};
use postgres::{Postgres, PostgresDialect};
use server::{Dialect, Server};
use sqlserver::SqlServerDialect;
use transactions::SqlWarehouse;

/// A warehouse that connects on first use.
pub fn open(options: Options) -> Result<Arc<dyn Warehouse>> {
    let (timeout, dialect) = (options.transaction_timeout, dialect(options.engine));
    let server: Box<dyn Server> = match options.engine {
        Engine::Postgres => Box::new(Postgres::new(options)?),
        Engine::SqlServer => Box::new(sqlserver::open(options)),
    };
    Ok(Arc::new(SqlWarehouse::new(server, dialect, timeout)))
}

/// The name itself if the server can hold it, and otherwise a shorter one that never changes.
pub fn legal_name(engine: Engine, name: &str) -> String {
    names::legal(dialect(engine), name)
}

fn dialect(engine: Engine) -> &'static dyn Dialect {
    match engine {
        Engine::Postgres => &PostgresDialect,
        Engine::SqlServer => &SqlServerDialect,
    }
}
