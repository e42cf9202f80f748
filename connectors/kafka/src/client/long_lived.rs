//! Clients that are kept between calls.
//!
//! librdkafka queues an event for every failed reconnect until the client is polled. Nothing polls
//! the admin client, and only a read polls a consumer. So a task drains each client's queue.
//!
//! Invariant: a consumer is never drained during a read, because that would discard its records.

use std::ops::Deref;
use std::sync::{Arc, Mutex, TryLockError, Weak};
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::bindings::{rd_kafka_outq_len, rd_kafka_poll};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rowtide_core::Result;

use super::blocking::lock;
use super::factory::{ClientFactory, Consumer, DebugLogger, ManagedClient};
use super::native::Native;

const DRAIN_INTERVAL: Duration = Duration::from_secs(2);
/// The limit for one drain, since a read may be waiting for it.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub type Admin = ManagedClient<AdminClient<DebugLogger>>;

pub fn admin(clients: &ClientFactory, mut config: ClientConfig) -> Result<Arc<Admin>> {
    // At any other level, draining would print log lines straight to stderr.
    config.set_log_level(RDKafkaLogLevel::Emerg);
    let admin = Arc::new(clients.create(&mut config, DebugLogger)?);
    tokio::spawn(keep_draining(Arc::downgrade(&admin), drain_admin));
    Ok(admin)
}

/// Replies to admin requests have a queue of their own, so this discards none of them.
#[allow(unsafe_code)]
fn drain_admin(admin: &Admin) {
    // SAFETY: the client is borrowed, so its handle lives, and the call is thread-safe.
    unsafe { rd_kafka_poll(admin.handle(), 0) };
}

/// Hands the queued log lines and errors to the consumer's context.
///
/// A poll that returns nothing does not show that the queue is empty. Log lines are queued ahead of
/// errors, and a poll also returns nothing when it has spent its time on them.
pub fn drain_consumer<X: ConsumerContext>(consumer: &BaseConsumer<X>) {
    let deadline = Instant::now() + DRAIN_TIMEOUT;
    while queue_length(consumer) > 0 && Instant::now() < deadline {
        drop(consumer.poll(Duration::ZERO));
    }
}

#[allow(unsafe_code)]
pub fn queue_length(client: &impl Native) -> i32 {
    // SAFETY: the client is borrowed, so its handle lives, and the call is thread-safe.
    unsafe { rd_kafka_outq_len(client.handle()) }
}

/// Dereferences to the consumer, for lookups. Records come only through
/// [`LongLivedConsumer::read`].
pub struct LongLivedConsumer {
    consumer: ManagedClient<Consumer>,
    polling: Mutex<()>,
}

impl LongLivedConsumer {
    pub fn new(consumer: ManagedClient<Consumer>) -> Arc<Self> {
        let polling = Mutex::default();
        let shared = Arc::new(Self { consumer, polling });
        tokio::spawn(keep_draining(Arc::downgrade(&shared), Self::drain));
        shared
    }

    /// Runs `read` while nothing else polls the consumer. `read` must assign its own offsets.
    pub fn read(&self, read: impl FnOnce(&Consumer) -> Result<()>) -> Result<()> {
        let _polling = lock(&self.polling);
        read(&self.consumer)
    }

    fn drain(&self) {
        let polling = self.polling.try_lock();
        if !matches!(polling, Err(TryLockError::WouldBlock)) {
            drain_consumer(&self.consumer);
        }
    }
}

impl Deref for LongLivedConsumer {
    type Target = Consumer;

    fn deref(&self) -> &Consumer {
        &self.consumer
    }
}

async fn keep_draining<C: Send + Sync + 'static>(client: Weak<C>, drain: fn(&C)) {
    loop {
        tokio::time::sleep(DRAIN_INTERVAL).await;
        let Some(client) = client.upgrade() else {
            return;
        };
        let _ = tokio::task::spawn_blocking(move || drain(&client)).await;
    }
}
