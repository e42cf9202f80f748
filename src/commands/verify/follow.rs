//! Waits on a connector, for as long as it is seen to move.

use std::time::Duration;

use rowtide_core::{Checkpoint, InitialLoad, Outcome, ReadMode, Result, TableName};
use tokio::time::{Instant, sleep};

use crate::config::Config;
use crate::connector::{Connector, checkpoint_in};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// A connector that has just started may not have saved anything yet.
const START_PATIENCE: Duration = Duration::from_secs(5);
/// A sweep reads the whole topic before it saves again.
const SWEEP_PATIENCE: Duration = Duration::from_secs(3600);

pub struct Follower<'a> {
    config: &'a Config,
    connector: &'a Connector,
    table: &'a TableName,
}

impl<'a> Follower<'a> {
    pub fn new(config: &'a Config, connector: &'a Connector, table: &'a TableName) -> Self {
        Self {
            config,
            connector,
            table,
        }
    }

    pub async fn checkpoint(&self) -> Result<Checkpoint> {
        let stored = self.connector.store.checkpoints(ReadMode::NoWait).await?;
        Ok(checkpoint_in(&stored, self.table)
            .transpose()?
            .unwrap_or_default())
    }

    /// The last checkpoint that was seen, and whether it met the condition.
    pub async fn until(
        &self,
        is_met: impl AsyncFn(&Checkpoint) -> Result<bool>,
    ) -> Result<(Checkpoint, bool)> {
        let (mut checkpoint, mut moved_at) = (self.checkpoint().await?, Instant::now());
        while !is_met(&checkpoint).await? {
            if moved_at.elapsed() > self.patience(&checkpoint) {
                return Ok((checkpoint, false));
            }
            sleep(LOOK_INTERVAL).await;
            let newer = self.checkpoint().await?;
            if newer != checkpoint {
                (checkpoint, moved_at) = (newer, Instant::now());
            }
        }
        Ok((checkpoint, true))
    }

    fn patience(&self, checkpoint: &Checkpoint) -> Duration {
        let load = checkpoint
            .stream
            .as_ref()
            .and_then(|stream| stream.load.as_ref());
        let stall = match load {
            _ if !is_running(checkpoint) => Duration::ZERO,
            Some(InitialLoad::Sweeping { .. }) => SWEEP_PATIENCE,
            _ => self.config.kafka.transaction_timeout() + self.config.source.query_timeout,
        };
        START_PATIENCE + self.config.source.poll_interval + stall
    }
}

/// True also of a connector that was killed.
pub fn is_running(checkpoint: &Checkpoint) -> bool {
    checkpoint
        .last_run
        .as_ref()
        .is_some_and(|run| run.outcome == Outcome::Running)
}
