//! From a table to the warehouse, through three brokers.

use std::collections::BTreeMap;

use rowtide_rig::Rig;
use rowtide_rig::kafka::{DEFAULT_PARTITIONS, NODES};
use rowtide_rig::postgres::{Database, PASSWORD};

use crate::support::{COLUMNS, T, insert};

#[test]
#[ignore = "needs Apache Kafka and PostgreSQL: run `cargo xtask test`"]
fn a_table_is_loaded_streamed_verified_and_mirrored() {
    let (rig, warehouse) = (Rig::start_on_three_brokers(), Database::create());
    rig.sql.create_captured(T, COLUMNS);
    insert(&rig, T, 1..=300);
    let config = rig.config().table(T);
    let mut connector = rig.run(&config);
    connector.wait_caught_up(T);

    insert(&rig, T, 301..=400);
    rig.sql.exec("UPDATE dbo.t SET v = 'new' WHERE id <= 50");
    rig.sql.exec("DELETE FROM dbo.t WHERE id BETWEEN 40 AND 99");
    connector.wait_caught_up(T);
    rig.exec(&config, &["verify", T]).expect_code(0);
    connector.stop();
    rig.assert_delivered(T);

    let mirror = BTreeMap::from([("source", T), ("target", "dw.t"), ("apply", "mirror")]);
    let loader = (rig.config().unset("source"))
        .set("warehouse.url", warehouse.url())
        .set("warehouse.password", PASSWORD)
        .set("warehouse.encrypt", false)
        .set("warehouse.tables", vec![mirror]);
    rig.exec(&loader, &["load", "--once"]).expect_code(0);

    let mirrored = warehouse.rows("SELECT * FROM dw.t ORDER BY id");
    assert_eq!(mirrored.len(), 340);
    assert_eq!(mirrored, rig.sql.rows("SELECT * FROM dbo.t ORDER BY id"));
    let topic = rig.topic(T);
    for node in NODES {
        let has_served = |partition| rig.kafka.proxy.fetches(&topic, partition, node) > 0;
        assert!((0..DEFAULT_PARTITIONS).any(has_served), "node {node}");
    }
}
