//! Release 1 writes, and today's binary goes on from there with the same configuration.

/// Makes a full-tier test of each `name: scenario`.
macro_rules! cases {
    ($($name:ident: $scenario:expr),+ $(,)?) => {$(
        #[test]
        #[ignore = "needs release 1 and Apache Kafka: run `cargo xtask test`"]
        fn $name() {
            $scenario;
        }
    )+};
}

mod formats;
mod loader;
mod positions;
mod release;
mod requests;
mod state_format;
mod times;
mod unfinished;

use rowtide_rig::{Config, Rig};
use serde_json::Value;

use self::release::Release1;
use crate::support::{Store, command, filled};

/// Has release 1 load the rows 1 to `rows` of `dbo.t`, and returns the configuration.
#[track_caller]
fn loaded(rig: &Rig, store: Store, mode: &str, rows: i64) -> Config {
    let config = store.keeps(filled(rig, mode, 1..=rows));
    Release1(rig).run_once(&config);
    config
}

/// Asserts that today's `verify` finds each of `tables` equal to its topic.
#[track_caller]
fn assert_verified(rig: &Rig, config: &Config, tables: &[&str]) {
    let output = command(rig, config, "verify --json");
    let lines = output.lines().map(serde_json::from_str::<Value>);
    let lines: Vec<_> = lines.map(|line| line.expect("a line of JSON")).collect();
    for table in tables {
        let is_equal = |line: &Value| line["table"] == *table && line["result"] == "equal";
        assert!(lines.iter().any(is_equal), "{table} is not equal: {output}");
    }
}
