//! Decides which server certificates are accepted from PostgreSQL.

use native_tls::Certificate;
use postgres_native_tls::{TlsConnector, TlsStream};
use rowtide_core::{Error, Result};
use rowtide_sqlserver::Trust;
use tokio_postgres::Socket;
use tokio_postgres::tls::MakeTlsConnect;

#[derive(Clone)]
pub struct Tls {
    connector: native_tls::TlsConnector,
    /// The name that the certificate must have, if it is not the host's.
    name: Option<String>,
}

impl Tls {
    pub fn new(trust: &Trust) -> Result<Self> {
        let (mut builder, mut expected) = (native_tls::TlsConnector::builder(), None);
        match trust {
            Trust::Any => {
                builder.danger_accept_invalid_certs(true);
            }
            Trust::Verified { ca, name } => {
                let pem = ca.as_deref().unwrap_or_default().as_bytes();
                let roots = Certificate::stack_from_pem(pem)
                    .map_err(|e| Error::config(format!("cannot read warehouse.ca_file: {e}")))?;
                for root in roots {
                    builder.add_root_certificate(root);
                }
                expected.clone_from(name);
            }
        }
        let connector = builder.build();
        Ok(Self {
            connector: connector
                .map_err(|e| Error::permanent(format!("cannot set up TLS: {e}")))?,
            name: expected,
        })
    }
}

impl MakeTlsConnect<Socket> for Tls {
    type Stream = TlsStream<Socket>;
    type TlsConnect = TlsConnector;
    type Error = native_tls::Error;

    fn make_tls_connect(&mut self, host: &str) -> Result<TlsConnector, Self::Error> {
        let name = self.name.as_deref().unwrap_or(host);
        Ok(TlsConnector::new(self.connector.clone(), name))
    }
}
