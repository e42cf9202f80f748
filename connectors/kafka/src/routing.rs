//! Decides which topic and which partition an event goes to.
//!
//! Invariant: a table's topic name depends only on the template and the table's own name. A part of
//! the name that had to be altered carries a checksum of the original, so that names stay distinct.
//! The exception is Debezium's format, whose names have no checksum.

use rowtide_core::{Error, Op, Result, TableName, Target};

use crate::options::{Format, KafkaOptions};

const PLACEHOLDERS: [&str; 5] = ["{name}", "{database}", "{schema}", "{table}", "{op}"];
pub const OPERATIONS: [&str; 3] = ["insert", "update", "delete"];
const TOPIC_CHARS_MAX: usize = 249;
const CHECKSUM_CHARS: usize = "-00000000".len();

/// Which of a table's topics an event goes to, as an index into the result of [`topics_of`].
pub fn topic_index(op: Op, topic_count: usize) -> usize {
    match (topic_count, op) {
        (1, _) | (_, Op::Load | Op::Insert) => 0,
        (_, Op::Update) => 1,
        (_, Op::Delete) => 2,
    }
}

/// The partition that Java's clients would choose for this key.
pub fn partition_of(key: &[u8], partitions: i32) -> i32 {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff).cast_signed() % partitions
}

fn is_legal(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

pub fn is_topic_char(c: char) -> bool {
    is_legal(c) || c == '.'
}

/// Refuses a template that cannot give legal names. One that serves many tables needs `{table}`.
pub fn check_topic_template(template: &str, serves_many: bool) -> Result<()> {
    let literal = PLACEHOLDERS
        .iter()
        .fold(template.to_owned(), |text, p| text.replace(p, "x"));
    let problem = if literal.contains(['{', '}']) {
        format!(
            "has an unknown placeholder; use {}",
            PLACEHOLDERS.join(", ")
        )
    } else if !literal.chars().all(is_topic_char) {
        "may have only ASCII letters, digits, `.`, `_` and `-`".into()
    } else if literal.trim_matches('.').is_empty() {
        "is empty".into()
    } else if serves_many && !template.contains("{table}") {
        "needs {table}, or several tables would share a topic".into()
    } else {
        return Ok(());
    };
    Err(Error::config(format!(
        "the topic template `{template}` {problem}"
    )))
}

/// The name of a table's topic, or with `{op}` the names of its insert, update and delete topics.
pub fn topics_of(options: &KafkaOptions, target: &Target, table: &TableName) -> Vec<String> {
    let (template, database) = (&target.topic, &target.database);
    if options.format != Format::Debezium {
        return topic_names(template, &options.name, database, table);
    }
    let prefix = &options.debezium.topic_prefix;
    let names = fill(template, prefix, database, table, debezium_name);
    names.iter().map(|name| debezium_name(name)).collect()
}

/// Debezium replaces each UTF-16 unit that a topic name cannot have, and cuts a name that is too
/// long.
pub fn debezium_name(name: &str) -> String {
    let legal = |unit: u16| char::from_u32(unit.into()).filter(|c| is_topic_char(*c));
    let chars = name.encode_utf16().map(|unit| legal(unit).unwrap_or('_'));
    chars.take(TOPIC_CHARS_MAX).collect()
}

fn fill(
    template: &str,
    name: &str,
    database: &str,
    table: &TableName,
    legal_part: fn(&str) -> String,
) -> Vec<String> {
    // No part has braces by the time it is inserted, so none is taken for a placeholder.
    let topic = template
        .replace("{name}", name)
        .replace("{database}", &legal_part(database))
        .replace("{schema}", &legal_part(&table.schema))
        .replace("{table}", &legal_part(&table.table));
    match topic.contains("{op}") {
        true => OPERATIONS.map(|op| topic.replace("{op}", op)).to_vec(),
        false => vec![topic],
    }
}

fn topic_names(template: &str, name: &str, database: &str, table: &TableName) -> Vec<String> {
    let names = fill(template, name, database, table, legal_part);
    let fit = |name: String| {
        if name.len() > TOPIC_CHARS_MAX {
            alternate(&name)
        } else {
            name
        }
    };
    names.into_iter().map(fit).collect()
}

/// The name to use if Kafka refuses the plain one. Kafka refuses a name that is too long, or that
/// differs from another topic's only in dots and underscores.
pub fn alternate(topic: &str) -> String {
    let kept = topic.len().min(TOPIC_CHARS_MAX - CHECKSUM_CHARS);
    with_checksum(&topic[..kept], topic)
}

fn legal_part(part: &str) -> String {
    match part.chars().all(is_legal) {
        true => part.to_owned(),
        false => with_checksum(&part.replace(|c| !is_legal(c), "_"), part),
    }
}

fn with_checksum(text: &str, original: &str) -> String {
    format!("{text}-{:08x}", crc32fast::hash(original.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topic(table: &str) -> String {
        let table = TableName::new("dbo", table);
        topic_names("{name}.{database}.{schema}.{table}", "hr", "HR", &table).remove(0)
    }

    #[test]
    fn names_are_legal_and_never_change() {
        assert_eq!(topic("Emp"), "hr.HR.dbo.Emp");
        assert_eq!(
            topic("Acme Ltd$Item$1"),
            "hr.HR.dbo.Acme_Ltd_Item_1-a5834223"
        );
        assert_eq!(topic("{op}"), "hr.HR.dbo._op_-df7a00eb");
    }

    #[test]
    fn altered_and_shortened_names_stay_distinct() {
        let long = "x".repeat(300);
        let tables = ["a_b", "a b", "a.b", "a$b", "表", "衣", &long, &long[1..]];
        let topics: std::collections::HashSet<_> = tables.map(topic).into();
        assert_eq!(topics.len(), tables.len());
        assert!(topics.iter().all(|topic| topic.len() <= TOPIC_CHARS_MAX));
    }

    #[test]
    fn unusable_templates_are_refused() {
        for template in ["{tabel}", "a b.{table}", "", "{name}"] {
            assert!(check_topic_template(template, true).is_err(), "{template}");
        }
        assert!(check_topic_template("orders", false).is_ok());
    }
}
