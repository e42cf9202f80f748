//! The statements of one transaction that writes a target.
//!
//! Invariant: the transaction locks its run's row and checks the table's fingerprint before it
//! writes, and stores the next progress with a new fingerprint before it commits.

use rowtide_core::warehouse::{
    Applied, Apply, Change, Destination, FilledBy, KeySet, LoaderRun, Progress, Reconcile,
    RetireDecision, RowSchema, WriteMode,
};
use rowtide_core::{Error, Result, Value};

use crate::column::Description;
use crate::control::ControlTable;
use crate::keys;
use crate::server::{Dialect, LOCK_WAIT, Session, stage};
use crate::table::{self, Prepared, Purpose};
use crate::write::{self, Written, values};

#[derive(Clone, Copy)]
pub struct BatchWriter<'a> {
    pub dialect: &'a dyn Dialect,
    pub table: &'a Destination,
    pub run: &'a LoaderRun,
}

/// The progress that a transaction has stored, and what it wrote.
pub type Outcome = (Progress, Applied);

enum Opened {
    /// The table is as the loader left it, or does not exist yet.
    Unchanged(Option<Description>),
    Rewound(Box<Outcome>),
}

/// Changes on their way to the table.
pub struct Rows<'a> {
    pub schema: &'a RowSchema,
    pub list: Vec<Change>,
    pub mode: WriteMode,
    /// How many events they were reduced from.
    pub events: u64,
    /// Whether they passed the loader's own checks, so that a refusal is the server's.
    pub were_sent: bool,
}

