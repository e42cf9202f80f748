//! One of three brokers leaves.

use rowtide_rig::Rig;
use rowtide_rig::kafka::{Action, ApiKey, Coordinator, On};
use rowtide_rig::wait::wait_until;

use crate::support::{OTHER, T, assert_exact, command, create, filled, insert, loaded};

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_table_goes_on_after_a_leader_has_left_and_new_topics_get_three_replicas() {
    let rig = Rig::start_alone_on_three_brokers();
    let (cluster, topic) = (rig.cluster(), rig.topic(T));
    rig.kafka
        .create_topic(&topic, 1, &[("cleanup.policy", "compact")]);
    rig.kafka
        .create_topic(&rig.state_topic(), 1, &[("cleanup.policy", "compact")]);
    // Reading the state would renew the cached leaders, if its own leader left too.
    let leaving = cluster.leader(&rig.state_topic(), 0) % 3 + 1;
    cluster.move_leader(&topic, 0, leaving);
    let config = filled(&rig, "net", 1..=3);
    let mut connector = rig.run(&config);
    connector.wait_caught_up(T);

    cluster.stop(leaving);
    command(&rig, &config, "resync dbo.t");
    insert(&rig, T, 4..=6);

    connector.wait_for_log(&[T, "keys that the topic held"]);
    connector.wait_caught_up(T);
    connector.stop();
    assert_exact(&rig, T);

    rig.run_once(&create(&rig, &[OTHER]));
    assert_eq!(cluster.partition(&rig.topic(OTHER), 0).replicas.len(), 3);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_request_is_taken_up_although_the_state_topics_leader_dies_just_after_it() {
    let rig = Rig::start_alone_on_three_brokers();
    let cluster = rig.cluster();
    let config = loaded(&rig, "net", 1..=3);
    let mut connector = rig.run(&config);
    insert(&rig, T, 4..=4);
    connector.wait_caught_up(T);
    let leader = cluster.leader(&rig.state_topic(), 0);
    let fetches = On::api(ApiKey::Fetch).at(leader);
    let fetches = rig.kafka.proxy.inject(fetches, Action::HoldRequest);

    let past_the_proxy = config.clone().set("kafka.brokers", cluster.brokers());
    command(&rig, &past_the_proxy, "resync dbo.t");
    connector.wait_until("a read of the request", || fetches.hits() > 0);
    cluster.kill(leader);
    drop(fetches);

    connector.wait_for_log(&[T, "keys that the topic held"]);
    connector.stop();
    assert_exact(&rig, T);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_producer_learns_of_a_hung_leaders_successor_without_sending_to_it() {
    let rig = Rig::start_alone_on_three_brokers();
    let (cluster, topic) = (rig.cluster(), rig.topic(T));
    let config = loaded(&rig, "net", 1..=3);
    // Losing either of these would make the producer look for leaders anyway.
    let coordinator = cluster.coordinator(Coordinator::Transaction);
    cluster.move_leader(&rig.state_topic(), 0, coordinator);
    let hung = coordinator % 3 + 1;
    cluster.move_leader(&topic, 0, hung);
    let mut run = rig.command();
    run.env("RUST_LOG", "info,librdkafka=debug");
    let mut connector = rig.spawn_from(run, &config, &["run"]);
    insert(&rig, T, 4..=30);
    connector.wait_caught_up(T);
    // librdkafka logs this for each leader that a partition gets.
    let new_leader = format!("{topic} [0] beginning partition drain");
    let leaders = || connector.stderr().matches(&new_leader).count();
    let before = leaders();

    cluster.pause(hung);

    wait_until("the producer to know the new leader", || leaders() > before);
    let hold = |node| (rig.kafka.proxy).inject(On::produce(&topic).at(node), Action::HoldRequest);
    let (to_the_hung, to_its_successor) = (hold(hung), hold(cluster.leader(&topic, 0)));
    insert(&rig, T, 31..=60);
    connector.wait_until("events", || to_its_successor.hits() > 0);
    assert_eq!(to_the_hung.hits(), 0);
    to_the_hung.release();
    to_its_successor.release();
    cluster.resume(hung);
    connector.wait_caught_up(T);
    connector.stop();
    assert_exact(&rig, T);
}
