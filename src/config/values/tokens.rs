//! Fetches and caches access tokens from an OAuth 2 server or an Azure managed identity.
//!
//! Invariant: a secret goes only to the configured URL, and no error quotes a secret or a token.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use http_body_util::{BodyExt, Limited};
use reqwest::redirect::Policy;
use reqwest::{Body, Certificate, Client, RequestBuilder, StatusCode, Url};
use rowtide_core::{Error, ErrorKind, Result, Secret, Token, TokenSource, root_cause};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::sync::Mutex;
use tracing::warn;

use super::address::is_loopback;
use crate::terminal::one_line;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after a failed renewal, while the cached token is still valid.
const RENEW_RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// OAuth allows a response to leave the lifetime out.
const LIFETIME_DEFAULT: Duration = Duration::from_secs(300);
const LIFETIME_MAX: Duration = Duration::from_secs(86_400);
const RESPONSE_MIB_MAX: usize = 1;
const DETAIL_CHARS_MAX: usize = 500;

#[derive(Debug)]
pub enum Grant {
    ClientCredentials {
        client_id: String,
        client_secret: Secret,
        scope: Option<String>,
        /// Sends the id and secret in the form, as Entra documents, instead of by basic auth.
        in_form: bool,
    },
    ManagedIdentity {
        resource: String,
        client_id: Option<String>,
        /// The secret with which App Service checks that a request comes from the application.
        header: Option<SecretString>,
    },
}

#[derive(Debug)]
pub struct TokenClient {
    /// The config section that error messages name.
    section: &'static str,
    url: Url,
    grant: Grant,
    client: Client,
    /// The lock is held during a request, so that connections that open together share one token.
    cached: Mutex<Option<CachedToken>>,
}

#[derive(Debug)]
struct CachedToken {
    token: Token,
    renew_at: SystemTime,
}

impl TokenClient {
    /// `ca` holds PEM certificates to trust in addition to the system's.
    pub fn new(section: &'static str, url: &str, grant: Grant, ca: Option<&str>) -> Result<Self> {
        let invalid = |what: &str| Error::config(format!("in [{section}], {what}"));
        let url = Url::parse(url).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| invalid("the token service must be an http or https URL"))?;
        let roots = Certificate::from_pem_bundle(ca.unwrap_or_default().as_bytes())
            .map_err(|_| invalid("the CA file cannot be read as PEM"))?;
        let mut client = Client::builder()
            .tls_certs_merge(roots)
            .redirect(Policy::none())
            .timeout(REQUEST_TIMEOUT);
        // A proxy would reach its own loopback address, and get its own managed identity's token.
        if matches!(grant, Grant::ManagedIdentity { .. }) || url.host_str().is_some_and(is_loopback)
        {
            client = client.no_proxy();
        } else if url.scheme() != "https" {
            return Err(invalid(
                "a client secret goes only to an https URL, or to loopback",
            ));
        }
        Ok(Self {
            section,
            url,
            grant,
            client: client.build().map_err(|e| invalid(&e.to_string()))?,
            cached: Mutex::default(),
        })
    }

    /// Builds a request. Also returns the secret in it, so that errors can hide that secret.
    fn request(&self) -> (RequestBuilder, Option<SecretString>) {
        let url = self.url.clone();
        match &self.grant {
            Grant::ClientCredentials {
                client_id,
                client_secret,
                scope,
                in_form,
            } => {
                let client_secret = client_secret.current();
                let (request, secret) = (self.client.post(url), client_secret.expose_secret());
                let mut form = vec![("grant_type", "client_credentials")];
                form.extend(scope.as_deref().map(|scope| ("scope", scope)));
                let request = if *in_form {
                    form.extend([("client_id", client_id.as_str()), ("client_secret", secret)]);
                    request.form(&form)
                } else {
                    request.basic_auth(client_id, Some(secret)).form(&form)
                };
                (request, Some(client_secret))
            }
            Grant::ManagedIdentity {
                resource,
                client_id,
                header,
            } => {
                let (version, name, value) = match header {
                    Some(header) => ("2019-08-01", "X-IDENTITY-HEADER", header.expose_secret()),
                    None => ("2018-02-01", "Metadata", "true"),
                };
                let mut query = vec![("api-version", version), ("resource", resource)];
                query.extend(client_id.as_deref().map(|id| ("client_id", id)));
                let request = self.client.get(url).query(&query).header(name, value);
                (request, header.clone())
            }
        }
    }

    async fn fetch(&self) -> Result<CachedToken> {
        let unreachable = |error: reqwest::Error| {
            let cause = root_cause(&error.without_url());
            self.error(ErrorKind::Unreachable, &cause)
        };
        let requested_at = SystemTime::now();
        let (request, secret) = self.request();
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let body = Limited::new(Body::from(response), RESPONSE_MIB_MAX << 20).collect();
        let body = body.await.map_err(|error| match error.downcast() {
            Ok(error) => unreachable(*error),
            Err(_) => {
                let cause = format!("its answer is over the limit of {RESPONSE_MIB_MAX} MiB");
                self.error(ErrorKind::Permanent, &cause)
            }
        })?;
        let json: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
        match json["access_token"].as_str() {
            Some(secret) if status.is_success() && !secret.is_empty() => {
                let lifetime = lifetime(&json, requested_at);
                let (secret, expires) = (secret.into(), requested_at + lifetime);
                Ok(CachedToken {
                    token: Token { secret, expires },
                    renew_at: requested_at + lifetime / 2,
                })
            }
            _ => Err(self.response_error(status, &json, secret)),
        }
    }

    fn response_error(
        &self,
        status: StatusCode,
        json: &Value,
        secret: Option<SecretString>,
    ) -> Error {
        // Azure's instance metadata service answers 404 or 410 while it is being updated.
        let is_updating = matches!(self.grant, Grant::ManagedIdentity { .. })
            && matches!(status.as_u16(), 404 | 410);
        let is_busy = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
        let kind = match is_busy || is_updating {
            true => ErrorKind::Transient,
            false => ErrorKind::Permanent,
        };
        let keys = ["error_description", "message", "error"];
        let detail = keys.iter().find_map(|key| json[key].as_str());
        let mut detail = detail.unwrap_or("no token").to_owned();
        if let Some(secret) = secret {
            detail = detail.replace(secret.expose_secret(), "(hidden)");
        }
        let detail: String = detail.chars().take(DETAIL_CHARS_MAX).collect();
        let detail = one_line(detail.trim_end_matches('.'));
        self.error(kind, &format!("it answered {status}: {detail}"))
    }

    fn error(&self, kind: ErrorKind, cause: &str) -> Error {
        let (address, section) = (self.url.origin().ascii_serialization(), self.section);
        let message = format!("cannot get a token from {address}: {cause}. Check [{section}]");
        Error::new(kind, message)
    }
}

