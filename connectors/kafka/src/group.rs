//! Shares the tables through a consumer group.
//!
//! The group divides the partitions of a topic that stays empty, and a table belongs to the
//! partition that its name hashes to. Every rebalance ends every worker's term.
//!
//! Invariant: a term's transactions carry the generation in which it began, after their
//! checkpoints. So either the broker refuses one, or its checkpoints were written before the next
//! term began, whose settled read then waits for it.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use async_trait::async_trait;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{
    BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata, Rebalance,
};
use rdkafka::error::KafkaError;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use rowtide_core::{Assignment, Error, Group, Result, Revocation, Sink, StateStore, TableName};
use tokio::sync::{mpsc as channel, watch};
use tokio::time::timeout;

use crate::clients::Supplied;
use crate::cluster::{Cluster, QuietLogs, REQUEST_TIMEOUT};
use crate::errors::classify;
use crate::producer::{Publisher, lock};
use crate::topics::{self, Purpose};
use crate::{Kafka, avro};

/// Divides evenly among 1, 2, 3, 4, 6, 8 or 12 workers. Workers of different releases must agree
/// on it, and on [`slot_of`].
pub const SLOTS: i32 = 24;
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// Longer than the pipeline takes to drain.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A worker that leaves without a word keeps its tables until its session ends.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

fn slot_of(table: &TableName) -> i32 {
    avro::partition_of(table.quoted().as_bytes(), SLOTS)
}

/// A term's proof of membership, as a transaction presents it.
pub struct Membership {
    pub generation: ConsumerGroupMetadata,
    /// The broker checks the generation only of a transaction that has an offset.
    pub offsets: TopicPartitionList,
}

/// What one rebalance gave this worker.
struct Grant {
    slots: Vec<i32>,
    membership: Arc<Membership>,
    revocation: watch::Receiver<Option<Revocation>>,
    _held: mpsc::SyncSender<()>,
}

/// The other end of a [`Grant`].
struct Recall {
    revocation: watch::Sender<Option<Revocation>>,
    released: mpsc::Receiver<()>,
}

pub struct Workers {
    kafka: Arc<Kafka>,
    session_timeout: Duration,
    /// A producer fences only earlier ones of its own process.
    transactional_id: String,
    member: Option<Member>,
}

/// The thread that answers the group.
struct Member {
    grants: channel::Receiver<Result<Grant>>,
    has_left: mpsc::Receiver<()>,
}

impl Workers {
    pub fn new(kafka: Arc<Kafka>, session_timeout: Duration) -> Self {
        let group = kafka.cluster.options.workers_name();
        Self {
            transactional_id: format!("{group}-{}", uuid::Uuid::new_v4()),
            member: None,

            kafka,
            session_timeout,
        }
    }

    fn join(&self) -> Result<Member> {
        let options = &self.kafka.cluster.options;
        let name = options.workers_name();
        let millis = |time: Duration| time.as_millis().to_string();
        let (sender, grants) = channel::channel(1);
        let context = Rebalances {
            topic: name.clone(),
            grants: sender.clone(),
            recall: Mutex::default(),
        };
        let mut config = options.client_config();
        config
            .set("group.id", &name)
            .set("group.protocol", "classic")
            // An eager strategy, which takes every partition back before it divides them again.
            .set("partition.assignment.strategy", "roundrobin")
            .set("session.timeout.ms", millis(self.session_timeout))
            .set("heartbeat.interval.ms", millis(HEARTBEAT_INTERVAL))
            .set(
                "max.poll.interval.ms",
                millis(self.session_timeout + HANDOVER_TIMEOUT),
            )
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "5000");
        let clients = &self.kafka.cluster.clients;
        let consumer: Supplied<BaseConsumer<_>> = clients.make(&mut config, context)?;
        let failed = move |error| classify(format_args!("cannot join group {name}"), &error);
        consumer
            .subscribe(&[&consumer.context().topic])
            .map_err(&failed)?;

        let (leaving, has_left) = mpsc::sync_channel(0);
        thread::spawn(move || {
            while !sender.is_closed() {
                let Some(Err(error)) = consumer.poll(POLL_INTERVAL) else {
                    continue;
                };
                let is_fatal = matches!(error, KafkaError::MessageConsumptionFatal(_));
                let error = failed(error);
                if is_fatal || !error.is_retriable() {
                    drop(consumer);
                    let _ = sender.blocking_send(Err(error));
                    return;
                }
            }
            drop((consumer, leaving));
        });
        Ok(Member { grants, has_left })
    }
}

async fn find_or_create_topic(cluster: &Arc<Cluster>) -> Result<()> {
    let topic = cluster.options.workers_name();
    let count = match topics::partitions(cluster, &topic).await? {
        Some(count) => count,
        None => topics::create(cluster, &topic, Purpose::Workers).await?,
    };
    check_slots(&topic, count)
}

