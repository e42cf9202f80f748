//! Reads a topic's committed records to its end.
//!
//! Invariant: a read with [`ReadMode::AwaitTransactions`] sees every record that had been committed
//! when it began. An open transaction hides all later records, so the read first fetches the high
//! watermarks, and then waits until no transaction before them is open.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::BoxStream;
use rowtide_core::{Error, ReadMode, Result};

use super::range::{self, Record, STALL_TIMEOUT};
use crate::client::blocking::blocking_stream;
use crate::client::cluster::Cluster;
use crate::client::factory::{Consumer, drop_in_background};
use crate::client::lookup;

const POLL_INTERVAL_MIN: Duration = Duration::from_millis(10);
const POLL_INTERVAL_MAX: Duration = Duration::from_millis(250);
/// Even [`ReadMode::NoWait`] waits this long, for the markers of a transaction that just committed.
const NO_WAIT_TIMEOUT: Duration = Duration::from_secs(1);
/// How many of a partition's newest offsets are read to learn what a topic holds.
pub const SAMPLE_OFFSETS: i64 = 200;

/// Visits the committed records of partitions `0..partitions`, each partition in order.
pub fn read_committed(
    cluster: &Cluster,
    topic: &str,
    partitions: i32,
    mode: ReadMode,
    visit: impl FnMut(Record<&[u8]>) -> Result<()>,
) -> Result<()> {
    let from = vec![0; partitions.unsigned_abs() as usize];
    read_committed_from(cluster, topic, &from, mode, visit)
}

/// Like [`read_committed`], but starts at the given offset in each partition.
pub fn read_committed_from(
    cluster: &Cluster,
    topic: &str,
    from: &[i64],
    mode: ReadMode,
    visit: impl FnMut(Record<&[u8]>) -> Result<()>,
) -> Result<()> {
    let ends = high_watermarks(cluster, topic, from.len() as i32)?;
    read_committed_between(cluster, topic, from, &ends, mode, visit).map(drop)
}

/// Reads up to `ends`, which must come from [`high_watermarks`]. Returns where the read ended.
pub fn read_committed_between(
    cluster: &Cluster,
    topic: &str,
    from: &[i64],
    ends: &[i64],
    mode: ReadMode,
    visit: impl FnMut(Record<&[u8]>) -> Result<()>,
) -> Result<Vec<i64>> {
    if ends == from {
        return Ok(ends.to_vec());
    }
    let consumer = cluster.new_committed_consumer()?;
    let read = await_transactions(cluster, &consumer, topic, ends, mode).and_then(|to| {
        let ranges = from.iter().zip(&to).map(|(from, to)| *from..*to);
        range::read(&consumer, topic, ranges, visit).map(|()| to)
    });
    drop_in_background(consumer);
    read
}

/// Streams the committed records among the last `offsets` of each partition.
pub fn newest(
    cluster: &Arc<Cluster>,
    topic: &str,
    partitions: i32,
    offsets: i64,
) -> BoxStream<'static, Result<Record<Vec<u8>>>> {
    let (cluster, topic) = (cluster.clone(), topic.to_owned());
    blocking_stream(1, move |stream| {
        let ends = high_watermarks(&cluster, &topic, partitions)?;
        let from = Vec::from_iter(ends.iter().map(|end| (end - offsets).max(0)));
        let send = |record: Record<&[u8]>| stream.send(record.cloned());
        let mode = ReadMode::AwaitTransactions;
        read_committed_between(&cluster, &topic, &from, &ends, mode, send).map(drop)
    })
}

/// Each partition's end offset, open transactions included.
pub fn high_watermarks(cluster: &Cluster, topic: &str, partitions: i32) -> Result<Vec<i64>> {
    lookup::end_offsets(&cluster.uncommitted, topic, partitions)
}

/// Waits until a consumer of committed records could read all that the topic has now.
pub fn await_readable(cluster: &Cluster, topic: &str, partitions: i32) -> Result<()> {
    let ends = high_watermarks(cluster, topic, partitions)?;
    let (consumer, mode) = (cluster.committed()?, ReadMode::AwaitTransactions);
    await_transactions(cluster, &consumer, topic, &ends, mode).map(drop)
}

/// Waits for the transactions that are open before `ends`, and returns how far a read can go.
fn await_transactions(
    cluster: &Cluster,
    consumer: &Consumer,
    topic: &str,
    ends: &[i64],
    mode: ReadMode,
) -> Result<Vec<i64>> {
    let started = Instant::now();
    let timeout = match mode {
        ReadMode::AwaitTransactions => cluster.options.transaction_timeout + STALL_TIMEOUT,
        ReadMode::NoWait => NO_WAIT_TIMEOUT,
    };
    loop {
        let stable = lookup::end_offsets(consumer, topic, ends.len() as i32)?;
        let readable = Vec::from_iter(stable.iter().zip(ends).map(|(a, b)| *a.min(b)));
        let is_late = started.elapsed() > timeout;
        if readable == ends || is_late && mode == ReadMode::NoWait {
            return Ok(readable);
        }
        if is_late {
            return Err(Error::transient(format!(
                "a transaction is still open on topic {topic}. If that lasts, look for it with \
                 `kafka-transactions.sh find-hanging`"
            )));
        }
        std::thread::sleep((started.elapsed() / 4).clamp(POLL_INTERVAL_MIN, POLL_INTERVAL_MAX));
    }
}
