//! How many replicas a new topic gets.

use rowtide_rig::Rig;

use crate::support::{T, create};

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn new_topics_have_three_replicas_unless_the_config_says() {
    for (configured, expected) in [(None, 3), (Some(2), 2), (Some(-1), 1)] {
        let rig = Rig::start_on_three_brokers();
        let config = configured.into_iter().fold(create(&rig, &[T]), |c, count| {
            c.set("kafka.replication_factor", count)
        });

        rig.run_once(&config);

        for topic in [rig.topic(T), rig.state_topic()] {
            let replicas = rig.cluster().partition(&topic, 0).replicas;
            assert_eq!(replicas.len(), expected, "{topic}, with {configured:?}");
        }
    }
}
