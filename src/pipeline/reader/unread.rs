//! Closes a query that Kafka keeps waiting.
//!
//! Invariant: no result stays unread past its deadline. An unread result keeps its schema lock,
//! memory grant and snapshot, so an index rebuild would wait for it, and the application for that.

use std::pin::pin;
use std::time::Duration;

use rowtide_core::Result;
use tokio::time::{Instant, timeout_at};
use tracing::debug;

/// How long a query that can resume stays open while its rows wait for Kafka.
pub const UNREAD_MAX: Duration = Duration::from_secs(5);

/// Waits for `submit`, and calls `close` if the deadline comes first. Returns whether the query is
/// still open. The read must keep its permit, since that also limits the batches in memory.
pub async fn close_if_late(
    deadline: Instant,
    submit: impl Future<Output = Result<()>>,
    close: impl FnOnce(),
) -> Result<bool> {
    let mut submit = pin!(submit);
    if let Ok(submitted) = timeout_at(deadline, &mut submit).await {
        return submitted.map(|()| true);
    }
    debug!("closing its query while Kafka is slow");
    close();
    submit.await.map(|()| false)
}
