//! A client for the Confluent Schema Registry API.
//!
//! Invariant: a subject, version or schema is absent only if the registry says so by its own error
//! code. Any other 404 may come from a wrong path or a proxy, and is an error.

use std::fmt;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Body, Certificate, Client, RequestBuilder, Response, StatusCode, Url};
use rowtide_core::wait::{Dependency, waiting_for};
use rowtide_core::{Error, ErrorKind, Result, root_cause};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::options::{REQUEST_TIMEOUT, RegistryLogin, RegistryOptions};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const DETAIL_CHARS_MAX: usize = 500;
/// Confluent's registry stores no schema over 1 MB by default.
const ANSWER_MIB_MAX: usize = 4;
/// Parsing is recursive. The schemas that rowtide and Debezium write have about ten levels.
const SCHEMA_LEVELS_MAX: usize = 64;
/// The registry's error codes for a missing subject, version and schema.
const ABSENCE_CODES: &[u32] = &[40401, 40402, 40403];
/// The codes for a subject without a compatibility level. Older registries answer with the first.
const NO_LEVEL_CODES: &[u32] = &[40401, 40408];
/// `check` asks for this subject, which need not exist.
const PROBE_SUBJECT: &str = "rowtide-check";

pub struct Registry {
    client: Client,
    base: Url,
    login: Option<RegistryLogin>,
}

#[derive(Deserialize)]
struct Id {
    id: u32,
}

#[derive(Deserialize)]
struct Schema {
    schema: String,
}

/// One of a subject's schemas.
#[derive(Deserialize)]
pub struct Version {
    #[serde(rename = "version")]
    pub number: u32,
    pub id: u32,
    pub schema: String,
}

#[derive(Deserialize)]
struct SubjectConfig {
    #[serde(rename = "compatibilityLevel")]
    level: Option<String>,
}

#[derive(Deserialize)]
struct Compatibility {
    is_compatible: bool,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

impl Registry {
    pub fn new(options: &RegistryOptions) -> Result<Self> {
        let base = Url::parse(options.url.expose_secret())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| {
            Error::config("kafka.schema_registry must be a URL, such as http://registry:8081")
        })?;
        if options.login.is_some() && (!base.username().is_empty() || base.password().is_some()) {
            return Err(Error::config(
                "give a login in kafka.schema_registry or in [kafka.registry], not both",
            ));
        }
        if options.ca.is_some() && base.scheme() == "http" {
            return Err(Error::config(
                "kafka.registry.ca_file needs an https URL in kafka.schema_registry",
            ));
        }
        let ca = options.ca.as_deref().unwrap_or_default();
        let roots = Certificate::from_pem_bundle(ca.as_bytes())
            .map_err(|_| Error::config("kafka.registry.ca_file cannot be read as PEM"))?;
        let client = Client::builder()
            .tls_certs_merge(roots)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        let client = client
            .build()
            .map_err(|e| Error::permanent(e.to_string()))?;
        Ok(Self {
            client,
            base,
            login: options.login.clone(),
        })
    }

    /// Fails unless the URL leads to a registry that knows the login.
    pub async fn check(&self) -> Result<()> {
        let url = self.url(&["subjects", PROBE_SUBJECT, "versions", "latest"]);
        let response = self.send(self.client.get(url)).await?;
        match response.status() {
            // The login may be limited to its own subjects.
            StatusCode::FORBIDDEN => Ok(()),
            _ => self.read::<Schema>(response, ABSENCE_CODES).await.map(drop),
        }
    }

    /// The id of this schema, if the subject has it.
    pub async fn lookup(&self, subject: &str, schema: &str) -> Result<Option<u32>> {
        let found: Option<Id> = self.call(self.post(&["subjects", subject], schema)).await?;
        Ok(found.map(|found| found.id))
    }

    pub async fn latest(&self, subject: &str) -> Result<Option<String>> {
        self.get_schema(&["subjects", subject, "versions", "latest"])
            .await
    }

    /// `number` is a version's number, or `latest`.
    pub async fn version(&self, subject: &str, number: &str) -> Result<Option<Version>> {
        let path = ["subjects", subject, "versions", number];
        let found: Option<Version> = self.get(&path).await?;
        if let Some(version) = &found {
            self.check_depth(&version.schema, &path)?;
        }
        Ok(found)
    }

    /// The numbers of a subject's versions, oldest first. Deleted versions leave holes.
    pub async fn version_numbers(&self, subject: &str) -> Result<Vec<u32>> {
        let found = self.get(&["subjects", subject, "versions"]).await?;
        let mut numbers: Vec<u32> = found.unwrap_or_default();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Whether the subject has a compatibility level of its own, and that level is NONE.
    pub async fn has_level_none(&self, subject: &str) -> Result<bool> {
        let request = self.client.get(self.url(&["config", subject]));
        let config: Option<SubjectConfig> = self.call_with(request, NO_LEVEL_CODES).await?;
        Ok(config.and_then(|config| config.level).as_deref() == Some("NONE"))
    }

    pub async fn is_compatible(&self, subject: &str, schema: &str) -> Result<bool> {
        let path = ["compatibility", "subjects", subject, "versions", "latest"];
        let answer: Option<Compatibility> = self.call(self.post(&path, schema)).await?;
        Ok(answer.is_none_or(|answer| answer.is_compatible))
    }

    pub async fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let request = self.post(&["subjects", subject, "versions"], schema);
        let registered: Option<Id> = self.call(request).await?;
        registered.map(|registered| registered.id).ok_or_else(|| {
            Error::permanent(format!(
                "{self} answered that there is no such subject. Allow the login \
                 in [kafka.registry] to write the table's subjects"
            ))
        })
    }

    pub async fn schema(&self, id: u32) -> Result<String> {
        self.find_schema(id).await?
    }

