//! Creates librdkafka's clients.
//!
//! Invariant: the user's properties are applied to every client last, and every client has the
//! current password or token for as long as it lives.

use std::ops::Deref;
use std::sync::Arc;

use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};
use rowtide_core::{Error, Result};

use super::credentials::{CredentialRefresher, Registration};
use super::errors::classify;
use super::native::Native;
use crate::options::{KafkaOptions, Properties};

pub type Consumer = BaseConsumer<DebugLogger>;

pub struct ClientFactory {
    properties: Properties,
    refresher: Option<Arc<CredentialRefresher>>,
}

/// A client whose password or token is kept current. The registration must be dropped before the
/// client, so the order of the fields matters.
pub struct ManagedClient<C> {
    _registration: Option<Registration>,
    client: C,
}

impl<C> Deref for ManagedClient<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.client
    }
}

impl ClientFactory {
    pub fn new(options: &KafkaOptions) -> Self {
        Self {
            properties: options.properties.clone(),
            refresher: options
                .security
                .sasl
                .clone()
                .map(CredentialRefresher::start),
        }
    }

    pub fn create<X, C>(&self, config: &mut ClientConfig, context: X) -> Result<ManagedClient<C>>
    where
        X: ClientContext,
        C: FromClientConfigAndContext<X> + Native,
    {
        self.properties.apply(config);
        let client: C = config
            .create_with_context(context)
            .map_err(|e| classify("cannot make a Kafka client from [kafka]", &e))?;
        // SAFETY: `ManagedClient` drops the registration first, and never gives up the client.
        #[allow(unsafe_code)]
        let register =
            |refresher: &Arc<CredentialRefresher>| unsafe { refresher.register(client.handle()) };
        Ok(ManagedClient {
            _registration: self.refresher.as_ref().map(register),
            client,
        })
    }

    /// Waits for the first token, without which a request would only time out.
    pub async fn ready(&self) -> Result<()> {
        match &self.refresher {
            Some(refresher) if !refresher.has_had_secret() => refresher.renew().await,
            _ => Ok(()),
        }
    }

    pub fn note_refused_login(&self) {
        if let Some(refresher) = &self.refresher {
            refresher.note_refusal();
        }
    }

    pub fn credential_error(&self) -> Option<Error> {
        self.refresher.as_ref()?.last_error()
    }
}

/// Closing a client takes a tenth of a second, and no caller needs to wait for that.
pub fn drop_in_background(client: impl Send + 'static) {
    std::thread::spawn(move || drop(client));
}

/// Logs librdkafka's messages at debug level. It reports every reconnect as an error, and an error
/// that matters also fails a call.
pub struct DebugLogger;

impl ClientContext for DebugLogger {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", "{facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", "{error}: {reason}");
    }
}

impl ConsumerContext for DebugLogger {}
