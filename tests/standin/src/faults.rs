//! Faults that tests plant. They are keyed by the objects that a statement resolves to, never by
//! its text.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// A failure to stage.
#[derive(Clone, Debug)]
pub struct Fault {
    pub on: Trigger,
    /// Where in a read the fault strikes.
    ///
    /// - `None`: before the statement has looked at anything.
    /// - `Some(0)`: after its checks (error 313, permissions) and its column metadata, but before
    ///   it takes its rows. A cleanup during such a hold empties the result without an error.
    /// - `Some(n)`: once `n` rows have been sent. Shorter results pass and do not use the fault up.
    pub after_rows: Option<u64>,
    pub action: Action,
    /// How often it strikes; `u32::MAX` for ever.
    pub times: u32,
}

/// What sets a fault off.
///
/// `object` is a table, view, change table, function or procedure, as `name`, `schema.name` or
/// `database.schema.name`, unquoted and in any case. `application` narrows the fault to
/// connections that gave that name at login.
#[derive(Clone, Debug)]
pub enum Trigger {
    Read {
        object: String,
        application: Option<String>,
    },
    /// An INSERT, UPDATE, DELETE or MERGE is about to change `object`.
    Write {
        object: String,
        application: Option<String>,
    },
    Login,
}

/// What a fault does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Raises this error with its real class. Class 20 and above also closes the connection.
    Error(u32),
    /// Closes the socket.
    Close,
    /// Stalls this connection alone until [`FaultHandle::release`].
    Hold,
}

/// Watches and ends one fault. Dropping it leaves the fault in place.
#[derive(Clone)]
pub struct FaultHandle(Arc<Planted>);

impl FaultHandle {
    /// Blocks until the fault has struck; false if `deadline` came first.
    pub fn wait_reached(&self, deadline: Instant) -> bool {
        let mut progress = self.0.progress.lock();
        self.0
            .changed
            .wait_while_until(&mut progress, |progress| progress.hits == 0, deadline);
        progress.hits > 0
    }

    /// How often the fault has struck.
    pub fn hits(&self) -> u32 {
        self.0.progress.lock().hits
    }

    /// Lets held connections go on, and disarms the fault.
    pub fn release(&self) {
        self.0.progress.lock().released = true;
        self.0.changed.notify_all();
    }
}

pub(crate) struct Planted {
    pub fault: Fault,
    progress: Mutex<Progress>,
    changed: Condvar,
}

#[derive(Default)]
struct Progress {
    hits: u32,
    released: bool,
}

impl Progress {
    fn is_armed(&self, fault: &Fault) -> bool {
        !self.released && self.hits < fault.times
    }
}

impl Planted {
    /// Uses up one strike, if any is left.
    pub fn strike(&self) -> Option<Action> {
        let mut progress = self.progress.lock();
        if !progress.is_armed(&self.fault) {
            return None;
        }
        progress.hits += 1;
        self.changed.notify_all();
        Some(self.fault.action)
    }

    /// Waits a moment for the release, so that the caller can watch its socket in between.
    pub fn poll_release(&self) -> bool {
        let mut progress = self.progress.lock();
        let moment = Duration::from_millis(20);
        self.changed
            .wait_while_for(&mut progress, |progress| !progress.released, moment);
        progress.released
    }
}

/// The full name of something that a statement reads or writes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ObjectPath(String, [usize; 2]);

impl ObjectPath {
    pub fn new(database: &str, schema: &str, name: &str) -> Self {
        let [database, schema, name] = [database, schema, name].map(str::to_lowercase);
        let starts = [database.len() + 1, database.len() + schema.len() + 2];
        Self(format!("{database}.{schema}.{name}"), starts)
    }

    pub fn is_named(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        [0, self.1[0], self.1[1]]
            .iter()
            .any(|&start| self.0[start..] == name)
    }
}

#[derive(Default)]
pub(crate) struct Faults(Mutex<Vec<Arc<Planted>>>);

impl Faults {
    pub fn plant(&self, fault: Fault) -> FaultHandle {
        let planted = Arc::new(Planted {
            fault,
            progress: Mutex::default(),
            changed: Condvar::new(),
        });
        self.0.lock().push(planted.clone());
        FaultHandle(planted)
    }

    pub fn any_armed(&self) -> bool {
        self.0
            .lock()
            .iter()
            .any(|planted| planted.progress.lock().is_armed(&planted.fault))
    }

    pub fn on_login(&self) -> Vec<Arc<Planted>> {
        self.matching(|trigger| matches!(trigger, Trigger::Login))
    }

    pub fn on_statement(
        &self,
        reads: &[ObjectPath],
        writes: &[ObjectPath],
        client: &str,
    ) -> Vec<Arc<Planted>> {
        let hits = |paths: &[ObjectPath], object: &str, application: &Option<String>| {
            application.as_deref().is_none_or(|name| name == client)
                && paths.iter().any(|path| path.is_named(object))
        };
        self.matching(|trigger| match trigger {
            Trigger::Read {
                object,
                application,
            } => hits(reads, object, application),
            Trigger::Write {
                object,
                application,
            } => hits(writes, object, application),
            Trigger::Login => false,
        })
    }

    fn matching(&self, wanted: impl Fn(&Trigger) -> bool) -> Vec<Arc<Planted>> {
        let planted = self.0.lock();
        planted
            .iter()
            .filter(|p| wanted(&p.fault.on))
            .cloned()
            .collect()
    }
}
