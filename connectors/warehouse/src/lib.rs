//! The targets of `rowtide load`: PostgreSQL and SQL Server.
//!
//! Invariant: a batch's rows, its changes to the table's columns and its offsets commit in one
//! transaction, which starts by locking the run's row of the control table.
//!
//! This crate is an internal part of the `rowtide` binary, and its API may change in any release.

mod batch_rows;
mod capacity;
mod column;
mod control;
mod fingerprint;
mod merge;
mod options;
mod postgres;
mod server;
mod sqlserver;
mod target_table;
mod time_digits;
mod validate;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rowtide_core::wait::{Dependency, waiting_for};
use rowtide_core::warehouse::{
    Change, Destination, LoaderRun, Progress, RowSchema, RunOutcome, Warehouse,
};
use rowtide_core::{Error, Result};
use tokio::sync::Mutex;

use control::ControlTable;
pub use options::{Engine, Options};
use postgres::{Postgres, PostgresDialect};
use server::{Dialect, Server, Session};
use sqlserver::SqlServerDialect;

/// A warehouse that connects on first use.
pub fn open(options: Options) -> Result<Arc<dyn Warehouse>> {
    let timeout = options.transaction_timeout;
    let (server, dialect): (Box<dyn Server>, &dyn Dialect) = match options.engine {
        Engine::Postgres => (Box::new(Postgres::new(options)?), &PostgresDialect),
        Engine::SqlServer => (Box::new(sqlserver::open(options)), &SqlServerDialect),
    };
    Ok(Arc::new(SqlWarehouse {
        server,
        dialect,
        timeout,
        creating: Mutex::new(()),
    }))
}

struct SqlWarehouse {
    server: Box<dyn Server>,
    dialect: &'static dyn Dialect,
    timeout: Duration,
    /// Targets in one database schema share a control table, and only one of them may create it.
    creating: Mutex<()>,
}

/// Runs `$work` in a transaction. An error or a timeout closes the connection, which rolls it back.
/// It is a macro because a function that took an async closure could not promise a `Send` future.
macro_rules! transaction {
    ($warehouse:ident, $session:ident => $work:expr) => {
        within($warehouse.timeout, async {
            let mut open = $warehouse.server.begin().await?;
            let $session = &mut *open;
            let result = $work.await?;
            open.commit().await.map(|()| result)
        })
        .await
    };
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let work = async {
        tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
            Err(Error::transient(format!(
                "the warehouse did not finish a transaction within {limit:?}"
            )))
        })
    };
    waiting_for(Dependency::Warehouse, Box::pin(work)).await
}

impl SqlWarehouse {
    fn control<'a>(&'a self, table: &'a Destination) -> ControlTable<'a> {
        ControlTable::new(self.dialect, table)
    }

    async fn write(
        &self,
        session: &mut dyn Session,
        table: &Destination,
        run: &LoaderRun,
        row_schema: &RowSchema,
        changes: Vec<Change>,
        next: &mut Progress,
    ) -> Result<u64> {
        let (dialect, control) = (self.dialect, self.control(table));
        let (fingerprinter, previous) =
            (control.fingerprinter(), run.progress.fingerprint.as_ref());
        control.begin_batch(session, run).await?;
        if let Some(previous) = previous {
            fingerprinter.check_unchanged(session, previous).await?;
        }
        let columns = target_table::prepare(session, dialect, table, row_schema, previous).await?;
        let (events, mut written) = (changes.len() as u64, 0);
        if events > 0 {
            let mut rows = batch_rows::from_changes(table.apply, row_schema, changes);
            time_digits::cut(&columns, &mut rows);
            validate::check_values(dialect, table, &columns, &rows)?;
            let staged = session.stage(&columns, rows).await?;
            if let Some(previous) = previous {
                fingerprinter.check_unchanged(session, previous).await?;
            }
            let statement = merge::statement(dialect, table, &columns, &staged);
            written = session.execute(&statement, &[]).await?;
        }
        next.fingerprint = Some(
            fingerprinter
                .take(session, previous, &columns, events > 0)
                .await?,
        );
        control
            .end_batch(session, run, next, events, written)
            .await?;
        Ok(written)
    }
}

#[async_trait]
impl Warehouse for SqlWarehouse {
    async fn check(&self) -> Result<()> {
        within(self.timeout, async {
            self.server.begin().await?.commit().await
        })
        .await
    }

    async fn check_table(
        &self,
        table: &Destination,
        row_schema: &RowSchema,
    ) -> Result<Vec<String>> {
        transaction!(self, session => target_table::check(session, self.dialect, table, row_schema))
    }

    async fn begin(&self, table: &Destination, topic: &str) -> Result<LoaderRun> {
        let creating = self.creating.lock().await;
        transaction!(self, session => self.control(table).create(session))?;
        drop(creating);
        transaction!(self, session => self.control(table).begin(session, topic))
    }

    async fn reread(&self, table: &Destination, number: i64) -> Result<LoaderRun> {
        transaction!(self, session => self.control(table).reread(session, number))
    }

    async fn apply(
        &self,
        table: &Destination,
        run: &LoaderRun,
        row_schema: &RowSchema,
        changes: Vec<Change>,
        next: &mut Progress,
    ) -> Result<u64> {
        transaction!(self, session => self.write(session, table, run, row_schema, changes, next))
    }

    async fn end(&self, table: &Destination, number: i64, outcome: RunOutcome<'_>) -> Result<()> {
        transaction!(self, session => self.control(table).end(session, number, outcome))
    }
}
