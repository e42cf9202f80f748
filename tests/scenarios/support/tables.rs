//! The table that most scenarios use, and small assertions that several share.

use std::ops::RangeInclusive;

use rowtide_rig::kafka::View;
use rowtide_rig::sql::Lsn;
use rowtide_rig::{Config, Rig};
use serde_json::Value;

pub const T: &str = "dbo.t";
/// A second table with the columns of [`T`].
pub const OTHER: &str = "dbo.other";
pub const COLUMNS: &str = "id int PRIMARY KEY, v varchar(50) NULL";
/// The function through which net modes read [`T`].
pub const NET_CHANGES: &str = "cdc.fn_cdc_get_net_changes_dbo_t";

/// Creates and captures `tables`, and returns a configuration that streams them.
#[track_caller]
pub fn create(rig: &Rig, tables: &[&str]) -> Config {
    tables.iter().fold(rig.config(), |config, table| {
        rig.sql.create_captured(table, COLUMNS);
        config.stream(table)
    })
}

/// As [`create`], and saves the tables' starting positions.
#[track_caller]
pub fn begin(rig: &Rig, tables: &[&str]) -> Config {
    let config = create(rig, tables);
    rig.run_once(&config);
    config
}

/// Creates and captures [`T`] with other columns, and saves its starting position.
#[track_caller]
pub fn begin_with(rig: &Rig, columns: &str) -> Config {
    rig.sql.create_captured(T, columns);
    let config = rig.config().stream(T);
    rig.run_once(&config);
    config
}

/// Inserts the rows `(id, 'v<id>')` in one transaction.
#[track_caller]
pub fn insert(rig: &Rig, table: &str, ids: RangeInclusive<i64>) {
    rig.sql
        .insert(table, ids.map(|id| format!("({id}, 'v{id}')")));
}

/// Deletes row 2 of [`T`] and updates row 3, for scenarios in which the product misses both.
pub fn change_unseen(rig: &Rig) {
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
    rig.sql.exec("UPDATE dbo.t SET v = 'unseen' WHERE id = 3");
}

/// Waits for capture, and returns the commit of the table's last change.
#[track_caller]
pub fn last_change(rig: &Rig, table: &str) -> Lsn {
    rig.sql.wait_for_capture();
    rig.sql.last_change(table).expect("a captured change")
}

/// Asserts that the table's committed records are one insert for each of `ids`.
#[track_caller]
pub fn assert_inserted_once(rig: &Rig, table: &str, ids: RangeInclusive<i64>) {
    let messages = rig.messages(table);
    let mut found: Vec<_> = messages
        .iter()
        .map(|message| (message.key["id"].as_i64(), message.op()))
        .collect();
    found.sort();
    let expected: Vec<_> = ids.map(|id| (Some(id), "c")).collect();
    let first_difference = found
        .iter()
        .zip(&expected)
        .find(|(found, expected)| found != expected);
    assert_eq!((found.len(), first_difference), (expected.len(), None));
    rig.assert_replays(table);
}

/// Asserts that no checkpoint, not even one of an open transaction, has reached `change`.
#[track_caller]
pub fn assert_not_saved(rig: &Rig, table: &str, change: Lsn) {
    let saved = rig.checkpoints(table, View::Uncommitted);
    let furthest = saved
        .iter()
        .filter_map(|checkpoint| checkpoint.lsn())
        .max()
        .expect("a checkpoint");
    assert!(
        furthest < change,
        "{furthest} was saved, though {change} is not published"
    );
}

/// The fields of the row in a topic's newest value schema.
#[track_caller]
pub fn row_fields(rig: &Rig, topic: &str) -> Vec<Value> {
    let envelope = rig.registry.latest(&format!("{topic}-value"));
    let images = envelope["fields"].as_array().expect("a record").iter();
    // The first image defines the record, and the second refers to it by name.
    let mut images = images.filter(|field| field["name"] == "before" || field["name"] == "after");
    images
        .find_map(|field| field["type"][1]["fields"].as_array())
        .expect("a row record")
        .clone()
}
