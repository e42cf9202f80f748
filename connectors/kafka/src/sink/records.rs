//! Turns a batch of events into records. Routing, format and encoding come together here.
//!
//! Invariant: either the whole batch is encoded or none of it, and every record fits its topic. On
//! a compacted topic each delete is followed by its tombstone, unless the config turns those off.

use std::borrow::Cow;
use std::sync::Arc;

use rowtide_core::{Error, Event, Op, Record, Records, Result, Value};

use crate::encoding::avro::Writer;
use crate::format::debezium;
use crate::routing;

/// What Kafka's batch and record headers add to a lone record, rounded up.
const FRAMING_BYTES: usize = 128;
const EVENT_BYTES_GUESS: usize = 256;
const KEY_CHARS_SHOWN: usize = 100;

/// What is needed to build the records of one topic.
pub struct OutputTopic {
    /// The schema id of the keys, or `None` for a table without a key.
    pub key_id: Option<u32>,
    pub value_id: u32,
    pub partitions: i32,
    pub message_bytes_max: usize,
    pub omits_large_values: bool,
}

pub struct RecordBuilder {
    pub writer: Writer,
    /// The table's one topic, or its topics for inserts, updates and deletes.
    pub names: Arc<[String]>,
    pub topics: Vec<OutputTopic>,
}

impl RecordBuilder {
    pub fn build(&self, events: &[Event], now_ms: i64) -> Result<Records> {
        let mut out = Vec::with_capacity(events.len() * EVENT_BYTES_GUESS);
        let mut index = Vec::with_capacity(events.len());
        let (writer, table) = (&self.writer, &self.writer.table);
        let has_tombstones = self.topics.len() == 1 && table.has_tombstones;
        for (at, event) in events.iter().enumerate() {
            let topic = routing::topic_index(event.op, self.topics.len());
            let output = &self.topics[topic];
            let start = out.len();
            let (mut key, mut partition) = (None, 0);
            if let Some(key_id) = output.key_id {
                writer.write_key(&mut out, key_id, event.row())?;
                partition = routing::partition_of(&out[start..], output.partitions);
                key = Some(start..out.len());
            }

            let partner = (table.debezium.as_ref()).and_then(|_| debezium::partner(events, at));
            let header = partner.map(|partner| table.key_change_header(partner));
            let header = header.transpose()?.map(Box::new);
            let header_bytes = header.as_ref().map_or(0, |h| h.name.len() + h.value.len());

            let value_start = out.len();
            let mut fitted = Cow::Borrowed(event);
            loop {
                let images = (&*fitted, partner);
                let size = match writer.write_value(&mut out, output.value_id, images, now_ms) {
                    Ok(()) => match out.len() - start + header_bytes + FRAMING_BYTES {
                        size if size <= output.message_bytes_max => break,
                        size => size,
                    },
                    Err(error) => unread_bytes(&fitted).ok_or(error)?,
                };
                if !(output.omits_large_values && self.omit_largest(fitted.to_mut())) {
                    return Err(self.too_large(event, topic, size));
                }
                out.truncate(value_start);
            }

            let record = |value| Record {
                topic,
                partition,
                key: key.clone(),
                value,
                header: header.clone(),
            };
            index.push(record(Some(value_start..out.len())));
            if event.op == Op::Delete && key.is_some() && has_tombstones {
                index.push(record(None));
            }
        }
        Ok(Records {
            topics: self.names.clone(),
            bytes: out,
            index,
        })
    }

    /// Removes the largest column from both images, since the event's `unavailable` list applies to
    /// both. Returns `false` if nothing is left to remove.
    fn omit_largest(&self, event: &mut Event) -> bool {
        let images = || event.before.iter().chain(&event.after);
        let bytes = |i: usize| images().map(|row| content_bytes(&row[i])).sum::<usize>();
        let fields = &self.writer.table.fields;
        let columns = (0..fields.len()).filter(|&i| fields[i].nullable && bytes(i) > 0);
        let Some(largest) = columns.max_by_key(|&i| bytes(i)) else {
            return false;
        };
        for row in event.before.iter_mut().chain(&mut event.after) {
            row[largest] = Value::Unavailable;
        }
        true
    }

    fn too_large(&self, event: &Event, topic: usize, size: usize) -> Error {
        let table = &self.writer.table.schema;
        let describe = |&i: &usize| {
            let text = event.row()[i].text(table.columns[i].kind);
            let text: String = text.chars().take(KEY_CHARS_SHOWN).collect();
            format!("{} = {text:?}", table.columns[i].name)
        };
        let key: Vec<_> = table.key.iter().map(describe).collect();
        let images = event.before.iter().chain(&event.after);
        let cells = images.flat_map(|row| row.iter().zip(&table.columns));
        let largest = cells.max_by_key(|(value, _)| content_bytes(value));
        Error::permanent(format!(
            "the event for key ({}) takes at least {size} bytes, and topic {} accepts {}. Its \
             largest column is {}. Raise the topic's max.message.bytes, add the column to \
             exclude_columns, or set on_too_large = \"omit\"",
            key.join(", "),
            self.names[topic],
            self.topics[topic].message_bytes_max,
            largest.map_or("", |(_, column)| &column.name),
        ))
    }
}

/// The size of text or bytes, whether or not they were read.
fn content_bytes(value: &Value) -> usize {
    match value {
        Value::TooLarge(bytes) => *bytes,
        _ => value.weight() - size_of::<Value>(),
    }
}

/// The size of the event's largest value that was too large to read.
fn unread_bytes(event: &Event) -> Option<usize> {
    let values = event.before.iter().chain(&event.after).flatten();
    let unread = values.filter(|value| matches!(value, Value::TooLarge(_)));
    unread.map(content_bytes).max()
}
