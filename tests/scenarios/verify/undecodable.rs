//! One record that cannot be decoded, among a table's events.

use rowtide_rig::kafka::View;
use rowtide_rig::{Config, Rig};
use serde_json::Value;

use crate::support::{T, assert_mentions, command, filled};

const UNKNOWN_SCHEMA: &[u8] = b"\0\0\0\x27\x0fdatum";
const CUT_SHORT: &[u8] = b"\0\0\0\0\x02";
const NOT_AVRO: &[u8] = b"{}";

/// Loads three rows, adds a record with this value, and loads nothing more. Without a key of its
/// own, the record has the first row's. Returns its offset too.
fn spoil(rig: &Rig, key: Option<&[u8]>, value: &[u8]) -> (Config, i64) {
    let (config, topic) = (filled(rig, "net", 1..=3), rig.topic(T));
    let config = config.set("kafka.partitions", 1);
    rig.run_once(&config);
    let records = || rig.kafka.records(&topic, View::Settled);
    let first = records().remove(0).key.unwrap();
    rig.kafka.produce(&topic, key.unwrap_or(&first), value);
    (config, records().pop().unwrap().offset)
}

fn cases() -> [(Option<&'static [u8]>, &'static [u8]); 4] {
    [
        (None, UNKNOWN_SCHEMA),
        (None, CUT_SHORT),
        (None, NOT_AVRO),
        (Some(b"stray"), NOT_AVRO),
    ]
}

#[test]
fn verify_counts_it_as_a_difference_until_a_resync_and_tail_goes_on() {
    for (key, value) in cases() {
        let rig = Rig::start();
        let (config, offset) = spoil(&rig, key, value);

        let verified = rig.exec(&config, &["verify", "--json"]).expect_code(1);
        let kind = if key.is_some() { "extra" } else { "different" };
        assert_mentions(verified.stdout.lines().next().unwrap(), &[kind]);
        assert_eq!(verified.stdout.lines().count(), 2, "{}", verified.stdout);

        command(&rig, &config, "resync dbo.t");
        rig.run_once(&config);
        rig.exec(&config, &["verify"]).expect_code(0);

        let lines = command(&rig, &config, "tail dbo.t");
        let lines = lines.lines().map(|line| line.parse::<Value>().unwrap());
        let (bad, good): (Vec<_>, Vec<_>) = lines.partition(|line| line["error"].is_string());
        assert_eq!((&bad[0]["offset"], good.len()), (&offset.into(), 6));
    }
}

#[test]
fn an_event_with_bytes_after_it_is_a_difference() {
    let rig = Rig::start();
    let config = filled(&rig, "net", 1..=1).set("kafka.partitions", 1);
    rig.run_once(&config);
    let record = rig.messages(T).remove(0).record;
    let padded = [record.value.unwrap(), vec![0]].concat();
    rig.kafka
        .produce(&rig.topic(T), &record.key.unwrap(), &padded);

    let verified = rig.exec(&config, &["verify", "--json"]).expect_code(1);

    assert_mentions(verified.stdout.lines().next().unwrap(), &["different"]);
}

#[test]
#[ignore = "needs PostgreSQL: run `cargo xtask test`"]
fn load_stops_and_names_its_offset() {
    for (key, value) in cases() {
        let site = crate::warehouse::site::Site::postgres();
        let (_, offset) = spoil(&site.rig, key, value);

        let stopped = site.try_load(&site.loader_of_t(&["mirror"])).expect_code(1);

        stopped.expect_log(&[&format!("offset {offset} in partition 0")]);
    }
}
