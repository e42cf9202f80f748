//! The connection pool.
//!
//! Invariant: a connection is reused only after its last response was read to the end without an
//! error. After an error, a timeout or a dropped read, the driver could give a query the response
//! to an earlier one.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use deadpool::managed::{self, Metrics, PoolError, RecycleError, RecycleResult};
use rowtide_core::{Error, ErrorKind, Lsn, Result};
use tokio::time::timeout;

use crate::connect::{self, Session};
use crate::decode::{Cells, FromValue};
use crate::errors::classify;
use crate::options::ConnectOptions;
use crate::replicas::ReplicaGuard;
use crate::statement::Statement;

/// Queries of the catalog and of positions should be quick, however large the backlog is.
const SMALL_QUERY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Manager(ConnectOptions);

impl managed::Manager for Manager {
    type Type = Session;
    type Error = Error;

    async fn create(&self) -> Result<Session> {
        connect::open(&self.0).await
    }

    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<Error> {
        let now = SystemTime::now();
        if session.expires.is_some_and(|expires| expires <= now) {
            return Err(RecycleError::message("its token has expired"));
        }
        match session.reusable {
            true => Ok(()),
            false => Err(RecycleError::message(
                "its last response did not end cleanly",
            )),
        }
    }
}

/// A pooled session. Unless it is marked reusable, dropping it closes the connection, which also
/// ends its query and transaction on the server.
pub struct Lease(Option<managed::Object<Manager>>);

impl Lease {
    pub fn session(&mut self) -> &mut Session {
        self.0.as_mut().expect("present until dropped")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(session) = self.0.take_if(|session| !session.reusable) {
            drop(managed::Object::take(session));
        }
    }
}

#[derive(Clone)]
pub struct Pool {
    sessions: managed::Pool<Manager>,
    replicas: Arc<ReplicaGuard>,
}

impl Pool {
    pub fn new(options: ConnectOptions) -> Self {
        let size = options.connections;
        let builder = managed::Pool::builder(Manager(options)).max_size(size);
        Self {
            sessions: builder.build().expect("only a pool timeout can fail this"),
            replicas: Arc::default(),
        }
    }

    /// With read-only intent, every later lease is of a server that has reached `max_lsn`.
    pub fn record_max_lsn(&self, max_lsn: Option<Lsn>) {
        if self.sessions.manager().0.read_only {
            self.replicas.raise(max_lsn);
        }
    }

    pub fn query_timeout(&self) -> Duration {
        self.sessions.manager().0.query_timeout
    }

    pub async fn lease(&self) -> Result<Lease> {
        let mut session = self.sessions.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => Error::transient(other.to_string()),
        })?;
        session.reusable = false;
        let mut lease = Lease(Some(session));
        self.replicas.check_reached(lease.session()).await?;
        Ok(lease)
    }

    /// Runs a statement whose result is small.
    pub async fn query(&self, statement: impl Into<Statement>) -> Result<Vec<Cells>> {
        let limit = self.query_timeout().min(SMALL_QUERY_TIMEOUT);
        self.query_within(limit, statement.into()).await
    }

    /// Runs a statement whose result is small, but which may have many rows to read.
    pub async fn query_large(&self, statement: impl Into<Statement>) -> Result<Vec<Cells>> {
        self.query_within(self.query_timeout(), statement.into())
            .await
    }

    async fn query_within(&self, limit: Duration, statement: Statement) -> Result<Vec<Cells>> {
        let query = statement.into_query();
        let rows = async move {
            let mut lease = self.lease().await?;
            let session = lease.session();
            let response = query.query(&mut session.client).await.map_err(classify)?;
            let rows = response.into_results().await.map_err(classify)?;
            session.reusable = true;
            Ok(rows.into_iter().flatten().map(Cells::new).collect())
        };
        // The driver's futures take tens of kilobytes, which every caller's frame would hold too.
        let result = with_timeout(limit, Box::pin(rows)).await;
        if matches!(&result, Err(error) if error.kind == ErrorKind::Transient) {
            // What broke one connection has usually broken the idle ones too.
            self.sessions.retain(|_, _| false);
        }
        result
    }

    pub async fn query_one(&self, statement: impl Into<Statement>) -> Result<Cells> {
        let row = self.query(statement).await?.into_iter().next();
        row.ok_or_else(no_row)
    }

    /// Like [`Self::query_large`], for a statement that always gives one row.
    pub async fn query_large_one(&self, statement: impl Into<Statement>) -> Result<Cells> {
        self.query_large(statement).await?.pop().ok_or_else(no_row)
    }

    /// Runs a statement that selects one value. Returns `None` for NULL, or if there is no row.
    pub async fn query_value<T: FromValue>(
        &self,
        statement: impl Into<Statement>,
    ) -> Result<Option<T>> {
        let row = self.query(statement).await?.pop();
        row.map_or(Ok(None), |mut row| row.optional())
    }
}

fn no_row() -> Error {
    Error::transient("SQL Server returned no row where one was due")
}

pub async fn with_timeout<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, work).await.unwrap_or_else(|_| {
        Err(Error::transient(format!(
            "SQL Server gave no answer within {limit:?}; see source.query_timeout"
        )))
    })
}
