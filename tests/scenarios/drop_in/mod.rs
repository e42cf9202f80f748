//! Standing in for Debezium: its format, its topics, its config and its offset.
//!
//! The two data files hold what Debezium 3.6.3 registered and published for these tables.

pub mod config;
mod format;
mod hidden;
mod offset;
mod topics;

use rowtide_rig::{Config, Message, Rig};
use serde_json::{Value, json};

use crate::common::T;

/// Publishes [`T`] as Debezium does by default.
fn as_debezium(rig: &Rig) -> Config {
    let config = rig.config().set("kafka.format", "debezium");
    let config = config.set("kafka.partitions", 1).table(T);
    config.with("mode", "all-with-old")
}

/// Creates [`T`] with rows from before its capture.
fn create(rig: &Rig, columns: &str, rows: &str) -> Config {
    rig.sql.exec(format!("CREATE TABLE {T} ({columns})"));
    rig.sql.exec(format!("INSERT INTO {T} VALUES {rows}"));
    rig.sql.enable_capture(T, "@supports_net_changes = 1");
    as_debezium(rig)
}

/// Each record's operation, `id` and `event_serial_no`.
fn outline(messages: &[Message]) -> Value {
    let entry = |m: &Message| json!([m.op(), m.key["id"], m.source()["event_serial_no"]]);
    messages.iter().map(entry).collect()
}

#[track_caller]
fn command(rig: &Rig, config: &Config, line: &str) -> String {
    let arguments = Vec::from_iter(line.split(' '));
    rig.exec(config, &arguments).expect_code(0).stdout
}
