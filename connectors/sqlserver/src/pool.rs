//! Connections.
//!
//! Invariant: a connection is reused only after its last response was read to a clean end. After
//! an error, a timeout or a dropped read, the driver could pair a query with an older answer.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use deadpool::managed::{self, Metrics, PoolError, RecycleError, RecycleResult};
use rowtide_core::{Error, ErrorKind, Lsn, Result};
use tokio::time::timeout;

use crate::decode::Cells;
use crate::dial::Connection;
use crate::errors::classify;
use crate::options::ConnectOptions;
use crate::replicas::NewestHead;
use crate::statement::Statement;

/// For catalog and position queries, which should be quick whatever the backlog.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Session {
    pub client: Connection,
    /// Set by whoever read the last response to its end.
    pub reusable: bool,
    /// When its token expires, after which the server may end it at any time.
    expires: Option<SystemTime>,
    /// How far its server is known to have come.
    pub max_position: Option<Lsn>,
}

impl Session {
    /// Runs a statement as a plain batch, which settings and transactions need to outlast it.
    pub async fn run(&mut self, batch: &str) -> Result<()> {
        let response = self.client.simple_query(batch).await.map_err(classify)?;
        response.into_results().await.map_err(classify).map(drop)
    }
}

impl managed::Manager for ConnectOptions {
    type Type = Session;
    type Error = Error;

    async fn create(&self) -> Result<Session> {
        let (client, expires) = self.dial().await?;
        Ok(Session {
            client,
            reusable: false,
            expires,
            max_position: None,
        })
    }

    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<Error> {
        if session.expires.is_some_and(|at| at <= SystemTime::now()) {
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
pub struct Lease(Option<managed::Object<ConnectOptions>>);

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
pub struct Pool(managed::Pool<ConnectOptions>, Arc<NewestHead>);

impl Pool {
    pub fn new(options: ConnectOptions) -> Self {
        let size = options.connections;
        let pool = managed::Pool::builder(options).max_size(size).build();
        let pool = pool.expect("only pool timeouts can fail a build, and none is set");
        Self(pool, Arc::default())
    }

    /// With read-only intent, later leases are of servers that have reached `head`.
    pub fn note_head(&self, max_position: Option<Lsn>) {
        if self.0.manager().read_only {
            self.1.raise(max_position);
        }
    }

    pub fn query_timeout(&self) -> Duration {
        self.0.manager().query_timeout
    }

    pub async fn lease(&self) -> Result<Lease> {
        let mut session = self.0.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => Error::transient(other.to_string()),
        })?;
        session.reusable = false;
        let mut lease = Lease(Some(session));
        self.1.check_reached(lease.session()).await?;
        Ok(lease)
    }

    /// Runs a statement whose result is small.
    pub async fn lookup(&self, statement: Statement) -> Result<Vec<Cells>> {
        let rows = async {
            let mut lease = self.lease().await?;
            let session = lease.session();
            let response = statement.into_query().query(&mut session.client).await;
            let rows = response
                .map_err(classify)?
                .into_first_result()
                .await
                .map_err(classify)?;
            session.reusable = true;
            Ok(rows.into_iter().map(Cells::new).collect())
        };
        let result = within(self.query_timeout().min(LOOKUP_TIMEOUT), rows).await;
        if matches!(&result, Err(error) if error.kind == ErrorKind::Transient) {
            // What broke one connection has usually broken the idle ones too.
            self.0.retain(|_, _| false);
        }
        result
    }

    pub async fn lookup_one(&self, statement: Statement) -> Result<Cells> {
        let row = self.lookup(statement).await?.into_iter().next();
        row.ok_or_else(|| Error::transient("SQL Server returned no row where one was due"))
    }
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, work).await.unwrap_or_else(|_| {
        Err(Error::transient(format!(
            "SQL Server gave no answer within {limit:?}; see source.query_timeout"
        )))
    })
}