impl<'a> BatchWriter<'a> {
    fn control(&self) -> ControlTable<'a> {
        ControlTable::new(self.dialect, self.table)
    }

    async fn open(&self, session: &mut dyn Session) -> Result<Opened> {
        let control = self.control();
        control.begin_batch(session, self.run).await?;
        session.limit_lock_wait(LOCK_WAIT).await?;
        let description = session.describe(&self.table.target).await?;
        if let Some(previous) = &self.run.progress.fingerprint {
            if let Some(description) = &description {
                table::check_obstacles(self.table, description)?;
            }
            let fingerprinter = control.fingerprinter();
            if !(fingerprinter.is_unchanged(session, description.as_ref(), previous)).await? {
                let mut next = self.run.progress.clone();
                next.rewind();
                next.require(Reconcile::Restore);
                control.end_batch(session, self.run, &next, 0, 0).await?;
                let applied = Applied {
                    is_rewound: true,
                    ..Applied::default()
                };
                return Ok(Opened::Rewound(Box::new((next, applied))));
            }
        }
        Ok(Opened::Unchanged(description))
    }

    async fn prepare(
        &self,
        session: &mut dyn Session,
        description: Option<Description>,
        rows: (&RowSchema, &[Change]),
        mode: WriteMode,
    ) -> Result<Prepared<'a>> {
        let purpose = match mode {
            WriteMode::LastValues => Purpose::LastValues,
            WriteMode::Events | WriteMode::Fill | WriteMode::Reread => Purpose::Events,
        };
        let table = (self.dialect, self.table);
        table::prepare(session, table, self.run, description, rows, purpose).await
    }

    async fn close(
        &self,
        session: &mut dyn Session,
        prepared: Prepared<'_>,
        mut next: Progress,
        (events, written): (u64, Written),
    ) -> Result<Outcome> {
        let control = self.control();
        let table = (&prepared.target, &prepared.description);
        let fingerprinter = control.fingerprinter();
        let taken = fingerprinter.take(session, &next, table, prepared.written, written.key);
        next.fingerprint = Some(taken.await?);
        control
            .end_batch(session, self.run, &next, events, written.rows)
            .await?;
        let applied = Applied {
            rows: written.rows,
            ..Applied::default()
        };
        Ok((next, applied))
    }

    /// Stores `next`, and writes no row.
    pub async fn advance(&self, session: &mut dyn Session, next: Progress) -> Result<Outcome> {
        match self.open(session).await? {
            Opened::Rewound(outcome) => return Ok(*outcome),
            Opened::Unchanged(description) => {
                let known = description.zip(next.fingerprint.as_ref());
                // A reconcile that is still to come may add a column back.
                let known = known.filter(|_| !self.run.is_forced && !next.offsets.is_empty());
                if let Some((description, previous)) = known {
                    table::check_written_columns(self.table, &description, previous)?;
                }
            }
        }
        self.control()
            .end_batch(session, self.run, &next, 0, 0)
            .await?;
        Ok((next, Applied::default()))
    }

    pub async fn write(
        &self,
        session: &mut dyn Session,
        rows: &mut Rows<'_>,
        next: Progress,
    ) -> Result<Outcome> {
        let description = match self.open(session).await? {
            Opened::Rewound(outcome) => return Ok(*outcome),
            Opened::Unchanged(description) => description,
        };
        let prepared = self.prepare(session, description, (rows.schema, &rows.list), rows.mode);
        let prepared = prepared.await?;
        let (target, is_foreign) = (&prepared.target, next.filled_by == FilledBy::Other);
        let replaced = values::fit(target, &mut rows.list, rows.mode)?;
        rows.were_sent = true;
        let written = write::write(session, target, &rows.list, rows.mode, is_foreign).await?;
        let (next, applied) = self
            .close(session, prepared, next, (rows.events, written))
            .await?;
        Ok((
            next,
            Applied {
                replaced,
                ..applied
            },
        ))
    }

    pub async fn retire(
        &self,
        session: &mut dyn Session,
        keys: KeySet<'_>,
        decide: RetireDecision<'_>,
    ) -> Result<Outcome> {
        let description = match self.open(session).await? {
            Opened::Rewound(outcome) => return Ok(*outcome),
            Opened::Unchanged(description) => description,
        };
        let (schema, next) = (keys.schema.clone(), self.run.progress.clone());
        let prepared = self.prepare(session, description, (&schema, &[]), WriteMode::LastValues);
        let prepared = prepared.await?;
        let is_foreign = next.filled_by == FilledBy::Other;
        let written =
            keys::retire(session, &prepared.target, keys.keys, decide, is_foreign).await?;
        self.close(session, prepared, next, (0, written)).await
    }

    pub async fn forget_positions_after(
        &self,
        session: &mut dyn Session,
        newest: &str,
    ) -> Result<Outcome> {
        let outcome = self.advance(session, self.run.progress.clone()).await?;
        if self.table.apply == Apply::History && !outcome.1.is_rewound {
            let (dialect, name) = (self.dialect, self.dialect.table(&self.table.target));
            let column = dialect.quote(table::POSITION);
            let is_later = format!("t.{column} > {}1", dialect.syntax().parameter);
            let update = dialect.update(&name, &format!("{column} = NULL"), &is_later);
            session
                .execute(&update, &[Value::Text(newest.into())])
                .await?;
        }
        Ok(outcome)
    }

    /// Adds to the server's refusal of one change its key and, if one value alone is refused, that
    /// column. The session cannot be used afterwards.
    pub async fn explain(
        &self,
        session: &mut dyn Session,
        rows: Rows<'_>,
        refusal: &Error,
    ) -> Result<Error> {
        let description = session.describe(&self.table.target).await?;
        let prepared = self.prepare(session, description, (rows.schema, &rows.list), rows.mode);
        let (target, row) = (prepared.await?.target, &rows.list[0].values[..]);
        let place = values::place(&target, row);
        for binding in &target.columns {
            let convert = async {
                let rows = stage(session, &[binding], &[row]).await?;
                let value = self
                    .dialect
                    .to_text(&binding.column, &format!("s.c{}", binding.index));
                session
                    .query(&format!("SELECT {value} FROM ({rows}) AS s"), &[])
                    .await
            };
            match convert.await {
                Ok(_) => {}
                Err(error) if error.kind != refusal.kind => return Err(error),
                Err(error) => {
                    let (name, declared) = (&binding.column.name, &binding.column.declared);
                    let cause = format!(
                        "a value of {place} does not fit column {name}, which is {declared}"
                    );
                    return Ok(error.context(cause));
                }
            }
        }
        Ok(refusal
            .clone()
            .context(format!("the row of {place} is refused")))
    }
}
