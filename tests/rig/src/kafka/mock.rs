//! librdkafka's mock cluster, with the topic creation that it lacks.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::mpsc;
use std::thread;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;

use super::DEFAULT_PARTITIONS;

type Call = (CreateTopicsRequest, mpsc::Sender<CreateTopicsResponse>);

/// The cluster is not `Send`, so it lives on a thread that ends with the last handle.
#[derive(Clone)]
pub(crate) struct Mock {
    address: SocketAddr,
    calls: mpsc::Sender<Call>,
}

impl Mock {
    pub(crate) fn start() -> Self {
        let (calls, incoming) = mpsc::channel::<Call>();
        let (announce, announced) = mpsc::channel();
        thread::spawn(move || {
            let cluster = MockCluster::new(1).expect("a mock cluster");
            announce
                .send(cluster.bootstrap_servers())
                .expect("the rig is waiting");
            let mut topics = Topics {
                cluster,
                by_metric_name: BTreeMap::new(),
            };
            for (request, reply) in incoming {
                let results = request
                    .topics
                    .iter()
                    .map(|topic| topics.answer(topic, request.validate_only));
                // The connection that asked may be gone.
                let _ = reply.send(CreateTopicsResponse::default().with_topics(results.collect()));
            }
        });
        let address = announced.recv().expect("the mock cluster starts");
        Self {
            address: address.parse().expect("one broker address"),
            calls,
        }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) fn create_topics(&self, request: CreateTopicsRequest) -> CreateTopicsResponse {
        let (reply, answer) = mpsc::channel();
        self.calls
            .send((request, reply))
            .expect("the mock cluster runs");
        answer.recv().expect("the mock cluster answers")
    }
}

struct Topics {
    cluster: MockCluster<'static, DefaultProducerContext>,
    /// Kafka refuses two names that differ only in `.` against `_`, as their metrics would clash.
    by_metric_name: BTreeMap<String, String>,
}

impl Topics {
    fn answer(&mut self, topic: &CreatableTopic, validate_only: bool) -> CreatableTopicResult {
        let result = CreatableTopicResult::default().with_name(topic.name.clone());
        match self.create(topic, validate_only) {
            Ok(()) => result.with_error_message(None),
            Err((error, message)) => result
                .with_error_code(error.code())
                .with_error_message(Some(message.into())),
        }
    }

    fn create(
        &mut self,
        topic: &CreatableTopic,
        validate_only: bool,
    ) -> Result<(), (ResponseError, String)> {
        let name = topic.name.as_str();
        let exists = || {
            (
                ResponseError::TopicAlreadyExists,
                format!("Topic '{name}' already exists."),
            )
        };
        let legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if matches!(name, "" | "." | "..") || name.len() > 249 || !name.chars().all(legal) {
            return Err((
                ResponseError::InvalidTopicException,
                format!("Topic name is invalid: '{name}'"),
            ));
        }
        let metric_name = name.replace('.', "_");
        match self.by_metric_name.get(&metric_name) {
            Some(other) if other == name => return Err(exists()),
            Some(other) => {
                let message = format!("Topic '{name}' collides with existing topic: {other}");
                return Err((ResponseError::InvalidTopicException, message));
            }
            None => {}
        }
        if !matches!(topic.replication_factor, -1 | 1) {
            return Err((
                ResponseError::InvalidReplicationFactor,
                "Only 1 broker is registered.".into(),
            ));
        }
        let partitions = match topic.num_partitions {
            -1 => DEFAULT_PARTITIONS,
            count if count > 0 => count,
            _ => {
                return Err((
                    ResponseError::InvalidPartitions,
                    "The partition count is not positive.".into(),
                ));
            }
        };
        if !validate_only {
            // Fails only for a topic that another client had the mock create automatically.
            self.cluster
                .create_topic(name, partitions, 1)
                .map_err(|_| exists())?;
            self.by_metric_name.insert(metric_name, name.to_owned());
        }
        Ok(())
    }
}
