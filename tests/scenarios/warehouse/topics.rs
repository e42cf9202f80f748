//! Topics that cannot be loaded, or that have lost something. The kind of warehouse is all one.

use rdkafka::admin::AdminOptions;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use rowtide_rig::kafka::{Kafka, View};
use rowtide_rig::registry::{Level, Registry};
use rowtide_rig::wait::{wait_timeout, wait_until};
use rowtide_rig::{Config, Rig};
use serde_json::json;

use super::site::{Site, entry};
use crate::support::{COLUMNS, T, create, insert};

#[test]
fn operation_topics_are_refused_even_by_name() {
    let site = Site::sqlserver();
    let connector = create(&site.rig, &[T]).set("kafka.topic", "{name}.{table}.{op}");
    site.rig.run_once(&connector);
    let mut named = entry(T, "dw.named", "staging");
    named.insert("topic".into(), format!("{}.t.insert", site.rig.name).into());

    let run = site
        .try_load(&site.loader([entry(T, "dw.found", "mirror"), named.clone()]))
        .expect_code(1);

    run.expect_log(&["dw.found", "{op} topics"]);
    run.expect_log(&["dw.named", "{op} topics"]);
    let stateless = site.loader([named]).set("name", "stranger");
    let run = site.try_load(&stateless).expect_code(1);
    run.expect_log(&["dw.named", "{op} topics"]);
}

#[test]
fn flat_events_are_refused() {
    let site = Site::sqlserver();
    site.rig
        .run_once(&create(&site.rig, &[T]).set("kafka.format", "flat"));

    let run = site.try_load(&site.loader_of_t(&["mirror"])).expect_code(1);

    run.expect_log(&["dw.mirror", "kafka.format = \"envelope\""]);
}

#[test]
fn debeziums_events_are_refused() {
    let site = Site::sqlserver();
    site.rig
        .run_once(&create(&site.rig, &[T]).set("kafka.format", "debezium"));

    let run = site.try_load(&site.loader_of_t(&["mirror"])).expect_code(1);

    run.expect_log(&["dw.mirror", "kafka.format = \"envelope\""]);
}

#[test]
fn a_foreign_record_stops_the_table_and_is_never_skipped() {
    let site = Site::sqlserver();
    site.source();
    site.rig.kafka.produce(&site.rig.topic(T), b"key", b"value");

    for _ in 0..2 {
        let run = site.try_load(&site.loader_of_t(&["mirror"])).expect_code(1);
        run.expect_log(&[
            "dw.mirror",
            "offset 0 in partition 0",
            "not one of rowtide's",
        ]);
    }
}

#[test]
fn a_named_topic_needs_no_state() {
    let site = Site::sqlserver();
    site.publish(&site.source(), "INSERT INTO dbo.t VALUES (1, 'a')");
    let mut table = entry(T, "dw.mirror", "mirror");
    let stranger = |table| site.loader([table]).set("name", "stranger");
    site.try_load(&stranger(table.clone()))
        .expect_code(1)
        .expect_log(&["no topic for dbo.t"]);
    table.insert("topic".into(), site.rig.topic(T).into());

    site.load(&stranger(table));

    site.assert_mirrored();
}

/// Starts [`T`] on a topic of one partition with these settings.
fn source_on_topic(site: &Site, settings: &[(&str, &str)]) -> Config {
    assert!(site.rig.kafka.is_real(), "run this with `cargo xtask test`");
    site.rig.kafka.create_topic(&site.rig.topic(T), 1, settings);
    site.source_with(COLUMNS)
}

/// Compaction that keeps tombstones for `life` milliseconds, and cleans as soon as it can.
fn eager_compaction(life: &str) -> [(&str, &str); 4] {
    [
        ("cleanup.policy", "compact"),
        ("delete.retention.ms", life),
        ("segment.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
    ]
}

/// Publishes changes to key 9, which close segments, until key 1 has so few records left.
fn compact_key_1(site: &Site, connector: &Config, records: usize) {
    wait_until("compaction", || {
        site.publish(
            connector,
            "INSERT INTO dbo.t VALUES (9, 'x'); DELETE FROM dbo.t WHERE id = 9",
        );
        // The rig's own reader remembers records that the broker has dropped.
        let fresh = Kafka::real(site.rig.kafka.proxy.address());
        let kept = fresh.records(&site.rig.topic(T), View::Committed);
        // Avro writes 1 as 2, after the schema's id.
        let is_key_1 = |key: &Vec<u8>| key[5..] == [2];
        kept.iter()
            .flat_map(|record| &record.key)
            .filter(|key| is_key_1(key))
            .count()
            <= records
    });
}

#[test]
#[ignore = "needs compaction: run `cargo xtask test`"]
fn a_tombstone_alone_deletes_its_row() {
    let site = Site::sqlserver();
    let connector = source_on_topic(&site, &eager_compaction("86400000"));
    let loader = site.loader_of_t(&["mirror", "staging"]);
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'a'), (2, 'b')");
    site.load(&loader);
    site.rig.sql.exec("DELETE FROM dbo.t WHERE id = 1");
    compact_key_1(&site, &connector, 1);

    site.load(&loader);

    site.assert_mirrored();
    let staged = site.grid("SELECT v, __position FROM dw.staging WHERE id = 1 AND __status = 2");
    assert_eq!(staged, json!([[null, null]]));
}

