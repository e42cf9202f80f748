//! Finds the keys that vanished while no changes were read.
//!
//! Invariant: a load gives every existing row a record at or after the offsets that were saved
//! before it. So a key that is live, and whose last record lies before them, is gone from the
//! table. Deletes land after those offsets too, so a sweep that is cut short can start again.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use rowtide_core::{Event, Op, Output, Position, ReadMode, Records, Result, Value};

use crate::avro::KeyReader;
use crate::cluster::{Outlet, blocking_stream};
use crate::foreign::ForeignKeys;
use crate::inspect::Keying;
use crate::output::TableOutput;
use crate::range::Record;
use crate::replay::{LastValues, check_key};
use crate::{Format, consume};

const EVENT_OVERHEAD_BYTES: usize = 400;

/// What a key's last record says of it.
const ACCOUNTED_FOR: u8 = 0;
const VANISHED: u8 = 1;

/// Reads the whole topic, and fails where a sweep would, or would delete another table's rows.
/// Each item is a sign of progress.
pub fn check_keys(output: Arc<TableOutput>, adopts: bool) -> BoxStream<'static, Result<()>> {
    blocking_stream(1, move |outlet| {
        let plan = output.encoder.plan();
        let mut foreign = (plan.format != Format::Flat && !adopts)
            .then(|| ForeignKeys::new(&output.registry, &output.database, plan));
        read_checked(&output, |record| {
            foreign.as_mut().map_or(Ok(()), |keys| keys.add(&record))?;
            outlet.report_progress()
        })?;
        foreign.map_or(Ok(()), |keys| keys.check(&output.layout().topics[0]))
    })
}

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
        last_records(&output, &topic_ends, outlet)?.visit(|entry, state| {
            if let (Some((key, partition)), [VANISHED]) = (entry.split_last_chunk(), state) {
                let Ok(row) = reader.row(key) else {
                    return outlet.send(tombstone(&output, key, i32::from_be_bytes(*partition)));
                };
                weight += EVENT_OVERHEAD_BYTES + row.iter().map(Value::weight).sum::<usize>();
                events.push(delete(row, position));
            }
            if weight >= batch_bytes {
                publish(&mut events)?;
                weight = 0;
            }
            outlet.report_progress()
        })?;
        if events.is_empty() {
            Ok(())
        } else {
            publish(&mut events)
        }
    })
}

/// The state of each key. Its partition follows its bytes, since a stray key can be in any.
fn last_records(
    output: &TableOutput,
    topic_ends: &[i64],
    outlet: &Outlet<Records>,
) -> Result<LastValues> {
    let mut states = LastValues::default();
    read_checked(output, |record| {
        outlet.report_progress()?;
        let end = topic_ends.get(record.partition as usize);
        let is_vanished = record.value.is_some() && end.is_some_and(|end| record.offset < *end);
        let entry = [
            record.key.unwrap_or_default(),
            &record.partition.to_be_bytes(),
        ]
        .concat();
        states.set(
            &entry,
            &[if is_vanished { VANISHED } else { ACCOUNTED_FOR }],
        )
    })?;
    Ok(states)
}

fn read_checked(
    output: &TableOutput,
    mut visit: impl FnMut(Record<&[u8]>) -> Result<()>,
) -> Result<()> {
    let (layout, reader) = (output.layout(), KeyReader::new(output.encoder.plan())?);
    let topic = &layout.topics[0];
    let keying = Keying::of(layout, topic).expect("a layout describes its own topics");
    let (cluster, partitions) = (&output.cluster, keying.partitions);
    consume::read_committed(
        cluster,
        topic,
        partitions,
        ReadMode::AwaitTransactions,
        |record| {
            check_key(&record, topic, keying, &reader)?;
            visit(record)
        },
    )
}

/// Removes a stray record. Its key is no row's, so there is no delete to publish.
fn tombstone(output: &TableOutput, key: &[u8], partition: i32) -> Records {
    Records {
        topics: output.layout().topics.clone().into(),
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
