//! The producer.
//!
//! Invariant: `deliver` succeeds only when the broker has acknowledged every record, and a
//! producer that has failed once, or had to repeat a commit, is never used again. A late request
//! from it could otherwise end its next transaction.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, Header, Message, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};
use rowtide_core::{Error, Record, Records, Result};

use crate::clients::Supplied;
use crate::cluster::{Cluster, QuietLogs, REQUEST_TIMEOUT};
use crate::commit_log::CommitLog;
use crate::errors::{classify, classify_code};
use crate::group::Membership;
use crate::{Delivery, KafkaOptions, lookup};

/// The most that one request carries for a partition, where the topic allows it.
const BATCH_BYTES: usize = 256 << 10;
/// The header of a batch. The broker applies a topic's size limit to whole batches.
const BATCH_FRAMING_BYTES: usize = 61;
/// The most that a batch adds to a record's key, value and header.
const RECORD_FRAMING_BYTES: usize = 46;
/// Below the broker's default limit on a request.
pub const MESSAGE_BYTES_MAX: usize = 96 << 20;
/// A leader that hangs returns no error, so librdkafka does not look for its successor. Without this
/// refresh, the next events would go to the old leader and wait there until their request timed out.
const LEADERS_REFRESH: Duration = Duration::from_secs(10);
const CONNECT_WAIT: Duration = Duration::from_millis(500);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The connector's current producer.
pub struct Publisher {
    cluster: Arc<Cluster>,
    transactional_id: String,
    /// A worker's, which every commit must present.
    membership: Option<Arc<Membership>>,
    current: Mutex<Option<Sender>>,
}

impl Publisher {
    pub fn new(
        cluster: Arc<Cluster>,
        transactional_id: String,
        membership: Option<Arc<Membership>>,
    ) -> Self {
        Self {
            cluster,
            transactional_id,
            membership,
            current: Mutex::new(None),
        }
    }

    pub fn open(&self) -> Result<()> {
        let options = &self.cluster.options;
        let mut current = lock(&self.current);
        *current = None;
        let config = events_config(options, &self.transactional_id);
        let sender = Sender::new(self.cluster.clone(), config, options.transaction_timeout)?;
        if self.is_transactional() {
            sender.connect(&options.state_topic());
            let fenced = sender
                .producer
                .init_transactions(options.transaction_timeout);
            fenced.map_err(|e| classify("cannot start Kafka transactions", &e))?;
        }
        *current = Some(sender);
        Ok(())
    }

    pub fn begin(&self) -> Result<()> {
        self.with_sender(|sender| match self.is_transactional() {
            true => sender.begin(),
            false => Ok(()),
        })
    }

    pub fn deliver(&self, batches: Vec<Records>) -> Result<()> {
        self.with_sender(|sender| {
            let delivered = sender.deliver(batches);
            if delivered.is_err() && self.is_transactional() {
                // A transaction that failed as a whole only purges its records. It gives the
                // cause in answer to the next call.
                sender.begin().or_else(|cause| match cause.is_retriable() {
                    true => Ok(()),
                    false => delivered
                        .clone()
                        .map_err(|e| if e.is_retriable() { cause } else { e }),
                })?;
            }
            delivered
        })
    }

    pub fn commit(&self) -> Result<()> {
        self.with_sender(|sender| {
            if let Some(membership) = &self.membership {
                sender.present(membership.clone())?;
            }
            match self.is_transactional() {
                true => sender.commit(),
                false => Ok(()),
            }
        })
    }

    fn is_transactional(&self) -> bool {
        self.cluster.options.delivery == Delivery::ExactlyOnce
    }

    fn with_sender(&self, work: impl FnOnce(&mut Sender) -> Result<()>) -> Result<()> {
        let mut current = lock(&self.current);
        let sender = current
            .as_mut()
            .ok_or_else(|| Error::transient("the producer has ended"))?;
        work(sender).inspect_err(|_| *current = None)
    }
}

fn events_config(options: &KafkaOptions, transactional_id: &str) -> ClientConfig {
    let mut config = options.client_config();
    if options.delivery == Delivery::ExactlyOnce {
        let timeout_ms = options.transaction_timeout.as_millis().to_string();
        config.set("transactional.id", transactional_id);
        config.set("transaction.timeout.ms", timeout_ms);
        if options.transaction_timeout <= REQUEST_TIMEOUT {
            // librdkafka then derives one that is shorter than the transaction's, as it demands.
            config.remove("socket.timeout.ms");
        }
        CommitLog::turn_on(&mut config);
    }
    config
}

