//! Finds a `TRUNCATE` that Change Tracking does not show.
//!
//! Invariant: a truncation sets a table's `begin_version` to the database's version, so it goes
//! unseen only while the two are equal. A table that had rows then is checked until a poll has shown
//! a later version. If none of those rows is left and no change tells of one, it was truncated.

use std::time::Duration;

use rowtide_core::{CaptureId, Point, Result, Source, Stream};
use tokio::time::Instant;

use crate::pipeline::checkpoint::{Checkpointer, transitions};
use crate::pipeline::reader::retention::DescribedTable;

/// This applies only to a database that has had no tracked commit since the table's first.
const INTERVAL: Duration = Duration::from_secs(9);

#[derive(Default)]
pub struct TruncationCheck {
    checked_at: Option<Instant>,
}

impl TruncationCheck {
    pub fn is_due(&self, stream: &Stream, max_position: Option<Point>) -> bool {
        let CaptureId::Tracking { begin_version } = stream.origin.capture else {
            return false;
        };
        let is_about_to_move = max_position > Some(stream.position);
        stream.position == Point::Version(begin_version)
            && stream.evidence.had_rows.is_none_or(|had_rows| {
                had_rows
                    && (is_about_to_move
                        || self.checked_at.is_none_or(|at| at.elapsed() > INTERVAL))
            })
    }

    pub async fn has_gap(
        &mut self,
        source: &dyn Source,
        table: &DescribedTable,
        checkpointer: &mut Checkpointer,
    ) -> Result<bool> {
        let stream = checkpointer.started_stream()?;
        let has_rows = source
            .has_rows_from(&table.projection.read, stream.position)
            .await?;
        table.check_after_read(source, stream.position).await?;
        self.checked_at = Some(Instant::now());
        if stream.evidence.had_rows.is_some() {
            return Ok(!has_rows);
        }
        checkpointer
            .save_later(|c| transitions::record_evidence(c, |e| e.had_rows = Some(has_rows)));
        Ok(false)
    }
}
