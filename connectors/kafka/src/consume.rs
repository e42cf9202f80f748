//! Reading a topic's committed records to its end.
//!
//! Invariant: a settled read sees every record that had committed when it began. An open
//! transaction hides whatever follows it, so the read first takes the true end offsets and waits
//! until no transaction before them is open.

use std::time::{Duration, Instant};

use rowtide_core::{Error, ReadMode, Result};

use crate::cluster::{Cluster, Consumer, close_later};
use crate::lookup;
use crate::range::{self, Record, STALL_TIMEOUT};

const SETTLE_POLL: Duration = Duration::from_millis(10);
const SETTLE_POLL_MAX: Duration = Duration::from_millis(250);
/// Enough for the markers of a transaction that has just committed.
const GLANCE_WAIT: Duration = Duration::from_secs(1);

/// Visits the committed records of partitions `0..partitions`, each partition in order.
pub fn read_committed(
    cluster: &Cluster,
    topic: &str,
    partitions: i32,
    reading: ReadMode,
    visit: impl FnMut(Record<&[u8]>) -> Result<()>,
) -> Result<()> {
    let from = vec![0; partitions.unsigned_abs() as usize];
    read_committed_from(cluster, topic, &from, reading, visit)
}

/// The same, from an offset in each partition.
pub fn read_committed_from(
    cluster: &Cluster,
    topic: &str,
    from: &[i64],
    reading: ReadMode,
    visit: impl FnMut(Record<&[u8]>) -> Result<()>,
) -> Result<()> {
    let ends = true_ends(cluster, topic, from.len() as i32)?;
    read_committed_between(cluster, topic, from, &ends, reading, visit)
}

/// The same, up to ends that [`true_ends`] has given.
pub fn read_committed_between(
    cluster: &Cluster,
    topic: &str,
    from: &[i64],
    ends: &[i64],
    reading: ReadMode,
    visit: impl FnMut(Record<&[u8]>) -> Result<()>,
) -> Result<()> {
    if ends == from {
        return Ok(());
    }
    let consumer = cluster.committed_reader()?;
    let read = settle(cluster, &consumer, topic, ends, reading).and_then(|to| {
        let ranges = from.iter().zip(to).map(|(from, to)| *from..to);
        range::read(&consumer, topic, ranges, visit)
    });
    close_later(consumer);
    read
}

/// Each partition's end offset, open transactions included.
pub fn true_ends(cluster: &Cluster, topic: &str, partitions: i32) -> Result<Vec<i64>> {
    lookup::ends(&cluster.uncommitted, topic, partitions)
}

/// Waits until a consumer of committed records could read all that the topic has now.
pub fn await_readable(cluster: &Cluster, topic: &str, partitions: i32) -> Result<()> {
    let ends = true_ends(cluster, topic, partitions)?;
    let consumer = cluster.committed()?;
    settle(
        cluster,
        &consumer,
        topic,
        &ends,
        ReadMode::AwaitTransactions,
    )
    .map(drop)
}

/// Waits for the transactions that are open before `ends`, and returns how far a read can go.
fn settle(
    cluster: &Cluster,
    consumer: &Consumer,
    topic: &str,
    ends: &[i64],
    reading: ReadMode,
) -> Result<Vec<i64>> {
    let started = Instant::now();
    let timeout = match reading {
        ReadMode::AwaitTransactions => cluster.options.transaction_timeout + STALL_TIMEOUT,
        ReadMode::NoWait => GLANCE_WAIT,
    };
    loop {
        let stable = lookup::ends(consumer, topic, ends.len() as i32)?;
        let readable = Vec::from_iter(stable.iter().zip(ends).map(|(a, b)| *a.min(b)));
        let is_late = started.elapsed() > timeout;
        if readable == ends || is_late && reading == ReadMode::NoWait {
            return Ok(readable);
        }
        if is_late {
            return Err(Error::transient(format!(
                "a transaction is still open on topic {topic}. If that lasts, look for it with \
                 `kafka-transactions.sh find-hanging`"
            )));
        }
        std::thread::sleep((started.elapsed() / 4).clamp(SETTLE_POLL, SETTLE_POLL_MAX));
    }
}
