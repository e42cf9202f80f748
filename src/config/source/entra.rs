//! `[source.entra]`

use std::env;
use std::path::PathBuf;

use rowtide_core::{Error, Result};
use secrecy::SecretString;
use serde::Deserialize;

use crate::config::values::credentials::required_secret;
use crate::config::values::fields::{required, secret};
use crate::config::values::tokens::{Grant, TokenClient};

const SECTION: &str = "source.entra";
const AUTHORITY: &str = "https://login.microsoftonline.com";
const INSTANCE_METADATA: &str = "http://169.254.169.254/metadata/identity/oauth2/token";
const AZURE_SQL: &str = "https://database.windows.net/";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EntraConfig {
    tenant_id: String,
    client_id: String,
    #[serde(deserialize_with = "secret")]
    client_secret: Option<SecretString>,
    client_secret_file: Option<PathBuf>,
    /// An empty `authority` or `identity_url` is an error. It never falls back to the default.
    authority: Option<String>,
    identity_url: Option<String>,
    resource: Option<String>,
}

impl EntraConfig {
    pub(super) fn is_given(&self) -> bool {
        !self.tenant_id.is_empty() || !self.client_id.is_empty()
    }

    pub(super) fn service_principal(&self) -> Result<TokenClient> {
        required("source.entra.tenant_id", &self.tenant_id)?;
        required("source.entra.client_id", &self.client_id)?;
        let tenant = self.tenant_id.trim();
        let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-');
        if !tenant.chars().all(is_legal) {
            return Err(Error::config(
                "source.entra.tenant_id must be a GUID or a domain name",
            ));
        }
        let resource = self.resource().trim_end_matches('/');
        let grant = Grant::ClientCredentials {
            client_id: self.client_id.trim().to_owned(),
            client_secret: required_secret(
                "source.entra.client_secret",
                &self.client_secret,
                &self.client_secret_file,
            )?,
            scope: Some(format!("{resource}/.default")),
            in_form: true,
        };
        let authority = self.authority.as_deref().unwrap_or(AUTHORITY);
        let authority = authority.trim_end_matches('/');
        let url = format!("{authority}/{tenant}/oauth2/v2.0/token");
        TokenClient::new(SECTION, &url, grant, None)
    }

    pub(super) fn managed_identity(&self) -> Result<TokenClient> {
        if self.client_secret.is_some() || self.client_secret_file.is_some() {
            return Err(Error::config(
                "a managed identity has no source.entra.client_secret. Remove it, or set \
                 source.auth = \"service-principal\"",
            ));
        }
        // App Service and Container Apps set both variables.
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let endpoint = self.identity_url.clone();
        let endpoint = endpoint.or_else(|| variable("IDENTITY_ENDPOINT"));
        let grant = Grant::ManagedIdentity {
            resource: self.resource().to_owned(),
            client_id: Some(self.client_id.trim().to_owned()).filter(|id| !id.is_empty()),
            header: variable("IDENTITY_HEADER").map(SecretString::from),
        };
        let url = endpoint.as_deref().unwrap_or(INSTANCE_METADATA);
        TokenClient::new(SECTION, url, grant, None)
    }

    fn resource(&self) -> &str {
        self.resource.as_deref().unwrap_or(AZURE_SQL)
    }
}