#[test]
#[ignore = "needs compaction: run `cargo xtask test`"]
fn a_loader_that_outlasts_the_tombstones_reconciles_and_a_staging_table_stops() {
    let site = Site::sqlserver();
    let connector = source_on_topic(&site, &eager_compaction("1"));
    let loader = site.loader_of_t(&["dimension", "staging"]);
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'a'), (2, 'b')");
    site.load(&loader);
    site.rig.sql.exec("DELETE FROM dbo.t WHERE id = 1");
    compact_key_1(&site, &connector, 0);

    let run = site.try_load(&loader).expect_code(1);

    run.expect_log(&["dw.dimension", "delete.retention.ms", "reconciled"]);
    run.expect_log(&["dw.staging", "stopped", "delete.retention.ms"]);
    let rows = site.grid("SELECT id, active FROM dw.dimension WHERE id < 9 ORDER BY id");
    assert_eq!(rows, json!([[1, false], [2, true]]));
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn events_lost_to_retention_stop_the_table() {
    let site = Site::sqlserver();
    let connector = source_on_topic(&site, &[("cleanup.policy", "delete")]);
    let loader = site.loader_of_t(&["staging"]);
    site.load(&loader);
    insert(&site.rig, T, 1..=3);
    site.rig.run_once(&connector);
    delete_records(&site.rig, 2);

    let run = site.try_load(&loader).expect_code(1);

    run.expect_log(&["dw.staging", "retention has removed"]);
    assert_eq!(site.count("dw.staging"), 0);
}

fn delete_records(rig: &Rig, before: i64) {
    let mut marks = TopicPartitionList::new();
    marks
        .add_partition_offset(&rig.topic(T), 0, Offset::Offset(before))
        .unwrap();
    let (admin, runtime) = (rig.kafka.admin(), tokio::runtime::Runtime::new().unwrap());
    runtime
        .block_on(admin.delete_records(&marks, &AdminOptions::new()))
        .unwrap();
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_topic_with_more_partitions_stops_the_table() {
    let site = Site::sqlserver();
    let connector = source_on_topic(&site, &[("cleanup.policy", "compact")]);
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'a')");
    site.load(&site.loader_of_t(&["mirror"]));
    site.rig.kafka.grow_topic(&site.rig.topic(T), 2);

    let run = site.try_load(&site.loader_of_t(&["mirror"])).expect_code(1);

    run.expect_log(&["dw.mirror", "more partitions"]);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_topic_made_anew_retires_nothing_until_a_resync_has_filled_it() {
    let site = Site::sqlserver();
    let (settings, loader) = (
        [("cleanup.policy", "compact")],
        site.loader_of_t(&["mirror"]),
    );
    let connector = source_on_topic(&site, &settings);
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'a')");
    site.load(&loader);
    site.rig.kafka.delete_topic(&site.rig.topic(T));
    site.rig
        .kafka
        .create_topic(&site.rig.topic(T), 1, &settings);
    let run = site.try_load(&loader).expect_code(1);
    run.expect_log(&["dw.mirror", "made anew", "rowtide resync"]);
    site.rig
        .exec(&loader, &["load", "--reconcile"])
        .expect_code(1);
    assert_eq!(site.count("dw.mirror"), 1);

    insert(&site.rig, T, 2..=9);
    site.rig.sql.exec("DELETE FROM dbo.t WHERE id = 1");
    site.resync(&connector);
    site.load(&loader);

    site.assert_mirrored();
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_topic_that_has_lost_its_oldest_events_fills_no_mirror_until_a_resync() {
    let site = Site::sqlserver();
    let connector = source_on_topic(
        &site,
        &[("cleanup.policy", "compact,delete"), ("retention.ms", "-1")],
    );
    let loader = site.loader_of_t(&["mirror"]);
    insert(&site.rig, T, 1..=3);
    site.rig.run_once(&connector);
    delete_records(&site.rig, 2);

    let run = site.try_load(&loader).expect_code(1);

    run.expect_log(&["dw.mirror", "lost its oldest events", "rowtide resync"]);
    site.resync(&connector);
    site.load(&loader);
    site.assert_mirrored();
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_topic_that_can_expire_events_retires_nothing() {
    let site = Site::sqlserver();
    let connector = source_on_topic(&site, &[("cleanup.policy", "compact,delete")]);
    let loader = site.loader_of_t(&["mirror"]);
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'a')");
    site.load(&loader);
    site.exec("INSERT INTO dw.mirror VALUES (0, 'expired')");

    site.resync(&connector);
    site.load(&loader);
    let forced = site
        .rig
        .exec(&loader, &["load", "--reconcile"])
        .expect_code(1);

    forced.expect_log(&["dw.mirror", "cleanup.policy=compact"]);
    assert_eq!(site.count("dw.mirror"), 2);
}

#[test]
#[ignore = "runs in the full tier: run `cargo xtask test`"]
fn a_table_moves_to_another_topic_only_when_that_is_asked_for() {
    let site = Site::sqlserver();
    let (connector, loader) = (site.source(), site.loader_of_t(&["history", "mirror"]));
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'a'), (2, 'b')");
    site.resync(&connector);
    site.publish(&connector, "UPDATE dbo.t SET v = 'c'");
    site.load(&loader);
    // Another connector counts its epochs from the start, so its positions are lower.
    let name = format!("{}x", site.rig.name);
    let (connector, loader) = (connector.set("name", &*name), loader.set("name", &*name));
    site.publish(&connector, "DELETE FROM dbo.t WHERE id = 2");

    site.try_load(&loader)
        .expect_code(1)
        .expect_log(&["dw.mirror", "load --reconcile"]);
    site.rig
        .exec(&loader, &["load", "--reconcile"])
        .expect_code(0);
    site.publish(
        &connector,
        "UPDATE dbo.t SET v = 'd'; INSERT INTO dbo.t VALUES (2, 'e')",
    );
    site.load(&loader);

    site.assert_mirrored();
    let current = site.grid("SELECT id, v FROM dw.history WHERE is_current = 1 ORDER BY id");
    assert_eq!(current, json!([[1, "d"], [2, "e"]]));
}

