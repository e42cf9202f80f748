//! Commits every table's batches, each together with its checkpoint.
//!
//! Invariant: a checkpoint is saved only after the broker has acknowledged the events before it.
//! After any failure the producer is replaced, which fences the old one, and only then are the
//! stored checkpoints read again. They alone say what a commit of unknown outcome did.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowtide_core::{Entries, Error, ReadMode, Records, Result, Sink, StateKey, StateStore};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tracing::debug;

use crate::pipeline::Settings;
use crate::pipeline::owner::Owner;
use crate::task::retry::Retry;

/// What one transaction and the queue behind it may hold, in batches of the configured size.
const BATCHES_IN_FLIGHT: usize = 2;
const SUBMISSIONS_MAX: usize = 1024;

/// The news that a submission may not have been committed.
pub struct Abort {
    pub error: Error,
    /// The table's checkpoint as it is now stored.
    pub stored: Option<Vec<u8>>,
}

pub type Receipt = oneshot::Receiver<Result<(), Abort>>;

struct Submission {
    key: StateKey,
    checkpoint: Vec<u8>,
    records: Records,
    receipt: oneshot::Sender<Result<(), Abort>>,
    _room: OwnedSemaphorePermit,
}

/// The way in to the producer. A table has at most one submission under way.
#[derive(Clone)]
pub struct Queue {
    submissions: mpsc::Sender<Submission>,
    room: Arc<Semaphore>,
    room_bytes: usize,
}

impl Queue {
    /// Waits for room. If it is cancelled, nothing was submitted.
    pub async fn submit(&self, key: StateKey, checkpoint: Vec<u8>, records: Records) -> Receipt {
        let bytes = u32::try_from(records.weight().min(self.room_bytes)).unwrap_or(u32::MAX);
        let room = self.room.clone().acquire_many_owned(bytes).await;
        let _room = room.expect("the semaphore is never closed");
        let (receipt, receiver) = oneshot::channel();
        // If the producer has ended, the receipt is dropped, which tells the same.
        let _ = self
            .submissions
            .send(Submission {
                key,
                checkpoint,
                records,
                receipt,
                _room,
            })
            .await;
        receiver
    }
}

pub struct Producer {
    sink: Arc<dyn Sink>,
    store: Arc<dyn StateStore>,
    owner: Owner,
    retry: Retry,
    submissions: mpsc::Receiver<Submission>,
    /// Tables that shared a transaction which was refused. They go alone, to show the culprit.
    suspects: BTreeSet<StateKey>,
    /// Without transactions nothing fences us, so we look for a newer copy before every send.
    is_fenced_by_broker: bool,
}

impl Producer {
    pub fn new(
        sink: Arc<dyn Sink>,
        store: Arc<dyn StateStore>,
        owner: Owner,
        retry: Retry,
        settings: &Settings,
    ) -> (Self, Queue) {
        let (sender, submissions) = mpsc::channel(SUBMISSIONS_MAX);
        let room_bytes = settings.batch_bytes * BATCHES_IN_FLIGHT;
        let queue = Queue {
            submissions: sender,
            room: Arc::new(Semaphore::new(room_bytes)),
            room_bytes,
        };
        (
            Self {
                sink,
                store,
                owner,
                retry,
                submissions,
                suspects: BTreeSet::new(),
                is_fenced_by_broker: settings.exactly_once,
            },
            queue,
        )
    }

    /// Fences every earlier producer, and returns the checkpoints that they left.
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
        // The first check keeps us from fencing a newer copy; the second, from working beside one.
        // A worker fences only itself, which ends a transaction that would hold the newer copy up.
        if !self.owner.is_shared() {
            self.owner.check().await?;
        }
        self.sink.open().await?;
        self.owner.check().await?;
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
                .partition(|submission| self.suspects.contains(&submission.key));
            if !together.is_empty() {
                activity.watch(self.transact(together)).await?;
            }
            for submission in alone {
                activity.watch(self.transact(vec![submission])).await?;
            }
        }
        Ok(())
    }

    async fn transact(&mut self, mut submissions: Vec<Submission>) -> Result<()> {
        let Err(error) = self.commit(&mut submissions).await else {
            for submission in submissions {
                self.suspects.remove(&submission.key);
                let _ = submission.receipt.send(Ok(()));
            }
            return Ok(());
        };
        debug!("replacing the producer: {error}");
        let error = if error.is_retriable() || submissions.len() > 1 {
            if submissions.len() > 1 {
                self.suspects
                    .extend(submissions.iter().map(|submission| submission.key.clone()));
            }
            Error::transient(error.message)
        } else {
            error
        };
        let mut stored = self.open().await?;
        for submission in submissions {
            let abort = Abort {
                error: error.clone(),
                stored: stored.remove(&submission.key),
            };
            let _ = submission.receipt.send(Err(abort));
        }
        Ok(())
    }

    async fn commit(&self, submissions: &mut [Submission]) -> Result<()> {
        let records = submissions
            .iter_mut()
            .map(|s| std::mem::take(&mut s.records))
            .collect();
        let checkpoints = submissions
            .iter()
            .map(|s| (s.key.clone(), s.checkpoint.clone()))
            .collect();
        if !self.is_fenced_by_broker {
            self.owner.check().await?;
        }
        self.sink.send(records).await?;
        self.store.save(checkpoints).await?;
        // A copy that runs alone cannot fence a worker's producer. If it claims the connector
        // after this check, it finds these checkpoints written, and waits for their transaction.
        if self.owner.is_shared() {
            self.owner.check().await?;
        }
        self.sink.commit().await
    }
}
