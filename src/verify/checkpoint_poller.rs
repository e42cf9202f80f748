//! Waits for a table's checkpoint to meet a condition, for as long as it keeps changing.

use std::time::Duration;

use rowtide_core::{
    Checkpoint, InitialLoad, Outcome, ReadMode, Result, StateStore, TableName, checkpoint_in,
};
use tokio::time::{Instant, sleep};

use crate::config::Config;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A connector that has just started may not have saved anything yet.
const START_TIMEOUT: Duration = Duration::from_secs(5);
/// A sweep reads the whole topic before it saves the checkpoint again.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(3600);

pub struct CheckpointPoller<'a> {
    config: &'a Config,
    store: &'a dyn StateStore,
    table: &'a TableName,
}

impl<'a> CheckpointPoller<'a> {
    pub fn new(config: &'a Config, store: &'a dyn StateStore, table: &'a TableName) -> Self {
        Self {
            config,
            store,
            table,
        }
    }

    pub async fn checkpoint(&self) -> Result<Checkpoint> {
        let stored = self.store.checkpoints(ReadMode::NoWait).await?;
        Ok(checkpoint_in(&stored, self.table)?.unwrap_or_default())
    }

    /// Returns the last checkpoint that was read, and whether it met the condition.
    pub async fn wait_until(
        &self,
        is_met: impl AsyncFn(&Checkpoint) -> Result<bool>,
    ) -> Result<(Checkpoint, bool)> {
        let (mut checkpoint, mut changed_at) = (self.checkpoint().await?, Instant::now());
        while !is_met(&checkpoint).await? {
            if changed_at.elapsed() > self.timeout(&checkpoint) {
                return Ok((checkpoint, false));
            }
            sleep(POLL_INTERVAL).await;
            let newer = self.checkpoint().await?;
            if newer != checkpoint {
                (checkpoint, changed_at) = (newer, Instant::now());
            }
        }
        Ok((checkpoint, true))
    }

    /// How long the checkpoint may stay unchanged before the wait is given up.
    fn timeout(&self, checkpoint: &Checkpoint) -> Duration {
        let load = checkpoint
            .stream
            .as_ref()
            .and_then(|stream| stream.load.as_ref());
        let stall = match load {
            _ if !is_running(checkpoint) => Duration::ZERO,
            Some(InitialLoad::Sweeping { .. }) => SWEEP_TIMEOUT,
            _ => self.config.kafka.transaction_timeout() + self.config.source.query_timeout,
        };
        START_TIMEOUT + self.config.source.poll_interval + stall
    }
}

/// This is also true of a connector that was killed, since it could not record its end.
pub fn is_running(checkpoint: &Checkpoint) -> bool {
    checkpoint
        .last_run
        .as_ref()
        .is_some_and(|run| run.outcome == Outcome::Running)
}
