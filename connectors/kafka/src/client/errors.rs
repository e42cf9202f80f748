//! Classifies librdkafka's errors as transient, stale or permanent, and adds the fix.

use std::fmt::Display;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rowtide_core::{Error, ErrorKind};

pub fn classify(doing: impl Display, error: &KafkaError) -> Error {
    match error {
        KafkaError::Transaction(cause) => explain(doing, cause.code(), cause.string()),
        KafkaError::ClientConfig(..) | KafkaError::ClientCreation(_) => {
            Error::config(format!("{doing}: {error}"))
        }
        KafkaError::AdminOp(code) => classify_code(doing, *code),
        _ => match error.rdkafka_error_code() {
            Some(code) => classify_code(doing, code),
            None => Error::transient(format!("{doing}: {error}")),
        },
    }
}

pub fn cannot_read(topic: &str, error: &KafkaError) -> Error {
    classify(format_args!("cannot read topic {topic}"), error)
}

pub fn classify_code(doing: impl Display, code: Code) -> Error {
    explain(doing, code, code)
}

/// Being fenced counts as transient, because a transaction that timed out reports the same error.
/// The owner entry in the state store shows which of the two happened.
fn explain(doing: impl Display, code: Code, detail: impl Display) -> Error {
    use ErrorKind::{Permanent, Stale, Transient};
    let (kind, fix) = match code {
        Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => (
            Permanent,
            ". Allow rowtide to create, describe, read and write the topic",
        ),
        Code::TransactionalIdAuthorizationFailed => (
            Permanent,
            ". Allow rowtide to write with its transactional id",
        ),
        Code::GroupAuthorizationFailed => (Permanent, ". Allow rowtide to read with its group"),
        Code::InvalidSessionTimeout => (
            Permanent,
            ". Choose a workers.session_timeout within the broker's limits",
        ),
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            (Permanent, ". Raise the topic's max.message.bytes")
        }
        Code::InvalidTransactionTimeout => (Permanent, ". Lower kafka.transaction_timeout"),
        Code::InvalidReplicationFactor | Code::InvalidPartitions | Code::PolicyViolation => (
            Permanent,
            ". Check kafka.partitions, kafka.replication_factor and [kafka.topic_config], or \
             create the topic yourself",
        ),
        Code::InvalidConfig => (
            Permanent,
            ". Check the names and values in [kafka.topic_config]",
        ),
        Code::InvalidRecord | Code::InvalidTopic | Code::InvalidTimestamp => (Permanent, ""),
        // `UnknownPartition` is left out, because librdkafka also reports it when no broker
        // answers.
        Code::UnknownTopic | Code::UnknownTopicOrPartition => (Stale, ""),
        _ => (Transient, ""),
    };
    Error::new(kind, format!("{doing}: {detail}{fix}"))
}
