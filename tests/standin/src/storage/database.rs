//! One database: its committed state, its settings, and the lock that makes writers take turns.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::job::CaptureJob;
use super::schema_locks::SchemaLocks;
use super::{Store, commits, spellings};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::types::{Collation, Lsn, Value, guid};

/// Everything that goes with one committed state of the SQLite file.
#[derive(Clone)]
pub struct Snapshot {
    pub catalog: Arc<Catalog>,
    /// The last commit.
    pub log_end: Lsn,
    /// The last commit of a session, which a dummy LSN is not.
    pub last_write: Lsn,
    /// The last commit that has a row in the time mapping.
    pub last_mapped: Option<Lsn>,
    /// How far capture has come: the maximum LSN.
    pub captured: Option<Lsn>,
    /// Change Tracking's current version.
    pub version: i64,
}

impl Snapshot {
    pub fn empty(collation: Collation) -> Self {
        Self {
            catalog: Arc::new(Catalog::new(collation)),
            log_end: Lsn::FIRST,
            last_write: Lsn::FIRST,
            last_mapped: None,
            captured: None,
            version: 0,
        }
    }
}

#[derive(Clone)]
pub struct Settings {
    pub created: i64,
    pub online: bool,
    pub single_user: bool,
    pub read_only: bool,
    pub allows_snapshot: bool,
    pub read_committed_snapshot: bool,
    pub recovery_model: u8,
    /// Change Tracking's version at the last CHECKPOINT.
    pub checkpointed_version: i64,
    pub guid: Value,
    pub fork: Value,
    /// The fork that a restore left, and the LSN at which it did.
    pub forked_from: Option<(Value, Lsn)>,
}

impl Settings {
    pub fn new(created: i64) -> Self {
        let guid = guid::random();
        Self {
            created,
            online: true,
            single_user: false,
            read_only: false,
            allows_snapshot: false,
            read_committed_snapshot: false,
            recovery_model: 1,
            checkpointed_version: 0,
            fork: guid.clone(),
            guid,
            forked_from: None,
        }
    }

    pub fn is_writable(&self) -> bool {
        self.online && !self.read_only
    }

    pub fn state(&self) -> &'static str {
        if self.online { "ONLINE" } else { "OFFLINE" }
    }

    pub fn recovery(&self) -> &'static str {
        if self.recovery_model == 1 {
            "FULL"
        } else {
            "SIMPLE"
        }
    }
}

pub struct Database {
    pub id: i32,
    pub name: String,
    pub path: PathBuf,
    pub settings: Mutex<Settings>,
    /// Locked while a reader opens its SQLite snapshot and while a writer commits, so that the
    /// two always agree.
    pub committed: Mutex<Snapshot>,
    pub job: Mutex<CaptureJob>,
    /// The last identity value of each table. Like rowversions, they do not roll back.
    pub identities: Mutex<HashMap<i32, i64>>,
    pub row_version: AtomicU64,
    /// The connection for work that no client asked for. It also keeps the WAL open.
    pub housekeeping: Mutex<Store>,
    pub schema_locks: Arc<SchemaLocks>,
    is_being_written: Mutex<bool>,
    writer_left: Condvar,
    work_since_checkpoint: AtomicU64,
    last_creation: Mutex<i64>,
}

/// The right to write one database.
pub struct WriteLock(Arc<Database>);

impl Drop for WriteLock {
    fn drop(&mut self) {
        *self.0.is_being_written.lock() = false;
        self.0.writer_left.notify_one();
    }
}

impl Database {
    pub fn open(
        id: i32,
        name: &str,
        path: PathBuf,
        settings: Settings,
        snapshot: Snapshot,
    ) -> Result<Self> {
        let housekeeping = Store::open(&path, Arc::default())?;
        housekeeping.run("PRAGMA journal_mode = WAL")?;
        housekeeping.run(commits::CREATE)?;
        housekeeping.run(spellings::CREATE)?;
        Ok(Self {
            id,
            name: name.into(),
            path,
            settings: Mutex::new(settings),
            committed: Mutex::new(snapshot),
            job: Mutex::default(),
            identities: Mutex::default(),
            row_version: AtomicU64::new(2000),
            housekeeping: Mutex::new(housekeeping),
            schema_locks: Arc::default(),
            is_being_written: Mutex::new(false),
            writer_left: Condvar::new(),
            work_since_checkpoint: AtomicU64::new(0),
            last_creation: Mutex::new(0),
        })
    }

    pub fn is_named(&self, name: &str) -> bool {
        Collation::server().same_name(&self.name, name)
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.committed.lock().catalog.clone()
    }

    /// `now`, but never the same datetime twice running: DDL is far quicker here than on a server.
    pub fn next_creation_time(&self, now: i64) -> i64 {
        let mut last = self.last_creation.lock();
        *last = if (now..now + 300).contains(&last) {
            *last + 1
        } else {
            now
        };
        *last
    }

    pub fn try_lock(self: &Arc<Self>, patience: Duration) -> Option<WriteLock> {
        let mut taken = self.is_being_written.lock();
        self.writer_left
            .wait_while_for(&mut taken, |taken| *taken, patience);
        (!std::mem::replace(&mut *taken, true)).then(|| WriteLock(self.clone()))
    }

    /// Waits for the running writer, if there is one.
    pub fn lock(self: &Arc<Self>) -> Result<WriteLock> {
        self.try_lock(Duration::from_secs(60))
            .ok_or_else(|| error!(1222, "A transaction has been open for a minute."))
    }

    /// Changes the database in a transaction that belongs to no session.
    pub fn maintain(
        self: &Arc<Self>,
        change: impl FnOnce(&Store, &mut Snapshot) -> Result<()>,
    ) -> Result<()> {
        let lock = self.lock()?;
        let store = self.housekeeping.lock();
        let mut next = self.begin(&store)?;
        match change(&store, &mut next) {
            Ok(()) => self.commit(&lock, &store, &next, 0),
            Err(error) => store.roll_back().and(Err(error)),
        }
    }

    /// Opens a transaction on `store`, and gives the state that it sees.
    pub fn begin(&self, store: &Store) -> Result<Snapshot> {
        let committed = self.committed.lock();
        store.begin()?;
        Ok(committed.clone())
    }

    /// Commits `store`'s transaction, of about `rows` rows, which leads to `next`.
    pub fn commit(
        &self,
        _lock: &WriteLock,
        store: &Store,
        next: &Snapshot,
        rows: u64,
    ) -> Result<()> {
        {
            let mut committed = self.committed.lock();
            store.commit()?;
            // Capture may have moved on since the transaction began.
            *committed = Snapshot {
                captured: committed.captured.min(next.last_mapped),
                ..next.clone()
            };
        }
        // SQLite's own checkpoint would run inside COMMIT, with readers locked out above.
        if self
            .work_since_checkpoint
            .fetch_add(rows + 50, Ordering::Relaxed)
            + rows
            > 20_000
        {
            self.work_since_checkpoint.store(0, Ordering::Relaxed);
            store.run("PRAGMA main.wal_checkpoint(PASSIVE)")?;
        }
        Ok(())
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        for suffix in ["", "-wal", "-shm"] {
            let mut path = self.path.clone().into_os_string();
            path.push(suffix);
            // Whatever cannot go now goes with the server's directory.
            let _ = std::fs::remove_file(path);
        }
    }
}
