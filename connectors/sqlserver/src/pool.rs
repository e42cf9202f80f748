//! Connections.
//!
//! Invariant: a connection is reused only after its last response was read to a clean end. After
//! an error, a timeout or a dropped read, the driver could pair a query with an older answer.

use std::time::Duration;

use deadpool::managed::{self, Metrics, PoolError, RecycleError, RecycleResult};
use rowtide_core::{Error, ErrorKind, Result};
use secrecy::{ExposeSecret, SecretString};
use socket2::{SockRef, TcpKeepalive};
use tiberius::{AuthMethod, Client, Config, EncryptionLevel};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use crate::decode::Cells;
use crate::errors::classify;
use crate::statement::Statement;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// For catalog and position queries, which should be quick whatever the backlog.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(60);
const KEEPALIVE_AFTER: Duration = Duration::from_secs(30);
/// The largest size that works over TLS.
const PACKET_BYTES: u32 = 16_383;
/// In a deadlock the application's write should win, and large objects are never cut short.
const SESSION_OPTIONS: &str = "SET DEADLOCK_PRIORITY LOW; SET TEXTSIZE 2147483647";

#[derive(Clone, Debug)]
pub struct ConnectOptions {
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: String,
    pub password: SecretString,
    pub encrypt: bool,
    pub trust_server_certificate: bool,
    pub connections: usize,
    /// How long a read may wait for its next row.
    pub query_timeout: Duration,
}

impl ConnectOptions {
    fn driver_config(&self, host: &str, port: u16) -> Config {
        let mut config = Config::new();
        config.host(host);
        config.port(port);
        config.database(&self.database);
        config.application_name("rowtide");
        config.authentication(AuthMethod::sql_server(
            &self.user,
            self.password.expose_secret(),
        ));
        config.encryption(match self.encrypt {
            true => EncryptionLevel::Required,
            false => EncryptionLevel::NotSupported,
        });
        if self.trust_server_certificate {
            config.trust_cert();
        }
        config.packet_size(PACKET_BYTES);
        config.command_timeout(Some(self.query_timeout));
        config.lossy_utf16_decoding(true);
        config
    }

    /// Azure SQL's gateway, and a listener with read-only routing, send a client on once.
    async fn connect(&self) -> tiberius::Result<Session> {
        match self.connect_to(&self.host, self.port).await {
            Err(tiberius::error::Error::Routing { host, port }) => {
                // The name may have an instance after it, which the port makes needless.
                self.connect_to(host.split('\\').next().unwrap_or(&host), port)
                    .await
            }
            result => result,
        }
    }

    async fn connect_to(&self, host: &str, port: u16) -> tiberius::Result<Session> {
        let socket = TcpStream::connect((host, port)).await?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))?;
        let mut client =
            Client::connect(self.driver_config(host, port), socket.compat_write()).await?;
        client
            .simple_query(SESSION_OPTIONS)
            .await?
            .into_results()
            .await?;
        Ok(Session {
            client,
            reusable: false,
        })
    }

    fn explain(&self, error: tiberius::error::Error) -> Error {
        use tiberius::error::Error::{Io, Protocol, Tls};
        let Self { host, port, .. } = self;
        match error {
            Io { message, .. } => Error::new(
                ErrorKind::Unreachable,
                format!(
                    "cannot reach SQL Server at {host}:{port}: {message}. Check source.host and \
                     source.port"
                ),
            ),
            Tls(_) | Protocol(_) => Error::new(
                ErrorKind::Unreachable,
                format!(
                    "cannot connect to SQL Server at {host}:{port}: {error} Check source.encrypt, \
                     and that the server's certificate is trusted and names this host"
                ),
            ),
            error => classify(error),
        }
    }
}

pub struct Session {
    pub client: Client<Compat<TcpStream>>,
    /// Set by whoever read the last response to its end.
    pub reusable: bool,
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
        let timed_out = |_| Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into());
        let session = timeout(CONNECT_TIMEOUT, self.connect()).await;
        session
            .unwrap_or_else(timed_out)
            .map_err(|e| self.explain(e))
    }

    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<Error> {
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
pub struct Pool(managed::Pool<ConnectOptions>);

impl Pool {
    pub fn new(options: ConnectOptions) -> Self {
        let size = options.connections;
        let pool = managed::Pool::builder(options).max_size(size).build();
        Self(pool.expect("only pool timeouts can fail a build, and none is set"))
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
        Ok(Lease(Some(session)))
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
