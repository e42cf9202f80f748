//! Sends admin requests about topics to a broker that has just answered.
//!
//! Invariant: the admin client keeps a handle for one topic only. librdkafka keeps one for every
//! topic that `fetch_metadata` names, searches their list for each topic in each answer, and asks
//! every second about each one that does not exist. DescribeTopics leaves no handle.

use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use rdkafka::admin::AdminClient;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

use super::admin::ByTopic;
use super::blocking::lock;
use super::factory::DebugLogger;
use super::long_lived::Admin;
use super::lookup;

/// A request to a broker that has left waits out its timeout, so a broker is trusted only briefly.
const AGE_MAX: Duration = Duration::from_secs(1);

pub type AdminRequest<T> =
    fn(&AdminClient<DebugLogger>, i32, &[String], Duration) -> Result<ByTopic<T>, Code>;

#[derive(Default)]
pub struct LiveBroker {
    /// The first topic that was asked about, so the login is meant to have rights on it.
    fetched_topic: OnceLock<String>,
    found: Mutex<Option<(i32, Instant)>>,
}

impl LiveBroker {
    /// The id of a broker that is up. `topic` is any topic of the connector.
    pub fn find(&self, admin: &Admin, topic: &str, timeout: Duration) -> KafkaResult<i32> {
        if let Some((broker, _)) = lock(&self.found).filter(|(_, at)| at.elapsed() < AGE_MAX) {
            return Ok(broker);
        }
        let topic = self.fetched_topic.get_or_init(|| topic.to_owned());
        let deadline = Instant::now() + timeout;
        let broker = loop {
            let metadata = admin.inner().fetch_metadata(Some(topic), left(deadline))?;
            // An address from the config has no id. Once it has answered, librdkafka uses the brokers
            // that it listed.
            match metadata.orig_broker_id() {
                broker @ 0.. => break broker,
                _ if Instant::now() < deadline => {}
                _ => return Err(KafkaError::MetadataFetch(Code::BrokerNotAvailable)),
            }
        };
        *lock(&self.found) = Some((broker, Instant::now()));
        Ok(broker)
    }

    /// Repeats the request until a broker answers, and looks for a broker again after each failure.
    /// The outer error means that no broker could be found.
    pub fn ask<T>(
        &self,
        admin: &Admin,
        request: AdminRequest<T>,
        topics: &[String],
    ) -> KafkaResult<Result<ByTopic<T>, Code>> {
        let Some(first) = topics.first() else {
            return Ok(Ok(ByTopic::new()));
        };
        let answer = lookup::retry(|timeout| {
            let deadline = Instant::now() + timeout;
            let broker = self.find(admin, first, timeout)?;
            match request(admin, broker, topics, left(deadline)) {
                Err(code) if code != Code::UnsupportedFeature => {
                    *lock(&self.found) = None;
                    Err(KafkaError::AdminOp(code))
                }
                answer => Ok(answer),
            }
        });
        match answer {
            Err(KafkaError::AdminOp(code)) => Ok(Err(code)),
            answer => answer,
        }
    }
}

/// A request needs some time, even if finding its broker took all.
fn left(deadline: Instant) -> Duration {
    let left = deadline.saturating_duration_since(Instant::now());
    left.max(Duration::from_millis(100))
}
