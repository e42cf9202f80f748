//! Sends one table's changes to the warehouse, and counts them.

use std::collections::HashSet;
use std::sync::Arc;

use rowtide_core::warehouse::{
    Applied, Changes, Destination, KeySet, LoaderRun, Progress, RetireDecision, RowSchema,
    WriteMode,
};
use rowtide_core::{Error, ErrorKind, Result, Value};
use tokio::time::Instant;
use tracing::{debug, warn};

use super::shared::Shared;
use super::status::TableStatus;
use crate::config::warehouse::WarehouseTable;

/// A batch that meets a limit is divided by this, until it has one change.
const SHRINK_FACTOR: usize = 8;
/// No change takes less memory than this.
const CHANGE_BYTES_MIN: usize = 256;
/// A table stops once it has met a limit this often in a row, and its batches cannot shrink.
const LIMITS_MAX: u32 = 3;
/// A table stops once it has lost the loader's writes this often during one reconcile.
const REWINDS_MAX: u32 = 3;

pub struct TableWriter {
    shared: Arc<Shared>,
    pub table: WarehouseTable,
    pub status: TableStatus,
    pub batch_bytes: usize,
    /// Whether the table was empty, and every event since has given it a row.
    pub is_filling: bool,
    limits_met: u32,
    rewinds: u32,
    pub saved_at: Option<Instant>,
    /// The schema of the last changes, whose columns the checkpoint was read late enough to know.
    schema: Option<Arc<RowSchema>>,
    /// The columns whose unavailable values have been logged, so that each is logged once.
    unavailable_columns: HashSet<String>,
}

impl TableWriter {
    pub fn new(shared: Arc<Shared>, table: WarehouseTable, status: TableStatus) -> Self {
        Self {
            batch_bytes: shared.batch_bytes,
            is_filling: false,
            limits_met: 0,
            rewinds: 0,
            saved_at: None,
            schema: None,
            unavailable_columns: HashSet::new(),
            shared,
            table,
            status,
        }
    }

    pub fn destination(&self) -> &Destination {
        &self.table.destination
    }

    /// Makes the next batches smaller if this error came from a limit, and gives up if they cannot
    /// get any smaller.
    pub fn after_error(&mut self, error: Error) -> Error {
        if error.kind != ErrorKind::Limit {
            return error;
        }
        self.limits_met += 1;
        if self.limits_met >= LIMITS_MAX && self.batch_bytes <= CHANGE_BYTES_MIN {
            return Error::permanent(format!("even the smallest batch fails: {error}"));
        }
        self.batch_bytes = self.batch_bytes.div_ceil(SHRINK_FACTOR);
        Error::transient(format!("{error}. The next batch is smaller"))
    }

    /// A read or a reconcile has been written to its end.
    pub fn after_success(&mut self) {
        self.batch_bytes = self.shared.batch_bytes.min(2 * self.batch_bytes);
        (self.limits_met, self.rewinds) = (0, 0);
    }

    /// The connector saves a table's columns before any event has them. So a checkpoint that is
    /// read after the events knows which of their columns are published, and under what names.
    async fn learn_columns(
        &mut self,
        schema: Option<&Arc<RowSchema>>,
        read_at: Instant,
    ) -> Result<()> {
        let publications = &self.shared.publications;
        if schema.is_some() && schema != self.schema.as_ref() {
            publications.refresh(read_at).await?;
            self.schema = schema.cloned();
        }
        if let Some(publication) = publications.snapshot().of(&self.table)? {
            self.table.destination.source_columns = publication.columns.clone();
        }
        Ok(())
    }

    /// Stores `next`, and writes no row.
    pub async fn save(&mut self, run: &mut LoaderRun, next: Progress) -> Result<()> {
        self.write(run, None, WriteMode::Events, next, Instant::now())
            .await
    }

    /// The topic had `changes` at `read_at`.
    pub async fn write(
        &mut self,
        run: &mut LoaderRun,
        mut changes: Option<Changes>,
        mode: WriteMode,
        next: Progress,
        read_at: Instant,
    ) -> Result<()> {
        self.learn_columns(changes.as_ref().map(|c| &c.schema), read_at)
            .await?;
        let unavailable = changes.as_mut().map_or(0, |c| self.warn_of_unavailable(c));
        let events = changes
            .as_ref()
            .map_or(0, |changes| changes.list.len() as u64);
        let warehouse = &self.shared.warehouse;
        let applied = warehouse
            .apply(self.destination(), run, changes, mode, next)
            .await?;
        self.count(applied)?;
        debug!(events, rows = applied.rows, "applied a batch");
        if mode != WriteMode::LastValues {
            self.is_filling &= applied.rows == events;
            let mut state = self.status.state();
            (state.events, state.unavailable) =
                (state.events + events, state.unavailable + unavailable);
        }
        Ok(())
    }

    pub async fn retire(
        &mut self,
        run: &mut LoaderRun,
        keys: KeySet<'_>,
        decide: RetireDecision<'_>,
    ) -> Result<()> {
        self.learn_columns(Some(&keys.schema), Instant::now())
            .await?;
        let applied = self
            .shared
            .warehouse
            .retire(self.destination(), run, keys, decide)
            .await?;
        self.count(applied)
    }

    pub async fn forget_positions_after(
        &mut self,
        run: &mut LoaderRun,
        newest: &str,
        keys: u64,
    ) -> Result<()> {
        let warehouse = &self.shared.warehouse;
        let applied = warehouse
            .forget_positions_after(self.destination(), run, newest, keys)
            .await?;
        self.count(applied)
    }

    fn count(&mut self, applied: Applied) -> Result<()> {
        self.saved_at = Some(Instant::now());
        if applied.is_rewound {
            self.rewinds += 1;
            return Err(match self.rewinds < REWINDS_MAX {
                true => Error::transient(
                    "it no longer has the row that the loader wrote last, so it is reconciled with its topic",
                ),
                false => Error::permanent(
                    "its rows keep changing after the loader has written them. Stop whatever else \
                     writes the loader's columns",
                ),
            });
        }
        let mut state = self.status.state();
        if applied.replaced > 0 && state.replaced == 0 {
            warn!("a value has a NUL character, which is written as U+FFFD");
        }
        (state.rows, state.replaced) =
            (state.rows + applied.rows, state.replaced + applied.replaced);
        Ok(())
    }

    fn warn_of_unavailable(&mut self, changes: &mut Changes) -> u64 {
        let mut count = 0;
        replace_unavailable(changes, |column| {
            count += 1;
            if !self.unavailable_columns.contains(column) {
                self.unavailable_columns.insert(column.to_owned());
                warn!(
                    "an event lists column {column} as unavailable, so it is written as NULL. If \
                     on_too_large omitted it, raise the topic's max.message.bytes and run `rowtide \
                     resync`"
                );
            }
        });
        count
    }
}

/// Replaces each value that a live row's event left out with NULL, and visits its column's name.
/// Keeping the stored value instead would make an old value look current.
pub fn replace_unavailable(changes: &mut Changes, mut visit: impl FnMut(&str)) {
    for change in changes.list.iter_mut().filter(|change| !change.is_delete()) {
        for (value, field) in change.values.iter_mut().zip(&changes.schema.fields) {
            if matches!(value, Value::Unavailable) {
                *value = Value::Null;
                visit(&field.name);
            }
        }
    }
}
