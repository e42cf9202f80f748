//! One table's checkpoint, on its way to the store.
//!
//! Invariant: a batch is submitted only once the one before it has committed. If that one may not
//! have, the checkpoint here becomes the stored one again, and the new batch is dropped.

use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use rowtide_core::wait::{Dependency, waiting_for};
use rowtide_core::{
    Checkpoint, Outcome, Records, Result, Run, StateKey, Stream, TableName, decode_state,
    encode_state,
};
use tokio::time::Instant;

use super::progress;
use crate::pipeline::checkpoint::requests::Damage;
use crate::pipeline::producer::committer::{Abort, Queue, Receipt};
use crate::pipeline::status::Gauge;
use crate::task::activity::{Activity, Progress};

/// A crash loses this much of a quiet table's progress, which is nothing beside any retention.
const QUIET_SAVE_INTERVAL: Duration = Duration::from_secs(30);

struct UnderWay {
    receipt: Receipt,
    stream: Option<Stream>,
    events: u64,
    bytes: usize,
}

pub struct Ledger {
    key: StateKey,
    queue: Queue,
    /// What will be stored once the batch under way commits, and any quiet advance since.
    checkpoint: Checkpoint,
    /// Set while the stored checkpoint cannot be read. It is then never overwritten unasked.
    damage: Option<Damage>,
    under_way: Option<UnderWay>,
    gauge: Gauge,
    save_at: Option<Instant>,
    started: DateTime<Utc>,
    activity: Activity,
    /// The stream as it is stored, which the next commit is measured against.
    committed: Option<Stream>,
}

impl Ledger {
    pub fn new(table: TableName, queue: Queue, gauge: Gauge, stored: Option<Vec<u8>>) -> Self {
        let mut ledger = Self {
            key: StateKey::Checkpoint(table),
            queue,
            checkpoint: Checkpoint::default(),
            damage: None,
            under_way: None,
            activity: gauge.activity(),
            gauge,
            save_at: None,
            started: Utc::now(),
            committed: None,
        };
        ledger.adopt(stored);
        ledger.committed = ledger.checkpoint.stream.clone();
        ledger
    }

    fn adopt(&mut self, stored: Option<Vec<u8>>) {
        (self.checkpoint, self.damage, self.save_at) = (Checkpoint::default(), None, None);
        if let Some(bytes) = stored {
            match decode_state(&bytes) {
                Ok(checkpoint) => self.checkpoint = checkpoint,
                Err(error) => self.damage = Some(Damage::new(&bytes, error)),
            }
        }
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    pub fn stream(&self) -> Option<&Stream> {
        self.checkpoint.stream.as_ref()
    }

    pub fn has_events_under_way(&self) -> bool {
        self.under_way
            .as_ref()
            .is_some_and(|batch| batch.events > 0)
    }

    pub fn damage(&self) -> Option<&Damage> {
        self.damage.as_ref()
    }

    /// Takes a checkpoint that publishes nothing and need not survive a crash.
    pub fn save_later(&mut self, checkpoint: Checkpoint) {
        if progress::of_commit(self.stream(), checkpoint.stream.as_ref(), 0).is_some() {
            self.activity.note(Progress::Provisional);
        }
        self.checkpoint = checkpoint;
        self.save_at
            .get_or_insert_with(|| Instant::now() + QUIET_SAVE_INTERVAL);
    }

    pub fn save_at(&self) -> Option<Instant> {
        self.save_at
    }

    /// Submits events with the checkpoint that follows them, and does not wait for their commit.
    pub async fn publish(&mut self, records: Records, checkpoint: Checkpoint) -> Result<()> {
        self.submit(records, checkpoint, Outcome::Running, None)
            .await
    }

    pub async fn save(&mut self, checkpoint: Checkpoint) -> Result<()> {
        self.publish(Records::default(), checkpoint).await?;
        self.settle().await
    }

    /// Records how the run ended, unless that would overwrite a damaged checkpoint.
    pub async fn close(
        &mut self,
        outcome: Outcome,
        behind_since: Option<DateTime<Utc>>,
    ) -> Result<()> {
        self.settle().await?;
        if self.damage.is_none() {
            let checkpoint = self.checkpoint.clone();
            self.submit(Records::default(), checkpoint, outcome, behind_since)
                .await?;
        }
        self.settle().await
    }

    async fn submit(
        &mut self,
        records: Records,
        mut checkpoint: Checkpoint,
        outcome: Outcome,
        behind_since: Option<DateTime<Utc>>,
    ) -> Result<()> {
        self.settle().await?;
        let (events, bytes) = (records.events(), records.bytes.len());
        let this_run = self
            .checkpoint
            .last_run
            .as_ref()
            .filter(|run| run.started == self.started);
        checkpoint.records += records.index.len() as u64;
        checkpoint.last_run = Some(Run {
            started: self.started,
            updated: Utc::now(),
            rows: this_run.map_or(0, |run| run.rows) + events,
            outcome,
            behind_since,
        });
        let submitted = self
            .queue
            .submit(self.key.clone(), encode_state(&checkpoint), records);
        let receipt = waiting_for(Dependency::Kafka, submitted.map(Ok)).await?;
        let stream = checkpoint.stream.clone();
        (self.checkpoint, self.under_way) = (
            checkpoint,
            Some(UnderWay {
                receipt,
                stream,
                events,
                bytes,
            }),
        );
        (self.damage, self.save_at) = (None, None);
        Ok(())
    }

    /// Waits for the batch under way. It may be cancelled and called again.
    pub async fn settle(&mut self) -> Result<()> {
        waiting_for(Dependency::Kafka, self.take_receipt()).await
    }

    async fn take_receipt(&mut self) -> Result<()> {
        let Some(batch) = &mut self.under_way else {
            return Ok(());
        };
        let outcome = (&mut batch.receipt).await;
        let (Some(batch), Ok(outcome)) = (self.under_way.take(), outcome) else {
            // The producer has failed for good, and its error ends the run.
            return std::future::pending().await;
        };
        if let Err(Abort { error, stored }) = outcome {
            self.adopt(stored);
            self.measure(self.stream().cloned(), 0);
            // A quiet table must also try again at once, or its failures would never add up.
            self.save_at = (self.committed != batch.stream).then(Instant::now);
            return Err(error);
        }
        self.measure(batch.stream, batch.events);
        self.gauge.update(|state| {
            state.events += batch.events;
            state.bytes += batch.bytes as u64;
        });
        Ok(())
    }

    fn measure(&mut self, stored: Option<Stream>, events: u64) {
        if let Some(made) = progress::of_commit(self.committed.as_ref(), stored.as_ref(), events) {
            self.activity.note(made);
        }
        self.committed = stored;
    }
}
