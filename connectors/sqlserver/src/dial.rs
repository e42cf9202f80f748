//! Opens one connection: finds the port, follows redirects and logs in.
//!
//! Invariant: every server on the way is held to the same encryption and trust, and a failure
//! names the server that failed, which after a redirect is not the one in the config.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use futures_util::future::select_ok;
use rowtide_core::{Error, ErrorKind, Result};
use secrecy::ExposeSecret;
use socket2::{SockRef, TcpKeepalive};
use tiberius::error::Error as DriverError;
use tiberius::{AuthMethod, Client, Config, EncryptionLevel, SqlBrowser};
use tokio::io::BufReader;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use crate::errors::classify;
use crate::options::{ConnectOptions, Encryption, Login, Port, Trust};

/// For each server on the way.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const NEXT_ADDRESS_AFTER: Duration = Duration::from_millis(200);
/// A gateway may lead to a primary, and that to a replica.
const REDIRECTS_MAX: usize = 3;
const KEEPALIVE_AFTER: Duration = Duration::from_secs(30);
/// The largest size that works over TLS.
const PACKET_BYTES: u32 = 16_383;
/// The driver alone would ask the socket for 8 KiB at a time.
const READ_BYTES: usize = 128 << 10;
/// In a deadlock the application's write should win, and large objects are never cut short.
const SESSION_OPTIONS: &str = "SET DEADLOCK_PRIORITY LOW; SET TEXTSIZE 2147483647";
const LOGIN_FAILED: u32 = 18456;

pub type Connection = Client<Compat<BufReader<TcpStream>>>;

/// One server on the way.
struct Hop {
    /// A redirect may put `\instance` after the host, and expects to see it in the login.
    server: String,
    port: Port,
    redirects: usize,
    /// Whether `source.certificate_name`, if it is set, is expected in place of the host.
    expects_given_name: bool,
}

impl Hop {
    fn host(&self) -> &str {
        self.server.split('\\').next().unwrap_or_default()
    }

    fn address(&self) -> String {
        match &self.port {
            Port::Fixed(port) => format!("{}:{port}", self.host()),
            Port::OfInstance { name, .. } => format!("{}\\{name}", self.host()),
        }
    }

    async fn reach(&self) -> tiberius::Result<TcpStream> {
        match &self.port {
            Port::Fixed(port) => {
                let addresses = lookup_host((self.host(), *port)).await?.collect();
                Ok(first_to_answer(addresses).await?)
            }
            Port::OfInstance { name, browser } => {
                let mut question = Config::new();
                question.host(self.host());
                question.port(*browser);
                question.instance_name(name);
                question.multi_subnet_failover(true);
                TcpStream::connect_named(&question).await
            }
        }
    }
}

/// A listener that spans subnets has an address in each, and all but one drop their packets.
async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    if addresses.is_empty() {
        return Err(io::Error::other("the name has no address"));
    }
    let tries = (0..).zip(addresses).map(|(turn, address)| {
        Box::pin(async move {
            sleep(NEXT_ADDRESS_AFTER * turn).await;
            TcpStream::connect(address).await
        })
    });
    Ok(select_ok(tries).await?.0)
}

/// The driver passes on only OpenSSL's words.
fn is_misnamed(cause: &str) -> bool {
    cause.contains("hostname mismatch") || cause.contains("address mismatch")
}

struct Failure {
    at: Hop,
    error: DriverError,
}

impl Failure {
    fn is_refused_login(&self) -> bool {
        matches!(&self.error, DriverError::Server(error) if error.code() == LOGIN_FAILED)
    }
}

impl ConnectOptions {
    /// A connection, and when the token that opened it expires.
    pub(crate) async fn dial(&self) -> Result<(Connection, Option<SystemTime>)> {
        let (mut proof, mut expires) = self.proof().await?;
        let mut outcome = self.follow(proof).await;
        // A token can be revoked, or expire early by the server's clock.
        if let Login::Entra(tokens) = &self.login
            && outcome.as_ref().is_err_and(|f| f.is_refused_login())
        {
            tokens.discard().await;
            (proof, expires) = self.proof().await?;
            outcome = self.follow(proof).await;
        }
        Ok((outcome.map_err(|failure| self.explain(*failure))?, expires))
    }

    async fn proof(&self) -> Result<(AuthMethod, Option<SystemTime>)> {
        Ok(match &self.login {
            Login::Sql { user, password } => {
                let password = password.current();
                (AuthMethod::sql_server(user, password.expose_secret()), None)
            }
            #[cfg(feature = "windows-login")]
            Login::Windows => (AuthMethod::Integrated, None),
            Login::Entra(tokens) => {
                let token = tokens.token().await?;
                let proof = AuthMethod::aad_token(token.secret.expose_secret());
                (proof, Some(token.expires))
            }
        })
    }

    async fn follow(&self, proof: AuthMethod) -> Result<Connection, Box<Failure>> {
        let mut at = Hop {
            server: self.host.clone(),
            port: self.port.clone(),
            redirects: 0,
            expects_given_name: true,
        };
        let has_given_name = matches!(self.trust, Trust::Verified { name: Some(_), .. });
        loop {
            let timed_out = |_| Err(io::Error::from(io::ErrorKind::TimedOut).into());
            let outcome = timeout(CONNECT_TIMEOUT, self.log_in(&at, proof.clone())).await;
            match outcome.unwrap_or_else(timed_out) {
                Ok(connection) => return Ok(connection),
                Err(DriverError::Routing { host, port }) if at.redirects < REDIRECTS_MAX => {
                    at = Hop {
                        server: host,
                        port: Port::Fixed(port),
                        redirects: at.redirects + 1,
                        expects_given_name: false,
                    };
                    tracing::debug!("SQL Server redirects to {}", at.address());
                }
                // A replica's certificate may bear only its listener's name.
                Err(DriverError::Tls(cause))
                    if is_misnamed(&cause) && has_given_name && !at.expects_given_name =>
                {
                    at.expects_given_name = true;
                }
                Err(error) => return Err(Box::new(Failure { at, error })),
            }
        }
    }

