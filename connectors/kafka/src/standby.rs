//! Clients that are kept between calls.
//!
//! librdkafka queues a notice for every failed reconnect until the client is polled. No call
//! polls the admin client, and only a read polls a consumer. So a task drains each one's queue.
//!
//! Invariant: a consumer is never drained during a read, whose records that would take.

use std::ops::Deref;
use std::sync::{Arc, Mutex, TryLockError, Weak};
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::bindings::{rd_kafka_outq_len, rd_kafka_poll};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rowtide_core::Result;

use crate::clients::{Clients, Native, Supplied};
use crate::cluster::{Consumer, QuietLogs};
use crate::producer::lock;

const DRAIN_EVERY: Duration = Duration::from_secs(2);
/// For one drain, which a read may be waiting for.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub type Admin = Supplied<AdminClient<QuietLogs>>;

pub fn admin(clients: &Clients, mut config: ClientConfig) -> Result<Arc<Admin>> {
    // The drain would print its notices straight to stderr.
    config.set_log_level(RDKafkaLogLevel::Emerg);
    // Otherwise each lookup of a new name asks again for every topic that was missing in the last 30 s.
    config.set("topic.metadata.propagation.max.ms", "0");
    let admin = Arc::new(clients.make(&mut config, QuietLogs)?);
    tokio::spawn(keep_draining(Arc::downgrade(&admin), drain_admin));
    Ok(admin)
}

/// Replies have a queue of their own, so this takes none.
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
fn queue_length(client: &impl Native) -> i32 {
    // SAFETY: the client is borrowed, so its handle lives, and the call is thread-safe.
    unsafe { rd_kafka_outq_len(client.handle()) }
}

/// Dereferences to the consumer, for lookups. Records come only through [`Standby::read`].
pub struct Standby {
    consumer: Supplied<Consumer>,
    polling: Mutex<()>,
}

impl Standby {
    pub fn new(consumer: Supplied<Consumer>) -> Arc<Self> {
        let polling = Mutex::default();
        let standby = Arc::new(Self { consumer, polling });
        tokio::spawn(keep_draining(Arc::downgrade(&standby), Self::drain));
        standby
    }

    /// `read` must assign its own offsets.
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

impl Deref for Standby {
    type Target = Consumer;

    fn deref(&self) -> &Consumer {
        &self.consumer
    }
}

async fn keep_draining<C: Send + Sync + 'static>(client: Weak<C>, drain: fn(&C)) {
    loop {
        tokio::time::sleep(DRAIN_EVERY).await;
        let Some(client) = client.upgrade() else {
            return;
        };
        let _ = tokio::task::spawn_blocking(move || drain(&client)).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpSocket;
    use tokio::time::{sleep, timeout};

    use super::*;
    use crate::cluster::Cluster;
    use crate::{DebeziumOptions, KafkaOptions, RegistryOptions};

    fn cluster_at(brokers: String) -> Cluster {
        let options = KafkaOptions {
            name: "standby".into(),
            brokers,
            security: Default::default(),
            properties: Default::default(),
            schema_registry: RegistryOptions {
                url: "".into(),
                login: None,
                ca: None,
            },
            delivery: Default::default(),
            format: Default::default(),
            debezium: DebeziumOptions {
                topic_prefix: String::new(),
                on_unfit_value: Default::default(),
                tombstones: true,
                decimals: Default::default(),
                times: Default::default(),
                schema_names: Default::default(),
                field_names: Default::default(),
            },
            exact_time: false,
            partitions: None,
            replication_factor: None,
            topic_config: Default::default(),
            transaction_timeout: Duration::ZERO,
        };
        Cluster::new(options).unwrap()
    }

    async fn until_queue_is(client: &impl Native, is_wanted: fn(i32) -> bool) {
        while !is_wanted(queue_length(client)) {
            sleep(Duration::from_millis(1)).await;
        }
    }

    async fn fills_and_drains(client: &impl Native) -> bool {
        let cycle = async {
            until_queue_is(client, |notices| notices > 0).await;
            until_queue_is(client, |notices| notices == 0).await;
        };
        timeout(Duration::from_secs(90), cycle).await.is_ok()
    }

    #[tokio::test]
    async fn notices_do_not_pile_up_while_no_broker_answers() {
        let closed = TcpSocket::new_v4().unwrap();
        closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let cluster = cluster_at(closed.local_addr().unwrap().to_string());

        let drained = tokio::join!(
            fills_and_drains(&**cluster.admin),
            fills_and_drains(&**cluster.uncommitted)
        );

        assert_eq!(drained, (true, true));
    }
}
