//! Runs librdkafka's calls, which block, on threads outside the async runtime.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::stream::{BoxStream, poll_fn};
use rowtide_core::wait::{Dependency, Waits, waiting_for};
use rowtide_core::{Error, Result};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on a thread, and counts the time as waiting for Kafka. There is no timeout here,
/// because each of librdkafka's calls has its own.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    waiting_for(Dependency::Kafka, on_thread(work)).await
}

async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let waits = Waits::current();
    let finished = tokio::task::spawn_blocking(move || waits.record_blocking(work)).await;
    finished.map_err(|e| Error::permanent(format!("a Kafka call ended abnormally: {e}")))?
}

/// The sending end of a [`blocking_stream`].
pub struct StreamSender<T> {
    sender: mpsc::Sender<Result<T>>,
    reported_at: Cell<Instant>,
}

impl<T: Default> StreamSender<T> {
    /// Sends an empty item at intervals, so that long work is not mistaken for a stall. Fails once
    /// the stream is dropped.
    pub fn report_progress(&self) -> Result<()> {
        if self.reported_at.get().elapsed() > PROGRESS_INTERVAL {
            self.reported_at.set(Instant::now());
            self.send(T::default())?;
        }
        self.check_open()
    }
}

impl<T> StreamSender<T> {
    pub fn send(&self, item: T) -> Result<()> {
        self.sender.blocking_send(Ok(item)).map_err(|_| abandoned())
    }

    /// Waits until `send` would not block, so that no item is built and then held in memory.
    pub fn wait_for_capacity(&self) -> Result<()> {
        let room = Handle::current().block_on(self.sender.reserve());
        room.map(drop).map_err(|_| abandoned())
    }

    /// Fails once the stream is dropped, so that the work can end early.
    pub fn check_open(&self) -> Result<()> {
        if self.sender.is_closed() {
            Err(abandoned())
        } else {
            Ok(())
        }
    }
}

fn abandoned() -> Error {
    Error::transient("the read was abandoned")
}

/// Streams the items that `work` sends, and then its error if it fails. At most `ahead` items wait
/// to be read.
pub fn blocking_stream<T: Send + 'static>(
    ahead: usize,
    work: impl FnOnce(&StreamSender<T>) -> Result<()> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let (sender, mut receiver) = mpsc::channel(ahead);
    tokio::spawn(Waits::current().record(async move {
        let stream = StreamSender {
            sender: sender.clone(),
            reported_at: Instant::now().into(),
        };
        if let Err(error) = on_thread(move || work(&stream)).await {
            let _ = sender.send(Err(error)).await;
        }
    }));
    Box::pin(poll_fn(move |context| receiver.poll_recv(context)))
}
