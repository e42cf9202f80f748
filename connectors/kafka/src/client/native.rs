//! Access to librdkafka's C API, for the calls that the rdkafka crate lacks.

use rdkafka::ClientContext;
use rdkafka::admin::AdminClient;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::producer::{Producer, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafka;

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
