//! The control table, which has one row for each run of each target. The newest has the offsets.
//!
//! Invariant: a batch commits only if its run is still the newest and has committed exactly the
//! batches that the caller knows of. So no batch is applied twice, either by a second loader or by
//! a retry after a commit whose answer was lost.

use chrono::Utc;
use rowtide_core::warehouse::{Destination, LoaderRun, Progress, RunOutcome};
use rowtide_core::{Error, ErrorKind, Result, TableName, Value, decode_state, encode_state};

use crate::column::text_field;
use crate::fingerprint::Fingerprinter;
use crate::server::{Dialect, Session, Syntax};

/// The control table is in each target's database schema, so that a backup of that schema has both
/// the rows and their offsets.
pub const TABLE: &str = "rowtide_loads";
const RUNS_KEPT: i64 = 1000;
const OWN_RUN: &str = "target = ?1 AND run = ?2 AND outcome = 'running'";

pub struct ControlTable<'a> {
    dialect: &'a dyn Dialect,
    table: &'a Destination,
    name: TableName,
}

impl<'a> ControlTable<'a> {
    pub fn new(dialect: &'a dyn Dialect, table: &'a Destination) -> Self {
        let name = TableName::new(&table.target.schema, TABLE);
        Self {
            dialect,
            table,
            name,
        }
    }

