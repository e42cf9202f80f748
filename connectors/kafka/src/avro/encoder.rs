//! Writes a batch of events straight to bytes.
//!
//! Invariant: a batch is encoded whole or not at all, every record in it fits its topic, and on a
//! compacted topic each delete is followed by its tombstone, unless the config turns those off.

use std::borrow::Cow;
use std::sync::Arc;

use rowtide_core::{Error, Event, Op, Point, Record, Records, Result, Value};

use super::binary::{self, optional};
use super::debezium::Envelope;
use super::{Plan, header};
use crate::Format;

/// What Kafka's batch and record headers add to a lone record, rounded up.
const FRAMING_BYTES: usize = 128;
const EVENT_BYTES_GUESS: usize = 256;
const KEY_CHARS_SHOWN: usize = 100;

/// Where events go: one route, or one each for inserts, updates and deletes.
pub struct Route {
    pub key_id: Option<u32>,
    pub value_id: u32,
    pub partitions: i32,
    pub message_bytes_max: usize,
    pub omits_large_values: bool,
}

pub struct Encoder {
    plan: Plan,
    topics: Arc<[String]>,
    routes: Vec<Route>,
}

impl Encoder {
    pub fn new(plan: Plan, topics: Arc<[String]>, routes: Vec<Route>) -> Self {
        Self {
            plan,
            topics,
            routes,
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn encode(&self, events: &[Event], now_ms: i64) -> Result<Records> {
        let mut out = Vec::with_capacity(events.len() * EVENT_BYTES_GUESS);
        let mut index = Vec::with_capacity(events.len());
        let debezium = self.plan.debezium.as_ref();
        let has_tombstones = self.routes.len() == 1 && debezium.is_none_or(|d| d.has_tombstones);
        for (at, event) in events.iter().enumerate() {
            let topic = match (self.routes.len(), event.op) {
                (1, _) | (_, Op::Load | Op::Insert) => 0,
                (_, Op::Update) => 1,
                (_, Op::Delete) => 2,
            };
            let route = &self.routes[topic];
            let start = out.len();
            let (mut key, mut partition) = (None, 0);
            if let Some(key_id) = route.key_id {
                out.extend_from_slice(&header(key_id));
                self.plan.write_key(&mut out, event.row())?;
                partition = partition_of(&out[start..], route.partitions);
                key = Some(start..out.len());
            }

            let partner = debezium.and_then(|_| Envelope::partner(events, at));
            let key_header = partner.map(|partner| Envelope::header(&self.plan, partner));
            let key_header = key_header.transpose()?.map(Box::new);
            let header_bytes = key_header
                .as_ref()
                .map_or(0, |h| h.name.len() + h.value.len());

            let value_start = out.len();
            let mut fitted = Cow::Borrowed(event);
            loop {
                out.extend_from_slice(&header(route.value_id));
                match (debezium, self.plan.format) {
                    (Some(envelope), _) => {
                        envelope.write(&self.plan, &mut out, (event, partner), now_ms)?
                    }
                    (_, Format::Flat) => self.write_flat(&mut out, &fitted, now_ms)?,
                    _ => self.write_envelope(&mut out, &fitted, now_ms)?,
                }
                let size = out.len() - start + header_bytes + FRAMING_BYTES;
                if size <= route.message_bytes_max {
                    break;
                }
                if !(route.omits_large_values && self.omit_largest(fitted.to_mut())) {
                    return Err(self.too_large(event, topic, size));
                }
                out.truncate(value_start);
            }

            let record = |value| Record {
                topic,
                partition,
                key: key.clone(),
                value,
                header: key_header.clone(),
            };
            index.push(record(Some(value_start..out.len())));
            if event.op == Op::Delete && key.is_some() && has_tombstones {
                index.push(record(None));
            }
        }
        Ok(Records {
            topics: self.topics.clone(),
            bytes: out,
            index,
        })
    }

    fn write_envelope(&self, out: &mut Vec<u8>, event: &Event, now_ms: i64) -> Result<()> {
        for image in [&event.before, &event.after] {
            out.push(if image.is_some() {
                binary::PRESENT
            } else {
                binary::NULL
            });
            image
                .iter()
                .try_for_each(|row| self.plan.write_row(out, row))?;
        }
        binary::bytes(out, event.op.code().as_bytes());
        binary::long(out, now_ms);

        let name = |i: usize| self.plan.fields[i].name.as_str();
        let changed = event
            .changed
            .as_ref()
            .map(|columns| columns.iter().copied().map(name));
        optional(out, changed, binary::strings);
        let images = event.before.iter().chain(&event.after);
        let unavailable = (0..self.plan.fields.len()).filter(|&i| {
            images
                .clone()
                .any(|row| matches!(row[i], Value::Unavailable))
        });
        let unavailable =
            Some(unavailable.map(name)).filter(|names| names.clone().next().is_some());
        optional(out, unavailable, binary::strings);

        let (commit_lsn, version) = match event.commit {
            Some(Point::Lsn(lsn)) => (Some(lsn), None),
            Some(Point::Version(version)) => (None, Some(version)),
            None => (None, None),
        };
        out.extend_from_slice(&self.plan.source_prefix);
        optional(out, event.commit_ms, binary::long);
        for lsn in [commit_lsn, event.change_lsn] {
            optional(out, lsn, |out, lsn| binary::bytes(out, &lsn.text()));
        }
        optional(out, version, binary::long);
        out.push(event.reprocessing.into());
        binary::bytes(out, &event.position.text());
        Ok(())
    }

    fn write_flat(&self, out: &mut Vec<u8>, event: &Event, now_ms: i64) -> Result<()> {
        self.plan.write_row(out, event.row())?;
        let status = match event.op {
            Op::Load | Op::Insert => 0,
            Op::Update => 1,
            Op::Delete => 2,
        };
        binary::long(out, status);
        binary::bytes(out, &event.position.text());
        binary::long(out, now_ms);
        Ok(())
    }

    /// Takes the largest column out of both images, so that `unavailable` is true of each.
    fn omit_largest(&self, event: &mut Event) -> bool {
        let images = || event.before.iter().chain(&event.after);
        let bytes = |i: usize| {
            images()
                .map(|row| row[i].weight() - size_of::<Value>())
                .sum::<usize>()
        };
        let columns =
            (0..self.plan.fields.len()).filter(|&i| self.plan.fields[i].nullable && bytes(i) > 0);
        let Some(largest) = columns.max_by_key(|&i| bytes(i)) else {
            return false;
        };
        for row in event.before.iter_mut().chain(&mut event.after) {
            row[largest] = Value::Unavailable;
        }
        true
    }

    fn too_large(&self, event: &Event, topic: usize, size: usize) -> Error {
        let table = &self.plan.table;
        let describe = |&i: &usize| {
            let text = event.row()[i].text(table.columns[i].kind);
            let text: String = text.chars().take(KEY_CHARS_SHOWN).collect();
            format!("{} = {text:?}", table.columns[i].name)
        };
        let key: Vec<_> = table.key.iter().map(describe).collect();
        let images = event.before.iter().chain(&event.after);
        let cells = images.flat_map(|row| row.iter().zip(&table.columns));
        let largest = cells.max_by_key(|(value, _)| value.weight());
        Error::permanent(format!(
            "the event for key ({}) takes {size} bytes, and topic {} accepts {}. Its largest \
             column is {}. Raise the topic's max.message.bytes, add the column to \
             exclude_columns, or set on_too_large = \"omit\"",
            key.join(", "),
            self.topics[topic],
            self.routes[topic].message_bytes_max,
            largest.map_or("", |(_, column)| &column.name),
        ))
    }
}

/// As Java's clients choose it.
pub fn partition_of(key: &[u8], partitions: i32) -> i32 {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff).cast_signed() % partitions
}
