//! The queue from the tables' checkpointers to the committer. It is bounded by bytes.

use std::sync::Arc;

use rowtide_core::{Error, Records, StateKey};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

/// What one delivery and the queue behind it may hold, in batches of the configured size.
const BATCHES_IN_FLIGHT: usize = 2;
pub const SUBMISSIONS_MAX: usize = 1024;

/// One table's batch of records, and the checkpoint that follows it.
pub struct Batch {
    pub key: StateKey,
    pub checkpoint: Vec<u8>,
    pub records: Records,
    /// The table's next batch does not wait for this one's commit, so the two may share it.
    pub is_followed: bool,
    /// The committer cancels this when a batch of the table fails. The batches that were submitted
    /// behind that one have the same token, and must not be sent.
    pub aborted: CancellationToken,
}

pub struct Submission {
    pub batch: Batch,
    pub outcome: oneshot::Sender<Result<(), Abort>>,
    /// It is given back once the records have left this process.
    pub capacity: Option<OwnedSemaphorePermit>,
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
    pub async fn submit(&self, batch: Batch) -> PendingCommit {
        let bytes = batch.records.weight().min(self.capacity_bytes);
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        let capacity = self.capacity.clone().acquire_many_owned(bytes).await;
        let (outcome, pending) = oneshot::channel();
        let submission = Submission {
            batch,
            outcome,
            capacity: Some(capacity.expect("the semaphore is never closed")),
        };
        // If the committer has ended, the submission is dropped, and that closes `pending`.
        let _ = self.submissions.send(submission).await;
        pending
    }
}
