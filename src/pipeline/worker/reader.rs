//! Reads a range of changes and publishes it.
//!
//! Invariant: a net range is saved before any of its events is sent, and is retried exactly. With
//! a later end, an insert that was sent could cancel against its delete, and the row would stay in
//! the topic for ever. For the same reason, a span that overlaps a load or was partly published is
//! read as all changes.

use std::time::Duration;

use chrono::DateTime;
use futures_util::TryStreamExt;
use rowtide_core::{
    ChangeQuery, ChangeRange, Error, Mode, PinnedRange, Point, Position, RangeRead, Records,
    Result, Resume, Stream,
};
use tokio::time::Instant;
use tracing::{debug, warn};

use super::Worker;
use super::prepare::Prepared;
use crate::pipeline::reader::poller::SourceState;
use crate::pipeline::splitter::tagging::Splitter;
use crate::task::activity::Progress;

/// After this long, a read makes way for tables that wait for a connection.
const TURN_MIN: Duration = Duration::from_secs(10);
/// A resumed query starts up again, so a turn lasts this many times its start-up.
const TURN_PER_START_UP: u32 = 5;

/// The net function gives no row until it has folded the whole range. One that fails after this
/// long would fail again, whereas the change table can be read in its own order.
const NET_PATIENCE: Duration = Duration::from_secs(60);

impl Worker {
    /// Moves over a span that is known to hold no change.
    pub(super) async fn advance(&mut self, source_state: &SourceState, to: Point) -> Result<()> {
        self.prepare(source_state, false).await?;
        self.find_overlap_end().await?;
        self.ledger
            .save_later(self.with_stream(|stream| stream.advance(to)));
        Ok(())
    }

    pub(super) async fn read_range(
        &mut self,
        source_state: &SourceState,
        limit: Point,
    ) -> Result<()> {
        let prepared = self.prepare(source_state, true).await?;
        let _turn = self.shared.turns.acquire(&self.activity).await;
        self.memory.load_is_due = true;
        if self.stream()?.range.is_some() {
            return self.publish_range(source_state, &prepared, limit).await;
        }

        self.find_overlap_end().await?;
        let stream = self.stream()?;
        let watch = self.watch(stream, limit.min(stream.replay_until.unwrap_or(limit)));
        let span = self
            .shared
            .source
            .bound(&watch, self.shared.settings.range_changes)
            .await?;
        if span.empty {
            self.recheck(&prepared).await?;
            self.ledger
                .save_later(self.with_stream(|stream| stream.advance(span.to)));
            return Ok(());
        }
        // Without transactions, the pin is also what tells a retry that it may be a repeat.
        if stream.mode.is_net() || !self.shared.settings.exactly_once {
            let range = PinnedRange {
                to: span.to,
                resume: None,
            };
            let pinned = self.with_stream(|stream| stream.range = Some(range));
            self.ledger.publish(Records::default(), pinned).await?;
        }
        self.range_is_clean = true;
        self.publish_range(source_state, &prepared, span.to).await
    }

    /// Turns the time at which a load ended into a position, once capture has passed it.
    async fn find_overlap_end(&mut self) -> Result<()> {
        let Stream {
            load_ended: Some(clock),
            position: Point::Lsn(after),
            ..
        } = self.stream()?
        else {
            return Ok(());
        };
        if let Some(first_clear) = self.shared.source.first_commit_after(*after, clock).await? {
            self.ledger.save_later(self.with_stream(|stream| {
                stream.load_ended = None;
                stream.replay_through(Point::Lsn(first_clear.previous()));
            }));
        }
        Ok(())
    }

    fn watch(&self, stream: &Stream, to: Point) -> ChangeRange {
        ChangeRange {
            table: self.table.clone(),
            capture: stream.origin.capture.clone(),
            after: stream.position,
            to,
        }
    }

