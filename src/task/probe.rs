//! Calls a server at intervals, so that an outage shows even while no table needs that server.

use std::convert::Infallible;
use std::time::Duration;

use rowtide_core::{Error, Result};
use tokio::time::{sleep, timeout};

use crate::task::activity::{Activity, Progress, STALL_AFTER};

const INTERVAL: Duration = Duration::from_secs(2);

pub async fn keep_probing<F>(activity: Activity, call: impl Fn() -> F) -> Infallible
where
    F: Future<Output = Result<()>>,
{
    loop {
        // The call has a timeout, because a connection can stay silent where a new one would work.
        let answer = async {
            let late = |_| Err(Error::transient(format!("no answer in {STALL_AFTER:?}")));
            timeout(STALL_AFTER, call()).await.unwrap_or_else(late)
        };
        match activity.track(answer).await {
            Ok(()) => activity.note(Progress::Lasting),
            Err(error) => activity.fail(&error),
        }
        sleep(INTERVAL).await;
    }
}
