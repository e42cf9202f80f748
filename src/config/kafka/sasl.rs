//! `[kafka.sasl]`

use std::path::PathBuf;
use std::sync::Arc;

use rowtide_core::{Error, Result};
use rowtide_kafka::{Bearer, Sasl};
use secrecy::SecretString;
use serde::Deserialize;

use crate::config::values::credentials::{certificates, required_secret};
use crate::config::values::fields::{choice, missing, not_both, required, secret};
use crate::config::values::tokens::{Grant, TokenClient};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
enum Mechanism {
    #[default]
    None,
    Plain,
    #[strum(serialize = "scram-sha-256")]
    ScramSha256,
    #[strum(serialize = "scram-sha-512")]
    ScramSha512,
    OAuthBearer,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SaslConfig {
    #[serde(deserialize_with = "choice")]
    mechanism: Mechanism,
    user: String,
    #[serde(deserialize_with = "secret")]
    password: Option<SecretString>,
    password_file: Option<PathBuf>,
    token_url: String,
    token_ca_file: Option<PathBuf>,
    client_id: String,
    #[serde(deserialize_with = "secret")]
    client_secret: Option<SecretString>,
    client_secret_file: Option<PathBuf>,
    scope: Option<String>,
    /// This is text, because the keys of a TOML table would be changed to lower case.
    extensions: String,
}

impl SaslConfig {
    pub(super) fn is_on(&self) -> bool {
        self.mechanism != Mechanism::None
    }

    pub(super) fn sasl(&self) -> Result<Option<Sasl>> {
        let has_user =
            !self.user.is_empty() || self.password.is_some() || self.password_file.is_some();
        let has_client = !self.token_url.is_empty() || !self.client_id.is_empty();
        not_both(
            ("kafka.sasl.user or password", has_user),
            ("kafka.sasl.token_url or client_id", has_client),
        )?;
        match self.mechanism {
            Mechanism::None if has_user || has_client => Err(missing("kafka.sasl.mechanism")),
            Mechanism::None => Ok(None),
            Mechanism::OAuthBearer => Ok(Some(Sasl::Bearer(self.bearer()?))),
            mechanism => {
                required("kafka.sasl.user", &self.user)?;
                let key = "kafka.sasl.password";
                Ok(Some(Sasl::Password {
                    mechanism: mechanism.to_string().to_uppercase(),
                    user: self.user.clone(),
                    password: required_secret(key, &self.password, &self.password_file)?,
                }))
            }
        }
    }

    fn bearer(&self) -> Result<Bearer> {
        required("kafka.sasl.token_url", &self.token_url)?;
        required("kafka.sasl.client_id", &self.client_id)?;
        let grant = Grant::ClientCredentials {
            client_id: self.client_id.clone(),
            client_secret: required_secret(
                "kafka.sasl.client_secret",
                &self.client_secret,
                &self.client_secret_file,
            )?,
            scope: self.scope.clone(),
            in_form: false,
        };
        let ca = certificates("kafka.sasl.token_ca_file", &self.token_ca_file)?;
        let client = TokenClient::new("kafka.sasl", &self.token_url, grant, ca.as_deref())?;
        let pairs = self.extensions.split(',').filter(|p| !p.trim().is_empty());
        let pairs = pairs.map(|pair| {
            let (name, value) = pair.split_once('=')?;
            Some((name.trim().to_owned(), value.trim().to_owned()))
        });
        Ok(Bearer {
            tokens: Arc::new(client),
            principal: self.client_id.clone(),
            extensions: pairs.collect::<Option<_>>().ok_or_else(|| {
                Error::config("kafka.sasl.extensions must be name=value, separated by commas")
            })?,
        })
    }
}
