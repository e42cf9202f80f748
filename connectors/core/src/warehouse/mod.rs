//! What the loader reads from a topic, and the warehouse that it writes to.

mod destination;
mod progress;
mod rows;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;

pub use self::destination::{Apply, Destination, SourceColumns};
pub use self::progress::{
    FilledBy, Progress, Reconcile, SampleRow, TargetFingerprint, WrittenColumn,
};
pub use self::rows::{Batch, Change, Changes, Field, RowSchema};
use crate::{Result, TableName, Value};

/// One run of the loader for one table. It may write the table until another run begins.
#[derive(Clone, Debug)]
pub struct LoaderRun {
    pub number: i64,
    /// How many batches the run has committed.
    pub batches: i64,
    pub progress: Progress,
    /// Whether an operator has asked for a reconcile. The run may then add back a lost column.
    pub is_forced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunOutcome {
    /// Still running, or killed.
    Running,
    Done,
    Interrupted,
    Failed(String),
}

/// What a batch's changes are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteMode {
    /// The topic's next events.
    Events,
    /// The same, for a table that is unlikely to have their keys yet.
    Fill,
    /// The same, for a history that may have some of them already. A reconcile follows.
    Reread,
    /// The last change of each of their keys, which the table may have already.
    LastValues,
}

/// What a transaction has committed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Applied {
    pub rows: u64,
    /// The values in which NUL characters were replaced.
    pub replaced: u64,
    /// The table is not as the loader left it. Nothing was written, and the progress was rewound.
    pub is_rewound: bool,
}

/// Keys, each with its values in the key's order.
pub type KeyStream<'a> = BoxStream<'a, Result<Vec<Vec<Value>>>>;

/// The keys that a table may have rows for.
pub struct KeySet<'a> {
    /// The topic's newest schema.
    pub schema: Arc<RowSchema>,
    pub count: u64,
    pub keys: KeyStream<'a>,
}

/// The live rows whose keys a topic lacks. Neither number counts the rows of `keep_where`.
#[derive(Clone, Copy, Default)]
pub struct StaleRows {
    pub count: u64,
    /// All live rows. They are counted only if some are stale.
    pub among: u64,
}

/// Decides whether these rows are retired.
pub type RetireDecision<'a> = &'a (dyn Fn(StaleRows) -> Result<bool> + Send + Sync);

/// How a change differs from the table's row.
#[derive(Debug, PartialEq)]
pub enum Difference {
    Missing,
    /// The names of the table's columns that have other values.
    Columns(Vec<String>),
}

/// The live rows that a table should not have.
#[derive(Default)]
pub struct ExtraRows {
    pub count: u64,
    /// The first few of their keys, as text.
    pub keys: Vec<Vec<Option<String>>>,
}

/// What the loader would do to a table as it starts.
#[derive(Default)]
pub struct Preview {
    pub alterations: Vec<String>,
    pub warnings: Vec<String>,
}

#[async_trait]
pub trait Warehouse: Send + Sync {
    /// Fails unless the server answers and accepts the login.
    async fn check(&self) -> Result<()>;

    /// Fails if the database cannot be written, and otherwise returns warnings about it.
    async fn check_database(&self) -> Result<Vec<String>>;

    /// Fails if the table could not take rows of this schema. It only reads.
    async fn preview(&self, table: &Destination, schema: &RowSchema) -> Result<Preview>;

    /// Whether the table exists, and has rows other than those of `keep_where`.
    async fn has_rows(&self, table: &Destination) -> Result<bool>;

    /// The table's newest run, whoever it belongs to. It only reads.
    async fn last_run(&self, table: &Destination) -> Result<Option<(LoaderRun, RunOutcome)>>;

    /// Starts a run where the last one left off, and stops any other run from writing. Only a
    /// forced run may move the table to another topic.
    async fn begin(&self, table: &Destination, topic: &str, is_forced: bool) -> Result<LoaderRun>;

    /// Reads what a run has committed. After an error, the caller cannot know that otherwise.
    async fn reread(&self, table: &Destination, number: i64) -> Result<LoaderRun>;

    /// Commits the changes and `next` together, if `run` is still up to date, and then updates
    /// `run`. Changes with an empty list only prepare the table for their schema.
    async fn apply(
        &self,
        table: &Destination,
        run: &mut LoaderRun,
        changes: Option<Changes>,
        mode: WriteMode,
        next: Progress,
    ) -> Result<Applied>;

    /// Counts the live rows whose keys are not among `keys`, and retires them if `decide` says so.
    /// It commits as [`Self::apply`] does.
    async fn retire(
        &self,
        table: &Destination,
        run: &mut LoaderRun,
        keys: KeySet<'_>,
        decide: RetireDecision<'_>,
    ) -> Result<Applied>;

    /// Makes a history forget the positions after `newest`, which must have come from another topic.
    /// The topic has so many `keys`.
    async fn forget_positions_after(
        &self,
        table: &Destination,
        run: &mut LoaderRun,
        newest: &str,
        keys: u64,
    ) -> Result<Applied>;

    async fn end(&self, table: &Destination, number: i64, outcome: &RunOutcome) -> Result<()>;

    /// Returns each of these live changes that differs from the table's row. It only reads.
    async fn compare(
        &self,
        table: &Destination,
        progress: &Progress,
        changes: Changes,
    ) -> Result<Vec<(Change, Difference)>>;

    /// Finds the live rows whose keys are not among `keys`, or that repeat a key. It only reads.
    /// `changed` is first polled after the table has been read, and its keys are left out.
    async fn extra_rows(
        &self,
        table: &Destination,
        progress: &Progress,
        keys: KeySet<'_>,
        changed: KeyStream<'_>,
        listed_max: u64,
    ) -> Result<ExtraRows>;

    /// Asks the table's loader for a reconcile. It replaces any earlier request.
    async fn request_repair(&self, target: &TableName, id: i64) -> Result<()>;

    /// The requests that wait in one database schema, each with its table's name.
    async fn repairs(&self, schema: &str) -> Result<Vec<(String, i64)>>;

    async fn finish_repair(&self, target: &TableName, id: i64) -> Result<()>;
}
