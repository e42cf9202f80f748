//! The proxy's faults do what scenarios take them to do.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};
use rdkafka::types::RDKafkaErrorCode;
use rowtide_rig::kafka::{Action, Kafka, On, ResponseError, View};
use rowtide_rig::wait::{wait_timeout, wait_until};

fn start() -> (Kafka, FutureProducer) {
    let kafka = Kafka::mock();
    kafka.create_topic("a", 1, &[]);
    kafka.create_topic("b", 1, &[]);
    let producer = ClientConfig::new()
        .set("bootstrap.servers", kafka.brokers())
        .set("reconnect.backoff.max.ms", "100")
        .create()
        .unwrap();
    (kafka, producer)
}

fn send(producer: &FutureProducer, topic: &str) -> DeliveryFuture {
    producer
        .send_result(FutureRecord::to(topic).key("k").payload("v"))
        .unwrap()
}

fn block_on<F: Future>(future: F) -> F::Output {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    runtime.block_on(async {
        tokio::time::timeout(Duration::from_secs(60), future)
            .await
            .unwrap()
    })
}

fn delivered(delivery: DeliveryFuture) -> bool {
    block_on(delivery).unwrap().is_ok()
}

fn stored(kafka: &Kafka, topic: &str) -> usize {
    kafka.records(topic, View::Uncommitted).len()
}

#[test]
fn a_held_request_reaches_the_broker_only_when_released() {
    let (kafka, producer) = start();
    let fault = kafka
        .proxy
        .inject(On::produce("a").after(1), Action::HoldRequest);
    assert!(delivered(send(&producer, "b")) && delivered(send(&producer, "a")));

    let held = send(&producer, "a");
    wait_until("the hold", || fault.hits() == 1);
    assert_eq!(stored(&kafka, "a"), 1);

    fault.release();
    assert!(delivered(held));
    assert_eq!(stored(&kafka, "a"), 2);
}

#[test]
fn a_held_reply_follows_a_write() {
    let (kafka, producer) = start();
    let fault = kafka.proxy.inject(On::produce("a"), Action::HoldReply);
    let held = send(&producer, "a");
    wait_until("the hold", || fault.hits() == 1);
    assert_eq!(stored(&kafka, "a"), 1);

    fault.release();
    assert!(delivered(held));
    assert_eq!(stored(&kafka, "a"), 1);
}

#[test]
fn a_retry_repeats_a_record_after_a_lost_reply_but_not_after_a_lost_request() {
    let (kafka, producer) = start();
    for (topic, action, copies) in [("a", Action::DropReply, 2), ("b", Action::DropRequest, 1)] {
        let fault = kafka.proxy.inject(On::produce(topic).once(), action);
        assert!(delivered(send(&producer, topic)));
        assert_eq!((fault.hits(), stored(&kafka, topic)), (1, copies));
    }
}

#[test]
fn a_refused_record_is_not_stored() {
    let (kafka, producer) = start();
    let _fault = kafka.proxy.inject(
        On::produce("a"),
        Action::Refuse(ResponseError::MessageTooLarge),
    );
    assert!(!delivered(send(&producer, "a")));
    assert_eq!(stored(&kafka, "a"), 0);
}

#[test]
fn nothing_gets_round_a_proxy_that_is_down() {
    let (kafka, producer) = start();
    assert!(delivered(send(&producer, "a")));

    kafka.proxy.down();
    let waiting = send(&producer, "a");
    wait_until("attempts to reconnect", || kafka.proxy.turned_away() >= 2);
    assert_eq!(stored(&kafka, "a"), 1);

    kafka.proxy.up();
    assert!(delivered(waiting));
}

/// One at a time, these requests would take 400 s, which is longer than any test may wait.
#[test]
fn a_distant_broker_answers_pipelined_requests_together() {
    let (kafka, round_trip) = (Kafka::mock(), Duration::from_millis(400));
    kafka.proxy.set_round_trip(round_trip);
    let mut socket = TcpStream::connect(kafka.proxy.address()).unwrap();
    let began = Instant::now();
    for id in 0..1000_i32 {
        // ApiVersions, version 0, with no client id.
        let request = [[0, 0, 0, 10], [0, 18, 0, 0], id.to_be_bytes()].concat();
        socket.write_all(&[&request[..], &[0, 0]].concat()).unwrap();
    }

    for id in 0..1000_i32 {
        let mut length = [0; 4];
        socket.read_exact(&mut length).unwrap();
        let mut reply = vec![0; u32::from_be_bytes(length) as usize];
        socket.read_exact(&mut reply).unwrap();
        assert_eq!(reply[..4], id.to_be_bytes());
        assert!((round_trip..wait_timeout()).contains(&began.elapsed()));
    }
}

#[test]
fn faults_work_on_a_distant_broker_too() {
    let (kafka, producer) = start();
    kafka.proxy.set_round_trip(Duration::from_millis(20));
    kafka.proxy.down();
    kafka.proxy.up();
    let fault = (kafka.proxy).inject(On::produce("a").once(), Action::DropReply);
    assert!(delivered(send(&producer, "a")));
    assert_eq!((fault.hits(), stored(&kafka, "a")), (1, 2));
}

#[test]
fn the_mock_refuses_the_topic_names_that_kafka_refuses() {
    let kafka = Kafka::mock();
    kafka.create_topic("a_b.c", 2, &[]);
    let topics =
        ["a_b.c", "a.b_c", "a b"].map(|name| NewTopic::new(name, 1, TopicReplication::Fixed(1)));

    let results = block_on(kafka.admin().create_topics(&topics, &AdminOptions::new())).unwrap();

    let errors: Vec<_> = results
        .into_iter()
        .map(|result| result.unwrap_err().1)
        .collect();
    assert_eq!(
        errors,
        [
            RDKafkaErrorCode::TopicAlreadyExists,
            RDKafkaErrorCode::InvalidTopic,
            RDKafkaErrorCode::InvalidTopic
        ]
    );
    assert_eq!(kafka.topics(), ["a_b.c"]);
}
