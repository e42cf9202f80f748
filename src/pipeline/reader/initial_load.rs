//! Reads a table's existing rows, one chunk at a time, between its ranges of changes.
//!
//! Invariant: the stream's position is taken before the first row is read, and each chunk is
//! published before any later range. So if a chunk misses a row or sees it too early, the changes
//! that follow the chunk correct it.

use rowtide_core::{ChangeRow, Error, InitialLoad, LoadEnd, Point, Result};
use tracing::{info, warn};

use super::retention::DescribedTable;
use super::scan::{Reached, TableScan};
use super::shared::SharedReader;
use crate::pipeline::checkpoint::{Checkpointer, transitions};
use crate::pipeline::status::StatusWriter;
use crate::task::activity::{Activity, Progress::Provisional};
use crate::task::permits::Permit;
use crate::terminal::Progress;

/// Each attempt to load a table without a key leaves another copy of its first rows in the topic.
const KEYLESS_ATTEMPTS_MAX: u64 = 5;

pub struct InitialLoadReader {
    shared: SharedReader,
    /// How many rows the next chunk asks for.
    chunk_rows: u32,
    progress_bar: Option<Progress>,
    activity: Activity,
    status: StatusWriter,
}

impl InitialLoadReader {
    pub fn new(shared: SharedReader, activity: Activity, status: StatusWriter) -> Self {
        Self {
            chunk_rows: shared.settings.chunk_rows,
            progress_bar: None,
            shared,
            activity,
            status,
        }
    }

    pub async fn open<'a>(
        &'a mut self,
        table: &'a DescribedTable,
        checkpointer: &mut Checkpointer,
    ) -> Result<Option<ChunkRead<'a>>> {
        let (version, columns) = (&table.version, &table.projection.read);
        let keyless_permit = match columns.identity.is_empty() {
            true => Some(self.shared.keyless_loads.acquire(&self.activity).await),
            false => None,
        };
        let read_permit = self.shared.reads.acquire(&self.activity).await;
        let stream = checkpointer.started_stream()?;
        let Some(InitialLoad::Copying { after, rows, .. }) = stream.load.clone() else {
            return Ok(None);
        };
        if keyless_permit.is_some() && rows > 0 {
            return self.restart_keyless(checkpointer).await.map(|()| None);
        }
        if self.progress_bar.is_none() {
            let estimate = self
                .shared
                .source
                .estimate_rows(stream.origin.object_id)
                .await?;
            self.status
                .update(|status| status.load = Some((rows, estimate)));
            let label = format!("loading {}", version.name);
            self.progress_bar = Some(Progress::new(label, rows, estimate));
        }
        let mut scan = TableScan::new(
            columns.clone(),
            self.chunk_rows,
            self.shared.settings.batch_bytes,
        );
        (scan.after, scan.rows) = (after, rows);
        Ok(Some(ChunkRead {
            reader: self,
            position: stream.position,
            table,
            scan,
            _permits: (read_permit, keyless_permit),
        }))
    }

    async fn restart_keyless(&self, checkpointer: &mut Checkpointer) -> Result<()> {
        if checkpointer.started_stream()?.load_restarts + 1 >= KEYLESS_ATTEMPTS_MAX {
            let cause = self.activity.error();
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

    /// Sizes the next chunk to fill one batch. Its query is then read to its end before anything is
    /// sent, so it holds no lock while Kafka is slow.
    fn fit_chunk_to_batch(&mut self, rows: &[ChangeRow]) {
        let settings = &self.shared.settings;
        let weight: usize = rows.iter().map(ChangeRow::weight).sum();
        if let Some(fitting) = (settings.batch_bytes * rows.len()).checked_div(weight) {
            self.chunk_rows = u32::try_from(fitting)
                .unwrap_or(u32::MAX)
                .clamp(1, settings.chunk_rows);
        }
    }

    pub fn end_progress_bar(&mut self) {
        self.progress_bar = None;
    }
}

/// The read of one chunk.
pub struct ChunkRead<'a> {
    reader: &'a mut InitialLoadReader,
    table: &'a DescribedTable,
    /// The stream's position, which retention must still cover after each batch.
    position: Point,
    pub scan: TableScan,
    _permits: (Permit, Option<Permit>),
}

impl ChunkRead<'_> {
    pub async fn next(&mut self) -> Result<(Vec<ChangeRow>, Reached)> {
        let source = &*self.reader.shared.source;
        let (rows, reached) = self.scan.next(source).await?;
        self.table.check_after_read(source, self.position).await?;
        self.reader.activity.note(Provisional);
        self.reader.fit_chunk_to_batch(&rows);
        Ok((rows, reached))
    }

    pub fn report_progress(&mut self) {
        let (reader, rows) = (&mut self.reader, self.scan.rows);
        reader
            .progress_bar
            .iter_mut()
            .for_each(|bar| bar.reach(rows));
        reader
            .status
            .update(|status| status.load = status.load.map(|(_, all)| (rows, all)));
    }

    /// Marks the moment before which lies every change that the initial load may have seen.
    pub async fn mark_end(&mut self) -> Result<LoadEnd> {
        self.reader
            .shared
            .source
            .mark_load_end(self.position.feed())
            .await
    }

    pub fn finish(self) {
        self.reader.end_progress_bar();
        info!("the load has read all {} rows", self.scan.rows);
    }
}
