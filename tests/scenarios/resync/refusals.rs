//! A resync that is refused has published nothing, and has left the checkpoint as it was.

use rowtide_rig::kafka::View;
use rowtide_rig::{Config, Rig};

use crate::support::{T, TRACKING, assert_exact, command, loaded};

/// Expects the waiting resync to stop the table with these words.
#[track_caller]
fn assert_refused(rig: &Rig, config: &Config, words: &[&str]) {
    let records = || rig.kafka.records(&rig.topic(T), View::Uncommitted).len();
    let saved = || {
        let checkpoint = rig.checkpoint(T);
        ["epoch", "stream", "layout", "records"].map(|part| checkpoint.0[part].clone())
    };
    let before = (records(), saved());

    rig.try_run_once(config).expect_code(1).expect_log(words);

    assert_eq!((records(), saved()), before);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_resync_into_a_topic_that_gained_partitions_is_refused() {
    let rig = Rig::start_on_real_kafka();
    let config = loaded(&rig, "net", 1..=20);
    command(&rig, &config, "resync dbo.t");
    rig.kafka.grow_topic(&rig.topic(T), 5);
    let words = [T, "from 3 to 5 partitions"];

    assert_refused(&rig, &config, &words);
    let again = rig.exec(&config, &["resync", T]).expect_code(1);
    again.expect_log(&words);

    rig.kafka.delete_topic(&rig.topic(T));
    rig.run_once(&config);
    assert_exact(&rig, T);
}

#[test]
fn a_resync_into_a_topic_with_a_key_in_the_wrong_partition_is_refused() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=20);
    let last = rig.kafka.records(&rig.topic(T), View::Settled).remove(19);
    assert_ne!(last.partition, 0);
    rig.kafka
        .produce(&rig.topic(T), &last.key.unwrap(), &last.value.unwrap());
    command(&rig, &config, "resync dbo.t");

    assert_refused(&rig, &config, &[T, "in partition 0", "partitioning"]);
}

#[test]
fn a_resync_that_the_registry_refuses_leaves_the_topic_known() {
    let rig = Rig::start();
    let config = loaded(&rig, TRACKING, 1..=3);
    command(&rig, &config, "resync dbo.t");
    rig.sql
        .exec("UPDATE dbo.t SET v = NULL; ALTER TABLE dbo.t ALTER COLUMN v int NULL");

    assert_refused(&rig, &config, &[T, "incompatible"]);

    assert_eq!(command(&rig, &config, "tail dbo.t").lines().count(), 3);
    let again = rig.exec(&config, &["resync", T]).expect_code(1);
    again.expect_log(&[T, "incompatible"]);
}
