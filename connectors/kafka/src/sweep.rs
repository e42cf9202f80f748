//! Finds the keys that vanished while no changes were read.
//!
//! Invariant: a load gives every existing row a record at or after the offsets that were saved
//! before it. So a key that is live, and whose last record lies before them, is gone from the
//! table. Deletes land after those offsets too, so a sweep that is cut short can start again.

use std::borrow::Cow;
use std::convert::Infallible;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use grenad::{MergeFunction, SortAlgorithm, Sorter};
use rdkafka::Message;
use rowtide_core::{Error, Event, Op, Output, Position, Reading, Records, Result, Value};

use crate::avro::KeyReader;
use crate::cluster::{Outlet, blocking_stream};
use crate::consume;
use crate::output::TableOutput;

/// Beyond this, keys spill to temporary files.
const SORT_MEMORY_BYTES: usize = 10 << 20;
const EVENT_OVERHEAD_BYTES: usize = 400;

/// What a key's last record says of it.
const ACCOUNTED_FOR: u8 = 0;
const VANISHED: u8 = 1;

struct LastWins;

impl MergeFunction for LastWins {
    type Error = Infallible;

    fn merge<'a>(&self, _: &[u8], values: &[Cow<'a, [u8]>]) -> Result<Cow<'a, [u8]>, Infallible> {
        Ok(values.last().cloned().unwrap_or_default())
    }
}

pub fn delete_vanished(
    output: Arc<TableOutput>,
    topic_ends: Vec<i64>,
    position: Position,
    batch_bytes: usize,
) -> BoxStream<'static, Result<Records>> {
    blocking_stream(1, move |outlet| {
        let sorted = last_records(&output, &topic_ends, outlet)?;
        let mut keys = sorted.into_stream_merger_iter().map_err(cannot_spill)?;
        let reader = KeyReader::new(output.encoder.plan())?;
        let publish = |events: &mut Vec<Event>| {
            let now_ms = chrono::Utc::now().timestamp_millis();
            outlet.send(output.encode(&std::mem::take(events), now_ms)?)
        };
        let (mut events, mut weight) = (Vec::new(), 0);
        while let Some((key, state)) = keys.next().map_err(cannot_spill)? {
            if state == [VANISHED] {
                let row = reader.row(key)?;
                weight += EVENT_OVERHEAD_BYTES + row.iter().map(Value::weight).sum::<usize>();
                events.push(delete(row, position));
            }
            if weight >= batch_bytes {
                publish(&mut events)?;
                weight = 0;
            }
        }
        if events.is_empty() {
            Ok(())
        } else {
            publish(&mut events)
        }
    })
}

fn last_records(
    output: &TableOutput,
    topic_ends: &[i64],
    outlet: &Outlet<Records>,
) -> Result<Sorter<LastWins>> {
    let (topic, partitions) = (&output.layout().topics[0], output.layout().partitions[0]);
    let mut sorter = Sorter::builder(LastWins);
    sorter
        .dump_threshold(SORT_MEMORY_BYTES)
        .allow_realloc(false);
    sorter.sort_algorithm(SortAlgorithm::Stable);
    let mut sorter = sorter.build();
    consume::read_committed(
        &output.cluster,
        topic,
        partitions,
        Reading::Settled,
        |record| {
            outlet.check_wanted()?;
            let key = record.key().unwrap_or_default();
            if !output.encoder.would_publish(key, record.partition()) {
                return Err(Error::permanent(format!(
                    "topic {topic} has records with another key schema or partitioning, which new \
                 events do not supersede. Delete it or give the table a new topic, and run \
                 `rowtide resync`"
                )));
            }
            let is_old = topic_ends
                .get(record.partition() as usize)
                .is_some_and(|end| record.offset() < *end);
            let state = if is_old && record.payload().is_some() {
                VANISHED
            } else {
                ACCOUNTED_FOR
            };
            sorter.insert(key, [state]).map_err(cannot_spill)
        },
    )?;
    Ok(sorter)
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
        reprocessing: false,
        position,
    }
}

fn cannot_spill(error: grenad::Error<Infallible>) -> Error {
    Error::transient(format!(
        "cannot sort the topic's keys on disk: {error}. Point TMPDIR at a writable folder with room"
    ))
}
