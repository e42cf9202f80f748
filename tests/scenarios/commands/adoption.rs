//! A table starts in a topic that has records only if they are known to be its own.

use rowtide_rig::kafka::View;
use rowtide_rig::registry::Level;
use rowtide_rig::{Config, Replay, Rig};

use crate::support::{
    COLUMNS, OTHER, T, assert_exact, assert_mentions, begin, command, create, filled, ids, insert,
    last_change, loaded,
};

const WAYS_ON: [&str; 4] = [
    "already has records",
    "state set",
    "import",
    "resync --adopt",
];

/// The same connector, as it is after its state has been lost.
fn without_state(rig: &Rig, config: &Config) -> Config {
    let renamed = config.clone().set("name", format!("{}-2", rig.name));
    renamed.with("topic", rig.topic(T))
}

/// A connector on `second`'s database that names the topic of `first`.
fn rival(first: &Rig, second: &Rig) -> Config {
    filled(second, "net", 11..=12)
        .with("topic", first.topic(T))
        .with("on_gap", "resync")
        .set("kafka.brokers", first.kafka.brokers())
        .set("kafka.schema_registry", first.registry.url())
}

/// Starts both connectors while the topic is empty. It ends with three rows of `first` and two of
/// `second`.
fn rival_in_shared_topic(first: &Rig, second: &Rig) -> Config {
    let config = begin(first, &[T]);
    let rival = rival(first, second);
    second.run_once(&rival);
    insert(first, T, 1..=3);
    first.run_once(&config);
    rival
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_deleted_state_topic_stops_the_table_until_it_is_given_a_position() {
    let rig = Rig::start_on_real_kafka();
    let config = begin(&rig, &[T]);
    insert(&rig, T, 1..=2);
    rig.run_once(&config);
    let published = last_change(&rig, T);
    insert(&rig, T, 3..=4);
    rig.kafka.delete_topic(&rig.state_topic());

    for _ in 0..2 {
        let stopped = rig.try_run_once(&config).expect_code(1);
        stopped.expect_log(&WAYS_ON);
    }

    let set = format!("state set dbo.t --lsn {published} --apply");
    command(&rig, &config, &set);
    rig.run_once(&config);
    assert_eq!(ids(&rig.messages(T), "c"), [1, 2, 3, 4]);
}

#[test]
fn a_second_connector_stops_before_it_writes_to_the_first_ones_topic() {
    let (first, second) = (Rig::start(), Rig::start());
    loaded(&first, "net", 1..=3);
    let rival = rival(&first, &second);

    let check = second.exec(&rival, &["check"]).expect_code(1);
    assert_mentions(check.stdout, &WAYS_ON);
    let stopped = second.try_run_once(&rival).expect_code(1);
    stopped.expect_log(&WAYS_ON);
    let resync = second.exec(&rival, &["resync", T]).expect_code(1);
    resync.expect_log(&WAYS_ON);
    command(&second, &rival, "state reset dbo.t --apply");
    second.try_run_once(&rival).expect_code(1);

    assert_eq!(first.read(&first.topic(T), View::Uncommitted).len(), 3);
}

#[test]
fn adopting_shows_whose_records_the_topic_holds_and_waits_for_apply() {
    let (first, second) = (Rig::start(), Rig::start());
    loaded(&first, "net", 1..=3);
    let rival = rival(&first, &second);

    let preview = command(&second, &rival, "resync dbo.t --adopt");
    let source = format!("3 from {}.dbo.t", first.server.login.database);
    assert_mentions(preview, &[&source, "ANOTHER TABLE", "--apply"]);
    second.try_run_once(&rival).expect_code(1);

    command(&second, &rival, "resync dbo.t --adopt --apply");
    second.run_once(&rival);
    Replay::of(&first.messages(T)).assert_equals(&second.sql, T);
}

#[test]
fn a_table_without_a_key_stops_on_a_filled_topic_too() {
    let rig = Rig::start();
    rig.sql.exec("CREATE TABLE dbo.t (id int, v varchar(9))");
    insert(&rig, T, 1..=3);
    rig.sql.enable_capture(T, "@supports_net_changes = 0");
    let config = rig.config().table(T).with("mode", "all");
    rig.run_once(&config);

    let stopped = rig.try_run_once(&without_state(&rig, &config));

    stopped.expect_code(1).expect_log(&WAYS_ON);
    assert_eq!(rig.messages(T).len(), 3);
}

#[test]
fn a_resync_does_not_move_into_another_connectors_topic() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=3);
    let own_topic = format!("{}-own", rig.name);
    let other = without_state(&rig, &config).with("topic", own_topic);
    rig.run_once(&other);
    command(&rig, &other, "resync dbo.t");

    let moved = rig.try_run_once(&without_state(&rig, &config));

    moved.expect_code(1).expect_log(&WAYS_ON);
    assert_eq!(rig.messages(T).len(), 3);
}

#[test]
fn a_topic_that_the_connector_knows_needs_no_adopting() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=3);
    command(&rig, &config, "state reset dbo.t --apply");
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");

    rig.run_once(&config);

    assert_exact(&rig, T);
}