fn tune(config: &mut ClientConfig, timeout: Duration) {
    config
        .set("acks", "all")
        .set("enable.idempotence", "true")
        .set("compression.type", "lz4")
        .set("batch.size", BATCH_BYTES.to_string())
        .set("message.max.bytes", MESSAGE_BYTES_MAX.to_string())
        .set("message.timeout.ms", timeout.as_millis().to_string())
        // Every delivery ends in a flush, which cuts this short.
        .set("linger.ms", "20")
        // The pipeline bounds a transaction by bytes, and sends one at a time.
        .set("queue.buffering.max.messages", "10000000")
        .set("delivery.report.only.error", "true")
        .set("retry.backoff.ms", "10")
        .set(
            "topic.metadata.refresh.interval.ms",
            LEADERS_REFRESH.as_millis().to_string(),
        )
        // This is the default, which would otherwise shrink with that interval.
        .set("metadata.max.age.ms", "900000");
}

/// Makes a producer that has no brokers. Only that shows whether the properties suit each other,
/// and whether a key suits its certificate.
pub fn try_settings(options: &KafkaOptions) -> Result<()> {
    if options.properties.is_empty() && !options.security.is_on() {
        return Ok(());
    }
    let mut config = events_config(options, &options.client_name());
    tune(&mut config, options.transaction_timeout);
    options.properties.apply(&mut config);
    config
        .remove("bootstrap.servers")
        .remove("debug")
        .create_with_context::<_, BaseProducer<_>>(Reports::default())
        .map(drop)
        .map_err(|e| classify("cannot make a Kafka client from [kafka]", &e))
}

/// One librdkafka producer.
pub struct Sender {
    producer: Supplied<ThreadedProducer<Reports>>,
    cluster: Arc<Cluster>,
    timeout: Duration,
    known_topics: HashSet<String>,
}

impl Sender {
    pub fn new(cluster: Arc<Cluster>, mut config: ClientConfig, timeout: Duration) -> Result<Self> {
        tune(&mut config, timeout);
        Ok(Self {
            producer: cluster.clients.make(&mut config, Reports::default())?,
            cluster,
            timeout,
            known_topics: HashSet::new(),
        })
    }

    /// With no broker connected, starting transactions sleeps for half a second. The first answer
    /// only names the brokers. If none comes, the start itself says why.
    fn connect(&self, topic: &str) {
        let ask = || {
            self.producer
                .client()
                .fetch_metadata(Some(topic), CONNECT_WAIT)
        };
        let _ = ask().and_then(|_| ask());
    }

    fn begin(&self) -> Result<()> {
        let begun = self.producer.begin_transaction();
        begun.map_err(|e| classify("the Kafka transaction failed", &e))
    }

    fn commit(&self) -> Result<()> {
        let committed = self.producer.commit_transaction(self.timeout);
        committed.map_err(|e| classify("Kafka did not confirm a commit", &e))?;
        match self.producer.context().commits.was_clean() {
            true => Ok(()),
            false => Err(Error::transient(
                "Kafka confirmed a commit only when it was repeated, so the producer is replaced",
            )),
        }
    }

    /// librdkafka can overrun this call's timeout while a coordinator is away, so a thread makes it.
    fn present(&self, membership: Arc<Membership>) -> Result<()> {
        const DOING: &str = "the group did not confirm this worker's tables";
        let (producer, timeout) = (self.producer.clone(), self.timeout);
        let (answer, answered) = mpsc::sync_channel(1);
        std::thread::spawn(move || {
            let Membership {
                generation,
                offsets,
            } = &*membership;
            let sent = producer.send_offsets_to_transaction(offsets, generation, timeout);
            let _ = answer.send(sent.map_err(|e| classify(DOING, &e)));
        });
        let answer = answered.recv_timeout(timeout);
        answer.unwrap_or_else(|_| Err(Error::transient(format!("{DOING} in {timeout:?}"))))
    }

    /// Sends in rounds of at most one request for each partition. librdkafka keeps no more than that
    /// in flight, and its thread spins for as long as another is due.
    pub fn deliver(&mut self, batches: Vec<Records>) -> Result<()> {
        for topic in batches.iter().flat_map(|batch| batch.topics.iter()) {
            self.find_leaders(topic)?;
        }
        let mut unsent = Vec::from_iter(batches.iter().map(|batch| (batch, &batch.index[..])));
        let started = Instant::now();
        while unsent.iter().any(|(_, rest)| !rest.is_empty()) {
            if started.elapsed() > self.timeout {
                return Err(Error::transient(
                    "Kafka did not acknowledge a batch in time",
                ));
            }
            for (batch, rest) in &mut unsent {
                let (round, later) = rest.split_at(round_length(rest, self.room(batch)));
                round.iter().try_for_each(|entry| self.send(batch, entry))?;
                *rest = later;
            }
            self.await_acknowledgements()?;
        }
        Ok(())
    }

