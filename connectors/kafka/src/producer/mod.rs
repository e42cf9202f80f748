//! Sends encoded records to Kafka, and commits them.

mod commit_log;
mod event_producer;
mod sender;
mod topic_handle;

pub use event_producer::{EventProducer, check_settings};
pub use sender::{Membership, Sender};