    pub fn fingerprinter(&self) -> Fingerprinter<'_> {
        Fingerprinter {
            dialect: self.dialect,
            table: self.table,
            control: &self.name,
        }
    }

    pub async fn create(&self, session: &mut dyn Session) -> Result<()> {
        self.dialect.check_name(&self.table.target.schema)?;
        self.dialect.check_name(&self.table.target.table)?;
        if session.columns(&self.name).await?.is_some() {
            return Ok(());
        }
        session.ensure_schema(&self.name.schema).await?;
        // The name has the database's own collation, so two spellings of one table share their rows.
        let name = self
            .dialect
            .declare(&text_field("", "nvarchar(128)"), false);
        let text = self
            .dialect
            .declare(&text_field("", "nvarchar(max)"), false);
        let now_type = self.dialect.syntax().now_type;
        let create = self.statement(&format!(
            "CREATE TABLE {{table}} (target {name} NOT NULL, run bigint NOT NULL, \
             source {text} NOT NULL, started_at {now_type} NOT NULL, updated_at {now_type} NOT NULL, \
             ended_at {now_type} NULL, outcome varchar(20) NOT NULL, message {text} NULL, \
             batches bigint NOT NULL, events_read bigint NOT NULL, rows_written bigint NOT NULL, \
             progress {text} NOT NULL, PRIMARY KEY (target, run))"
        ));
        session.execute(&create, &[]).await.map(drop)
    }

    pub async fn begin(&self, session: &mut dyn Session, topic: &str) -> Result<LoaderRun> {
        let last = self.newest(session).await?;
        let number = last.as_ref().map_or(1, |last| last.number + 1);
        let last = last.map(|last| last.progress);
        let last = self.fingerprinter().validate(session, last).await?;
        let fresh = || Progress {
            topic: topic.to_owned(),
            topic_id: None,
            apply: self.table.apply,
            offsets: Vec::new(),
            complete_at: Utc::now(),
            fingerprint: None,
        };
        let progress = last.unwrap_or_else(fresh);
        if (progress.topic.as_str(), progress.apply) != (topic, self.table.apply) {
            return Err(Error::permanent(format!(
                "it was loaded from topic {} with apply = \"{}\". Restore those settings, choose \
                 another target, or drop this one to load it afresh",
                progress.topic, progress.apply
            )));
        }

        let end_others = "UPDATE {table} SET outcome = 'interrupted', ended_at = updated_at \
                          WHERE target = ?1 AND run < ?2 AND outcome = 'running'";
        self.write(session, end_others, number, []).await?;
        let delete_old = "DELETE FROM {table} WHERE target = ?1 AND run <= ?2";
        self.write(session, delete_old, number - RUNS_KEPT, [])
            .await?;
        let insert = "INSERT INTO {table} (target, run, source, started_at, updated_at, outcome, \
                      batches, events_read, rows_written, progress) \
                      VALUES (?1, ?2, ?3, {now}, {now}, 'running', 0, 0, 0, ?4)";
        let values = [
            Value::Text(self.table.source.to_string()),
            encode_progress(&progress),
        ];
        let inserted = self.write(session, insert, number, values).await;
        // Two loaders that start together choose the same run number, and one has to retry.
        inserted.map_err(|error| match error.kind {
            ErrorKind::Permanent => Error::stale(error.message),
            _ => error,
        })?;
        Ok(LoaderRun {
            number,
            batches: 0,
            progress,
        })
    }

    pub async fn reread(&self, session: &mut dyn Session, number: i64) -> Result<LoaderRun> {
        let own = self
            .newest(session)
            .await?
            .filter(|run| run.number == number);
        own.ok_or_else(|| {
            Error::permanent(format!(
                "another `rowtide load` has taken it over, or its rows in {} were deleted",
                self.name
            ))
        })
    }

    /// A batch's first statement. It locks the run's row, and fails if `run` is out of date.
    pub async fn begin_batch(&self, session: &mut dyn Session, run: &LoaderRun) -> Result<()> {
        let update = format!(
            "UPDATE {{table}} SET batches = batches + 1, updated_at = {{now}} \
             WHERE {OWN_RUN} AND batches = ?3"
        );
        let values = [Value::Long(run.batches)];
        match self.write(session, &update, run.number, values).await? {
            0 => Err(Error::stale(format!(
                "its row in {} has changed",
                self.name
            ))),
            _ => Ok(()),
        }
    }

    /// A batch's last statement, which stores the new offsets.
    pub async fn end_batch(
        &self,
        session: &mut dyn Session,
        run: &LoaderRun,
        next: &Progress,
        events: u64,
        rows: u64,
    ) -> Result<()> {
        let update = format!(
            "UPDATE {{table}} SET events_read = events_read + ?3, \
             rows_written = rows_written + ?4, progress = ?5 WHERE {OWN_RUN}"
        );
        let [events, rows] = [events, rows].map(|count| Value::Long(count.cast_signed()));
        self.write(
            session,
            &update,
            run.number,
            [events, rows, encode_progress(next)],
        )
        .await
        .map(drop)
    }

    pub async fn end(
        &self,
        session: &mut dyn Session,
        number: i64,
        outcome: RunOutcome<'_>,
    ) -> Result<()> {
        let (outcome, message) = match outcome {
            RunOutcome::Done => ("done", ""),
            RunOutcome::Interrupted => ("interrupted", ""),
            RunOutcome::Failed(message) => ("failed", message),
        };
        let update = format!(
            "UPDATE {{table}} SET outcome = ?3, message = NULLIF(?4, ''), ended_at = {{now}} \
             WHERE {OWN_RUN}"
        );
        let values = [outcome.into(), message.replace('\0', " ")].map(Value::Text);
        self.write(session, &update, number, values).await.map(drop)
    }

    /// Returns the newest run. It locks that row, and so waits for a batch that is still committing.
    async fn newest(&self, session: &mut dyn Session) -> Result<Option<LoaderRun>> {
        let Syntax {
            lock_hint,
            lock_clause,
            ..
        } = self.dialect.syntax();
        let select = self.statement(&format!(
            "SELECT run, batches, progress FROM {{table}}{lock_hint} WHERE target = ?1 \
             ORDER BY run DESC OFFSET 0 ROWS FETCH FIRST 1 ROWS ONLY{lock_clause}"
        ));
        let rows = session.query(&select, &[self.target()]).await?;
        let damaged = || {
            Error::permanent(format!(
                "its offsets in {} are damaged. Restore them, or delete its rows there to read \
                 the topic from its start",
                self.name
            ))
        };
        match rows.first().map(Vec::as_slice) {
            None => Ok(None),
            Some(
                [
                    Value::Long(number),
                    Value::Long(batches),
                    Value::Text(offsets),
                ],
            ) => Ok(Some(LoaderRun {
                number: *number,
                batches: *batches,
                progress: decode_state(offsets.as_bytes()).map_err(|error| match error.kind {
                    ErrorKind::Config => error,
                    _ => damaged(),
                })?,
            })),
            Some(_) => Err(damaged()),
        }
    }

    /// `?1` is the target, `?2` the run, and `values` follow.
    async fn write<const N: usize>(
        &self,
        session: &mut dyn Session,
        template: &str,
        number: i64,
        values: [Value; N],
    ) -> Result<u64> {
        let mut parameters = vec![self.target(), Value::Long(number)];
        parameters.extend(values);
        session
            .execute(&self.statement(template), &parameters)
            .await
    }

    fn target(&self) -> Value {
        Value::Text(self.table.target.table.clone())
    }

    /// The table's name goes in last, so nothing in it is taken for a placeholder.
    fn statement(&self, template: &str) -> String {
        let syntax = self.dialect.syntax();
        let text = template.replace('?', syntax.parameter);
        text.replace("{now}", syntax.now)
            .replace("{table}", &self.dialect.table(&self.name))
    }
}

fn encode_progress(progress: &Progress) -> Value {
    Value::Text(String::from_utf8_lossy(&encode_state(progress)).into_owned())
}
