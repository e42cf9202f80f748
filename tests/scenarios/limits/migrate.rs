//! What the lists of a Debezium connector may spell out.

use rowtide_rig::Rig;
use serde_json::{Value, json};

use super::{assert_refused, capped};
use crate::debezium::config::migrate;

const TABLES: &str = "table.include.list";
const COLUMNS: &str = "column.exclude.list";
/// Stands for a thousand names.
const THOUSAND: &str = "(0|1|2|3|4|5|6|7|8|9)(0|1|2|3|4|5|6|7|8|9)(0|1|2|3|4|5|6|7|8|9)";

/// `item`, with each number below `count` in the place of `#`.
fn list(count: usize, item: &str) -> String {
    Vec::from_iter((0..count).map(|i| item.replace('#', &i.to_string()))).join(",")
}

#[test]
fn lists_at_their_limits_give_a_config_that_rowtide_reads() {
    let rig = Rig::start();
    let options = json!({
        TABLES: list(10_000, "dbo.t#"),
        COLUMNS: list(90, &format!("dbo.t{THOUSAND}.c#")),
    });

    let printed = migrate(&rig, options, &[]).expect_code(0).stdout;

    assert_eq!(printed.matches("[[tables]]").count(), 10_000);
    // Of t000 to t999, those from t100 on are listed as tables.
    assert_eq!(printed.matches("\"c89\"").count(), 900);
    let config = rowtide_rig::Config::parse(&printed).set("source.password", "x");
    capped(&rig, &config, &["check", "--offline"]).expect_code(0);
}

#[test]
fn a_thousand_patterns_are_carried_over() {
    let rig = Rig::start();
    let options = json!({TABLES: list(1000, "dbo.t#_.*"), COLUMNS: list(9000, "dbo.t#_a.pin")});

    let printed = migrate(&rig, options, &[]).expect_code(0).stdout;

    assert_eq!(printed.matches("[[tables]]").count(), 2000);
}

#[test]
fn lists_past_their_limits_are_refused() {
    let rig = Rig::start();
    let (entries, names) = ("10000 [[tables]] entries", "100000 names");
    let long = "x".repeat(5000);
    let cases: [(Value, &str); 11] = [
        (json!({TABLES: list(10_001, "dbo.t#")}), entries),
        (json!({TABLES: list(20_000, "dbo.t#")}), entries),
        (
            json!({TABLES: list(50, &format!("s#.t{THOUSAND}"))}),
            entries,
        ),
        // The pattern for all tables is an entry too.
        (json!({COLUMNS: list(10_000, "dbo.t#.pin")}), entries),
        (
            json!({COLUMNS: list(100, &format!("dbo.t#.c{THOUSAND}"))}),
            names,
        ),
        (
            json!({TABLES: format!("dbo.{}", "(a|b)".repeat(100))}),
            names,
        ),
        (json!({TABLES: list(1001, "dbo.t#_.*")}), "1000 table names"),
        (json!({TABLES: format!("dbo.{THOUSAND}{long}")}), "4 MiB"),
        (
            json!({"column.mask.with.8000.chars": list(525, "dbo.t.c#")}),
            "4 MiB",
        ),
        (
            json!({"message.key.columns": format!("[{long}:{}", list(900, "c#"))}),
            "4 MiB",
        ),
        // Each gets a note that is longer than itself.
        (json!({COLUMNS: list(50_000, "#")}), "4 MiB"),
    ];
    for (options, limit) in cases {
        let refused = migrate(&rig, options, &[]);
        assert_refused(&refused, &[&format!("limit of {limit}")]);
        assert_eq!(refused.stdout, "");
    }
}

#[test]
fn one_expression_is_parsed_in_bounded_memory_or_refused() {
    let rig = Rig::start();
    for unit in ["(", "[", "|", "a"] {
        let with_length = |length| json!({TABLES: "dbo.t", COLUMNS: unit.repeat(length)});

        let longest = migrate(&rig, with_length(1 << 20), &[]);
        let too_long = migrate(&rig, with_length((1 << 20) + 1), &[]);

        assert!(
            matches!(longest.code, Some(1 | 2)),
            "{unit}: {:?}",
            longest.code
        );
        assert_refused(&too_long, &["limit of 1 MiB in one regular expression"]);
    }
}

#[test]
fn a_mask_past_its_limit_excludes_the_column() {
    let rig = Rig::start();
    let options = json!({TABLES: "dbo.t", "column.mask.with.8001.chars": "dbo.t.pin"});

    let migrated = migrate(&rig, options, &[]).expect_code(1);

    migrated.expect_log(&["excluded instead", "8000"]);
    assert!(migrated.stdout.contains("exclude_columns = [\"pin\"]"));
}