    async fn publish_range(
        &mut self,
        source_state: &SourceState,
        prepared: &Prepared,
        to: Point,
    ) -> Result<()> {
        let stream = self.stream()?.clone();
        let resume = stream.range.clone().and_then(|range| range.resume);
        let (point, ordinal) = resume
            .as_ref()
            .map_or((stream.position, 0), |r| (r.commit, r.ordinal));
        let next = Position {
            epoch: self.ledger.checkpoint().epoch,
            point,
            ordinal,
        };
        let reprocessing = stream.overlaps() || !self.range_is_clean;
        let mut splitter = Splitter::new(
            stream.mode,
            &prepared.projection.read.key,
            next,
            reprocessing,
        )
        .resuming(resume.as_ref().and_then(|resume| resume.serial));
        let query = match stream.mode {
            Mode::ChangeTracking => ChangeQuery::Tracked {
                snapshot: source_state.database.snapshot_allowed,
            },
            mode if mode.is_net() && !stream.overlaps() => ChangeQuery::Net(mode),
            mode => ChangeQuery::All {
                old_images: mode == Mode::AllWithOld || prepared.projection.has_mutable_key(),
            },
        };
        debug!("reading {query:?} after {} up to {to}", stream.position);

        // A tracked row has only its newest version, so a hot one is always past the end of a range.
        // A snapshot shows every version up to some point, and can safely be read to its end.
        let is_open_ended = query == ChangeQuery::Tracked { snapshot: true }
            && stream.load.is_none()
            && stream.replay_until.is_none()
            && Some(to)
                >= self
                    .memory
                    .goal
                    .or(source_state.max_positions.of(self.feed()));
        let started = Instant::now();
        let mut turn = None;
        let mut batches = self.shared.source.read_changes(RangeRead {
            table: prepared.projection.read.clone(),
            span: self.watch(
                &stream,
                if is_open_ended {
                    Point::Version(i64::MAX)
                } else {
                    to
                },
            ),
            query,
            resume: resume.map(|resume| resume.cursor),
            utc_offset_minutes: source_state.database.utc_offset_minutes,
            batch_bytes: self.shared.settings.batch_bytes,
        });
        loop {
            let batch = match batches.try_next().await {
                Ok(batch) => {
                    batch.ok_or_else(|| Error::transient("a read ended before its last row"))?
                }
                Err(error) => {
                    let is_unanswered =
                        turn.is_none() && ordinal == 0 && started.elapsed() >= NET_PATIENCE;
                    if is_unanswered && error.is_retriable() && matches!(query, ChangeQuery::Net(_))
                    {
                        self.give_up_net_range().await?;
                    }
                    return Err(error);
                }
            };
            let turn =
                *turn.get_or_insert_with(|| TURN_MIN.max(started.elapsed() * TURN_PER_START_UP));
            self.recheck(prepared).await?;
            self.activity.note(Progress::Provisional);
            let reached = match batch.last && Some(to) == source_state.max_positions.of(self.feed())
            {
                true => Some(source_state.at),
                false => batch
                    .rows
                    .last()
                    .and_then(|row| DateTime::from_timestamp_millis(row.commit_ms?)),
            };
            self.gauge
                .update(|state| state.behind_since = reached.or(state.behind_since));
            let records = self.encode(prepared, splitter.split(batch.rows)?)?;
            let (commit, ordinal, serial) = splitter.place();
            let to = to.max(commit);
            if batch.last {
                let next = self.with_stream(|stream| stream.advance(to));
                if records.index.is_empty() && self.stream()?.range.is_none() {
                    self.ledger.save_later(next);
                    return Ok(());
                }
                return self.ledger.publish(records, next).await;
            }
            let resume = Some(Resume {
                cursor: batch.cursor,
                commit,
                ordinal,
                serial,
            });
            let next = self.with_stream(|stream| stream.range = Some(PinnedRange { to, resume }));
            self.ledger.publish(records, next).await?;
            if self.request()?.is_some()
                || (started.elapsed() > turn && self.shared.turns.are_all_taken())
            {
                return Ok(());
            }
        }
    }

    async fn give_up_net_range(&mut self) -> Result<()> {
        self.ledger.settle().await?;
        let mut next = self.with_stream(Stream::abandon_range);
        next.epoch += 1;
        warn!("the net changes of a range take the server too long, so all its changes are read");
        self.ledger.save(next).await
    }
}
