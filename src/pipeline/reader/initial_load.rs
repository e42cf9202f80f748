//! Reads a table's existing rows, one chunk at a time, between its ranges of changes.
//!
//! Invariant: the stream's position is taken before the first row is read, and each chunk is
//! published before any later range. So if a chunk misses a row or sees it too early, the changes
//! that follow the chunk correct it.

use rowtide_core::{ChangeRow, Error, InitialLoad, LoadEnd, Point, Result};
use tracing::{info, warn};

use super::retention::DescribedTable;
use super::scan::{Reached, TableScan, check_no_hidden_rows};
use super::table_reader::Reader;
use crate::pipeline::checkpoint::{Checkpointer, transitions};
use crate::task::activity::Progress::Provisional;
use crate::task::permits::Permit;
use crate::terminal::ProgressMeter;

/// Each attempt to load a table without a key leaves another copy of its first rows in the topic.
const KEYLESS_ATTEMPTS_MAX: u64 = 5;

/// The read of one chunk.
pub struct ChunkRead<'a> {
    reader: &'a mut Reader,
    table: &'a DescribedTable,
    /// The stream's position, which retention must still cover after each batch.
    position: Point,
    pub scan: TableScan,
    _permits: (Permit, Option<Permit>),
}

impl<'a> ChunkRead<'a> {
    /// `None` if the initial load has to start again.
    pub async fn open(
        reader: &'a mut Reader,
        table: &'a DescribedTable,
        checkpointer: &mut Checkpointer,
    ) -> Result<Option<Self>> {
        let (shared, columns) = (&reader.shared, &table.projection.read);
        let keyless_permit = match columns.identity.is_empty() {
            true => Some(shared.keyless_loads.acquire(&reader.activity).await),
            false => None,
        };
        let read_permit = shared.reads.acquire(&reader.activity).await;
        let stream = checkpointer.started_stream()?;
        let Some(InitialLoad::Copying { ranges, rows, .. }) = stream.load.clone() else {
            return Ok(None);
        };
        if keyless_permit.is_some() && rows > 0 {
            return restart_keyless(reader, checkpointer).await.map(|()| None);
        }
        if reader.load_progress.is_none() {
            let estimate = shared.source.estimate_rows(stream.origin.object_id).await?;
            reader.status.update(|s| s.load = Some((rows, estimate)));
            let label = format!("loading {}", table.version.name);
            reader.load_progress = Some(ProgressMeter::new(label, rows, estimate));
        }
        reader.run_state.load_is_due = false;
        let batch_bytes = shared.settings.batch_bytes;
        let mut scan = TableScan::new(columns.clone(), reader.chunk_rows, batch_bytes);
        let after = ranges.into_iter().next().and_then(|range| range.after);
        (scan.after, scan.rows) = (after, rows);
        Ok(Some(Self {
            reader,
            position: stream.position,
            table,
            scan,
            _permits: (read_permit, keyless_permit),
        }))
    }

    pub async fn next(&mut self) -> Result<(Vec<ChangeRow>, Reached)> {
        let source = &*self.reader.shared.source;
        let (rows, reached) = self.scan.next(source).await?;
        self.table.check_after_read(source, self.position).await?;
        self.reader.activity.note(Provisional);
        self.fit_chunk_to_batch(&rows);
        Ok((rows, reached))
    }

    /// Sizes the next chunk to fill one batch. Its query is then read to its end before anything is
    /// sent, so it holds no lock while Kafka is slow.
    fn fit_chunk_to_batch(&mut self, rows: &[ChangeRow]) {
        let settings = &self.reader.shared.settings;
        let weight: usize = rows.iter().map(ChangeRow::weight).sum();
        if let Some(fitting) = (settings.batch_bytes * rows.len()).checked_div(weight) {
            let fitting = u32::try_from(fitting).unwrap_or(u32::MAX);
            self.reader.chunk_rows = fitting.clamp(1, settings.chunk_rows);
        }
    }

    pub fn report_progress(&mut self) {
        let (reader, rows) = (&mut self.reader, self.scan.rows);
        if let Some(meter) = &mut reader.load_progress {
            meter.reach(rows);
        }
        reader
            .status
            .update(|status| status.load = status.load.map(|(_, all)| (rows, all)));
    }

    /// Records when the load ended. Changes from before then may already be in the loaded rows. It
    /// fails if the load fell far short of the table, since a sweep would then delete the rest.
    pub async fn mark_end(&mut self) -> Result<LoadEnd> {
        let (source, feed) = (&*self.reader.shared.source, self.position.feed());
        if !self.reader.config.allow_hidden_rows {
            check_no_hidden_rows(source, &self.table.version, feed, self.scan.rows).await?;
        }
        source.mark_load_end(feed).await
    }

    pub fn finish(self) {
        self.reader.load_progress = None;
        info!("the load has read all {} rows", self.scan.rows);
    }
}

async fn restart_keyless(reader: &Reader, checkpointer: &mut Checkpointer) -> Result<()> {
    if checkpointer.started_stream()?.load_restarts + 1 >= KEYLESS_ATTEMPTS_MAX {
        let cause = reader.activity.error();
        let cause = cause.map_or(String::new(), |text| format!(". The last error: {text}"));
        return Err(Error::permanent(format!(
            "its load broke off {KEYLESS_ATTEMPTS_MAX} times, and without a key it starts from the \
             first row each time. Mend the cause or add a primary key, and run `rowtide \
             resync`{cause}"
        )));
    }
    warn!("it has no key to resume by, so its load starts again in a new epoch");
    checkpointer.save(transitions::restart_keyless_load).await
}
