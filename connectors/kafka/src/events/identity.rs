//! A topic's id, which tells it from an earlier topic of the same name. The rdkafka crate has no
//! call for it.

use std::ffi::{CStr, CString};

use rdkafka::bindings as c;
use rdkafka::error::RDKafkaErrorCode;
use rowtide_core::{Error, Result};

use crate::cluster::{Cluster, REQUEST_TIMEOUT};
use crate::consume::cannot_read;
use crate::errors::classify_code;

/// What a broker older than Kafka 2.8 gives.
const NO_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

/// A pointer, and the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

#[allow(unsafe_code)]
impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: each `Owned` is the only owner of its pointer.
            unsafe { self.1(self.0) }
        }
    }
}

/// `None` where the broker has no ids.
#[allow(unsafe_code)]
pub fn topic_id(cluster: &Cluster, topic: &str) -> Result<Option<String>> {
    let client = cluster.admin.inner();
    // Any broker can answer. Waiting for the controller would hang on a cluster that names none.
    let metadata = client.fetch_metadata(Some(topic), REQUEST_TIMEOUT);
    let metadata = metadata.map_err(|e| cannot_read(topic, &e))?;
    let doing = format!("cannot identify topic {topic}");
    let broker = metadata.brokers().first().map(|broker| broker.id());
    let broker = broker.ok_or_else(|| Error::transient(&doing))?;
    let name = CString::new(topic).map_err(|_| Error::permanent(&doing))?;
    let (mut names, mut complaint, mut count) = ([name.as_ptr()], [0; 256], 0);
    let timeout_ms = REQUEST_TIMEOUT.as_millis() as i32;

    // SAFETY: the client outlives this block, librdkafka copies its arguments, and all that the
    // event lends is read before the event is dropped.
    let id = unsafe {
        let client = client.native_ptr();
        let queue = Owned(c::rd_kafka_queue_new(client), c::rd_kafka_queue_destroy);
        let topics = Owned(
            c::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len()),
            c::rd_kafka_TopicCollection_destroy,
        );
        let call = c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let options = Owned(
            c::rd_kafka_AdminOptions_new(client, call),
            c::rd_kafka_AdminOptions_destroy,
        );
        let (text, room) = (complaint.as_mut_ptr(), complaint.len());
        c::rd_kafka_AdminOptions_set_broker(options.0, broker, text, room);
        c::rd_kafka_AdminOptions_set_request_timeout(options.0, timeout_ms, text, room);
        c::rd_kafka_DescribeTopics(client, topics.0, options.0, queue.0);

        let event = Owned(
            c::rd_kafka_queue_poll(queue.0, 2 * timeout_ms),
            c::rd_kafka_event_destroy,
        );
        if event.0.is_null() {
            return Err(Error::transient(doing));
        }
        let code = RDKafkaErrorCode::from(c::rd_kafka_event_error(event.0));
        if code != RDKafkaErrorCode::NoError {
            return Err(classify_code(doing, code));
        }
        let result = c::rd_kafka_event_DescribeTopics_result(event.0);
        let found = c::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
        if count != 1 || !c::rd_kafka_TopicDescription_error(*found).is_null() {
            return Err(Error::transient(doing));
        }
        let id = c::rd_kafka_Uuid_base64str(c::rd_kafka_TopicDescription_topic_id(*found));
        (!id.is_null()).then(|| CStr::from_ptr(id).to_string_lossy().into_owned())
    };
    Ok(id.filter(|id| id != NO_ID))
}