/// Takes the shorter of `expires_in` and `expires_on`, because a service may return a token that it
/// cached earlier. Azure writes each of them sometimes as a number and sometimes as a string.
fn lifetime(json: &Value, now: SystemTime) -> Duration {
    let seconds = |key: &str| {
        let number = json[key].as_u64();
        let number = number.or_else(|| json[key].as_str()?.parse().ok());
        number.map(Duration::from_secs)
    };
    let since_epoch = now.duration_since(UNIX_EPOCH).unwrap_or_default();
    let until_end = seconds("expires_on").and_then(|end| end.checked_sub(since_epoch));
    let given = [seconds("expires_in"), until_end].into_iter().flatten();
    let shortest = given.filter(|lifetime| !lifetime.is_zero()).min();
    shortest.unwrap_or(LIFETIME_DEFAULT).min(LIFETIME_MAX)
}

#[async_trait]
impl TokenSource for TokenClient {
    async fn token(&self) -> Result<Token> {
        let mut cached = self.cached.lock().await;
        if let Some(fresh) = cached.as_ref().filter(|c| SystemTime::now() < c.renew_at) {
            return Ok(fresh.token.clone());
        }
        let (fetched, now) = (self.fetch().await, SystemTime::now());
        match (fetched, cached.as_mut()) {
            (Ok(new), _) => Ok(cached.insert(new).token.clone()),
            (Err(error), Some(old)) if now < old.token.expires => {
                warn!("{error}. The last token serves until it expires");
                old.renew_at = old.token.expires.min(now + RENEW_RETRY_INTERVAL);
                Ok(old.token.clone())
            }
            (Err(error), _) => Err(error),
        }
    }

    async fn discard(&self) {
        *self.cached.lock().await = None;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lifetime_is_the_shortest_that_makes_sense() {
        let now = UNIX_EPOCH + Duration::from_secs(1000);
        for (json, seconds) in [
            (json!({ "expires_in": 60 }), 60),
            (json!({ "expires_in": "60", "expires_on": "1020" }), 20),
            (json!({ "expires_in": 60, "expires_on": 999 }), 60),
            (json!({ "expires_in": u64::MAX }), 86_400),
            (json!({ "expires_in": 0 }), 300),
            (json!({}), 300),
        ] {
            assert_eq!(lifetime(&json, now).as_secs(), seconds, "{json}");
        }
    }
}
