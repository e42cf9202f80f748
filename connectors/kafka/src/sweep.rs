//! Finds the keys that vanished while no changes were read.
//!
//! Invariant: a load gives every existing row a record at or after the offsets that were saved
//! before it. So a key that is live, and whose last record lies before them, is gone from the
//! table. Deletes land after those offsets too, so a sweep that is cut short can start again.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use rdkafka::Message;
use rowtide_core::{Event, Op, Output, Position, Reading, Records, Result, Value};

use crate::avro::KeyReader;
use crate::cluster::{Outlet, blocking_stream};
use crate::consume;
use crate::output::TableOutput;
use crate::replay::{LastValues, foreign_records};

const EVENT_OVERHEAD_BYTES: usize = 400;

/// What a key's last record says of it.
const ACCOUNTED_FOR: u8 = 0;
const VANISHED: u8 = 1;

pub fn delete_vanished(
    output: Arc<TableOutput>,
    topic_ends: Vec<i64>,
    position: Position,
    batch_bytes: usize,
) -> BoxStream<'static, Result<Records>> {
    blocking_stream(1, move |outlet| {
        let reader = KeyReader::new(output.encoder.plan())?;
        let publish = |events: &mut Vec<Event>| {
            let now_ms = chrono::Utc::now().timestamp_millis();
            outlet.send(output.encode(&std::mem::take(events), now_ms)?)
        };
        let (mut events, mut weight) = (Vec::new(), 0);
        last_records(&output, &topic_ends, outlet)?.visit(|key, state| {
            if state == [VANISHED] {
                let row = reader.row(key)?;
                weight += EVENT_OVERHEAD_BYTES + row.iter().map(Value::weight).sum::<usize>();
                events.push(delete(row, position));
            }
            if weight >= batch_bytes {
                publish(&mut events)?;
                weight = 0;
            }
            Ok(())
        })?;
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
) -> Result<LastValues> {
    let (topic, partitions) = (&output.layout().topics[0], output.layout().partitions[0]);
    let mut states = LastValues::default();
    consume::read_committed(
        &output.cluster,
        topic,
        partitions,
        Reading::Settled,
        |record| {
            outlet.check_wanted()?;
            let key = record.key().unwrap_or_default();
            if !output.encoder.would_publish(key, record.partition()) {
                return Err(foreign_records(topic));
            }
            let end = topic_ends.get(record.partition() as usize);
            let is_vanished =
                record.payload().is_some() && end.is_some_and(|end| record.offset() < *end);
            states.set(key, &[if is_vanished { VANISHED } else { ACCOUNTED_FOR }])
        },
    )?;
    Ok(states)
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