#[test]
fn check_refuses_a_topic_that_rowtide_filled_in_debeziums_format() {
    let rig = Rig::start();
    let config = filled(&rig, "net", 1..=3).set("kafka.format", "debezium");
    rig.run_once(&config);

    let check = rig.exec(&without_state(&rig, &config), &["check"]);

    assert_mentions(check.expect_code(1).stdout, &WAYS_ON);
}

#[test]
fn a_keyless_table_goes_on_in_the_topic_of_one_that_has_left_the_config() {
    let rig = Rig::start();
    let subject = format!("{}-value", rig.topic(T));
    rig.registry.set_level(&subject, Level::None);

    for table in [T, OTHER] {
        rig.sql
            .exec(format!("CREATE TABLE {table} (id int, v varchar(9))"));
        insert(&rig, table, 1..=3);
        rig.sql.enable_capture(table, "@supports_net_changes = 0");
        let config = rig.config().table(table).with("mode", "all");
        rig.run_once(&config.with("topic", rig.topic(T)));
    }

    assert_eq!(rig.messages(T).len(), 6);
}

#[test]
fn adopting_is_refused_before_the_load_if_the_topic_has_other_keys() {
    let rig = Rig::start();
    loaded(&rig, "net", 1..=3);
    for part in ["key", "value"] {
        let subject = format!("{}-{part}", rig.topic(T));
        rig.registry.set_level(&subject, Level::None);
    }
    rig.sql.create_captured(OTHER, COLUMNS);
    insert(&rig, OTHER, 1..=3);
    let other = without_state(&rig, &rig.config().table(OTHER));
    let subject = format!("{}-value", rig.topic(T));

    let refused = rig.exec(&other, &["resync", OTHER, "--adopt", "--apply"]);
    refused.expect_code(1).expect_log(&["another key schema"]);
    command(&rig, &other, "state set dbo.other --latest --apply");
    let stopped = rig.try_run_once(&other).expect_code(1);

    stopped.expect_log(&["another key schema"]);
    assert_eq!(rig.registry.versions(&subject).len(), 1);
    assert_eq!(rig.read(&rig.topic(T), View::Uncommitted).len(), 3);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_position_does_not_adopt_a_topic_that_has_gained_partitions() {
    let rig = Rig::start_on_real_kafka();
    let config = without_state(&rig, &loaded(&rig, "net", 1..=20));
    rig.kafka.grow_topic(&rig.topic(T), 11);
    command(&rig, &config, "state set dbo.t --latest --apply");
    rig.sql.exec("UPDATE dbo.t SET v = 'new'");

    let stopped = rig.try_run_once(&config).expect_code(1);

    stopped.expect_log(&["offset", "partitioning"]);
    assert_eq!(rig.read(&rig.topic(T), View::Uncommitted).len(), 20);
}

#[test]
fn a_resync_deletes_no_row_of_a_connector_that_began_in_the_same_empty_topic() {
    let (first, second) = (Rig::start(), Rig::start());
    let rival = rival_in_shared_topic(&first, &second);
    let source = format!("rows of {}.dbo.t", first.server.login.database);

    command(&second, &rival, "resync dbo.t");
    let stopped = second.try_run_once(&rival).expect_code(1);

    stopped.expect_log(&[&source, "resync --adopt"]);
    assert_eq!(first.read(&first.topic(T), View::Uncommitted).len(), 5);

    // Rows that an adoption has deleted are in no later resync's way.
    for resync in ["resync dbo.t --adopt --apply", "resync dbo.t"] {
        command(&second, &rival, resync);
        second.run_once(&rival);
        Replay::of(&first.messages(T)).assert_equals(&second.sql, T);
    }
}

#[test]
fn a_repair_deletes_no_row_of_a_connector_that_began_in_the_same_empty_topic() {
    let (first, second) = (Rig::start(), Rig::start());
    let rival = rival_in_shared_topic(&first, &second);
    let source = format!("rows of {}.dbo.t", first.server.login.database);

    let refused = second.exec(&rival, &["verify", "--repair"]).expect_code(1);
    second.run_once(&rival);

    assert_eq!(first.read(&first.topic(T), View::Uncommitted).len(), 5);
    assert_mentions(refused.stdout, &[&source, "resync --adopt"]);
}

#[test]
fn another_connectors_rows_are_told_apart_though_the_table_is_named_like_the_database() {
    for format in ["envelope", "debezium"] {
        let (first, second) = (Rig::start(), Rig::start());
        let table = format!("dbo.{}", second.server.login.database);
        let topic = first.topic(T);
        // In Debezium's format the schemas bear the database's name.
        for part in ["key", "value"] {
            let subject = format!("{topic}-{part}");
            first.registry.set_level(&subject, Level::None);
        }
        let [config, rival] = [&first, &second].map(|rig| {
            let config = create(rig, &[&table])
                .with("topic", &*topic)
                .set("kafka.format", format)
                .set("kafka.brokers", first.kafka.brokers())
                .set("kafka.schema_registry", first.registry.url());
            rig.run_once(&config);
            config
        });
        insert(&first, &table, 1..=3);
        first.run_once(&config);

        command(&second, &rival, &format!("resync {table}"));
        let stopped = second.try_run_once(&rival).expect_code(1);

        stopped.expect_log(&[&format!("rows of {}.{table}", first.server.login.database)]);
        assert_eq!(first.read(&topic, View::Uncommitted).len(), 3, "{format}");
    }
}
