//! `[kafka.registry]`

use std::path::PathBuf;

use rowtide_core::Result;
use rowtide_kafka::{RegistryLogin, RegistryOptions};
use secrecy::SecretString;
use serde::Deserialize;

use crate::config::values::credentials::{certificates, required_secret};
use crate::config::values::fields::{not_both, required, secret};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RegistryConfig {
    user: String,
    #[serde(deserialize_with = "secret")]
    password: Option<SecretString>,
    password_file: Option<PathBuf>,
    #[serde(deserialize_with = "secret")]
    token: Option<SecretString>,
    token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
}

impl RegistryConfig {
    pub(super) fn options(&self, url: SecretString) -> Result<RegistryOptions> {
        Ok(RegistryOptions {
            url,
            login: self.login()?,
            ca: certificates("kafka.registry.ca_file", &self.ca_file)?,
        })
    }

    pub(super) fn has_login(&self) -> bool {
        !self.user.is_empty() || self.token.is_some() || self.token_file.is_some()
    }

    fn login(&self) -> Result<Option<RegistryLogin>> {
        let is_basic =
            !self.user.is_empty() || self.password.is_some() || self.password_file.is_some();
        let is_bearer = self.token.is_some() || self.token_file.is_some();
        not_both(
            ("kafka.registry.user or password", is_basic),
            ("kafka.registry.token", is_bearer),
        )?;
        Ok(if is_basic {
            required("kafka.registry.user", &self.user)?;
            let key = "kafka.registry.password";
            Some(RegistryLogin::Basic {
                user: self.user.clone(),
                password: required_secret(key, &self.password, &self.password_file)?,
            })
        } else if is_bearer {
            let token = required_secret("kafka.registry.token", &self.token, &self.token_file)?;
            Some(RegistryLogin::Bearer(token))
        } else {
            None
        })
    }
}
