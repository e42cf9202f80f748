//! Copies a table into its topic, then deletes the keys that the copy did not find.
//!
//! Invariant: the stream's position is taken before the first row is read, and each chunk is
//! published before any later range. So whatever a chunk missed or saw too early is put right by
//! the changes that follow it.

use futures_util::TryStreamExt;
use rowtide_core::wait::{Dependency, waiting_for};
use rowtide_core::{
    Action, ChangeRow, Cursor, Error, InitialLoad, LoadEnd, Position, Records, Result,
};
use tracing::{info, warn};

use super::Worker;
use super::prepare::Prepared;
use crate::pipeline::checkpoint::requests::key_digest;
use crate::pipeline::reader::poller::SourceState;
use crate::pipeline::splitter::tagging::Splitter;
use crate::task::activity::Progress::Provisional;
use crate::terminal::Progress;

/// Each try at a load without a key leaves another copy of its first rows in the topic.
const KEYLESS_TRIES_MAX: u64 = 5;

impl Worker {
    pub(super) async fn load_chunk(&mut self, source_state: &SourceState) -> Result<()> {
        if self.has_lost_repair()? {
            return self.widen_repair().await;
        }
        let prepared = self.prepare(source_state, true).await?;
        if self.stream()?.load == Some(InitialLoad::Requested) {
            return self.begin_copy(&prepared).await;
        }
        let _alone = match prepared.projection.read.identity.is_empty() {
            true => Some(self.shared.keyless_loads.acquire(&self.activity).await),
            false => None,
        };
        let _turn = self.shared.turns.acquire(&self.activity).await;
        let Some(InitialLoad::Copying {
            after,
            rows,
            topic_ends,
        }) = self.stream()?.load.clone()
        else {
            return Ok(());
        };
        if prepared.projection.read.identity.is_empty() && rows > 0 {
            return self.restart_load().await;
        }
        if self.load_progress.is_none() {
            let estimate = self
                .shared
                .source
                .estimate_rows(self.stream()?.origin.object_id)
                .await?;
            self.gauge
                .update(|state| state.load = Some((rows, estimate)));
            self.load_progress = Some(Progress::new(
                format!("loading {}", self.table),
                rows,
                estimate,
            ));
        }
        self.memory.load_is_due = false;
        self.copy(&prepared, after, rows, topic_ends).await
    }

    async fn restart_load(&mut self) -> Result<()> {
        if self.stream()?.load_restarts + 1 >= KEYLESS_TRIES_MAX {
            let cause = self.activity.error();
            let cause = cause.map_or(String::new(), |text| format!(". The last error: {text}"));
            return Err(Error::permanent(format!(
                "its load broke off {KEYLESS_TRIES_MAX} times, and without a key it starts from the \
                 first row each time. Mend the cause or add a primary key, and run `rowtide \
                 resync`{cause}"
            )));
        }
        warn!("it has no key to resume by, so its load starts again in a new epoch");
        let mut next = self.with_stream(|stream| {
            stream.load = Some(InitialLoad::Requested);
            stream.load_restarts += 1;
        });
        next.epoch += 1;
        self.ledger.save(next).await
    }

    async fn begin_copy(&mut self, prepared: &Prepared) -> Result<()> {
        self.ledger.settle().await?;
        let permit = self.shared.preparations.acquire(&self.activity).await;
        let topic_ends = prepared.output.topic_ends().await?;
        drop(permit);
        // `verify` has read the whole topic before it asked for a repair.
        if topic_ends.is_some() && self.stream()?.repair.is_none() {
            self.check_keys(prepared).await?;
        }
        self.load_progress = None;
        let next = self.with_stream(|stream| {
            stream.load = Some(InitialLoad::Copying {
                after: None,
                rows: 0,
                topic_ends,
            });
            stream.load_ended = None;
        });
        self.ledger.save(next).await
    }

    async fn copy(
        &mut self,
        prepared: &Prepared,
        after: Option<Cursor>,
        rows_before: u64,
        topic_ends: Option<Vec<i64>>,
    ) -> Result<()> {
        let (table, rows_max) = (&prepared.projection.read, self.chunk_rows);
        let mut splitter =
            Splitter::new(self.config.mode, &table.key, self.load_position()?, false);
        let batch_bytes = self.shared.settings.batch_bytes;
        let mut batches =
            self.shared
                .source
                .read_table(table.clone(), after, rows_max, batch_bytes);
        let mut rows = rows_before;
        while let Some(batch) = batches.try_next().await? {
            self.recheck(prepared).await?;
            self.activity.note(Provisional);
            rows += batch.rows.len() as u64;
            self.fit_chunk_to_batch(&batch.rows);
            let records = self.confine(self.encode(prepared, splitter.split(batch.rows)?)?)?;
            if batch.last && (table.identity.is_empty() || rows - rows_before < rows_max.into()) {
                return self.end_copy(records, rows, topic_ends).await;
            }
            let load = InitialLoad::Copying {
                after: Some(batch.cursor),
                rows,
                topic_ends: topic_ends.clone(),
            };
            self.ledger
                .publish(records, self.with_stream(|stream| stream.load = Some(load)))
                .await?;
            self.load_progress
                .iter_mut()
                .for_each(|progress| progress.reach(rows));
            self.gauge
                .update(|state| state.load = state.load.map(|(_, all)| (rows, all)));
            if batch.last || self.request()?.is_some() {
                return Ok(());
            }
        }
        Err(Error::transient("a read ended before its last row"))
    }

