//! Runs each of the loader's calls in a transaction with a deadline.

use std::time::Duration;

use async_trait::async_trait;
use rowtide_core::wait::{Dependency, waiting_for};
use rowtide_core::warehouse::{
    Applied, Change, Changes, Destination, Difference, ExtraRows, KeySet, KeyStream, LoaderRun,
    Preview, Progress, RetireDecision, RowSchema, RunOutcome, Warehouse, WriteMode,
};
use rowtide_core::{Error, ErrorKind, Result, TableName};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use crate::batch::{BatchWriter, Outcome, Rows};
use crate::control::ControlTable;
use crate::server::{Dialect, Server, Session};
use crate::target::Target;
use crate::{compare, keys, repairs, table, write};

/// A transaction that joins all of a topic's keys gets the usual time for each so many of them.
const KEYS_PER_TIMEOUT: u64 = 5_000_000;

pub struct SqlWarehouse {
    server: Box<dyn Server>,
    dialect: &'static dyn Dialect,
    timeout: Duration,
    /// Targets in one database schema share a control table, and only one of them may create it.
    creating: Mutex<()>,
}

/// Runs `$work` in a transaction. An error or a timeout closes the connection, which rolls it back.
/// It is a macro because a function that took an async closure could not promise a `Send` future.
macro_rules! transaction {
    ($warehouse:ident, $session:ident => $work:expr) => {
        transaction!($warehouse, $warehouse.timeout, $session => $work)
    };
    ($warehouse:ident, $limit:expr, $session:ident => $work:expr) => {
        async {
            let mut open = $warehouse.open($limit).await?;
            within($limit, ErrorKind::Limit, async {
                let $session = &mut *open;
                let result = $work.await?;
                open.commit().await.map(|()| result)
            })
            .await
        }
        .await
    };
}

async fn within<T>(
    limit: Duration,
    kind: ErrorKind,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let late = |_| {
        let message = format!(
            "the warehouse did not finish a transaction within {limit:?} \
             (warehouse.transaction_timeout)"
        );
        Err(Error::new(kind, message))
    };
    let work = async { timeout(limit, work).await.unwrap_or_else(late) };
    waiting_for(Dependency::Warehouse, Box::pin(work)).await
}

impl SqlWarehouse {
    pub fn new(server: Box<dyn Server>, dialect: &'static dyn Dialect, timeout: Duration) -> Self {
        Self {
            creating: Mutex::new(()),
            server,
            dialect,
            timeout,
        }
    }

    async fn open(&self, limit: Duration) -> Result<Box<dyn Session + '_>> {
        within(self.timeout, ErrorKind::Transient, self.server.begin(limit)).await
    }

    fn timeout_for(&self, keys: u64) -> Duration {
        self.timeout.mul_f64((1 + keys / KEYS_PER_TIMEOUT) as f64)
    }

    fn control<'a>(&'a self, table: &'a Destination) -> ControlTable<'a> {
        ControlTable::new(self.dialect, table)
    }

    fn writer<'a>(&'a self, table: &'a Destination, run: &'a LoaderRun) -> BatchWriter<'a> {
        let dialect = self.dialect;
        BatchWriter {
            dialect,
            table,
            run,
        }
    }

    async fn existing<'a>(
        &'a self,
        session: &mut dyn Session,
        table: &'a Destination,
        progress: &Progress,
        schema: &RowSchema,
    ) -> Result<Target<'a>> {
        let description = session.describe(&table.target).await?;
        let description = description.ok_or_else(|| Error::permanent("it does not exist"))?;
        let previous = progress.fingerprint.as_ref();
        table::bind_existing(self.dialect, table, schema, previous, &description)
    }

    /// Finds the change that the server refuses by writing half as many again and again, in
    /// transactions that never commit. Returns `None` if it takes several changes together.
    async fn locate(
        &self,
        writer: BatchWriter<'_>,
        rows: &Rows<'_>,
        next: &Progress,
    ) -> Result<Option<Error>> {
        let part = |list: &[Change]| Rows {
            list: list.to_vec(),
            ..*rows
        };
        let mut list = &rows.list[..];
        loop {
            let (first, second) = list.split_at(list.len().div_ceil(2));
            let mut found = None;
            for half in [first, second].into_iter().filter(|half| !half.is_empty()) {
                let (mut session, mut rows) = (self.open(self.timeout).await?, part(half));
                let write = writer.write(&mut *session, &mut rows, next.clone());
                match within(self.timeout, ErrorKind::Transient, write).await {
                    Ok(_) => {}
                    Err(error) if error.kind != ErrorKind::Refused => return Err(error),
                    Err(error) => {
                        found = Some((half, error));
                        break;
                    }
                }
            }
            match found {
                None => return Ok(None),
                Some((half @ [_], refusal)) => {
                    let mut session = self.open(self.timeout).await?;
                    let explain = writer.explain(&mut *session, part(half), &refusal);
                    return within(self.timeout, ErrorKind::Transient, explain)
                        .await
                        .map(Some);
                }
                Some((half, _)) => list = half,
            }
        }
    }
}

