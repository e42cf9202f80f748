//! The clients that every part of the sink shares.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::AtomicI32;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::stream::{BoxStream, poll_fn};
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rowtide_core::wait::{Dependency, Waits, waiting_for};
use rowtide_core::{Error, Result};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::KafkaOptions;
use crate::clients::{Clients, Supplied};
use crate::producer::lock;
use crate::standby::{self, Admin, Standby};

/// For one metadata, offset or admin request.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const REPLICAS_WANTED: i32 = 3;

pub type Consumer = BaseConsumer<QuietLogs>;

pub struct Cluster {
    pub options: KafkaOptions,
    pub clients: Clients,
    pub admin: Arc<Admin>,
    /// Sees past open transactions, so its end offsets are the true ones.
    pub uncommitted: Arc<Standby>,
    committed: Mutex<Option<Arc<Standby>>>,
    /// Each topic's `max.message.bytes`, as last described. The producer fits its batches to it.
    pub message_limits: Mutex<HashMap<String, usize>>,
    /// For new topics, unless the config says. It falls while the cluster has too few brokers.
    pub replicas: AtomicI32,
}

impl Cluster {
    pub fn new(options: KafkaOptions) -> Result<Self> {
        let clients = Clients::new(&options);
        Ok(Self {
            admin: standby::admin(&clients, options.client_config())?,
            uncommitted: Standby::new(consumer(&clients, &options, "read_uncommitted", &[])?),
            committed: Mutex::default(),
            message_limits: Mutex::default(),
            replicas: REPLICAS_WANTED.into(),
            clients,
            options,
        })
    }

    /// A shared consumer whose end offsets stop at open transactions. Few commands need it.
    pub fn committed(&self) -> Result<Arc<Standby>> {
        let mut shared = lock(&self.committed);
        match &*shared {
            Some(consumer) => Ok(consumer.clone()),
            None => Ok(shared
                .insert(Standby::new(self.committed_reader()?))
                .clone()),
        }
    }

    pub fn committed_reader(&self) -> Result<Supplied<Consumer>> {
        consumer(&self.clients, &self.options, "read_committed", &[])
    }

    /// For the loader, which has several at once and reads only what is known to be there.
    pub fn span_reader(&self) -> Result<Supplied<Consumer>> {
        let tuning = [
            ("fetch.max.bytes", "65536"),
            ("message.max.bytes", "65536"),
            ("queued.min.messages", "4000"),
            ("fetch.wait.max.ms", "5"),
        ];
        consumer(&self.clients, &self.options, "read_committed", &tuning)
    }
}

fn consumer(
    clients: &Clients,
    options: &KafkaOptions,
    isolation: &str,
    tuning: &[(&str, &str)],
) -> Result<Supplied<Consumer>> {
    let mut config = options.client_config();
    config
        .set("group.id", options.client_name())
        .set("isolation.level", isolation)
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("auto.offset.reset", "earliest")
        // Reads stop at the end of a partition, and learn of it from an empty fetch.
        .set("fetch.wait.max.ms", "20")
        .set("fetch.error.backoff.ms", "50")
        // A fetch is compressed, and its records take many times its size in the queue.
        .set("fetch.max.bytes", "262144")
        .set("message.max.bytes", "262144")
        .set("queued.min.messages", "10000")
        .set("queued.max.messages.kbytes", "2048")
        .set("fetch.queue.backoff.ms", "5");
    for (key, value) in tuning {
        config.set(*key, *value);
    }
    clients.make(&mut config, QuietLogs)
}

/// Closing a client takes a tenth of a second, which nobody needs to wait for.
pub fn close_later(client: impl Send + 'static) {
    std::thread::spawn(move || drop(client));
}

/// librdkafka reports every reconnect as an error. The calls that fail say what matters.
pub struct QuietLogs;

impl ClientContext for QuietLogs {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", "{facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", "{error}: {reason}");
    }
}

impl ConsumerContext for QuietLogs {}

/// librdkafka's calls block, each up to its own deadline.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    waiting_for(Dependency::Kafka, on_thread(work)).await
}

async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let waits = Waits::current();
    let finished = tokio::task::spawn_blocking(move || waits.record_blocking(work)).await;
    finished.map_err(|e| Error::permanent(format!("a Kafka call ended abnormally: {e}")))?
}

/// Hands items from blocking work to a stream.
pub struct Outlet<T> {
    sender: mpsc::Sender<Result<T>>,
    reported_at: Cell<Instant>,
}

impl<T: Default> Outlet<T> {
    /// Sends an empty item now and then, so that long work is not taken for a stall. It fails once
    /// the stream is dropped.
    pub fn report_progress(&self) -> Result<()> {
        if self.reported_at.get().elapsed() > PROGRESS_INTERVAL {
            self.reported_at.set(Instant::now());
            self.send(T::default())?;
        }
        self.check_wanted()
    }
}

impl<T> Outlet<T> {
    pub fn send(&self, item: T) -> Result<()> {
        self.sender.blocking_send(Ok(item)).map_err(|_| abandoned())
    }

    /// Waits until a `send` would not, so that no item is built only to wait.
    pub fn wait_for_room(&self) -> Result<()> {
        let room = Handle::current().block_on(self.sender.reserve());
        room.map(drop).map_err(|_| abandoned())
    }

    /// Fails once the stream is dropped, so that the work can end early.
    pub fn check_wanted(&self) -> Result<()> {
        if self.sender.is_closed() {
            Err(abandoned())
        } else {
            Ok(())
        }
    }
}

fn abandoned() -> Error {
    Error::transient("the read was abandoned")
}

/// The items that `work` sends, then its error if it has one. It runs at most `ahead` items ahead.
pub fn blocking_stream<T: Send + 'static>(
    ahead: usize,
    work: impl FnOnce(&Outlet<T>) -> Result<()> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let (sender, mut receiver) = mpsc::channel(ahead);
    tokio::spawn(Waits::current().record(async move {
        let outlet = Outlet {
            sender: sender.clone(),
            reported_at: Instant::now().into(),
        };
        if let Err(error) = on_thread(move || work(&outlet)).await {
            let _ = sender.send(Err(error)).await;
        }
    }));
    Box::pin(poll_fn(move |context| receiver.poll_recv(context)))
}