    /// A query that is read to its end at once never holds a lock while Kafka is slow.
    fn fit_chunk_to_batch(&mut self, rows: &[ChangeRow]) {
        let settings = &self.shared.settings;
        let weight: usize = rows.iter().map(ChangeRow::weight).sum();
        if let Some(fitting) = (settings.batch_bytes * rows.len()).checked_div(weight) {
            self.chunk_rows = u32::try_from(fitting)
                .unwrap_or(u32::MAX)
                .clamp(1, settings.chunk_rows);
        }
    }

    async fn end_copy(
        &mut self,
        records: Records,
        rows: u64,
        topic_ends: Option<Vec<i64>>,
    ) -> Result<()> {
        let end = self.shared.source.mark_load_end(self.feed()).await?;
        let next = self.with_stream(|stream| {
            stream.load = topic_ends.map(|topic_ends| InitialLoad::Sweeping { topic_ends });
            stream.load_restarts = 0;
            stream.repair.take_if(|_| stream.load.is_none());
            match end {
                LoadEnd::Point(point) => stream.replay_through(point),
                LoadEnd::Clock(clock) => stream.load_ended = Some(clock),
            }
        });
        self.ledger.publish(records, next).await?;
        self.ledger.settle().await?;
        self.load_progress = None;
        info!("the load has read all {rows} rows");
        Ok(())
    }

    /// The stream pauses meanwhile, so that no key comes back between the look and its delete.
    pub(super) async fn sweep(&mut self, source_state: &SourceState) -> Result<()> {
        if self.has_lost_repair()? {
            return self.widen_repair().await;
        }
        let prepared = self.prepare(source_state, true).await?;
        self.ledger.settle().await?;
        let Some(InitialLoad::Sweeping { topic_ends }) = self.stream()?.load.clone() else {
            return Ok(());
        };

        let _alone = self.shared.sweeps.acquire(&self.activity).await;
        let (position, batch_bytes) = (self.load_position()?, self.shared.settings.batch_bytes);
        let mut deletes =
            prepared
                .output
                .clone()
                .delete_vanished(topic_ends, position, batch_bytes);
        let mut deleted = 0;
        while let Some(records) = waiting_for(Dependency::Kafka, deletes.try_next()).await? {
            self.activity.note(Provisional);
            let records = self.confine(records)?;
            if records.index.is_empty() {
                continue;
            }
            deleted += records.events();
            self.ledger
                .publish(records, self.ledger.checkpoint().clone())
                .await?;
        }
        self.ledger
            .save(self.with_stream(|stream| (stream.load, stream.repair) = (None, None)))
            .await?;
        info!("deleted {deleted} keys that the topic held and the table does not");
        Ok(())
    }

    /// The keys of the repair that is under way, for as long as its request is there.
    fn repair_keys(&self) -> Result<Option<&[u64]>> {
        let id = self.stream()?.repair.as_ref();
        let request = self
            .posted
            .iter()
            .flatten()
            .find(|request| Some(&request.id) == id);
        Ok(request.and_then(|request| match &request.action {
            Action::Repair(keys) => Some(keys.as_slice()),
            _ => None,
        }))
    }

    fn has_lost_repair(&self) -> Result<bool> {
        Ok(self.stream()?.repair.is_some() && self.repair_keys()?.is_none())
    }

    async fn widen_repair(&mut self) -> Result<()> {
        warn!("a newer request has replaced the keys to repair, so the whole table is loaded");
        let next = self.with_stream(|stream| stream.request_load(None));
        self.ledger.save(next).await
    }

    /// A repair is a load and a sweep that publish only some keys.
    fn confine(&self, mut records: Records) -> Result<Records> {
        if self.stream()?.repair.is_some() {
            let keys = self
                .repair_keys()?
                .ok_or_else(|| Error::stale("its repair was replaced"))?;
            records.retain_keys(|key| keys.binary_search(&key_digest(key)).is_ok());
        }
        Ok(records)
    }

    fn load_position(&self) -> Result<Position> {
        Ok(Position::after(
            self.ledger.checkpoint().epoch,
            self.stream()?.position,
        ))
    }
}
