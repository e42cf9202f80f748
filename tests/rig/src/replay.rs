//! Replaying a topic as a consumer would, and comparing the result with a table.

use std::collections::{BTreeMap, HashMap, HashSet};

use apache_avro::Schema;
use serde_json::Value;

use crate::message::Message;
use crate::sql::{Row, Sql};

/// The rows that are live after a topic's messages, under their SQL Server column names.
#[derive(Default)]
pub struct Replay {
    keyed: HashMap<Vec<u8>, Row>,
    /// A table without a key is a multiset. A row's insert and delete can be in different
    /// partitions, so a count may be negative on the way.
    keyless: HashMap<Row, isize>,
    /// Columns that the topic carries as strings: times among them keep every digit.
    strings: HashSet<String>,
}

impl Replay {
    /// Accepts envelopes and flat events.
    pub fn of(messages: &[Message]) -> Self {
        let mut replay = Self::default();
        for message in messages {
            let (before, after) = match message.value["__status"].as_i64() {
                None => (message.before(), message.after()),
                Some(2) => (&message.value, &Value::Null),
                Some(_) => (&Value::Null, &message.value),
            };
            match (&message.record.key, replay.row(message, after)) {
                (Some(key), Some(row)) => drop(replay.keyed.insert(key.clone(), row)),
                (Some(key), None) => drop(replay.keyed.remove(key)),
                (None, after) => {
                    for (row, change) in [(replay.row(message, before), -1), (after, 1)] {
                        if let Some(row) = row {
                            *replay.keyless.entry(row).or_default() += change;
                        }
                    }
                }
            }
        }
        replay
    }

    /// The live rows, in no particular order.
    pub fn rows(&self) -> Vec<Row> {
        let keyless = self.keyless.iter().flat_map(|(row, &count)| {
            let count = usize::try_from(count)
                .unwrap_or_else(|_| panic!("deleted more often than inserted: {row:?}"));
            std::iter::repeat_n(row, count)
        });
        self.keyed.values().chain(keyless).cloned().collect()
    }

    /// One line for each row that only one side has, comparing only `columns`.
    #[track_caller]
    pub fn differences(&self, sql: &Sql, table: &str, columns: &[&str]) -> Vec<String> {
        let in_table = sql.table_rows(table, columns, |column| self.strings.contains(column));
        let mut surplus: BTreeMap<String, isize> = BTreeMap::new();
        for (rows, sign) in [(self.rows(), 1), (in_table, -1)] {
            for row in rows {
                let present = columns
                    .iter()
                    .filter_map(|&column| Some((column, row.get(column)?.clone())));
                *surplus
                    .entry(present.collect::<Value>().to_string())
                    .or_default() += sign;
            }
        }
        let unmatched = surplus.into_iter().filter(|&(_, count)| count != 0);
        unmatched
            .map(|(row, count)| {
                format!(
                    "only in the {}: {row:.500}",
                    if count > 0 { "topic" } else { "table" }
                )
            })
            .collect()
    }

    /// Asserts that the live rows are the table's, on every column that is not computed.
    #[track_caller]
    pub fn assert_equals(&self, sql: &Sql, table: &str) {
        let columns = sql.columns(table);
        self.assert_equals_on(
            sql,
            table,
            &columns.iter().map(String::as_str).collect::<Vec<_>>(),
        );
    }

    #[track_caller]
    pub fn assert_equals_on(&self, sql: &Sql, table: &str, columns: &[&str]) {
        let differences = self.differences(sql, table, columns);
        let first = differences[..differences.len().min(20)].join("\n");
        assert!(
            differences.is_empty(),
            "{} rows of {table} differ:\n{first}",
            differences.len()
        );
    }

    fn row(&mut self, message: &Message, image: &Value) -> Option<Row> {
        let (codec, image) = (message.codec.as_ref()?, image.as_object()?);
        let fields = codec.row().fields.iter();
        let columns = fields
            .filter(|field| !matches!(&*field.name, "__status" | "__position" | "__ts_ms"))
            .map(|field| {
                let original = field
                    .custom_attributes
                    .get("rowtide.column")
                    .and_then(Value::as_str);
                let column = original.unwrap_or(&field.name).to_owned();
                if matches!(codec.present(&field.schema), Schema::String) {
                    self.strings.insert(column.clone());
                }
                (column, image[&field.name].clone())
            });
        Some(columns.collect())
    }
}
