//! State kept in a compacted topic.
//!
//! Invariant: checkpoints are written by the events' producer, inside the events' transaction.
//! Messages are written outside any transaction, and so can be read past an open one. Everything
//! goes to partition 0, so entries have one order however the topic was made.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use rowtide_core::{Entries, Error, Reading, Record, Records, Result, StateKey, StateStore};

use crate::cluster::{Cluster, REQUEST_TIMEOUT, blocking};
use crate::consume;
use crate::producer::{Publisher, Sender, lock};
use crate::topics::{self, Purpose};

pub struct StateTopic {
    cluster: Arc<Cluster>,
    publisher: Arc<Publisher>,
    topic: String,
    inbox: Arc<Mutex<Inbox>>,
    was_seen: AtomicBool,
}

/// The messages below an offset.
#[derive(Default)]
struct Inbox {
    messages: Entries,
    next_offset: i64,
}

impl StateTopic {
    pub fn new(cluster: Arc<Cluster>, publisher: Arc<Publisher>) -> Self {
        Self {
            topic: cluster.options.state_topic(),
            inbox: Arc::default(),
            was_seen: AtomicBool::new(false),
            cluster,
            publisher,
        }
    }

    fn records(&self, entries: Entries) -> Vec<Records> {
        let mut records = Records {
            topics: [self.topic.clone()].into(),
            ..Records::default()
        };
        for (key, value) in entries {
            let mut append = |bytes: &[u8]| {
                records.bytes.extend_from_slice(bytes);
                Some(records.bytes.len() - bytes.len()..records.bytes.len())
            };
            let record = Record {
                topic: 0,
                partition: 0,
                key: append(key.to_string().as_bytes()),
                value: append(&value),
                header: None,
            };
            records.index.push(record);
        }
        vec![records]
    }

    /// A broker that is starting up denies topics that it has, which must not read as no state.
    async fn exists(&self) -> Result<bool> {
        let exists = topics::partitions(&self.cluster, &self.topic)
            .await?
            .is_some();
        if self.was_seen.fetch_or(exists, Ordering::Relaxed) && !exists {
            return Err(Error::transient(format!(
                "Kafka no longer shows state topic {}",
                self.topic
            )));
        }
        Ok(exists)
    }
}

pub async fn check_settings(cluster: &Arc<Cluster>, topic: &str) -> Result<()> {
    let settings = topics::settings(cluster, topic).await?;
    if settings.is_some_and(|settings| settings.can_expire()) {
        return Err(Error::permanent(format!(
            "state topic {topic} can expire, which would lose positions. Set \
             cleanup.policy=compact on it"
        )));
    }
    Ok(())
}

/// Applies a record to `entries`, if it is of their kind.
fn apply(entries: &mut Entries, record: &BorrowedMessage, checkpoints: bool) -> Result<()> {
    let key = record
        .key()
        .and_then(|key| StateKey::parse(str::from_utf8(key).ok()?));
    if let Some(key) = key.filter(|key| key.is_checkpoint() == checkpoints) {
        match record.payload() {
            Some(value) => entries.insert(key, value.to_vec()),
            None => entries.remove(&key),
        };
    }
    Ok(())
}

#[async_trait]
impl StateStore for StateTopic {
    async fn create(&self) -> Result<()> {
        let topic = &self.topic;
        if !self.exists().await? {
            topics::create(&self.cluster, topic, Purpose::State).await?;
            self.was_seen.store(true, Ordering::Relaxed);
        }
        check_settings(&self.cluster, topic).await
    }

    async fn checkpoints(&self, reading: Reading) -> Result<Entries> {
        let mut entries = Entries::new();
        if !self.exists().await? {
            return Ok(entries);
        }
        let (cluster, topic) = (self.cluster.clone(), self.topic.clone());
        blocking(move || {
            consume::read_committed(&cluster, &topic, 1, reading, |r| {
                apply(&mut entries, r, true)
            })?;
            Ok(entries)
        })
        .await
    }

    async fn save(&self, checkpoints: Entries) -> Result<()> {
        let (publisher, records) = (self.publisher.clone(), self.records(checkpoints));
        blocking(move || publisher.deliver(records)).await
    }

    async fn messages(&self) -> Result<Entries> {
        if !self.exists().await? {
            return Ok(Entries::new());
        }
        let (cluster, topic, inbox) =
            (self.cluster.clone(), self.topic.clone(), self.inbox.clone());
        blocking(move || {
            let mut inbox = lock(&inbox);
            let end = consume::ends(&cluster.uncommitted, &topic, 1)?[0];
            let unread = std::iter::once(inbox.next_offset..end);
            let read = |record: &BorrowedMessage| apply(&mut inbox.messages, record, false);
            let standby = &cluster.uncommitted;
            standby.read(|consumer| consume::read_spans(consumer, &topic, unread, read))?;
            inbox.next_offset = end;
            Ok(inbox.messages.clone())
        })
        .await
    }

    async fn post(&self, key: StateKey, value: Vec<u8>) -> Result<()> {
        let (cluster, config) = (self.cluster.clone(), self.cluster.options.client_config());
        let records = self.records([(key, value)].into());
        blocking(move || {
            let mut sender = Sender::new(&cluster.clients, config, REQUEST_TIMEOUT)?;
            let delivered = sender.deliver(records);
            std::thread::spawn(move || drop(sender));
            delivered
        })
        .await
    }
}
