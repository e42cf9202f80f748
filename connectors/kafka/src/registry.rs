//! A client for the Confluent Schema Registry API.

use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use rowtide_core::{Error, ErrorKind, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cluster::REQUEST_TIMEOUT;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const DETAIL_CHARS_MAX: usize = 500;

pub struct Registry {
    client: Client,
    base: Url,
}

#[derive(Deserialize)]
struct Id {
    id: u32,
}

#[derive(Deserialize)]
struct Schema {
    schema: String,
}

#[derive(Deserialize)]
struct Compatibility {
    is_compatible: bool,
}

impl Registry {
    pub fn new(url: &str) -> Result<Self> {
        let base = Url::parse(url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| {
            Error::config("kafka.schema_registry must be a URL, such as http://registry:8081")
        })?;
        let client = Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        let client = client
            .build()
            .map_err(|e| Error::permanent(e.to_string()))?;
        Ok(Self { client, base })
    }

    /// Any answer will do: a login may be allowed nothing but its own subjects.
    pub async fn check(&self) -> Result<()> {
        let response = self.client.get(self.url(&["config"])).send().await;
        response.map(drop).map_err(|e| self.unreachable(e))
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
                "{} has no Schema Registry API. Check the path in kafka.schema_registry",
                self.address()
            ))
        })
    }

    pub async fn schema(&self, id: u32) -> Result<String> {
        let schema = self
            .get_schema(&["schemas", "ids", &id.to_string()])
            .await?;
        schema.ok_or_else(|| Error::permanent(format!("the registry has no schema with id {id}")))
    }

    async fn get_schema(&self, path: &[&str]) -> Result<Option<String>> {
        let found: Option<Schema> = self.call(self.client.get(self.url(path))).await?;
        Ok(found.map(|found| found.schema))
    }

    fn post(&self, path: &[&str], schema: &str) -> RequestBuilder {
        let request = self
            .client
            .post(self.url(path))
            .header(CONTENT_TYPE, MEDIA_TYPE);
        request.json(&serde_json::json!({ "schema": schema }))
    }

    /// `None` for what the registry does not have.
    async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<Option<T>> {
        let response = request.header(ACCEPT, MEDIA_TYPE).send().await;
        let response = response.map_err(|e| self.unreachable(e))?;
        let status = response.status();
        let body = response.text().await.map_err(|e| self.unreachable(e))?;
        let kind = match status {
            // A proxy in front of a registry that is restarting says 404 too, in other words.
            StatusCode::NOT_FOUND if body.contains("\"error_code\"") => return Ok(None),
            StatusCode::NOT_FOUND | StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
                ErrorKind::Transient
            }
            _ if status.is_server_error() => ErrorKind::Transient,
            _ => match serde_json::from_str(&body) {
                Ok(answer) if status.is_success() => return Ok(Some(answer)),
                _ => ErrorKind::Permanent,
            },
        };
        let detail: String = body.chars().take(DETAIL_CHARS_MAX).collect();
        let message = format!(
            "the Schema Registry at {} answered {status}: {detail}",
            self.address()
        );
        Err(Error::new(kind, message))
    }

    fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url
    }

    /// The URL without its credentials.
    fn address(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let first: &dyn std::error::Error = &error;
        let cause = std::iter::successors(Some(first), |e| e.source())
            .last()
            .unwrap_or(first);
        let message = format!(
            "cannot reach the Schema Registry at {}: {cause}. Check kafka.schema_registry",
            self.address()
        );
        Error::new(ErrorKind::Unreachable, message)
    }
}
