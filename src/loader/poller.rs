//! Watches Kafka and the warehouse on behalf of all idle tables, so that an idle table costs nothing
//! of its own.
//!
//! Invariant: a table is woken whenever the poller cannot tell that nothing has changed. The table
//! then asks for itself, and meets any error or stall under its own name.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use chrono::Utc;
use rowtide_core::topic::{OffsetKind, TopicReader};
use rowtide_core::warehouse::Warehouse;
use rowtide_core::{Result, TableName};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::selection::target_key;
use super::status::TableStatus;

/// How often an idle table is checked for an open transaction that is holding events back.
pub const OPEN_TRANSACTION_INTERVAL: Duration = Duration::from_secs(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// The id of the repair that waits for each target.
pub type Repairs = HashMap<String, i64>;

#[derive(Default)]
pub struct Poller {
    waiters: Mutex<Vec<Waiter>>,
    pub repairs: watch::Sender<Repairs>,
}

struct Waiter {
    topic: String,
    offsets: Vec<i64>,
    status: TableStatus,
    /// Dropping it wakes the table.
    wake: oneshot::Sender<Infallible>,
}

impl Poller {
    fn waiters(&self) -> MutexGuard<'_, Vec<Waiter>> {
        self.waiters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the topic may have grown past these offsets.
    pub async fn wait(&self, topic: &str, offsets: &[i64], status: &TableStatus) {
        let (wake, woken) = oneshot::channel();
        self.waiters().push(Waiter {
            topic: topic.to_owned(),
            offsets: offsets.to_vec(),
            status: status.clone(),
            wake,
        });
        let _ = woken.await;
    }

    pub async fn poll_topics(&self, reader: &dyn TopicReader, interval: Duration) -> Infallible {
        let mut checked_at = Instant::now();
        loop {
            sleep(interval).await;
            let mut waiters = std::mem::take(&mut *self.waiters());
            waiters.retain(|waiter| !waiter.wake.is_closed());
            if waiters.is_empty() {
                continue;
            }
            // A topic whose very end has not moved has no new stable records either.
            let mut kind = OffsetKind::LastStable;
            if checked_at.elapsed() > OPEN_TRANSACTION_INTERVAL {
                (kind, checked_at) = (OffsetKind::End, Instant::now());
            }
            // librdkafka refuses a request that names a partition twice.
            let topics = waiters
                .iter()
                .map(|w| (w.topic.clone(), w.offsets.len() as i32));
            let topics = Vec::from_iter(HashMap::<_, _>::from_iter(topics));
            let asked_at = Utc::now();
            let Ok(Ok(ends)) =
                timeout(ANSWER_TIMEOUT, reader.offsets_of_all(topics.clone(), kind)).await
            else {
                continue;
            };
            let ends =
                HashMap::<_, _>::from_iter(topics.into_iter().map(|(topic, _)| topic).zip(ends));
            waiters.retain(|waiter| ends.get(&waiter.topic) == Some(&waiter.offsets));
            for waiter in &waiters {
                waiter.status.state().current_at = Some(asked_at);
            }
            self.waiters().append(&mut waiters);
        }
    }

    pub async fn read_repairs(
        &self,
        warehouse: &dyn Warehouse,
        schemas: &BTreeSet<String>,
    ) -> Result<()> {
        let mut all = Repairs::new();
        for schema in schemas {
            let waiting = warehouse.repairs(schema).await?.into_iter();
            all.extend(waiting.map(|(table, id)| (target_key(&TableName::new(schema, table)), id)));
        }
        self.repairs
            .send_if_modified(|known| std::mem::replace(known, all) != *known);
        Ok(())
    }
}
