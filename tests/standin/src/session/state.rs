//! The state of one session, and its transactions.
//!
//! Readers see the last commit before their statement, or before their transaction under snapshot
//! isolation. A writer holds the whole database from its first write to its end.
//!
//! A transaction that has written nothing but DDL is the exception. Between batches it keeps only
//! its schema locks: its work is undone, and is done again when it next needs the database.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::SmallRng;

use super::prepared::Prepared;
use super::waits::{Wait, timed_out, watch_client};
use crate::activity::{Kind, OpenSpan};
use crate::catalog::security::Account;
use crate::compile::Footprint;
use crate::context::{Context, State, Temporaries};
use crate::error::Result;
use crate::schema::{self, Editor};
use crate::server::Server;
use crate::server::connections::Ticket;
use crate::storage::record::Recorded;
use crate::storage::schema_locks::SchemaLock;
use crate::storage::{Database, Snapshot, Store, WriteLock, capture, commits};
use crate::syntax::ast::{BulkInsert, Definition, Isolation, Sharing, Statement};
use crate::tds::request::{BulkRows, TransactionRequest};
use crate::tds::token::{Change, Command, Ended, Reply};

/// Fields drop in this order: the work is undone, then the lock freed, then the socket closed.
pub struct Session {
    pub store: Rc<Store>,
    pub(super) transaction: Transaction,
    pub server: Arc<Server>,
    pub database: Arc<Database>,
    pub(super) state: State,
    pub(super) temporaries: Temporaries,
    pub(super) reply: Reply,
    /// The texts of `sp_executesql`, which clients send again and again.
    pub(super) parsed: HashMap<String, Rc<[Statement]>>,
    pub(super) prepared: Prepared,
    /// Set during `INSERT ... EXEC`, whose results come here and not to the client.
    pub(super) diverted: Option<Vec<BulkRows>>,
    /// The statement whose rows the next message carries.
    pub(super) bulk: Option<BulkInsert>,
    /// How many procedures are running.
    pub(super) depth: usize,
    /// How many TRY blocks are.
    pub(super) tries: usize,
    pub(super) shuffler: SmallRng,
    pub(super) ticket: Ticket,
}

#[derive(Default)]
pub struct Transaction {
    /// What clients know it by.
    descriptor: u64,
    /// The time of its BEGIN, if it had one.
    began: Option<i64>,
    span: Option<OpenSpan>,
    /// Set while the SQLite transaction outlasts statements.
    held: Option<Held>,
    /// Each was set before the transaction's first write.
    savepoints: Vec<String>,
    /// Its DDL statements, each with its text.
    definitions: Vec<(Arc<Definition>, String)>,
    /// It has written or locked something that those statements would not bring back.
    pub(super) has_other_work: bool,
    schema_locks: Vec<SchemaLock>,
}

struct Held {
    snapshot: Snapshot,
    /// Those that a rollback returns to.
    temporaries: Temporaries,
    writing: Option<Writing>,
}

struct Writing {
    lock: WriteLock,
    began: i64,
    recorded: Recorded,
    rows: u64,
}

/// What a writing statement may change besides rows.
pub struct Work {
    pub snapshot: Snapshot,
    pub temporaries: Temporaries,
    pub recorded: Recorded,
    pub rows: u64,
}

impl Session {
    /// The database as the next statement sees it.
    pub fn context(&mut self) -> Result<Rc<Context>> {
        self.resume_ddl()?;
        // Taken first, so that a table which is not locked shows its last commit.
        let locked = self.database.schema_locks.held_against(self.state.spid);
        let snapshot = match &mut self.transaction.held {
            Some(held) if held.writing.is_some() => {
                held.snapshot.captured = self.database.committed.lock().captured;
                held.snapshot.clone()
            }
            Some(held) => held.snapshot.clone(),
            None => self.database.begin(&self.store)?,
        };
        let rights = snapshot.catalog.security.rights(&self.account()?);
        let (server, database, temporaries) = (
            self.server.clone(),
            self.database.clone(),
            self.temporaries.clone(),
        );
        Ok(Rc::new(Context {
            server,
            database,
            snapshot,
            rights,
            temporaries,
            locked,
            is_blocked: false.into(),
        }))
    }

    pub(super) fn account(&self) -> Result<Account> {
        self.server
            .account(&self.state.login)
            .ok_or_else(|| error!(18456, "Login failed for user '{}'.", self.state.login))
    }

    pub(super) fn holds_snapshot(&self) -> bool {
        self.transaction.held.is_some()
    }

