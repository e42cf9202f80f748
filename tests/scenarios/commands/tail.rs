//! `rowtide tail`.

use rowtide_rig::Rig;
use serde_json::{Value, json};

use crate::support::{T, assert_inserted_once, begin, insert};

fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))
}

#[test]
fn tail_prints_every_record_so_far_and_exits() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    insert(&rig, T, 1..=5);
    rig.run_once(&config);
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
    rig.run_once(&config);
    let messages = rig.messages(T);

    let output = rig.exec(&config, &["tail", T]).expect_code(0);

    let mut lines: Vec<_> = output.stdout.lines().map(parse).collect();
    lines.sort_by_key(|line| (line["partition"].as_i64(), line["offset"].as_i64()));
    let expected = messages.iter().map(|message| {
        json!({
            "topic": rig.topic(T),
            "partition": message.record.partition,
            "offset": message.record.offset,
            "key": message.key,
            "value": message.value,
        })
    });
    assert_eq!(lines.len(), 7);
    assert_eq!(lines, expected.collect::<Vec<_>>());
}

#[test]
fn tail_follows_a_running_connector_without_disturbing_it() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    let mut connector = rig.run(&config);
    insert(&rig, T, 1..=1);
    connector.wait_caught_up(T);

    let mut tail = rig.spawn(&config, &["tail", T, "--follow"]);
    tail.wait_for_output(1);
    insert(&rig, T, 2..=2);
    let lines = tail.wait_for_output(2);

    let rows: Vec<_> = lines
        .iter()
        .map(|line| parse(line)["value"]["after"].take())
        .collect();
    assert_eq!(
        rows,
        [json!({ "id": 1, "v": "v1" }), json!({ "id": 2, "v": "v2" })]
    );
    tail.stop();
    connector.stop();
    assert_inserted_once(&rig, T, 1..=2);
}