    /// The inner error says that the registry has answered, and has no such schema.
    pub async fn find_schema(&self, id: u32) -> Result<Result<String>> {
        let schema = self
            .get_schema(&["schemas", "ids", &id.to_string()])
            .await?;
        let missing = || Error::permanent(format!("the registry has no schema with id {id}"));
        Ok(schema.ok_or_else(missing))
    }

    async fn get_schema(&self, path: &[&str]) -> Result<Option<String>> {
        let found: Option<Schema> = self.get(path).await?;
        let checked = |Schema { schema }| self.check_depth(&schema, path).map(|()| schema);
        found.map(checked).transpose()
    }

    fn check_depth(&self, schema: &str, path: &[&str]) -> Result<()> {
        if is_too_deep(schema) {
            return Err(Error::permanent(format!(
                "{self} has a schema at /{} that is nested past the limit of \
                 {SCHEMA_LEVELS_MAX} levels. Check that nothing else writes to the table's topic \
                 and subjects",
                path.join("/")
            )));
        }
        Ok(())
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Option<T>> {
        self.call(self.client.get(self.url(path))).await
    }

    fn post(&self, path: &[&str], schema: &str) -> RequestBuilder {
        let request = self
            .client
            .post(self.url(path))
            .header(CONTENT_TYPE, MEDIA_TYPE);
        request.json(&serde_json::json!({ "schema": schema }))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let request = match &self.login {
            Some(RegistryLogin::Basic { user, password }) => {
                request.basic_auth(user, Some(password.current().expose_secret()))
            }
            Some(RegistryLogin::Bearer(token)) => {
                request.bearer_auth(token.current().expose_secret())
            }
            None => request,
        };
        let request = request.header(ACCEPT, MEDIA_TYPE);
        let response = request.send().await.map_err(|e| self.unreachable(e))?;
        match response.status() {
            // The body is left out, since a gateway may quote the credentials in it.
            status @ StatusCode::UNAUTHORIZED => Err(Error::permanent(format!(
                "{self} answered {status}. Check the login in [kafka.registry]"
            ))),
            _ => Ok(response),
        }
    }

    async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<Option<T>> {
        self.call_with(request, ABSENCE_CODES).await
    }

    async fn call_with<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
        absence_codes: &[u32],
    ) -> Result<Option<T>> {
        let call = async { self.read(self.send(request).await?, absence_codes).await };
        waiting_for(Dependency::Registry, call).await
    }

    /// Returns `None` if the registry does not have what was asked for.
    async fn read<T: DeserializeOwned>(
        &self,
        response: Response,
        absence_codes: &[u32],
    ) -> Result<Option<T>> {
        let status = response.status();
        let body = Limited::new(Body::from(response), ANSWER_MIB_MAX << 20).collect();
        let body = body.await.map_err(|error| match error.downcast() {
            Ok(error) => self.unreachable(*error),
            Err(_) => Error::permanent(format!(
                "the answer of {self} is over the limit of {ANSWER_MIB_MAX} \
                 MiB. Check kafka.schema_registry"
            )),
        })?;
        let body = body.to_bytes();
        let is_absence = |refusal: Refusal| absence_codes.contains(&refusal.error_code);
        let check_path = ". Check the path in kafka.schema_registry";
        let (kind, fix) = match status {
            // As with a refused login, the body may quote the credentials.
            StatusCode::FORBIDDEN => {
                return Err(Error::permanent(format!(
                    "{self} answered {status}. Allow the login in \
                     [kafka.registry] to read and write the table's subjects"
                )));
            }
            StatusCode::NOT_FOUND if serde_json::from_slice(&body).is_ok_and(is_absence) => {
                return Ok(None);
            }
            // At first contact this is a wrong path. Later it is a proxy whose registry restarts.
            StatusCode::NOT_FOUND => (ErrorKind::Unreachable, check_path),
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
                (ErrorKind::Transient, "")
            }
            _ if status.is_server_error() => (ErrorKind::Transient, ""),
            _ if status.is_success() => match serde_json::from_slice(&body) {
                Ok(answer) => return Ok(Some(answer)),
                Err(_) => (ErrorKind::Permanent, check_path),
            },
            _ => (ErrorKind::Permanent, ""),
        };
        let body = String::from_utf8_lossy(&body);
        let detail: String = body.trim().chars().take(DETAIL_CHARS_MAX).collect();
        let message = format!("{self} answered {status}: {detail}{fix}");
        Err(Error::new(kind, message))
    }

    fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let cause = root_cause(&error);
        let fix = match format!("{error:?}").contains("certificate verify failed") {
            true => {
                "Put the CA that signed its certificate in kafka.registry.ca_file, and check that \
                 the certificate bears the name in kafka.schema_registry"
            }
            false => "Check kafka.schema_registry",
        };
        let message = format!("cannot reach {self}: {cause}. {fix}");
        Error::new(ErrorKind::Unreachable, message)
    }
}

/// Names the registry in a message. The origin leaves out the URL's credentials.
impl fmt::Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.base.origin().ascii_serialization();
        write!(f, "the Schema Registry at {address}")
    }
}

fn is_too_deep(schema: &str) -> bool {
    match serde_json::from_str(schema) {
        Ok(schema) => levels(&schema) > SCHEMA_LEVELS_MAX,
        // serde_json gives up at 128 levels, and only the text of its error shows that cause.
        Err(error) => error.to_string().starts_with("recursion limit"),
    }
}

fn levels(json: &Json) -> usize {
    match json {
        Json::Array(items) => 1 + items.iter().map(levels).max().unwrap_or(0),
        Json::Object(members) => 1 + members.values().map(levels).max().unwrap_or(0),
        _ => 0,
    }
}
