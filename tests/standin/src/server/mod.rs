//! What all connections share.

pub mod connections;
mod databases;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI16, AtomicI32, AtomicI64, Ordering};

use parking_lot::{Condvar, Mutex};
use tempfile::TempDir;

use crate::Options;
use crate::access::{Access, Arrival};
use crate::catalog::security::Account;
use crate::error::Result;
use crate::faults::Faults;
use crate::journal::Journal;
use crate::storage::Database;
use crate::types::temporal::Moment;
use crate::types::{Collation, Payload, Type};
use connections::Connections;
use databases::Backup;

pub const MASTER: &str = "master";

pub struct Server {
    pub options: Options,
    pub access: Mutex<Access>,
    pub arrivals: Mutex<Vec<Arrival>>,
    pub faults: Faults,
    pub journal: Journal,
    pub connections: Arc<Connections>,
    pub databases: Mutex<Vec<Arc<Database>>>,
    pub accounts: Mutex<Vec<Account>>,
    /// By device name. No file is written where a client asks for one.
    backups: Mutex<HashMap<String, Backup>>,
    /// `max text repl size`, in bytes; -1 for no limit.
    pub replicated_text_limit: AtomicI64,
    utc_offset: AtomicI16,
    serial: AtomicI32,
    stopped: Mutex<bool>,
    stopping: Condvar,
    directory: TempDir,
}

impl Server {
    pub fn new(options: Options) -> io::Result<Self> {
        let administrator = Account {
            name: options.user.clone(),
            password: options.password.clone(),
            is_sysadmin: true,
            views_server_state: true,
        };
        let server = Self {
            access: Mutex::default(),
            arrivals: Mutex::default(),
            faults: Faults::default(),
            journal: Journal::default(),
            connections: Arc::default(),
            databases: Mutex::default(),
            accounts: Mutex::new(vec![administrator]),
            backups: Mutex::default(),
            replicated_text_limit: AtomicI64::new(65_536),
            utc_offset: AtomicI16::new(options.utc_offset_minutes),
            serial: AtomicI32::new(1),
            stopped: Mutex::new(false),
            stopping: Condvar::new(),
            directory: TempDir::with_prefix("rowtide-standin-")?,
            options,
        };
        for name in [MASTER, &server.options.database] {
            server
                .create_database(name, Collation::server())
                .map_err(io::Error::other)?;
        }
        Ok(server)
    }

    /// A number that this server has not given before.
    pub fn next_serial(&self) -> i32 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    pub fn new_file(&self) -> PathBuf {
        self.directory
            .path()
            .join(format!("{}.sqlite", self.next_serial()))
    }

    pub fn account(&self, name: &str) -> Option<Account> {
        self.accounts
            .lock()
            .iter()
            .find(|account| account.name.eq_ignore_ascii_case(name))
            .cloned()
    }

    pub fn change_account(&self, name: &str, change: impl FnOnce(&mut Account)) -> Result<()> {
        let mut accounts = self.accounts.lock();
        let account = accounts
            .iter_mut()
            .find(|account| account.name.eq_ignore_ascii_case(name));
        account.map(change).ok_or_else(|| error!(15151, "Cannot find the login '{name}', because it does not exist or you do not have permission."))
    }

    pub fn set_utc_offset(&self, minutes: i16) {
        self.utc_offset.store(minutes, Ordering::Relaxed);
    }

    pub fn now(&self) -> Moment {
        Moment::now(self.utc_offset.load(Ordering::Relaxed))
    }

    /// The local time as a stored datetime.
    pub fn datetime(&self) -> i64 {
        self.now()
            .store(Type::DateTime)
            .expect("the present is a datetime")
            .int()
    }

    pub fn stop(&self) {
        *self.stopped.lock() = true;
        self.stopping.notify_all();
    }

    pub fn has_stopped(&self) -> bool {
        *self.stopped.lock()
    }

    /// Plays SQL Server Agent until the server stops.
    pub fn run_capture_jobs(&self) {
        while !self.has_stopped() {
            let databases = self.databases.lock().clone();
            for database in databases
                .iter()
                .filter(|database| database.settings.lock().is_writable())
            {
                let mut job = database.job.lock();
                if job.running
                    && let Err(error) =
                        database.scan(&mut job, self.datetime(), self.options.idle_interval)
                {
                    eprintln!(
                        "the stand-in's capture job for {} stopped: {error}",
                        database.name
                    );
                    job.running = false;
                }
            }
            drop(databases);
            self.stopping.wait_while_for(
                &mut self.stopped.lock(),
                |stopped| !*stopped,
                self.options.capture_interval,
            );
        }
    }
}
