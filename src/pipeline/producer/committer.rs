//! Commits the batches of all tables, each together with its checkpoint.
//!
//! Invariant: a checkpoint is saved only after the broker has acknowledged the events before it.
//! After any failure the Kafka producer is replaced, which fences the old one. Only then are the
//! stored checkpoints read again, and they tell what a commit of unknown outcome did.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use rowtide_core::{Entries, Error, ReadMode, Result, Sink, StateKey, StateStore};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tracing::debug;

use crate::pipeline::checkpoint::queue::{Abort, Queue, SUBMISSIONS_MAX, Submission};
use crate::pipeline::ownership::Claim;
use crate::pipeline::settings::Settings;
use crate::task::retry::Retry;

/// How long batches may go on joining a transaction, unless its timeout is short.
const JOINING_MAX: Duration = Duration::from_secs(2);
/// A load that waited for room in the queue needs about this long to submit its next batch.
const NEXT_BATCH_WAIT: Duration = Duration::from_millis(25);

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
    joining_max: Duration,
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
            joining_max: JOINING_MAX.min(settings.transaction_timeout / 4),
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
        while !waiting.is_empty()
            || self
                .submissions
                .recv_many(&mut waiting, SUBMISSIONS_MAX)
                .await
                > 0
        {
            let mut submissions = self.take_shared(&mut waiting);
            if submissions.is_empty() && !waiting.is_empty() {
                submissions.push(waiting.remove(0));
            }
            if !submissions.is_empty() {
                activity
                    .track(self.transact(submissions, &mut waiting))
                    .await?;
            }
        }
        Ok(())
    }

    /// Takes the waiting submissions that may share a transaction.
    fn take_shared(&self, waiting: &mut Vec<Submission>) -> Vec<Submission> {
        waiting.retain(|submission| !submission.batch.aborted.is_cancelled());
        let is_shared = |s: &mut Submission| !self.isolated.contains(&s.batch.key);
        waiting.extract_if(.., is_shared).collect()
    }

    /// Commits the submissions in one transaction, and tells each table the outcome.
    async fn transact(
        &mut self,
        mut submissions: Vec<Submission>,
        waiting: &mut Vec<Submission>,
    ) -> Result<()> {
        let Err(mut error) = self.commit(&mut submissions, waiting).await else {
            for submission in submissions {
                self.isolated.remove(&submission.batch.key);
                let _ = submission.outcome.send(Ok(()));
            }
            return Ok(());
        };
        debug!("replacing the producer: {error}");
        let mut tables = BTreeSet::from_iter(submissions.iter().map(|s| s.batch.key.clone()));
        let was_shared = tables.len() > 1;
        if was_shared {
            self.isolated.append(&mut tables);
        }
        if was_shared || error.is_retriable() {
            error = Error::transient(error.message);
        }
        let mut stored = self.open().await?;
        for Submission { batch, outcome, .. } in submissions {
            // A table takes the outcome of its oldest batch for all of them.
            batch.aborted.cancel();
            let abort = Abort {
                error: error.clone(),
                stored: stored.remove(&batch.key),
            };
            let _ = outcome.send(Err(abort));
        }
        Ok(())
    }

    /// A commit takes several round trips. So while only loads are sending, the batches that arrive
    /// meanwhile join the transaction.
    async fn commit(
        &mut self,
        submissions: &mut Vec<Submission>,
        waiting: &mut Vec<Submission>,
    ) -> Result<()> {
        let (began, mut sent) = (Instant::now(), 0);
        while sent < submissions.len() {
            self.send(&mut submissions[sent..]).await?;
            sent = submissions.len();
            let can_wait =
                |s: &Submission| s.batch.is_followed && !self.isolated.contains(&s.batch.key);
            if waiting.is_empty()
                && began.elapsed() < self.joining_max
                && submissions.iter().all(can_wait)
            {
                let next = self.submissions.recv_many(waiting, SUBMISSIONS_MAX);
                let _ = timeout(NEXT_BATCH_WAIT, next).await;
                submissions.extend(self.take_shared(waiting));
            }
        }
        // Each table's last checkpoint replaces its earlier ones.
        let mut checkpoints = Entries::new();
        for Submission { batch, .. } in submissions {
            checkpoints.insert(batch.key.clone(), mem::take(&mut batch.checkpoint));
        }
        self.store.save(checkpoints).await?;
        // A process that runs alone cannot fence a worker's producer. If it claims the connector
        // after this check, it finds these checkpoints written, and waits for their transaction.
        if self.claim.is_shared() {
            self.claim.check().await?;
        }
        self.sink.commit().await
    }

    async fn send(&self, submissions: &mut [Submission]) -> Result<()> {
        if !self.is_fenced_by_broker {
            self.claim.check().await?;
        }
        let records = submissions
            .iter_mut()
            .map(|s| mem::take(&mut s.batch.records));
        self.sink.send(records.collect()).await?;
        for submission in submissions {
            submission.capacity = None;
        }
        Ok(())
    }
}
