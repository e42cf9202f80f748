//! Deletes the keys whose rows vanished from a table while its changes were not being read.
//!
//! Invariant: the topic's end offsets are saved before an initial load, which then gives every
//! existing row a record at or after them. So a live key whose last record is before those offsets
//! is no longer in the table. Its delete also comes after them, so a sweep can safely be repeated.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use rowtide_core::{Event, LastValues, Op, Position, ReadMode, Records, Result, Value};

use super::records::RecordBuilder;
use crate::client::blocking::{StreamSender, blocking_stream};
use crate::client::cluster::Cluster;
use crate::consumer::committed::read_committed;
use crate::consumer::range::Record;
use crate::encoding::avro::KeyDecoder;
use crate::inspect::keys::{KeyLayout, check_key};
use crate::inspect::other_tables::OtherTableKeys;
use crate::options::Format;

const EVENT_OVERHEAD_BYTES: usize = 400;

/// The key was published again by the initial load, or is already deleted.
const UP_TO_DATE: u8 = 0;
const VANISHED: u8 = 1;

/// The sweep of a keyed table, which has one topic.
pub struct Sweep {
    pub cluster: Arc<Cluster>,
    pub records: Arc<RecordBuilder>,
}

impl Sweep {
    /// Reads the whole topic, and fails if the sweep would fail or would delete another table's
    /// rows. Each item only shows progress.
    pub fn check_keys(self, adopts: bool) -> BoxStream<'static, Result<()>> {
        blocking_stream(1, move |stream| {
            let writer = &self.records.writer;
            // An event in the flat format does not name its table.
            let mut others = (writer.table.format != Format::Flat && !adopts)
                .then(|| OtherTableKeys::new(&self.cluster.registry, writer));
            self.read_checked(|record| {
                others.as_mut().map_or(Ok(()), |keys| keys.add(&record))?;
                stream.report_progress()
            })?;
            others.map_or(Ok(()), |keys| keys.check(&self.records.names[0]))
        })
    }

    pub fn delete_vanished(
        self,
        topic_ends: Vec<i64>,
        position: Position,
        batch_bytes: usize,
    ) -> BoxStream<'static, Result<Records>> {
        blocking_stream(1, move |stream| {
            let decoder = KeyDecoder::new(&self.records.writer)?;
            let publish = |events: &mut Vec<Event>| {
                let now_ms = chrono::Utc::now().timestamp_millis();
                stream.send(self.records.build(&std::mem::take(events), now_ms)?)
            };
            let (mut events, mut weight) = (Vec::new(), 0);
            self.key_states(&topic_ends, stream)?
                .visit(|entry, state| {
                    if let (Some((key, partition)), [VANISHED]) = (entry.split_last_chunk(), state)
                    {
                        let Ok(row) = decoder.row(key) else {
                            return stream
                                .send(self.tombstone(key, i32::from_be_bytes(*partition)));
                        };
                        weight +=
                            EVENT_OVERHEAD_BYTES + row.iter().map(Value::weight).sum::<usize>();
                        events.push(delete(row, position));
                    }
                    if weight >= batch_bytes {
                        publish(&mut events)?;
                        weight = 0;
                    }
                    stream.report_progress()
                })?;
            if events.is_empty() {
                Ok(())
            } else {
                publish(&mut events)
            }
        })
    }

    /// Finds whether each key has vanished. An entry is the key's bytes and then its partition,
    /// because a key that rowtide did not write can be in any partition.
    fn key_states(&self, topic_ends: &[i64], stream: &StreamSender<Records>) -> Result<LastValues> {
        let mut states = LastValues::default();
        self.read_checked(|record| {
            stream.report_progress()?;
            let end = topic_ends.get(record.partition as usize);
            let is_vanished = record.value.is_some() && end.is_some_and(|end| record.offset < *end);
            let (key, partition) = (
                record.key.unwrap_or_default(),
                record.partition.to_be_bytes(),
            );
            let state = if is_vanished { VANISHED } else { UP_TO_DATE };
            states.set(&[key, &partition].concat(), &[state])
        })?;
        Ok(states)
    }

    /// Visits the topic's records, and fails at one that no new event could supersede.
    fn read_checked(&self, mut visit: impl FnMut(Record<&[u8]>) -> Result<()>) -> Result<()> {
        let (name, topic) = (&self.records.names[0], &self.records.topics[0]);
        let decoder = KeyDecoder::new(&self.records.writer)?;
        let layout = KeyLayout {
            partitions: topic.partitions,
            schema_id: topic.key_id,
        };
        let mode = ReadMode::AwaitTransactions;
        read_committed(&self.cluster, name, topic.partitions, mode, |record| {
            check_key(&record, name, layout, &decoder)?;
            visit(record)
        })
    }

    /// Removes a record whose key belongs to no row, so that there is no delete event for it.
    fn tombstone(&self, key: &[u8], partition: i32) -> Records {
        Records {
            topics: self.records.names.clone(),
            bytes: key.to_vec(),
            index: vec![rowtide_core::Record {
                topic: 0,
                partition,
                key: Some(0..key.len()),
                value: None,
                header: None,
            }],
        }
    }
}

fn delete(row: Vec<Value>, position: Position) -> Event {
    Event {
        op: Op::Delete,
        before: Some(row),
        after: None,
        changed: None,
        commit: None,
        commit_ms: None,
        change_lsn: None,
        serial: None,
        reprocessing: false,
        position,
    }
}