    /// A transaction's isolation is settled by the first statement that uses a table.
    pub(super) fn note_use(&mut self, context: &Context, footprint: &Footprint) {
        if !footprint.uses_tables {
            return;
        }
        self.begin_implicitly();
        if self.state.transaction_count == 0 {
            return;
        }
        if self.state.options.isolation != Isolation::Snapshot {
            self.state.began_without_snapshot = true;
        } else if self.transaction.held.is_none() {
            self.transaction.held = Some(Held {
                snapshot: context.snapshot.clone(),
                temporaries: self.temporaries.clone(),
                writing: None,
            });
        }
    }

    fn begin_implicitly(&mut self) {
        if self.state.options.implicit_transactions && self.state.transaction_count == 0 {
            self.begin();
        }
    }

    /// Runs one statement's changes, all or nothing.
    pub(super) fn write<T>(
        &mut self,
        sharing: Sharing,
        change: impl FnOnce(&mut Self, &mut Work, Rc<Context>) -> Result<T>,
    ) -> Result<T> {
        self.begin_implicitly();
        if self.state.is_doomed {
            return Err(uncommittable());
        }
        self.resume_ddl()?;
        self.transaction.has_other_work |= self.state.transaction_count > 0;
        // A change to a temporary table can be undone only if SQLite's transaction stays open.
        let is_shared = sharing == Sharing::Database;
        let may_be_undone = sharing == Sharing::Session && self.state.transaction_count > 0;
        if is_shared {
            self.require_writable()?;
        }
        if is_shared || (may_be_undone && !self.holds_snapshot()) {
            self.take_lock()?;
        }
        let context = self.context()?;
        let writing = self
            .transaction
            .held
            .as_ref()
            .and_then(|held| held.writing.as_ref());
        let (recorded, rows) =
            writing.map_or_else(Default::default, |writing| (writing.recorded, writing.rows));
        let mut work = Work {
            snapshot: context.snapshot.clone(),
            temporaries: self.temporaries.clone(),
            recorded,
            rows,
        };
        let outcome = self
            .store
            .start_statement()
            .and_then(|()| change(self, &mut work, context));
        self.store.end_statement(outcome.is_ok())?;
        if outcome.is_ok() {
            self.temporaries = work.temporaries;
            if let Some(Held {
                snapshot,
                writing: Some(writing),
                ..
            }) = &mut self.transaction.held
            {
                (writing.recorded, writing.rows) = (work.recorded, work.rows);
                if is_shared {
                    *snapshot = work.snapshot;
                }
            }
        }
        if self.state.transaction_count == 0 {
            self.publish()?;
        }
        outcome
    }

    fn edit_with<T>(
        &mut self,
        sharing: Sharing,
        change: impl Fn(&mut Editor) -> Result<T>,
    ) -> Result<T> {
        let (mut wait, was_held) = (
            Wait::new(&self.state),
            self.holds_snapshot() || self.has_ddl_aside(),
        );
        loop {
            let mut blockers = None;
            let outcome = self.write(sharing, |session, work, context| {
                let mut editor = Editor::new(context.clone(), &session.state, &session.store);
                let result = change(&mut editor);
                if context.is_blocked.get() {
                    blockers = Some(context.locked.clone());
                    return Err(timed_out());
                }
                let result = result?;
                work.recorded.is_captured |= editor.is_captured;
                (work.snapshot, work.temporaries) = (editor.snapshot, editor.temporaries);
                session.lock_changed_tables(&context, &work.snapshot);
                Ok(result)
            });
            let Some(blockers) = blockers else {
                return outcome;
            };
            if !was_held {
                self.undo()?;
            }
            self.await_schema(&mut wait, &blockers)?;
        }
    }

    fn lock_changed_tables(&mut self, before: &Context, after: &Snapshot) {
        if self.state.transaction_count == 0 {
            return;
        }
        for (id, old) in &before.catalog().tables {
            if after
                .catalog
                .tables
                .get(id)
                .is_none_or(|new| new.revision != old.revision)
            {
                let lock = self.database.schema_locks.take(*id, self.state.spid);
                self.transaction.schema_locks.push(lock);
            }
        }
    }

    /// Returns once any of `tables` is free.
    pub(super) fn await_schema(&mut self, wait: &mut Wait, tables: &[i32]) -> Result<()> {
        match &self.transaction.held {
            // The other transaction could never commit while this one holds the database.
            Some(held)
                if held.writing.is_some() && self.state.options.lock_timeout_ms.is_none() =>
            {
                unsupported!("waiting for open DDL in a transaction that has written")
            }
            Some(_) => {}
            None => self.store.commit()?,
        }
        wait.show(&self.reply);
        let locks = &self.database.schema_locks;
        wait.until(&mut self.reply, |patience| {
            locks.await_any(tables, patience).then_some(())
        })
    }

