//! Finds a restore that the recovery fork does not show, because the login cannot see that, and
//! follows a new fork that has lost nothing.
//!
//! Invariant: a checkpoint's witness is a commit of the history that its position belongs to, and is
//! replaced only after it has been found again. A restored database uses the same positions for other
//! commits, which have other times.

use rowtide_core::{Result, Source, Stream};
use tracing::info;

use crate::pipeline::checkpoint::{Checkpointer, transitions};
use crate::pipeline::reader::source_state::SourceState;

#[derive(Default)]
pub struct RestoreCheck {
    /// The poller's count of restores when the table's own witness was last found.
    checked_at: Option<u64>,
}

impl RestoreCheck {
    pub fn is_due(&self, source_state: &SourceState) -> bool {
        self.checked_at != Some(source_state.restores)
    }

    /// Whether the database was restored to a time before the table's witness.
    pub async fn has_gap(
        &mut self,
        source: &dyn Source,
        source_state: &SourceState,
        checkpointer: &mut Checkpointer,
    ) -> Result<bool> {
        let database = &source_state.database;
        if let Some(point) = transitions::cut_over(checkpointer.started_stream()?, database) {
            info!(
                "the database began a new recovery fork at {}, after all that was published",
                point.lsn
            );
            checkpointer.save_later(|c| transitions::adopt_fork(c, database));
            // The witness confirms that the two forks do share their past.
            self.checked_at = None;
        }
        let stream = checkpointer.started_stream()?;
        let (found, own) = (&source_state.found_witnesses, &stream.evidence.witness);
        if let Some(own) = own.as_ref().filter(|_| self.is_due(source_state))
            && !found.contains(own)
        {
            if has_lost_witness(source, stream).await? {
                return Ok(true);
            }
            found.insert(own);
        }
        self.checked_at = Some(source_state.restores);
        let (known, lacks_fork) = (
            stream.evidence.witness.as_ref(),
            stream.origin.fork.is_none(),
        );
        let newest = source_state.witnesses.get(&stream.position.feed());
        if let Some(newest) = newest.filter(|new| known.is_none_or(|old| old.commit < new.commit)) {
            let witness = Some(newest.clone());
            checkpointer.save_later(|c| transitions::record_evidence(c, |e| e.witness = witness));
        }
        if let Some(fork) = database.fork.as_ref().filter(|_| lacks_fork) {
            checkpointer.save_later(|c| transitions::record_fork(c, fork.clone()));
        }
        Ok(false)
    }
}

/// A witness that is older than every commit was removed by cleanup, which proves nothing.
pub async fn has_lost_witness(source: &dyn Source, stream: &Stream) -> Result<bool> {
    let Some(known) = &stream.evidence.witness else {
        return Ok(false);
    };
    let found = source.last_commits(&[known.commit]).await?.pop().flatten();
    Ok(found.is_some_and(|found| found != *known))
}
