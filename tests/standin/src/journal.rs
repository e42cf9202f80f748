//! What clients have sent and read, for tests to assert on.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;

use crate::faults::ObjectPath;

/// One distinct text, as one login and application sent it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    pub text: String,
    /// The parameter declarations of `sp_executesql`, such as `@P1 int`.
    pub parameters: Option<String>,
    pub login: String,
    pub application: String,
    pub count: u64,
}

/// How much one object has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reads {
    /// Statements that read it.
    pub statements: u64,
    /// Rows that those statements sent.
    pub rows: u64,
    /// Its rows that SQL Server's plans for those statements would read.
    pub examined: u64,
    /// The most memory, in bytes, that a sort of its rows would ask for.
    pub largest_sort_grant: u64,
    /// Sorts whose locks on its rows would escalate to the whole table.
    pub lock_escalations: u64,
}

impl Reads {
    fn add(&mut self, more: Self) {
        self.statements += more.statements;
        self.rows += more.rows;
        self.examined += more.examined;
        self.largest_sort_grant = self.largest_sort_grant.max(more.largest_sort_grant);
        self.lock_escalations += more.lock_escalations;
    }
}

/// Text, parameters, login and application.
type StatementKey = (String, Option<String>, String, String);

#[derive(Default)]
pub(crate) struct Journal {
    statements: Mutex<BTreeMap<StatementKey, u64>>,
    reads: Mutex<HashMap<(ObjectPath, String), Reads>>,
}

impl Journal {
    pub fn record_text(&self, text: &str, parameters: Option<&str>, login: &str, client: &str) {
        let key = (
            text.into(),
            parameters.map(Into::into),
            login.into(),
            client.into(),
        );
        *self.statements.lock().entry(key).or_default() += 1;
    }

    pub fn record_reads(&self, objects: &[ObjectPath], client: &str, more: Reads) {
        let mut reads = self.reads.lock();
        for object in objects {
            reads
                .entry((object.clone(), client.into()))
                .or_default()
                .add(more);
        }
    }

    pub fn statements(&self) -> Vec<Statement> {
        let statements = self.statements.lock().clone();
        statements
            .into_iter()
            .map(
                |((text, parameters, login, application), count)| Statement {
                    text,
                    parameters,
                    login,
                    application,
                    count,
                },
            )
            .collect()
    }

    pub fn reads(&self, object: &str, application: Option<&str>) -> Reads {
        let mut total = Reads::default();
        for ((path, client), reads) in self.reads.lock().iter() {
            if path.is_named(object) && application.is_none_or(|name| name == client) {
                total.add(*reads);
            }
        }
        total
    }
}