    pub(super) fn define(&mut self, definition: &Arc<Definition>, text: &str) -> Result<()> {
        let (sharing, had_other_work) = (definition.sharing(), self.transaction.has_other_work);
        let outcome = self.edit_with(sharing, |editor| schema::define(editor, definition, text));
        if sharing == Sharing::Database && self.state.transaction_count > 0 {
            self.transaction.has_other_work = had_other_work;
            if outcome.is_ok() {
                self.transaction
                    .definitions
                    .push((definition.clone(), text.into()));
            }
        }
        outcome
    }

    /// Frees the database for other writers, if the transaction's work can be done again.
    pub(super) fn set_ddl_aside(&mut self) -> Result<()> {
        if self.transaction.has_other_work || self.transaction.schema_locks.is_empty() {
            return Ok(());
        }
        self.undo_writes()
    }

    pub(super) fn has_ddl_aside(&self) -> bool {
        !self.holds_snapshot() && !self.transaction.definitions.is_empty()
    }

    fn resume_ddl(&mut self) -> Result<()> {
        if !self.has_ddl_aside() {
            return Ok(());
        }
        self.take_lock()?;
        for (definition, text) in std::mem::take(&mut self.transaction.definitions) {
            if let Err(error) = self.define(&definition, &text) {
                self.roll_back()?;
                unsupported!("open DDL that another session's work has made fail, with {error}");
            }
        }
        Ok(())
    }

    /// Changes the catalog.
    pub fn edit<T>(&mut self, change: impl Fn(&mut Editor) -> Result<T>) -> Result<T> {
        self.edit_with(Sharing::Database, change)
    }

    pub(super) fn require_writable(&self) -> Result<()> {
        if self.database.settings.lock().read_only {
            bail!(
                3906,
                "Failed to update database \"{}\" because the database is read-only.",
                self.database.name
            );
        }
        Ok(())
    }

    pub(super) fn take_lock(&mut self) -> Result<()> {
        match &self.transaction.held {
            Some(held) if held.writing.is_some() => return Ok(()),
            Some(_) => unsupported!("writing in a snapshot transaction that has already read"),
            None => {}
        }
        // Short turns of other writers would be row locks on a server, so even a timeout of 0 allows one.
        let lock = match self.database.try_lock(Duration::from_millis(20)) {
            Some(lock) => lock,
            None => Wait::new(&self.state)
                .until(&mut self.reply, |patience| self.database.try_lock(patience))?,
        };
        let writing = Some(Writing {
            lock,
            began: self
                .transaction
                .began
                .unwrap_or_else(|| self.server.datetime()),
            recorded: Recorded::default(),
            rows: 0,
        });
        self.transaction.held = Some(Held {
            snapshot: self.database.begin(&self.store)?,
            temporaries: self.temporaries.clone(),
            writing,
        });
        Ok(())
    }

    /// Commits whatever is held.
    fn publish(&mut self) -> Result<()> {
        let Some(Held {
            snapshot: mut next,
            writing: Some(writing),
            ..
        }) = self.transaction.held.take()
        else {
            return self.store.commit();
        };
        let mut commit = || {
            if writing.recorded.is_captured {
                capture::map_commit(
                    &self.store,
                    &mut next,
                    writing.began,
                    self.server.datetime(),
                    false,
                )?;
            }
            next.log_end = next.log_end.next_commit();
            next.last_write = next.log_end;
            if writing.recorded.is_tracked {
                next.version += 1;
                commits::record(&self.store, next.version, self.server.utc_datetime())?;
            }
            self.database
                .commit(&writing.lock, &self.store, &next, writing.rows)
        };
        commit().or_else(|error| self.store.roll_back().and(Err(error)))
    }

    pub(super) fn begin(&mut self) {
        self.state.transaction_count += 1;
        if self.state.transaction_count == 1 {
            self.transaction.began = Some(self.server.datetime());
            self.transaction.span = Some(self.reply.wire.watcher.open(Kind::Transaction));
            self.transaction.descriptor =
                u64::from(self.state.spid) << 32 | self.server.next_serial() as u64;
            self.reply
                .change(Change::Began(self.transaction.descriptor));
        }
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        match self.state.transaction_count {
            0 => bail!(
                3902,
                "The COMMIT TRANSACTION request has no corresponding BEGIN TRANSACTION."
            ),
            _ if self.state.is_doomed => Err(uncommittable()),
            1 => {
                self.resume_ddl()?;
                self.end_transaction(Change::Committed(self.transaction.descriptor));
                let outcome = self.publish();
                self.forget_ddl();
                outcome
            }
            _ => {
                self.state.transaction_count -= 1;
                Ok(())
            }
        }
    }

