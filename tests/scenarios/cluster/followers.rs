//! A follower's end of partition lies before the leader's, and is not believed.

use std::collections::BTreeMap;

use rowtide_rig::kafka::{Action, Cluster, NodeId, On};
use rowtide_rig::postgres::Database;
use rowtide_rig::{Config, Rig};

use crate::support::{T, begin, command, empty, insert};
use crate::warehouse::site::{Site, Warehouse};

/// Has the product read partition 0 of `topic` from a follower, and returns that follower.
fn in_a_followers_rack(rig: &Rig, config: Config, topic: &str) -> (Config, NodeId) {
    let follower = rig.cluster().leader(topic, 0) % 3 + 1;
    let rack = BTreeMap::from([("client.rack", Cluster::rack(follower))]);
    (config.set("kafka.properties", rack), follower)
}

#[test]
#[ignore = "needs Apache Kafka and PostgreSQL: run `cargo xtask test`"]
fn a_loader_that_reads_from_a_follower_gets_every_row() {
    let site = Site {
        rig: Rig::start_on_three_brokers(),
        warehouse: Warehouse::Postgres(Database::create()),
    };
    let (rig, topic) = (&site.rig, site.rig.topic(T));
    rig.kafka
        .create_topic(&topic, 1, &[("cleanup.policy", "compact")]);
    let mut connector = rig.run(&empty(rig, "net"));
    connector.wait_caught_up(T);
    let (loader, follower) = in_a_followers_rack(rig, site.loader_of_t(&["mirror"]), &topic);
    let mut loader = site.follow(&loader, &["dw.mirror"]);

    for id in 1..=12 {
        // Left to itself, the follower has often caught up before the loader asks it.
        let lag = (rig.kafka.proxy).inject(On::fetch(&topic).at(follower), Action::Lag);
        insert(rig, T, id..=id);
        let is_loaded = || site.count("dw.mirror") == id;
        // A leader serves the read itself while the follower is out of sync.
        loader.wait_until("reads of the follower", || lag.hits() >= 4 || is_loaded());
        lag.release();
        loader.wait_until(format_args!("row {id}"), is_loaded);
    }

    site.assert_mirrored();
    assert!(rig.kafka.proxy.fetches(&topic, 0, follower) > 0);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_connector_that_reads_its_state_from_a_follower_misses_no_request() {
    let (rig, requests) = (Rig::start_on_three_brokers(), 5);
    let state = rig.state_topic();
    rig.kafka
        .create_topic(&state, 1, &[("cleanup.policy", "compact")]);
    let direct = begin(&rig, &[T]);
    let (config, follower) = in_a_followers_rack(&rig, direct.clone(), &state);
    let mut connector = rig.run(&config);

    for count in 1..=requests {
        command(&rig, &direct, "state set dbo.t --latest --apply");
        connector.wait_for_checkpoint(T, |saved| {
            saved.0["notes"].as_array().unwrap().len() == count
        });
    }

    assert!(rig.kafka.proxy.fetches(&state, 0, follower) > 0);
}
