//! Makes librdkafka's clients.
//!
//! Invariant: every client gets the user's properties last, and the current password or token for
//! as long as it lives.

use std::ops::Deref;
use std::sync::Arc;

use rdkafka::admin::AdminClient;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::producer::{Producer, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafka;
use rdkafka::{ClientConfig, ClientContext};
use rowtide_core::{Error, Result};

use crate::KafkaOptions;
use crate::errors::classify;
use crate::logins::{Subscription, Supplier};
use crate::properties::Properties;

pub struct Clients {
    properties: Properties,
    supplier: Option<Arc<Supplier>>,
}

/// Fields drop in this order, which the subscription relies on.
pub struct Supplied<C> {
    _subscription: Option<Subscription>,
    client: C,
}

impl<C> Deref for Supplied<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.client
    }
}

impl Clients {
    pub fn new(options: &KafkaOptions) -> Self {
        Self {
            properties: options.properties.clone(),
            supplier: options.security.sasl.clone().map(Supplier::start),
        }
    }

    pub fn make<X, C>(&self, config: &mut ClientConfig, context: X) -> Result<Supplied<C>>
    where
        X: ClientContext,
        C: FromClientConfigAndContext<X> + Native,
    {
        self.properties.apply(config);
        let client: C = config
            .create_with_context(context)
            .map_err(|e| classify("cannot make a Kafka client from [kafka]", &e))?;
        // SAFETY: `Supplied` drops the subscription first, and never gives the client away.
        #[allow(unsafe_code)]
        let subscribe = |supplier: &Arc<Supplier>| unsafe { supplier.subscribe(client.handle()) };
        Ok(Supplied {
            _subscription: self.supplier.as_ref().map(subscribe),
            client,
        })
    }

    /// Waits for the first token, without which a request would only time out.
    pub async fn ready(&self) -> Result<()> {
        match &self.supplier {
            Some(supplier) if !supplier.has_had_secret() => supplier.renew().await,
            _ => Ok(()),
        }
    }

    pub fn note_refused_login(&self) {
        if let Some(supplier) = &self.supplier {
            supplier.note_refusal();
        }
    }

    pub fn token_trouble(&self) -> Option<Error> {
        self.supplier.as_ref()?.trouble()
    }
}

/// A pointer from librdkafka, which may be null, and the function that frees it.
pub struct Owned<T>(pub *mut T, pub unsafe extern "C" fn(*mut T));

#[allow(unsafe_code)]
impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: each `Owned` is the only owner of its pointer.
            unsafe { self.1(self.0) }
        }
    }
}

/// A client that owns a librdkafka handle.
pub trait Native {
    fn handle(&self) -> *mut RDKafka;
}

impl<X: ClientContext> Native for AdminClient<X> {
    fn handle(&self) -> *mut RDKafka {
        self.inner().native_ptr()
    }
}

impl<X: ConsumerContext> Native for BaseConsumer<X> {
    fn handle(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

impl<X: ProducerContext + 'static> Native for ThreadedProducer<X> {
    fn handle(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}