#[test]
fn an_id_that_another_registry_gives_to_another_table_is_refused() {
    let site = Site::sqlserver();
    let (connector, loader) = (
        site.source_with("id int PRIMARY KEY, price int"),
        site.loader_of_t(&["mirror"]),
    );
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 100)");
    site.load(&loader);
    site.publish(&connector, "UPDATE dbo.t SET price = 200");
    let replacement = Registry::start();
    for id in 1..=2 {
        let other = site.rig.registry.schema(id).to_string();
        let other = other
            .replace("rowtide.dbo.t", "rowtide.dbo.stock")
            .replace("price", "qty");
        assert_eq!(
            replacement.register(&format!("stock-{id}"), &other.parse().unwrap()),
            id
        );
    }

    let run = site.try_load(&loader.set("kafka.schema_registry", replacement.url()));

    run.expect_code(1)
        .expect_log(&["dw.mirror", "not this table's", "rowtide.dbo.stock"]);
    assert_eq!(site.grid("SELECT * FROM dw.mirror"), json!([[1, 100]]));
}

#[test]
fn a_latest_schema_that_no_record_uses_is_ignored() {
    let site = Site::sqlserver();
    let (connector, subject) = (site.source(), format!("{}-value", site.rig.topic(T)));
    site.rig.registry.set_level(&subject, Level::None);
    site.rig.registry.register(&subject, &json!("string"));
    site.load(&site.loader_of_t(&["staging"]));

    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'a')");
    let own = site.rig.registry.versions(&subject)[0].to_string();
    site.rig.registry.register(
        &subject,
        &own.replace("\"v\"", "\"theirs\"").parse().unwrap(),
    );
    site.load(&site.loader_of_t(&["mirror"]));

    site.assert_mirrored();
}

/// The other producer's records are no events, so reading one would stop the table.
#[test]
#[ignore = "needs transactions: run `cargo xtask test`"]
fn aborted_records_are_passed_over_and_an_open_transaction_is_waited_for() {
    let site = Site::sqlserver();
    let connector = source_on_topic(&site, &[("cleanup.policy", "compact")]);
    let topic = site.rig.topic(T);
    let other: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", site.rig.kafka.brokers())
        .set("transactional.id", &topic)
        .create()
        .unwrap();
    other.init_transactions(wait_timeout()).unwrap();
    let send = || {
        let record = BaseRecord::to(&topic).key("key").payload("value");
        other.send(record).unwrap();
        other.flush(wait_timeout()).unwrap();
    };
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'before')");
    other.begin_transaction().unwrap();
    send();
    site.publish_unreadable(&connector, "INSERT INTO dbo.t VALUES (2, 'behind')");
    send();
    let loader = site.loader_of_t(&["mirror"]);
    let mut load = site.rig.spawn(&loader, &["load", "--once"]);
    load.wait_until("the first row", || {
        site.accepts("SELECT * FROM dw.mirror") && site.count("dw.mirror") == 1
    });

    other.abort_transaction(wait_timeout()).unwrap();

    load.finish().expect_code(0);
    site.assert_mirrored();
}