pub fn check_slots(topic: &str, partitions: i32) -> Result<()> {
    if partitions < SLOTS {
        return Err(Error::permanent(format!(
            "topic {topic} has {partitions} partitions, and workers share the tables through \
             {SLOTS}. Add partitions, or delete the topic and let rowtide create it"
        )));
    }
    Ok(())
}

#[async_trait]
impl Group for Workers {
    async fn next_assignment(&mut self) -> Result<Arc<dyn Assignment>> {
        find_or_create_topic(&self.kafka.cluster).await?;
        let member = match self.member.take() {
            Some(member) => member,
            None => self.join()?,
        };
        let grants = &mut self.member.insert(member).grants;
        // The group waits out the session of a worker that has died.
        let patience = self.session_timeout + HANDOVER_TIMEOUT + REQUEST_TIMEOUT;
        let grant = match timeout(patience, grants.recv()).await {
            Ok(Some(Ok(grant))) => grant,
            Ok(ended) => {
                self.member = None;
                let error = ended.and_then(Result::err);
                return Err(error.unwrap_or_else(|| Error::transient("the group's thread ended")));
            }
            Err(_) => {
                return Err(Error::transient(format!(
                    "group {} has given this worker no share in {patience:?}. Check the brokers, \
                     and that no more than {SLOTS} workers run",
                    self.kafka.cluster.options.workers_name()
                )));
            }
        };
        let (id, membership) = (self.transactional_id.clone(), grant.membership.clone());
        let kafka = Arc::new(self.kafka.publishing_as(id, Some(membership)));
        Ok(Arc::new(Share { kafka, grant }))
    }

    fn lone_sink(&self) -> Arc<dyn Sink> {
        let id = self.kafka.cluster.options.client_name();
        Arc::new(self.kafka.publishing_as(id, None))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.grants.close();
        while self.grants.try_recv().is_ok() {}
        let _ = self.has_left.recv_timeout(FAREWELL_TIMEOUT);
    }
}

impl Kafka {
    /// The same cluster, through a producer of its own.
    fn publishing_as(&self, id: String, membership: Option<Arc<Membership>>) -> Self {
        Self {
            cluster: self.cluster.clone(),
            registry: self.registry.clone(),
            publisher: Arc::new(Publisher::new(self.cluster.clone(), id, membership)),
        }
    }
}

struct Share {
    kafka: Arc<Kafka>,
    grant: Grant,
}

#[async_trait]
impl Assignment for Share {
    fn owns(&self, table: &TableName) -> bool {
        self.grant.slots.contains(&slot_of(table))
    }

    fn sink(&self) -> Arc<dyn Sink> {
        self.kafka.clone()
    }

    fn store(&self) -> Arc<dyn StateStore> {
        self.kafka.state_topic()
    }

    async fn revocation(&self) -> Revocation {
        let mut revocation = self.grant.revocation.clone();
        let revocation = revocation.wait_for(Option::is_some).await;
        revocation
            .ok()
            .and_then(|it| *it)
            .unwrap_or(Revocation::Lost)
    }
}

struct Rebalances {
    topic: String,
    grants: channel::Sender<Result<Grant>>,
    recall: Mutex<Option<Recall>>,
}

impl Rebalances {
    /// `None` if the worker was given nothing.
    fn grant(&self, consumer: &BaseConsumer<Self>, given: &TopicPartitionList) -> Option<Grant> {
        let slots: Vec<_> = given.elements().iter().map(|p| p.partition()).collect();
        let mut offsets = TopicPartitionList::new();
        offsets
            .add_partition_offset(&self.topic, *slots.first()?, Offset::Offset(0))
            .ok()?;
        let generation = consumer.group_metadata()?;
        let (revocation, ending_receiver) = watch::channel(None);
        let (_held, released) = mpsc::sync_channel(0);
        *lock(&self.recall) = Some(Recall {
            revocation,
            released,
        });
        Some(Grant {
            membership: Arc::new(Membership {
                generation,
                offsets,
            }),
            revocation: ending_receiver,
            slots,
            _held,
        })
    }
}

impl ConsumerContext for Rebalances {
    /// The client cannot join again before this returns, so the generation is the assignment's.
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Some(Recall {
            revocation,
            released,
        }) = lock(&self.recall).take()
        {
            if consumer.assignment_lost() {
                revocation.send_replace(Some(Revocation::Lost));
            } else {
                revocation.send_replace(Some(Revocation::Revoked));
                let _ = released.recv_timeout(HANDOVER_TIMEOUT);
            }
        }
        if let Rebalance::Assign(given) = rebalance
            && let Some(grant) = self.grant(consumer, given)
        {
            let _ = self.grants.blocking_send(Ok(grant));
        }
    }
}

impl ClientContext for Rebalances {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        QuietLogs.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        QuietLogs.error(error, reason);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_has_the_same_slot_in_every_release() {
        let slot = |table| slot_of(&TableName::new("dbo", table));
        assert_eq!(["Emp", "Orders", "Maße"].map(slot), [21, 20, 12]);
    }
}
