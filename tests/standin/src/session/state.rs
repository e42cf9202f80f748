//! The state of one session, and its transactions.
//!
//! Readers see the last commit before their statement, or before their transaction under snapshot
//! isolation. A writer holds the whole database from its first write to its end.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;

use super::prepared::Prepared;
use crate::catalog::security::Account;
use crate::compile::Footprint;
use crate::context::{Context, State, Temporaries};
use crate::error::{Result, SqlError};
use crate::schema::Editor;
use crate::server::Server;
use crate::server::connections::Ticket;
use crate::storage::record::Recorded;
use crate::storage::{Database, Snapshot, Store, WriteLock, capture, commits};
use crate::syntax::ast::{BulkInsert, Isolation, Sharing, Statement};
use crate::tds::packet::Interruption;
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
    /// Set while the SQLite transaction outlasts statements.
    held: Option<Held>,
    /// Each was set before the transaction's first write.
    savepoints: Vec<String>,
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

    pub(super) fn edit_with<T>(
        &mut self,
        sharing: Sharing,
        change: impl FnOnce(&mut Editor) -> Result<T>,
    ) -> Result<T> {
        self.write(sharing, |session, work, context| {
            let mut editor = Editor::new(context, &session.state, &session.store);
            let result = change(&mut editor)?;
            work.recorded.is_captured |= editor.is_captured;
            (work.snapshot, work.temporaries) = (editor.snapshot, editor.temporaries);
            Ok(result)
        })
    }

    /// Changes the catalog.
    pub fn edit<T>(&mut self, change: impl FnOnce(&mut Editor) -> Result<T>) -> Result<T> {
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
        let deadline = self
            .state
            .options
            .lock_timeout_ms
            .map(|timeout| Instant::now() + Duration::from_millis(timeout));
        let lock = loop {
            if let Some(lock) = self.database.try_lock(Duration::from_millis(20)) {
                break lock;
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                bail!(1222, "Lock request time out period exceeded.");
            }
            watch_client(&mut self.reply)?;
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
                self.end_transaction(Change::Committed(self.transaction.descriptor));
                self.publish()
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
        if self.holds_snapshot() {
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

/// Fails if the client has cancelled its request or gone.
pub(super) fn watch_client(reply: &mut Reply) -> Result<()> {
    match reply.wire.interruption() {
        Some(Interruption::Attention) => Err(SqlError::cancelled()),
        Some(Interruption::Closed) => Err(SqlError::disconnected()),
        None => Ok(()),
    }
}
