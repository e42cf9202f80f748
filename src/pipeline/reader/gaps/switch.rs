//! Finds an `ALTER TABLE … SWITCH`, which moves rows without CDC recording them.
//!
//! Invariant: a switch gives a partition another `hobt_id`, and so does a rebuild. A partition that
//! is switched out and back keeps its id, and changes only the table's modification time. Either is a
//! gap only if an old partition with rows now belongs to another table, or if the captured inserts
//! and deletes do not account for the table's count of rows. The catalog's count is only a hint of
//! that, because it includes uncommitted rows. An exact count is the proof, once capture has passed it.

use std::time::Duration;

use rowtide_core::{Feed, InitialLoad, Point, Result, RowCount, Source, Storage, Stream};
use tokio::time::Instant;
use tracing::info;

use crate::pipeline::checkpoint::{Checkpointer, transitions};
use crate::pipeline::reader::retention::TableVersion;

/// How old the count of a busy table may get. The changes since then must outlast cleanup.
const BUSY_INTERVAL: Duration = Duration::from_secs(10);
/// Microsoft does not promise that a switch changes a table's modification time.
const QUIET_INTERVAL: Duration = Duration::from_secs(600);
/// The catalog's count may be off by one in this many rows of an average partition.
const ROWS_PER_MISCOUNT: u64 = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Finding {
    NoGap,
    /// The answer depends on changes that capture has yet to reach.
    AwaitingCapture,
    Gap,
}

#[derive(Default)]
pub struct SwitchCheck {
    checked: Option<(TableVersion, Instant)>,
    /// Changes were read since the last check.
    pub is_busy: bool,
    /// New partitions whose rows are not accounted for yet, and the exact count once it is taken.
    suspect: Option<(Storage, Option<RowCount>)>,
}

impl SwitchCheck {
    pub fn is_due(&self, stream: &Stream, version: &TableVersion) -> bool {
        let interval = if self.is_busy {
            BUSY_INTERVAL
        } else {
            QUIET_INTERVAL
        };
        let is_recent =
            |(checked, at): &(_, Instant)| checked == version && at.elapsed() < interval;
        stream.position.feed() == Feed::Cdc
            && (stream.evidence.storage.is_none()
                || self.suspect.is_some()
                || !self.checked.as_ref().is_some_and(is_recent))
    }

    /// Makes the check due if changes were read since the last one, and returns whether they were.
    pub fn expire_if_busy(&mut self) -> bool {
        self.checked.take_if(|_| self.is_busy).is_some()
    }

    pub async fn check(
        &mut self,
        source: &dyn Source,
        version: TableVersion,
        min_position: Option<Point>,
        checkpointer: &mut Checkpointer,
    ) -> Result<Finding> {
        let stream = checkpointer.started_stream()?;
        let was_waiting = self.suspect.is_some();
        let (mut now, exact) = match self.suspect.take() {
            Some(suspect) => suspect,
            None => (source.storage(version.object_id).await?, None),
        };
        let will_load = stream.load == Some(InitialLoad::Requested) && stream.loads_whole_table();
        let known = stream.evidence.storage.as_ref();
        let comparison = known.filter(|_| !will_load).map(|known| Comparison {
            source,
            version: &version,
            known,
            now: &now,
        });
        if let Some(comparison) = comparison.filter(|c| c.is_needed(min_position)) {
            let (finding, exact) = comparison.judge(exact).await?;
            if finding == Finding::AwaitingCapture && !was_waiting {
                info!(
                    "the table or its partitions have changed. Waiting for capture, to rule out a switch"
                );
            }
            if finding != Finding::NoGap {
                self.suspect = (finding == Finding::AwaitingCapture).then_some((now, exact));
                return Ok(finding);
            }
            now.count = exact.unwrap_or(now.count);
        }
        // A later count only replaces one that would serve too, so it need not survive a crash.
        let is_urgent = known.is_none() && stream.load.is_none();
        let record = |c| transitions::record_evidence(c, |e| e.storage = Some(now));
        match is_urgent {
            true => checkpointer.save(record).await?,
            false => checkpointer.save_later(record),
        }
        (self.checked, self.is_busy) = (Some((version, Instant::now())), false);
        Ok(Finding::NoGap)
    }
}

struct Comparison<'a> {
    source: &'a dyn Source,
    version: &'a TableVersion,
    known: &'a Storage,
    now: &'a Storage,
}

impl Comparison<'_> {
    /// Most DDL is no switch, so it counts only while the changes since the last count are all kept.
    fn is_needed(&self, min_position: Option<Point>) -> bool {
        let (known, now) = (self.known, self.now);
        let are_changes_kept =
            min_position.is_some_and(|min| min <= Point::Lsn(known.count.max_lsn));
        known.ids() != now.ids() || known.modified != now.modified && are_changes_kept
    }

    /// Whether another table has one of the old partitions, which had rows or has them now.
    async fn has_given_rows_away(&self) -> Result<bool> {
        let (known, now) = (self.known, self.now);
        if known.count.rows == 0 && now.count.rows == 0 {
            return Ok(false);
        }
        let gone = Vec::from_iter(&known.ids() - &now.ids());
        let given = self
            .source
            .given_away(self.version.object_id, &gone)
            .await?;
        let was_filled = |id| known.filled.binary_search(id).is_ok();
        Ok(given.iter().any(|(id, rows)| *rows > 0 || was_filled(id)))
    }

    /// Takes the exact count only if it must, and returns it so that it is taken once.
    async fn judge(&self, exact: Option<RowCount>) -> Result<(Finding, Option<RowCount>)> {
        let (now, version) = (self.now, self.version);
        let exact = match exact {
            Some(exact) => exact,
            None => {
                if self.has_given_rows_away().await? {
                    return Ok((Finding::Gap, None));
                }
                match self.judge_count(&now.count).await? {
                    Finding::Gap => self.source.count_rows(&version.name, Feed::Cdc).await?,
                    finding => return Ok((finding, None)),
                }
            }
        };
        match exact.rows == now.count.rows {
            true => Ok((Finding::Gap, None)),
            false => Ok((self.judge_count(&exact).await?, Some(exact))),
        }
    }

    async fn judge_count(&self, count: &RowCount) -> Result<Finding> {
        let (source, known) = (self.source, self.known);
        let is_captured = source
            .capture_past(count.max_lsn, &count.ended)
            .await?
            .is_some();
        let added = source
            .rows_added(&self.version.capture, &known.count, count)
            .await?;
        // A partition that became filled or empty may be a switch of fewer rows than any margin.
        let margin = match known.filled.len() {
            filled if filled != self.now.filled.len() => 0,
            filled => known.count.rows.min(count.rows) / filled.max(1) as u64 / ROWS_PER_MISCOUNT,
        };
        let (margin, growth) = (
            margin.cast_signed(),
            count.rows.cast_signed() - known.count.rows.cast_signed(),
        );
        Ok(
            match (added.start() - margin..=added.end() + margin).contains(&growth) {
                true => Finding::NoGap,
                false if is_captured => Finding::Gap,
                false => Finding::AwaitingCapture,
            },
        )
    }
}
