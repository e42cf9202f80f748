//! The TLS and SASL settings for connections to the brokers.

use std::env;
use std::sync::Arc;

use rdkafka::ClientConfig;
use rowtide_core::{Secret, TokenSource};
use secrecy::{ExposeSecret, SecretString};

const CA_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];

#[derive(Clone, Default)]
pub struct Security {
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
}

/// Certificates and keys are in PEM.
#[derive(Clone)]
pub struct Tls {
    /// These CAs are trusted instead of the system's.
    pub ca: Option<String>,
    pub identity: Option<Identity>,
}

#[derive(Clone)]
pub struct Identity {
    pub certificate: String,
    pub key: SecretString,
    pub key_password: Option<SecretString>,
}

#[derive(Clone)]
pub enum Sasl {
    Password {
        /// Kafka's name for the mechanism, such as `SCRAM-SHA-512`.
        mechanism: String,
        user: String,
        password: Secret,
    },
    Bearer(Bearer),
}

#[derive(Clone)]
pub struct Bearer {
    pub tokens: Arc<dyn TokenSource>,
    pub principal: String,
    pub extensions: Vec<(String, String)>,
}

impl Security {
    pub(crate) fn is_on(&self) -> bool {
        self.tls.is_some() || self.sasl.is_some()
    }

    pub(crate) fn apply(&self, config: &mut ClientConfig) {
        let protocol = match (self.tls.is_some(), self.sasl.is_some()) {
            (false, false) => "plaintext",
            (true, false) => "ssl",
            (false, true) => "sasl_plaintext",
            (true, true) => "sasl_ssl",
        };
        config.set("security.protocol", protocol);
        if let Some(tls) = &self.tls {
            tls.apply(config);
        }
        match &self.sasl {
            Some(Sasl::Password {
                mechanism,
                user,
                password,
            }) => {
                config
                    .set("sasl.mechanism", mechanism)
                    .set("sasl.username", user)
                    .set("sasl.password", password.current().expose_secret());
            }
            Some(Sasl::Bearer(_)) => {
                config.set("sasl.mechanism", "OAUTHBEARER");
            }
            None => {}
        }
    }
}

impl Tls {
    fn apply(&self, config: &mut ClientConfig) {
        if let Some(ca) = &self.ca {
            config.set("ssl.ca.pem", ca);
        } else if CA_VARIABLES.iter().all(|name| env::var_os(name).is_none()) {
            // OpenSSL is linked in, and does not know where this system keeps its CAs.
            config.set("ssl.ca.location", "probe");
        }
        if let Some(identity) = &self.identity {
            config
                .set("ssl.certificate.pem", &identity.certificate)
                .set("ssl.key.pem", identity.key.expose_secret());
            if let Some(password) = &identity.key_password {
                config.set("ssl.key.password", password.expose_secret());
            }
        }
    }
}
