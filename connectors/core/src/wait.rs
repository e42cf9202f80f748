//! What a task is waiting for, so that a stall can be reported with its cause.
//!
//! The code that makes a call knows which server it waits for, and only its task knows the table.
//! The call is recorded in a task-local value, so that the connectors' traits need not pass it on.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Result;

/// Its name in lower case is a label of the metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Dependency {
    Source,
    Capture,
    Kafka,
    Registry,
    Warehouse,
    /// A permit, of which other tables hold all.
    Permit,
}

impl Dependency {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Source => "SQL Server",
            Self::Capture => "the capture job",
            Self::Kafka => "Kafka",
            Self::Registry => "the Schema Registry",
            Self::Warehouse => "the warehouse",
            Self::Permit => "a permit that stalled tables hold",
        }
    }
}

tokio::task_local! {
    static CURRENT: Waits;
}

/// The calls that one task has under way.
#[derive(Clone, Debug, Default)]
pub struct Waits(Arc<Mutex<Calls>>);

#[derive(Debug, Default)]
struct Calls {
    /// Outermost first.
    open: Vec<Dependency>,
    /// The innermost call that failed, until another begins.
    failed: Option<Dependency>,
}

impl Waits {
    /// The running task's calls. A thread that works for the task records its own calls there.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Records the calls that `work` makes.
    pub fn record<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    pub fn record_blocking<T>(self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, work)
    }

    /// The innermost open call. During a back-off there is none, so this gives the one that failed.
    pub fn dependency(&self) -> Option<Dependency> {
        let calls = self.calls();
        calls.open.last().copied().or(calls.failed)
    }

    pub fn forget_failure(&self) {
        self.calls().failed = None;
    }

    fn calls(&self) -> MutexGuard<'_, Calls> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct OpenCall(Waits, Dependency);

impl Drop for OpenCall {
    fn drop(&mut self) {
        let open = &mut self.0.calls().open;
        if let Some(index) = open.iter().rposition(|other| *other == self.1) {
            open.remove(index);
        }
    }
}

/// Makes a call, and shows meanwhile that the running task waits for `dependency`.
pub async fn waiting_for<T>(
    dependency: Dependency,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let open = OpenCall(Waits::current(), dependency);
    open.0.forget_failure();
    open.0.calls().open.push(dependency);
    call.await.inspect_err(|_| {
        open.0.calls().failed.get_or_insert(dependency);
    })
}
