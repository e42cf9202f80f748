//! Learns from librdkafka's log whether a commit request may still be on its way.
//!
//! Invariant: a commit counts as clean only if the log shows that its first request was answered.
//! librdkafka repeats a request that got no answer, and then reports success. The first one can
//! still arrive, and would commit whatever the producer's next transaction had sent by then. No
//! API call reveals such a retry, so this reads the `eos` debug lines.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

use crate::client::blocking::lock;

const ANSWER: &str = "EndTxn returned ";
const SUCCESS: &str = "EndTxn returned NO_ERROR ";
/// A transaction without records ends without a request.
const NO_REQUEST: &str = "not sending EndTxn";
/// The line is queued before the commit returns, and another thread only has to hand it over.
const LINE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct CommitLog {
    /// Whether the current commit is clean. It is `None` until the commit's first line is logged.
    is_clean: Mutex<Option<bool>>,
    logged: Condvar,
}

impl CommitLog {
    pub fn turn_on(config: &mut ClientConfig) {
        config.set("debug", "eos");
        config.set_log_level(RDKafkaLogLevel::Debug);
    }

    pub fn note(&self, line: &str) {
        let is_clean = line.contains(SUCCESS) || line.contains(NO_REQUEST);
        if is_clean || line.contains(ANSWER) {
            lock(&self.is_clean).get_or_insert(is_clean);
            self.logged.notify_all();
        }
    }

    /// Call this once after each commit that succeeded. If it returns `false`, drop the producer.
    pub fn was_clean(&self) -> bool {
        let is_missing = |is_clean: &mut Option<bool>| is_clean.is_none();
        let waited =
            (self.logged).wait_timeout_while(lock(&self.is_clean), LINE_TIMEOUT, is_missing);
        let (mut is_clean, _) = waited.unwrap_or_else(PoisonError::into_inner);
        is_clean.take() == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::ClientContext;
    use rdkafka::mocking::MockCluster;
    use rdkafka::producer::{
        BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer,
    };
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

    use super::*;

    impl ClientContext for CommitLog {
        fn log(&self, _: RDKafkaLogLevel, _: &str, line: &str) {
            self.note(line);
        }
    }

    impl ProducerContext for CommitLog {
        type DeliveryOpaque = ();

        fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
    }

    /// This fails if a new librdkafka words its lines differently.
    #[test]
    fn librdkafka_tells_a_repeated_commit_from_a_clean_one() {
        let timeout = Duration::from_secs(90);
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("t", 1, 1).unwrap();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", cluster.bootstrap_servers());
        CommitLog::turn_on(config.set("transactional.id", "t"));
        let producer: ThreadedProducer<_> =
            config.create_with_context(CommitLog::default()).unwrap();
        producer.init_transactions(timeout).unwrap();
        let commit = |records: &[&str]| {
            producer.begin_transaction().unwrap();
            for record in records {
                let record = BaseRecord::<(), str>::to("t").payload(record);
                producer.send(record).unwrap();
            }
            producer.commit_transaction(timeout).unwrap();
            producer.context().was_clean()
        };

        assert!(commit(&["answered"]));
        assert!(commit(&[]));
        let cut = RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT;
        cluster.request_errors(RDKafkaApiKey::EndTxn, &[cut]);
        assert!(!commit(&["repeated"]));
    }
}
