//! Which node served each partition's records, as the proxy saw it.

use std::collections::HashMap;

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, FetchRequest, FetchResponse, MetadataResponse, TopicName};
use uuid::Uuid;

use super::NodeId;
use super::wire::Request;

#[derive(Default)]
pub(super) struct Served {
    /// Newer fetches name a topic by its id alone.
    names: HashMap<Uuid, String>,
    fetches: HashMap<(String, i32, NodeId), usize>,
}

impl Served {
    pub(super) fn observe(&mut self, node: NodeId, request: &Request, reply: &Bytes) -> Result<()> {
        match request.api {
            ApiKey::Metadata => {
                let topics = request.decode::<MetadataResponse>(reply.clone())?.topics;
                let named = topics.into_iter().filter(|topic| !topic.topic_id.is_nil());
                self.names.extend(
                    named.filter_map(|topic| Some((topic.topic_id, topic.name?.to_string()))),
                );
            }
            ApiKey::Fetch => {
                for topic in request.decode::<FetchResponse>(reply.clone())?.responses {
                    let name = self.name(topic.topic_id, &topic.topic);
                    for partition in topic.partitions {
                        if partition.records.is_some_and(|records| !records.is_empty()) {
                            let key = (name.clone(), partition.partition_index, node);
                            *self.fetches.entry(key).or_default() += 1;
                        }
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The topics that a Fetch request reads.
    pub(super) fn topics_of(&self, fetch: &FetchRequest) -> Vec<String> {
        let topics = fetch.topics.iter();
        topics.map(|t| self.name(t.topic_id, &t.topic)).collect()
    }

    fn name(&self, id: Uuid, given: &TopicName) -> String {
        let known = self.names.get(&id).cloned();
        known.unwrap_or_else(|| given.to_string())
    }

    pub(super) fn count(&self, topic: &str, partition: i32, node: NodeId) -> usize {
        let count = self.fetches.get(&(topic.to_owned(), partition, node));
        count.copied().unwrap_or_default()
    }
}
