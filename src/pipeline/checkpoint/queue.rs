//! The queue from the tables' checkpointers to the committer. It is bounded by bytes.

use std::sync::Arc;

use rowtide_core::{Error, Records, StateKey};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

/// What one transaction and the queue behind it may hold, in batches of the configured size.
const BATCHES_IN_FLIGHT: usize = 2;
pub const SUBMISSIONS_MAX: usize = 1024;

/// One table's batch of records, and the checkpoint that follows it.
pub struct Submission {
    pub key: StateKey,
    pub checkpoint: Vec<u8>,
    pub records: Records,
    pub outcome: oneshot::Sender<Result<(), Abort>>,
    _capacity: OwnedSemaphorePermit,
}

/// The outcome of a submission that may not have been committed.
pub struct Abort {
    pub error: Error,
    /// The table's checkpoint as it is now stored.
    pub stored: Option<Vec<u8>>,
}

pub type PendingCommit = oneshot::Receiver<Result<(), Abort>>;

#[derive(Clone)]
pub struct Queue {
    submissions: mpsc::Sender<Submission>,
    capacity: Arc<Semaphore>,
    capacity_bytes: usize,
}

impl Queue {
    pub fn new(batch_bytes: usize) -> (Self, mpsc::Receiver<Submission>) {
        let (submissions, receiver) = mpsc::channel(SUBMISSIONS_MAX);
        let capacity_bytes = batch_bytes * BATCHES_IN_FLIGHT;
        let queue = Self {
            submissions,
            capacity: Arc::new(Semaphore::new(capacity_bytes)),
            capacity_bytes,
        };
        (queue, receiver)
    }

    /// Waits until the queue has room. If this is cancelled, nothing was submitted.
    pub async fn submit(
        &self,
        key: StateKey,
        checkpoint: Vec<u8>,
        records: Records,
    ) -> PendingCommit {
        let bytes = u32::try_from(records.weight().min(self.capacity_bytes)).unwrap_or(u32::MAX);
        let capacity = self.capacity.clone().acquire_many_owned(bytes).await;
        let (outcome, pending) = oneshot::channel();
        let submission = Submission {
            key,
            checkpoint,
            records,
            outcome,
            _capacity: capacity.expect("the semaphore is never closed"),
        };
        // If the committer has ended, the submission is dropped, and that closes `pending`.
        let _ = self.submissions.send(submission).await;
        pending
    }
}
