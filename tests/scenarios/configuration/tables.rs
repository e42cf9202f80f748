//! Which tables are streamed, and that each has a position of its own.

use rowtide_rig::Rig;
use rowtide_rig::kafka::View;

use crate::support::{
    COLUMNS, OTHER, T, assert_inserted_once, assert_not_saved, begin, create, insert, last_change,
};

#[test]
fn many_tables_stream_over_few_connections() {
    let rig = Rig::start();
    let names: Vec<_> = (1..=12).map(|number| format!("dbo.t{number}")).collect();
    let tables: Vec<_> = names.iter().map(String::as_str).collect();
    let mut connector = rig.run(&create(&rig, &tables).set("source.connections", 2));
    for table in &tables {
        connector.wait_started(table);
    }

    for (count, table) in (1..).zip(&tables) {
        insert(&rig, table, 1..=count);
    }
    for table in &tables {
        connector.wait_caught_up(table);
    }
    connector.stop();

    for (count, table) in (1..).zip(&tables) {
        assert_inserted_once(&rig, table, 1..=count);
    }
}

#[test]
fn a_pattern_selects_the_tables_that_match_it() {
    let rig = Rig::start();
    rig.sql.exec("CREATE SCHEMA sales");
    let tables = ["sales.orders", "sales.lines", "dbo.orders"];
    for table in tables {
        rig.sql.create_captured(table, COLUMNS);
    }
    let config = rig.config().stream("sales.*");
    rig.run_once(&config);
    for table in tables {
        insert(&rig, table, 1..=2);
    }
    rig.run_once(&config);

    assert_inserted_once(&rig, "sales.orders", 1..=2);
    assert_inserted_once(&rig, "sales.lines", 1..=2);
    assert_eq!(rig.kafka.partitions(&rig.topic("dbo.orders")), 0);
}

#[test]
fn the_table_flag_runs_one_table_and_keeps_the_position_of_the_others() {
    let rig = Rig::start();
    let config = begin(&rig, &[T, OTHER]);
    insert(&rig, T, 1..=3);
    insert(&rig, OTHER, 1..=3);
    let waiting = last_change(&rig, OTHER);

    rig.exec(&config, &["run", "--once", "--table", T])
        .expect_code(0);
    assert_inserted_once(&rig, T, 1..=3);
    assert_eq!(rig.messages(OTHER).len(), 0);
    assert_not_saved(&rig, OTHER, waiting);

    rig.run_once(&config);
    assert_inserted_once(&rig, T, 1..=3);
    assert_inserted_once(&rig, OTHER, 1..=3);
}

#[test]
fn a_table_added_later_starts_without_moving_the_others() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    insert(&rig, T, 1..=3);
    rig.sql.create_captured(OTHER, COLUMNS);
    let config = config.stream(OTHER);
    rig.run_once(&config);
    insert(&rig, OTHER, 1..=2);
    rig.run_once(&config);

    assert_inserted_once(&rig, T, 1..=3);
    assert_inserted_once(&rig, OTHER, 1..=2);
}

#[test]
fn a_damaged_checkpoint_is_an_error_and_never_a_fresh_start() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    insert(&rig, T, 1..=3);
    let (saved, skipping) = (rig.checkpoint(T).lsn().unwrap(), last_change(&rig, T));

    // Still valid JSON with a plausible position, so only the checksum can tell.
    let key = rig.checkpoint_key(T).into_bytes();
    let records = rig.kafka.records(&rig.state_topic(), View::Settled);
    let intact = records
        .into_iter()
        .rfind(|record| record.key.as_ref() == Some(&key))
        .unwrap();
    let intact = String::from_utf8(intact.value.unwrap()).unwrap();
    let damaged = intact.replace(&saved.to_string(), &skipping.to_string());
    assert_ne!(damaged, intact);
    rig.kafka
        .produce(&rig.state_topic(), &key, damaged.as_bytes());

    rig.try_run_once(&config)
        .expect_code(1)
        .expect_log(&["checkpoint", T]);
    assert_eq!(rig.messages(T).len(), 0);

    rig.kafka
        .produce(&rig.state_topic(), &key, intact.as_bytes());
    rig.run_once(&config);
    assert_inserted_once(&rig, T, 1..=3);
}
