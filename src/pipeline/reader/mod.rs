//! The first stage. The reader decides what to read next from SQL Server, and reads it in batches.

mod changes;
mod initial_load;
pub mod plan;
pub mod poller;
pub mod retention;
pub mod scan;
mod shared;

use std::sync::Arc;

use rowtide_core::{Point, Result, Stream, TableFacts, TableName};

use super::checkpoint::Checkpointer;
use super::splitter::Projection;
use super::status::StatusWriter;
use crate::config::TableConfig;
use crate::task::activity::Activity;
use changes::{ChangeRead, ChangeReader};
use initial_load::{ChunkRead, InitialLoadReader};
use plan::{Facts, Memory, Step};
use poller::SourceState;
use retention::{DescribedTable, TableVersion};
pub use shared::SharedReader;

/// One table's reader.
pub struct Reader {
    shared: SharedReader,
    table: TableName,
    config: Arc<TableConfig>,
    memory: Memory,
    pub changes: ChangeReader,
    pub initial_load: InitialLoadReader,
    activity: Activity,
}

impl Reader {
    pub fn new(
        shared: &SharedReader,
        table: &TableName,
        config: &Arc<TableConfig>,
        activity: &Activity,
        status: &StatusWriter,
        saw_capture_begin: bool,
    ) -> Self {
        Self {
            shared: shared.clone(),
            table: table.clone(),
            config: config.clone(),
            memory: Memory {
                saw_capture_begin,
                load_is_due: true,
                ..Memory::default()
            },
            changes: ChangeReader::new(shared.clone(), activity.clone()),
            initial_load: InitialLoadReader::new(shared.clone(), activity.clone(), status.clone()),
            activity: activity.clone(),
        }
    }

    fn facts<'a>(&self, source_state: &'a SourceState) -> Option<Facts<'a>> {
        source_state.facts(self.config.mode.feed(), &self.table)
    }

    /// The table's next step, or `None` if it is not captured.
    pub fn plan(
        &mut self,
        source_state: &SourceState,
        stream: Option<&Stream>,
    ) -> Option<Result<Step>> {
        let facts = self.facts(source_state)?;
        if self.shared.settings.once {
            self.memory.goal = self.memory.goal.or(facts.max_position);
        }
        Some(plan::plan(stream, &self.config, &facts, self.memory))
    }

    /// The stream that a resync would read, or `None` if capture has not reached the table.
    pub fn plan_resync(
        &self,
        source_state: &SourceState,
        stream: Option<&Stream>,
    ) -> Result<Option<Stream>> {
        let facts = self.facts(source_state);
        facts.map_or(Ok(None), |facts| {
            plan::plan_resync(stream, &self.config, &facts)
        })
    }

    pub fn is_ahead(&self, source_state: &SourceState, stream: &Stream) -> bool {
        self.facts(source_state)
            .is_some_and(|facts| plan::is_ahead(stream, &facts))
    }

    /// The table's entry in the catalog, and the version of it that `stream` reads.
    pub fn version<'a>(
        &self,
        source_state: &'a SourceState,
        stream: &Stream,
    ) -> Result<(&'a TableFacts, TableVersion)> {
        let facts = self
            .facts(source_state)
            .ok_or_else(retention::changed)?
            .table;
        Ok((facts, TableVersion::new(facts, &stream.origin.capture)))
    }

    /// Reads the table's columns from the catalog, and applies the config to them.
    pub async fn describe(
        &self,
        facts: &TableFacts,
        version: TableVersion,
    ) -> Result<DescribedTable> {
        let permit = self.shared.reads.acquire(&self.activity).await;
        let description = self.shared.source.describe(facts, &version.capture).await?;
        self.activity.note_preparation();
        drop(permit);
        Ok(DescribedTable {
            projection: Arc::new(Projection::new(&description, &self.config)?),
            version,
        })
    }

    /// Starts the query for the next range. `None` if that range is empty, and has been passed.
    pub async fn open_range<'a>(
        &'a mut self,
        table: &'a DescribedTable,
        source_state: &SourceState,
        limit: Point,
        checkpointer: &mut Checkpointer,
    ) -> Result<Option<ChangeRead<'a>>> {
        self.memory.load_is_due = true;
        let goal = self.memory.goal;
        self.changes
            .open(table, source_state, limit, goal, checkpointer)
            .await
    }

    /// Readies the query for the next chunk. `None` if the initial load had to start again.
    pub async fn open_chunk<'a>(
        &'a mut self,
        table: &'a DescribedTable,
        checkpointer: &mut Checkpointer,
    ) -> Result<Option<ChunkRead<'a>>> {
        let read = self.initial_load.open(table, checkpointer).await?;
        self.memory.load_is_due &= read.is_none();
        Ok(read)
    }

    pub fn expect_capture_to_begin(&mut self) {
        self.memory.saw_capture_begin = true;
    }

    pub fn after_begin(&mut self) {
        (self.memory.saw_capture_begin, self.memory.load_is_due) = (false, true);
        self.initial_load.end_progress_bar();
    }

    /// A request may move the position anywhere, so `--once` also chooses its goal again.
    pub fn after_request(&mut self) {
        self.memory.goal = None;
        self.after_begin();
    }
}