    pub(super) fn save(&mut self, name: &str) -> Result<()> {
        if self.state.transaction_count == 0 {
            bail!(
                628,
                "Cannot issue SAVE TRANSACTION when there is no active transaction."
            );
        }
        if self.holds_snapshot() || self.has_ddl_aside() {
            unsupported!("a savepoint in a transaction that has written, or read a snapshot");
        }
        self.transaction.savepoints.push(name.into());
        Ok(())
    }

    /// The ROLLBACK statement. A name that is no savepoint's is taken for the transaction's.
    pub(super) fn roll_back_to(&mut self, name: Option<&str>) -> Result<()> {
        let mut savepoints = self.transaction.savepoints.iter();
        if !savepoints.any(|saved| Some(saved.as_str()) == name) {
            return self.require_rollback();
        }
        if self.state.is_doomed {
            bail!(
                3931,
                "The current transaction cannot be committed and cannot be rolled back to a savepoint. Roll back the entire transaction."
            );
        }
        self.undo()
    }

    fn require_rollback(&mut self) -> Result<()> {
        if self.state.transaction_count == 0 {
            bail!(
                3903,
                "The ROLLBACK TRANSACTION request has no corresponding BEGIN TRANSACTION."
            );
        }
        self.roll_back()
    }

    pub(super) fn roll_back(&mut self) -> Result<()> {
        if self.state.transaction_count > 0 {
            self.end_transaction(Change::RolledBack(self.transaction.descriptor));
        }
        self.undo()
    }

    fn undo(&mut self) -> Result<()> {
        let outcome = self.undo_writes();
        self.forget_ddl();
        outcome
    }

    fn forget_ddl(&mut self) {
        self.transaction.definitions.clear();
        self.transaction.schema_locks.clear();
        self.transaction.has_other_work = false;
    }

    fn undo_writes(&mut self) -> Result<()> {
        // The lock is freed only once the work is undone.
        let Some(held) = self.transaction.held.take() else {
            return Ok(());
        };
        let current = std::mem::replace(&mut self.temporaries, held.temporaries);
        self.temporaries
            .retain(|name, _| name.starts_with('#') || current.contains_key(name));
        self.store.roll_back()
    }

    fn end_transaction(&mut self, change: Change) {
        self.state.transaction_count = 0;
        self.state.began_without_snapshot = false;
        self.state.is_doomed = false;
        self.transaction.began = None;
        self.transaction.span = None;
        self.transaction.savepoints.clear();
        self.reply.change(change);
    }

    pub(super) fn manage_transaction(&mut self, request: &TransactionRequest) -> Result<()> {
        match request.commits {
            Some(true) => self.commit()?,
            Some(false) => self.require_rollback()?,
            None => {}
        }
        if let Some(level) = request.begins {
            self.state.options.isolation = match level {
                0 => self.state.options.isolation,
                1 => Isolation::ReadUncommitted,
                2 => Isolation::ReadCommitted,
                3 => Isolation::RepeatableRead,
                4 => Isolation::Serializable,
                5 => Isolation::Snapshot,
                _ => unsupported!("isolation level {level}"),
            };
            self.begin();
        }
        Ok(())
    }

    pub(super) fn drop_temporaries(&mut self, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let dropped: Vec<_> = self
            .temporaries
            .extract_if(|name, _| wanted(name))
            .collect();
        dropped
            .iter()
            .try_for_each(|(_, table)| crate::storage::layout::drop_table(&self.store, table))
    }

    pub(super) fn record(&self, text: &str, parameters: Option<&str>) {
        self.reply.wire.watcher.note_statement(text);
        self.server.journal.record_text(
            text,
            parameters,
            &self.state.login,
            &self.state.application,
        );
    }

    /// The kind of DONE token that ends a statement here.
    pub(super) fn ended(&self) -> Ended {
        if self.depth == 0 {
            Ended::Statement
        } else {
            Ended::StatementInProcedure
        }
    }

    /// Sends what has piled up, and notices a client that has given up.
    pub(super) fn keep_in_touch(&mut self) -> Result<()> {
        self.reply.wire.send_full_packets()?;
        watch_client(&mut self.reply)
    }

    pub(super) fn end_counted(&mut self, command: Command, rows: u64) {
        self.state.row_count = rows;
        self.reply.done(
            self.ended(),
            command,
            (!self.state.options.no_count).then_some(rows),
        );
    }
}

fn uncommittable() -> crate::error::SqlError {
    error!(
        3930,
        "The current transaction cannot be committed and cannot support operations that write to the log file. Roll back the transaction."
    )
}