    /// The bytes of records that one request may carry for a partition of these topics.
    fn room(&self, batch: &Records) -> usize {
        let limits = lock(&self.cluster.message_limits);
        let limits = batch.topics.iter().filter_map(|topic| limits.get(topic));
        let limit = limits.fold(BATCH_BYTES, |least, limit| least.min(*limit));
        limit.saturating_sub(BATCH_FRAMING_BYTES)
    }

    fn send(&self, batch: &Records, entry: &Record) -> Result<()> {
        let topic = &batch.topics[entry.topic];
        let mut record = BaseRecord::<[u8], [u8]>::to(topic).partition(entry.partition);
        record.key = entry.key.clone().map(|range| &batch.bytes[range]);
        record.payload = entry.value.clone().map(|range| &batch.bytes[range]);
        record.headers = entry.header.as_ref().map(|header| {
            OwnedHeaders::new().insert(Header {
                key: header.name,
                value: Some(&header.value),
            })
        });
        let sent = self.producer.send(record);
        sent.map_err(|(error, _)| {
            self.first_failure()
                .unwrap_or_else(|| refused(topic, &error))
        })
    }

    fn await_acknowledgements(&self) -> Result<()> {
        let flushed = self.flush();
        match self.first_failure() {
            Some(failure) => Err(failure),
            None if flushed == RDKafkaErrorCode::NoError => Ok(()),
            None => Err(classify_code("Kafka did not acknowledge in time", flushed)),
        }
    }

    /// Left to itself, librdkafka can take a second to look up a new topic.
    fn find_leaders(&mut self, topic: &str) -> Result<()> {
        if !self.known_topics.contains(topic) {
            lookup::metadata(self.producer.client(), topic).map_err(|e| refused(topic, &e))?;
            self.known_topics.insert(topic.to_owned());
        }
        Ok(())
    }

    fn first_failure(&self) -> Option<Error> {
        lock(&self.producer.context().first_failure).clone()
    }

    /// The crate's own `flush` waits in steps of 100 ms and lets the linger run out.
    #[allow(unsafe_code)]
    fn flush(&self) -> RDKafkaErrorCode {
        let timeout_ms = (self.timeout + REQUEST_TIMEOUT)
            .as_millis()
            .try_into()
            .unwrap_or(i32::MAX);
        // SAFETY: the handle lives as long as `self.producer`, and librdkafka's calls are
        // thread-safe.
        unsafe {
            rdkafka::bindings::rd_kafka_flush(self.producer.client().native_ptr(), timeout_ms)
        }
        .into()
    }
}

/// How many of the records fit one request for each partition. A lone record always does.
fn round_length(records: &[Record], room: usize) -> usize {
    let mut filled = BTreeMap::new();
    let overflows = |record: &Record| {
        let parts = [&record.key, &record.value].into_iter().flatten();
        let header = record.header.iter().map(|h| h.name.len() + h.value.len());
        let size = RECORD_FRAMING_BYTES + parts.map(|part| part.len()).chain(header).sum::<usize>();
        let bytes = filled.entry((record.topic, record.partition)).or_insert(0);
        *bytes += size;
        *bytes > room && *bytes > size
    };
    records.iter().position(overflows).unwrap_or(records.len())
}

fn refused(topic: &str, error: &KafkaError) -> Error {
    classify(format_args!("cannot publish to topic {topic}"), error)
}

/// What librdkafka reports from its own threads.
#[derive(Default)]
struct Reports {
    /// After the first failure, the rest of a transaction is only purged.
    first_failure: Mutex<Option<Error>>,
    commits: CommitLog,
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.commits.note(message);
        QuietLogs.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        QuietLogs.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, message)) = result {
            let mut first = lock(&self.first_failure);
            let failure = refused(message.topic(), error);
            if first
                .as_ref()
                .is_none_or(|f| f.is_retriable() && !failure.is_retriable())
            {
                *first = Some(failure);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_ends_where_one_partition_would_need_a_second_request() {
        let length = |records: &[(i32, usize)]| {
            let record = |&(partition, bytes)| Record {
                topic: 0,
                partition,
                key: None,
                value: Some(0..bytes),
                header: None,
            };
            round_length(&Vec::from_iter(records.iter().map(record)), BATCH_BYTES)
        };
        let most = BATCH_BYTES * 2 / 3;
        assert_eq!(
            length(&[(0, most), (1, most), (0, 9), (1, most), (0, 9)]),
            3
        );
        assert_eq!(length(&[(0, BATCH_BYTES * 2), (0, 9)]), 1);
        assert_eq!(length(&[]), 0);
    }
}
