//! The few Kafka messages that the proxy reads, changes or writes.

use std::io::{Read, Write};
use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, CreateTopicsRequest, CreateTopicsResponse, EndTxnResponse,
    FindCoordinatorResponse, MetadataResponse, ProduceRequest, ProduceResponse, ResponseHeader,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes, decode_request_header_from_buffer};

/// Later versions can name a leader's real address in an error, which leads round the proxy.
const NEWEST_VERSIONS: [(ApiKey, i16); 2] = [(ApiKey::Produce, 9), (ApiKey::Fetch, 15)];

pub(super) fn read_frame(mut stream: impl Read) -> Result<Bytes> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length) as usize;
    if length > 256 << 20 {
        bail!("not a Kafka frame");
    }
    let mut frame = vec![0; length];
    stream.read_exact(&mut frame)?;
    Ok(frame.into())
}

pub(super) fn write_frame(mut stream: impl Write, frame: &[u8]) -> Result<()> {
    let length = u32::try_from(frame.len())?.to_be_bytes();
    Ok(stream.write_all(&[&length, frame].concat())?)
}

pub(super) struct Request {
    pub(super) frame: Bytes,
    pub(super) api: ApiKey,
    version: i16,
    correlation_id: i32,
    body: Bytes,
    produce: Option<ProduceRequest>,
}

impl Request {
    pub(super) fn parse(frame: Bytes) -> Result<Self> {
        let mut body = frame.clone();
        let header = decode_request_header_from_buffer(&mut body)?;
        let api = ApiKey::try_from(header.request_api_key)
            .ok()
            .context("an unknown API")?;
        let version = header.request_api_version;
        let produce =
            (api == ApiKey::Produce).then(|| ProduceRequest::decode(&mut body.clone(), version));
        Ok(Self {
            frame,
            api,
            version,
            correlation_id: header.correlation_id,
            body,
            produce: produce.transpose()?,
        })
    }

    pub(super) fn body<M: Decodable>(&self) -> Result<M> {
        M::decode(&mut self.body.clone(), self.version)
    }

    /// The topics that a Produce request writes to.
    pub(super) fn topics(&self) -> Vec<String> {
        let topics = self.produce.iter().flat_map(|produce| &produce.topic_data);
        topics.map(|topic| topic.name.to_string()).collect()
    }

    pub(super) fn expects_reply(&self) -> bool {
        self.produce
            .as_ref()
            .is_none_or(|produce| produce.acks != 0)
    }

    pub(super) fn reply(&self, message: &impl Encodable) -> Result<Bytes> {
        let mut frame = BytesMut::new();
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        header.encode(&mut frame, self.api.response_header_version(self.version))?;
        message.encode(&mut frame, self.version)?;
        Ok(frame.freeze())
    }

    pub(super) fn refusal(&self, error: ResponseError) -> Result<Bytes> {
        let code = error.code();
        match (self.api, &self.produce) {
            (_, Some(produce)) => {
                let topics = produce.topic_data.iter().map(|topic| {
                    let partitions = topic.partition_data.iter().map(|partition| {
                        PartitionProduceResponse::default()
                            .with_index(partition.index)
                            .with_error_code(code)
                            .with_base_offset(-1)
                    });
                    TopicProduceResponse::default()
                        .with_name(topic.name.clone())
                        .with_partition_responses(partitions.collect())
                });
                self.reply(&ProduceResponse::default().with_responses(topics.collect()))
            }
            (ApiKey::EndTxn, _) => self.reply(&EndTxnResponse::default().with_error_code(code)),
            (ApiKey::CreateTopics, _) => {
                let topics = self.body::<CreateTopicsRequest>()?.topics.into_iter();
                let topics = topics.map(|topic| {
                    CreatableTopicResult::default()
                        .with_name(topic.name)
                        .with_error_code(code)
                });
                self.reply(&CreateTopicsResponse::default().with_topics(topics.collect()))
            }
            (api, _) => bail!("cannot refuse {api:?}"),
        }
    }

    /// Changes the broker's reply so that the client keeps talking to `proxy`.
    pub(super) fn redirect(&self, reply: Bytes, proxy: SocketAddr) -> Result<Bytes> {
        let (host, port) = (
            StrBytes::from(proxy.ip().to_string()),
            i32::from(proxy.port()),
        );
        match self.api {
            ApiKey::Metadata => self.edit(reply, |metadata: &mut MetadataResponse| {
                for broker in &mut metadata.brokers {
                    (broker.host, broker.port) = (host.clone(), port);
                    // The mock names no controller, and admin clients wait for one.
                    metadata.controller_id = broker.node_id;
                }
            }),
            ApiKey::FindCoordinator => self.edit(reply, |found: &mut FindCoordinatorResponse| {
                if self.version < 4 {
                    (found.host, found.port) = (host.clone(), port);
                }
                for coordinator in &mut found.coordinators {
                    (coordinator.host, coordinator.port) = (host.clone(), port);
                }
            }),
            // A refused version is answered in another version's layout: leave that alone.
            ApiKey::ApiVersions if reply.get(4..6) == Some(&[0, 0]) => {
                self.edit(reply, adjust_versions)
            }
            _ => Ok(reply),
        }
    }

    fn edit<M: Decodable + Encodable>(
        &self,
        mut reply: Bytes,
        change: impl FnOnce(&mut M),
    ) -> Result<Bytes> {
        ResponseHeader::decode(&mut reply, self.api.response_header_version(self.version))?;
        let mut message = M::decode(&mut reply, self.version)?;
        change(&mut message);
        self.reply(&message)
    }
}

fn adjust_versions(versions: &mut ApiVersionsResponse) {
    let offered = &mut versions.api_keys;
    for (api, newest) in NEWEST_VERSIONS {
        for entry in offered
            .iter_mut()
            .filter(|entry| entry.api_key == api as i16)
        {
            entry.max_version = entry.max_version.min(newest);
        }
    }
    let create_topics = ApiKey::CreateTopics as i16;
    if offered.iter().all(|entry| entry.api_key != create_topics) {
        offered.push(
            ApiVersion::default()
                .with_api_key(create_topics)
                .with_min_version(2)
                .with_max_version(4),
        );
    }
}
