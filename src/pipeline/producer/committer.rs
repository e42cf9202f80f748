//! Commits the batches of all tables, each together with its checkpoint.
//!
//! Invariant: a checkpoint is saved only after the broker has acknowledged the events before it.
//! After any failure the Kafka producer is replaced, which fences the old one. Only then are the
//! stored checkpoints read again, and they tell what a commit of unknown outcome did.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowtide_core::{Entries, Error, ReadMode, Result, Sink, StateKey, StateStore};
use tokio::sync::mpsc;
use tracing::debug;

use crate::pipeline::checkpoint::queue::{Abort, Queue, SUBMISSIONS_MAX, Submission};
use crate::pipeline::ownership::Claim;
use crate::pipeline::settings::Settings;
use crate::task::retry::Retry;

pub struct Committer {
    sink: Arc<dyn Sink>,
    store: Arc<dyn StateStore>,
    claim: Claim,
    retry: Retry,
    submissions: mpsc::Receiver<Submission>,
    /// Tables that were in a failed transaction with others. Each next commits alone, which shows
    /// whose records caused the failure.
    isolated: BTreeSet<StateKey>,
    /// Without transactions the broker fences nobody, so the claim is checked before every send.
    is_fenced_by_broker: bool,
}

impl Committer {
    pub fn new(
        sink: Arc<dyn Sink>,
        store: Arc<dyn StateStore>,
        claim: Claim,
        retry: Retry,
        settings: &Settings,
    ) -> (Self, Queue) {
        let (queue, submissions) = Queue::new(settings.batch_bytes);
        let committer = Self {
            sink,
            store,
            claim,
            retry,
            submissions,
            isolated: BTreeSet::new(),
            is_fenced_by_broker: settings.exactly_once,
        };
        (committer, queue)
    }

    /// Fences every earlier Kafka producer, and returns the checkpoints that they left.
    pub async fn open(&mut self) -> Result<Entries> {
        loop {
            match self.try_open().await {
                Ok(checkpoints) => {
                    self.retry.succeeded();
                    return Ok(checkpoints);
                }
                Err(error) => self.retry.pause(error).await?,
            }
        }
    }

    async fn try_open(&self) -> Result<Entries> {
        // The first check keeps this process from fencing a newer one, and the second keeps it from
        // running beside one. A worker skips the first: it fences only its own producer, and so
        // ends a transaction that would block the newer process.
        if !self.claim.is_shared() {
            self.claim.check().await?;
        }
        self.sink.open().await?;
        self.claim.check().await?;
        self.store.checkpoints(ReadMode::AwaitTransactions).await
    }

    pub async fn run(mut self) -> Result<()> {
        let (mut waiting, activity) = (Vec::new(), self.retry.activity());
        while self
            .submissions
            .recv_many(&mut waiting, SUBMISSIONS_MAX)
            .await
            > 0
        {
            let (alone, together): (Vec<_>, Vec<_>) = waiting
                .drain(..)
                .partition(|submission| self.isolated.contains(&submission.key));
            if !together.is_empty() {
                activity.track(self.transact(together)).await?;
            }
            for submission in alone {
                activity.track(self.transact(vec![submission])).await?;
            }
        }
        Ok(())
    }

    /// Commits the submissions in one transaction, and tells each table the outcome.
    async fn transact(&mut self, mut submissions: Vec<Submission>) -> Result<()> {
        let Err(mut error) = self.commit(&mut submissions).await else {
            for submission in submissions {
                self.isolated.remove(&submission.key);
                let _ = submission.outcome.send(Ok(()));
            }
            return Ok(());
        };
        debug!("replacing the producer: {error}");
        let was_shared = submissions.len() > 1;
        if was_shared {
            self.isolated
                .extend(submissions.iter().map(|s| s.key.clone()));
        }
        if was_shared || error.is_retriable() {
            error = Error::transient(error.message);
        }
        let mut stored = self.open().await?;
        for submission in submissions {
            let abort = Abort {
                error: error.clone(),
                stored: stored.remove(&submission.key),
            };
            let _ = submission.outcome.send(Err(abort));
        }
        Ok(())
    }

    async fn commit(&self, submissions: &mut [Submission]) -> Result<()> {
        let records = submissions
            .iter_mut()
            .map(|s| std::mem::take(&mut s.records));
        let records = records.collect();
        let checkpoints = submissions
            .iter()
            .map(|s| (s.key.clone(), s.checkpoint.clone()));
        if !self.is_fenced_by_broker {
            self.claim.check().await?;
        }
        self.sink.send(records).await?;
        self.store.save(checkpoints.collect()).await?;
        // A process that runs alone cannot fence a worker's producer. If it claims the connector
        // after this check, it finds these checkpoints written, and waits for their transaction.
        if self.claim.is_shared() {
            self.claim.check().await?;
        }
        self.sink.commit().await
    }
}