    async fn log_in(&self, hop: &Hop, proof: AuthMethod) -> tiberius::Result<Connection> {
        let socket = hop.reach().await?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))?;
        let mut config = self.driver_config(hop);
        config.port(socket.peer_addr()?.port());
        config.authentication(proof);
        let socket = BufReader::with_capacity(READ_BYTES, socket);
        let mut connection = Client::connect(config, socket.compat_write()).await?;
        let response = connection.simple_query(SESSION_OPTIONS).await?;
        response.into_results().await?;
        Ok(connection)
    }

    fn driver_config(&self, hop: &Hop) -> Config {
        let mut config = Config::new();
        config.host(&hop.server);
        config.hostname_in_certificate(hop.host());
        config.database(&self.database);
        config.application_name("rowtide");
        config.readonly(self.read_only);
        config.encryption(match self.encryption {
            Encryption::Off => EncryptionLevel::NotSupported,
            Encryption::Required => EncryptionLevel::Required,
            Encryption::Strict => EncryptionLevel::Strict,
        });
        match &self.trust {
            Trust::Any => config.trust_cert(),
            Trust::Verified { ca, name } => {
                if let Some(ca) = ca {
                    config.trust_cert_ca_bundle(ca.as_bytes());
                }
                if let Some(name) = name.as_ref().filter(|_| hop.expects_given_name) {
                    config.hostname_in_certificate(name);
                }
            }
        }
        config.packet_size(PACKET_BYTES);
        config.command_timeout(Some(self.query_timeout));
        config.lossy_utf16_decoding(true);
        config
    }

    fn explain(&self, failure: Failure) -> Error {
        let is_refused_token = failure.is_refused_login() && matches!(self.login, Login::Entra(_));
        let Failure { at, error } = failure;
        let (verb, cause, fix) = match error {
            DriverError::Server(error) if is_refused_token => {
                return Error::permanent(format!(
                    "SQL Server error {LOGIN_FAILED}: {} Check [source.entra], and give the \
                     identity a user with CREATE USER ... FROM EXTERNAL PROVIDER",
                    error.message()
                ));
            }
            DriverError::Io { message, .. } if at.redirects > 0 => (
                "reach",
                message,
                "A redirect leads there, so the firewall must allow it too",
            ),
            DriverError::Io { message, .. } => (
                "reach",
                message,
                "Check source.host, source.port and source.strict_tls",
            ),
            DriverError::Conversion(_) if matches!(at.port, Port::OfInstance { .. }) => (
                "reach",
                "SQL Server Browser gave no TCP port for the instance".into(),
                "Check its name and that the Browser runs, or set source.port",
            ),
            DriverError::Routing { .. } => (
                "connect to",
                format!("it redirects again after {REDIRECTS_MAX} redirects"),
                "Check the read-only routing lists",
            ),
            #[cfg(feature = "windows-login")]
            DriverError::Gssapi(cause) => (
                "log in to",
                cause,
                "Check the Kerberos ticket or keytab, and that the server has the SPN \
                 MSSQLSvc/host:port",
            ),
            DriverError::Tls(cause) => {
                let fix = self.tls_fix(&cause, &at);
                ("connect to", cause, fix)
            }
            DriverError::Protocol(cause) => (
                "connect to",
                cause.trim_end_matches('.').into(),
                "Check source.encrypt and source.strict_tls",
            ),
            error => return classify(error),
        };
        let message = format!(
            "cannot {verb} SQL Server at {}: {cause}. {fix}",
            at.address()
        );
        Error::new(ErrorKind::Unreachable, message)
    }

    fn tls_fix(&self, cause: &str, at: &Hop) -> &'static str {
        if is_misnamed(cause) && at.redirects > 0 {
            "A redirect leads there, so its certificate must bear that name or \
             source.certificate_name"
        } else if is_misnamed(cause) {
            "Set source.host or source.certificate_name to one of the certificate's subject \
             alternative names"
        } else if cause.contains("expired") || cause.contains("not yet valid") {
            "Renew the server's certificate, or correct this machine's clock"
        } else if cause.contains("certificate") {
            "Put the CA that signed the server's certificate in source.ca_file"
        } else if self.encryption == Encryption::Strict {
            "source.strict_tls needs SQL Server 2022 or later, or Azure SQL"
        } else {
            "Check source.encrypt, and that the server offers TLS 1.2"
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[tokio::test]
    async fn a_silent_address_does_not_hide_the_next() {
        let silent = TcpSocket::new_v4().unwrap();
        silent.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let silent = silent.listen(1).unwrap();
        let (first, mut queued) = (silent.local_addr().unwrap(), Vec::new());
        // A listener with a full queue drops packets.
        while let Ok(Ok(socket)) = timeout(NEXT_ADDRESS_AFTER, TcpStream::connect(first)).await {
            queued.push(socket);
        }
        let live = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let second = live.local_addr().unwrap();

        let socket = timeout(CONNECT_TIMEOUT, first_to_answer(vec![first, second])).await;

        assert_eq!(socket.unwrap().unwrap().peer_addr().unwrap(), second);
    }
}
