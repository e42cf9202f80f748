//! What the source's data can outgrow.

use rowtide_rig::Rig;
use rowtide_rig::kafka::View;

use super::capped;
use crate::support::{T, begin, begin_with, create, insert};

const ONCE: &[&str] = &["run", "--once"];

/// Inserts a row with a value of `bytes` bytes, and waits for capture.
fn insert_large(rig: &Rig, bytes: usize) {
    rig.sql
        .exec("EXEC sys.sp_configure 'max text repl size', -1; RECONFIGURE");
    rig.sql.exec(format!(
        "INSERT INTO {T} VALUES (1, REPLICATE(CAST('x' AS varchar(max)), {bytes}))"
    ));
    rig.sql.wait_for_capture();
}

#[test]
fn an_event_may_be_as_large_as_its_topic_allows() {
    let rig = Rig::start();
    let config = begin_with(&rig, "id int PRIMARY KEY, v varchar(max)");
    insert_large(&rig, 1_048_588 + 1);

    let stopped = capped(&rig, &config, ONCE).expect_code(1);

    stopped.expect_log(&[T, "1048588"]);
}

#[test]
#[ignore = "needs topic settings: run `cargo xtask test`"]
fn no_event_may_have_more_than_96_mib() {
    let rig = Rig::start_on_real_kafka();
    let config = begin_with(&rig, "id int PRIMARY KEY, v varchar(max)");
    rig.kafka
        .alter_topic(&rig.topic(T), "max.message.bytes", "200000000");
    insert_large(&rig, (96 << 20) + 1);

    let stopped = capped(&rig, &config, ONCE);

    stopped
        .expect_code(1)
        .expect_log(&[T, &(96 << 20).to_string()]);
}

#[test]
fn a_topics_name_is_shortened_to_249_characters() {
    let rig = Rig::start();
    let topic = format!("{:x<250}", rig.name);
    let config = create(&rig, &[T]).with("topic", &*topic);
    capped(&rig, &config, ONCE).expect_code(0);
    insert(&rig, T, 1..=1);
    rig.run_once(&config);

    let shown = rig.exec(&config, &["state", "show", "--json"]);

    let shown: serde_json::Value = serde_json::from_str(&shown.stdout).unwrap();
    let short = shown["topics"][0].as_str().unwrap();
    assert!(short.len() == 249 && short.starts_with(&topic[..240]));
    assert_eq!(rig.read(short, View::Settled).len(), 1);
}

#[test]
fn a_repair_of_more_than_20_000_keys_is_a_resync() {
    let rig = Rig::start();
    let config = create(&rig, &[T]);
    insert(&rig, T, 1..=20_001);
    rig.run_once(&config);

    capped(&rig, &config, &["verify", "--repair", "--limit", "0"]).expect_code(1);

    let shown = rig.exec(&config, &["state", "show"]);
    assert!(shown.stdout.contains("over 20000 keys"), "{shown}");
}

#[test]
fn a_table_of_positions_may_have_100_000_rows() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    rig.sql
        .exec("CREATE TABLE dbo.states (name varchar(9), state varchar(9))");
    let digits = "(VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9))";
    let factors = ["a", "b", "c", "d", "e"].map(|name| format!("{digits} AS {name} (n)"));
    rig.sql.exec(format!(
        "INSERT INTO dbo.states SELECT 'job', NULL FROM {}; \
         INSERT INTO dbo.states VALUES ('last', NULL)",
        factors.join(" CROSS JOIN ")
    ));

    let import = capped(&rig, &config, &["state", "import", "--ssis", "dbo.states"]);

    import
        .expect_code(1)
        .expect_log(&["dbo.states", "100000 rows"]);
}
