//! Access tokens from an OAuth 2 server or an Azure managed identity.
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

use crate::config::is_loopback;
use crate::terminal::one_line;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Between tries to renew a token that still works.
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// For an answer that gives none, as OAuth allows.
const LIFETIME_ASSUMED: Duration = Duration::from_secs(300);
const LIFETIME_MAX: Duration = Duration::from_secs(86_400);
const ANSWER_MIB_MAX: usize = 1;
const DETAIL_CHARS_MAX: usize = 500;

#[derive(Debug)]
pub enum Grant {
    ClientCredentials {
        client_id: String,
        client_secret: Secret,
        scope: Option<String>,
        /// As Entra documents it. Otherwise the client logs in by basic authentication.
        in_form: bool,
    },
    ManagedIdentity {
        resource: String,
        client_id: Option<String>,
        /// App Service's proof that the request comes from the application.
        header: Option<SecretString>,
    },
}

#[derive(Debug)]
pub struct Issuer {
    /// The part of the config that errors point to.
    section: &'static str,
    url: Url,
    grant: Grant,
    client: Client,
    /// Locked during a request, so that connections that open together share one token.
    held: Mutex<Option<Held>>,
}

#[derive(Debug)]
struct Held {
    token: Token,
    renew_at: SystemTime,
}

impl Issuer {
    /// `ca` is PEM, trusted beside the system's.
    pub fn new(section: &'static str, url: &str, grant: Grant, ca: Option<&str>) -> Result<Self> {
        let wrong = |what: &str| Error::config(format!("in [{section}], {what}"));
        let url = Url::parse(url).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| wrong("the token service must be an http or https URL"))?;
        let roots = Certificate::from_pem_bundle(ca.unwrap_or_default().as_bytes())
            .map_err(|_| wrong("the CA file cannot be read as PEM"))?;
        let mut client = Client::builder()
            .tls_certs_merge(roots)
            .redirect(Policy::none())
            .timeout(REQUEST_TIMEOUT);
        // Through a proxy, the identity and the loopback address would be the proxy's.
        if matches!(grant, Grant::ManagedIdentity { .. }) || url.host_str().is_some_and(is_loopback)
        {
            client = client.no_proxy();
        } else if url.scheme() != "https" {
            return Err(wrong(
                "a client secret goes only to an https URL, or to loopback",
            ));
        }
        Ok(Self {
            section,
            url,
            grant,
            client: client.build().map_err(|e| wrong(&e.to_string()))?,
            held: Mutex::default(),
        })
    }

    /// A request, and the secret that it carries.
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

    async fn fetch(&self) -> Result<Held> {
        let unreachable = |error: reqwest::Error| {
            let cause = root_cause(&error.without_url());
            self.failure(ErrorKind::Unreachable, &cause)
        };
        let asked = SystemTime::now();
        let (request, secret) = self.request();
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let body = Limited::new(Body::from(response), ANSWER_MIB_MAX << 20).collect();
        let body = body.await.map_err(|error| match error.downcast() {
            Ok(error) => unreachable(*error),
            Err(_) => {
                let cause = format!("its answer is over the limit of {ANSWER_MIB_MAX} MiB");
                self.failure(ErrorKind::Permanent, &cause)
            }
        })?;
        let answer: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
        match answer["access_token"].as_str() {
            Some(secret) if status.is_success() && !secret.is_empty() => {
                let lifetime = lifetime(&answer, asked);
                let (secret, expires) = (secret.into(), asked + lifetime);
                Ok(Held {
                    token: Token { secret, expires },
                    renew_at: asked + lifetime / 2,
                })
            }
            _ => Err(self.refusal(status, &answer, secret)),
        }
    }

    fn refusal(&self, status: StatusCode, answer: &Value, secret: Option<SecretString>) -> Error {
        // The metadata service says either while it is being updated.
        let is_updating = matches!(self.grant, Grant::ManagedIdentity { .. })
            && matches!(status.as_u16(), 404 | 410);
        let is_busy = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
        let kind = match is_busy || is_updating {
            true => ErrorKind::Transient,
            false => ErrorKind::Permanent,
        };
        let keys = ["error_description", "message", "error"];
        let detail = keys.iter().find_map(|key| answer[key].as_str());
        let mut detail = detail.unwrap_or("no token").to_owned();
        if let Some(secret) = secret {
            detail = detail.replace(secret.expose_secret(), "(hidden)");
        }
        let detail: String = detail.chars().take(DETAIL_CHARS_MAX).collect();
        let detail = one_line(detail.trim_end_matches('.'));
        self.failure(kind, &format!("it answered {status}: {detail}"))
    }

    fn failure(&self, kind: ErrorKind, cause: &str) -> Error {
        let (address, section) = (self.url.origin().ascii_serialization(), self.section);
        let message = format!("cannot get a token from {address}: {cause}. Check [{section}]");
        Error::new(kind, message)
    }
}

/// The shorter of `expires_in` and `expires_on`: a service may answer with a token that it got
/// earlier. Azure writes either as a number or as text.
fn lifetime(answer: &Value, now: SystemTime) -> Duration {
    let seconds = |key: &str| {
        let number = answer[key].as_u64();
        let number = number.or_else(|| answer[key].as_str()?.parse().ok());
        number.map(Duration::from_secs)
    };
    let since_epoch = now.duration_since(UNIX_EPOCH).unwrap_or_default();
    let until_end = seconds("expires_on").and_then(|end| end.checked_sub(since_epoch));
    let given = [seconds("expires_in"), until_end].into_iter().flatten();
    let shortest = given.filter(|lifetime| !lifetime.is_zero()).min();
    shortest.unwrap_or(LIFETIME_ASSUMED).min(LIFETIME_MAX)
}

#[async_trait]
impl TokenSource for Issuer {
    async fn token(&self) -> Result<Token> {
        let mut held = self.held.lock().await;
        if let Some(fresh) = held.as_ref().filter(|h| SystemTime::now() < h.renew_at) {
            return Ok(fresh.token.clone());
        }
        let (fetched, now) = (self.fetch().await, SystemTime::now());
        match (fetched, held.as_mut()) {
            (Ok(new), _) => Ok(held.insert(new).token.clone()),
            (Err(error), Some(old)) if now < old.token.expires => {
                warn!("{error}. The last token serves until it expires");
                old.renew_at = old.token.expires.min(now + RETRY_AFTER);
                Ok(old.token.clone())
            }
            (Err(error), _) => Err(error),
        }
    }

    async fn discard(&self) {
        *self.held.lock().await = None;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lifetime_is_the_shortest_that_makes_sense() {
        let now = UNIX_EPOCH + Duration::from_secs(1000);
        for (answer, seconds) in [
            (json!({ "expires_in": 60 }), 60),
            (json!({ "expires_in": "60", "expires_on": "1020" }), 20),
            (json!({ "expires_in": 60, "expires_on": 999 }), 60),
            (json!({ "expires_in": u64::MAX }), 86_400),
            (json!({ "expires_in": 0 }), 300),
            (json!({}), 300),
        ] {
            assert_eq!(lifetime(&answer, now).as_secs(), seconds, "{answer}");
        }
    }
}
