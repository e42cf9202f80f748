//! Finds out why no broker answered.
//!
//! A request only times out, whatever the cause. A refused certificate or password is reported as
//! an event, so a client is made to meet the same refusal and be polled for it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rowtide_core::{Error, ErrorKind};

use crate::clients::Supplied;
use crate::cluster::{Cluster, QuietLogs, REQUEST_TIMEOUT};
use crate::producer::lock;
use crate::standby::drain_consumer;

const PROBE_STEP: Duration = Duration::from_secs(3);
/// More than one, because a broker that resets the connection can lose its own alert.
const FAILED_ROUNDS_MAX: u32 = 2;
const CHECK_LOGIN: &str = "Check [kafka.sasl]";
const CHECK_LISTENER: &str =
    "Check kafka.brokers, and that kafka.encrypt and [kafka.sasl] suit that listener";

/// The error for a metadata request about `topic` that failed. It may block for 14 s.
pub fn unreachable(cluster: &Cluster, topic: &str, error: &KafkaError) -> Error {
    let brokers = &cluster.options.brokers;
    let message = match cluster.clients.token_trouble() {
        Some(trouble) => no_token(cluster, trouble).message,
        None => {
            let (cause, fix) = probe(cluster, topic).unwrap_or((error.to_string(), CHECK_LISTENER));
            if fix == CHECK_LOGIN {
                cluster.clients.note_refused_login();
            }
            format!("cannot reach Kafka at {brokers}: {cause}. {fix}")
        }
    };
    // A broker that has answered before may only be in the middle of a change of certificates.
    Error::new(ErrorKind::Unreachable, message)
}

pub fn no_token(cluster: &Cluster, cause: Error) -> Error {
    let brokers = &cluster.options.brokers;
    cause.context(format_args!("cannot log in to Kafka at {brokers}"))
}

fn probe(cluster: &Cluster, topic: &str) -> Option<(String, &'static str)> {
    if !cluster.options.security.is_on() {
        return None;
    }
    let mut config = cluster.options.client_config();
    let client: Supplied<BaseConsumer<Witness>> =
        cluster.clients.make(&mut config, Witness::default()).ok()?;
    let seen = || lock(&client.client().context().0);
    // A busy broker can take as long to refuse as it is given to answer.
    let deadline = Instant::now() + REQUEST_TIMEOUT;
    while !seen().is_enough() && Instant::now() < deadline {
        client.fetch_metadata(Some(topic), PROBE_STEP).err()?;
        drain_consumer(&client);
    }
    seen().failure.take()
}

#[derive(Default)]
struct Seen {
    /// The most telling one, with its fix.
    failure: Option<(String, &'static str)>,
    /// How often every broker has been tried in vain.
    failed_rounds: u32,
}

impl Seen {
    fn names_a_cause(&self) -> bool {
        let failure = self.failure.as_ref();
        failure.is_some_and(|(_, fix)| *fix != CHECK_LISTENER)
    }

    fn is_enough(&self) -> bool {
        self.names_a_cause() || self.failed_rounds >= FAILED_ROUNDS_MAX
    }
}

#[derive(Default)]
struct Witness(Mutex<Seen>);

impl ClientContext for Witness {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        QuietLogs.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let mut seen = lock(&self.0);
        let fix = match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => {
                seen.failed_rounds += 1;
                return;
            }
            Some(Code::Authentication) => CHECK_LOGIN,
            _ if reason.contains("certificate verify failed") => {
                "Put the CA that signed the broker's certificate in kafka.ca_file, and check that \
                 the certificate bears the name in kafka.brokers"
            }
            _ if reason.contains("alert") => {
                "Check kafka.client_certificate_file and kafka.client_key_file"
            }
            _ => CHECK_LISTENER,
        };
        if !seen.names_a_cause() {
            // The timings that follow would make every report of one outage look new.
            let cause = reason.split(" (after ").next().unwrap_or(reason);
            seen.failure = Some((cause.to_owned(), fix));
        }
    }
}

impl ConsumerContext for Witness {}