fn committed(run: &mut LoaderRun, (progress, applied): Outcome) -> Applied {
    (run.batches, run.progress) = (run.batches + 1, progress);
    applied
}

#[async_trait]
impl Warehouse for SqlWarehouse {
    async fn check(&self) -> Result<()> {
        let session = self.open(self.timeout).await?;
        within(self.timeout, ErrorKind::Transient, session.commit()).await
    }

    async fn check_database(&self) -> Result<Vec<String>> {
        transaction!(self, session => session.check_database())
    }

    async fn preview(&self, table: &Destination, schema: &RowSchema) -> Result<Preview> {
        let last = self.last_run(table).await?;
        let previous = last.and_then(|(run, _)| run.progress.fingerprint);
        let table = (self.dialect, table);
        transaction!(self, session => table::preview(session, table, previous.as_ref(), schema))
    }

    async fn has_rows(&self, table: &Destination) -> Result<bool> {
        transaction!(self, session => self.control(table).has_rows(session))
    }

    async fn last_run(&self, table: &Destination) -> Result<Option<(LoaderRun, RunOutcome)>> {
        transaction!(self, session => self.control(table).last_run(session))
    }

    async fn begin(&self, table: &Destination, topic: &str, is_forced: bool) -> Result<LoaderRun> {
        let creating = self.creating.lock().await;
        transaction!(self, session => self.control(table).create(session))?;
        drop(creating);
        transaction!(self, session => self.control(table).begin(session, topic, is_forced))
    }

    async fn reread(&self, table: &Destination, number: i64) -> Result<LoaderRun> {
        transaction!(self, session => self.control(table).reread(session, number))
    }

    async fn apply(
        &self,
        table: &Destination,
        run: &mut LoaderRun,
        changes: Option<Changes>,
        mode: WriteMode,
        next: Progress,
    ) -> Result<Applied> {
        let writer = self.writer(table, run);
        let Some(Changes { schema, mut list }) = changes else {
            let outcome = transaction!(self, session => writer.advance(session, next))?;
            return Ok(committed(run, outcome));
        };
        let events = if mode == WriteMode::LastValues {
            0
        } else {
            list.len() as u64
        };
        write::reduce(table, &mut list);
        let mut rows = Rows {
            schema: &schema,
            were_sent: false,
            list,
            mode,
            events,
        };
        match transaction!(self, session => writer.write(session, &mut rows, next.clone())) {
            Ok(outcome) => Ok(committed(run, outcome)),
            Err(error) if error.kind == ErrorKind::Refused && rows.were_sent => {
                // The search creates and alters the table as often as it writes, and undoes it all.
                let located = self
                    .locate(writer, &rows, &next)
                    .with_subscriber(NoSubscriber::new());
                Err(located.await?.unwrap_or(error))
            }
            Err(error) => Err(error),
        }
    }

    async fn retire(
        &self,
        table: &Destination,
        run: &mut LoaderRun,
        keys: KeySet<'_>,
        decide: RetireDecision<'_>,
    ) -> Result<Applied> {
        let (writer, limit) = (self.writer(table, run), self.timeout_for(keys.count));
        let outcome = transaction!(self, limit, session => writer.retire(session, keys, decide))?;
        Ok(committed(run, outcome))
    }

    async fn forget_positions_after(
        &self,
        table: &Destination,
        run: &mut LoaderRun,
        newest: &str,
        keys: u64,
    ) -> Result<Applied> {
        let (writer, limit) = (self.writer(table, run), self.timeout_for(keys));
        let outcome =
            transaction!(self, limit, session => writer.forget_positions_after(session, newest))?;
        Ok(committed(run, outcome))
    }

    async fn end(&self, table: &Destination, number: i64, outcome: &RunOutcome) -> Result<()> {
        transaction!(self, session => self.control(table).end(session, number, outcome))
    }

    async fn compare(
        &self,
        table: &Destination,
        progress: &Progress,
        Changes { schema, list }: Changes,
    ) -> Result<Vec<(Change, Difference)>> {
        transaction!(self, session => async {
            let target = self.existing(session, table, progress, &schema).await?;
            compare::compare(session, &target, list).await
        })
    }

    async fn extra_rows(
        &self,
        table: &Destination,
        progress: &Progress,
        keys: KeySet<'_>,
        changed: KeyStream<'_>,
        listed_max: u64,
    ) -> Result<ExtraRows> {
        let limit = self.timeout_for(keys.count);
        transaction!(self, limit, session => async {
            let target = self.existing(session, table, progress, &keys.schema).await?;
            keys::extra_rows(session, &target, keys.keys, changed, listed_max).await
        })
    }

    async fn request_repair(&self, target: &TableName, id: i64) -> Result<()> {
        transaction!(self, session => repairs::request(session, self.dialect, target, id))
    }

    async fn repairs(&self, schema: &str) -> Result<Vec<(String, i64)>> {
        transaction!(self, session => repairs::waiting(session, self.dialect, schema))
    }

    async fn finish_repair(&self, target: &TableName, id: i64) -> Result<()> {
        transaction!(self, session => repairs::finish(session, self.dialect, target, id))
    }
}
