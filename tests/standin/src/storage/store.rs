//! One connection to a database's SQLite file.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rusqlite::{CachedStatement, Connection, ErrorCode, Row};

use super::functions;
use crate::error::{Result, SqlError};
use crate::types::Value;

pub struct Store {
    connection: Connection,
    /// The catalog stamp and the version that each system view's temporary copy was made from.
    pub view_stamps: RefCell<HashMap<String, (u64, u128)>>,
}

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        match (functions::take_failure(), error.sqlite_error_code()) {
            (Some(failure), _) => failure,
            (_, Some(ErrorCode::OperationInterrupted)) => SqlError::disconnected(),
            (_, Some(ErrorCode::ConstraintViolation)) => error!(2627, "{error}"),
            _ => SqlError::unsupported(format_args!(
                "this statement, which its engine refused: {error}"
            )),
        }
    }
}

impl Store {
    /// Work on the connection stops once `killed` is set.
    pub fn open(path: &Path, killed: Arc<AtomicBool>) -> Result<Self> {
        let mut connection = Connection::open(path)?;
        connection.set_prepared_statement_cache_capacity(256);
        connection.progress_handler(100_000, Some(move || killed.load(Ordering::Relaxed)))?;
        functions::register(&connection)?;
        let store = Self {
            connection,
            view_stamps: RefCell::default(),
        };
        // Scans run backwards, so that TOP without ORDER BY does not happen to give the first rows.
        store.run(
            "PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 0; PRAGMA cache_size = -32768;
             PRAGMA reverse_unordered_selects = ON",
        )?;
        Ok(store)
    }

    pub fn run(&self, sql: &str) -> Result<()> {
        Ok(self.connection.execute_batch(sql)?)
    }

    pub fn prepare(&self, sql: &str) -> Result<CachedStatement<'_>> {
        Ok(self.connection.prepare_cached(sql)?)
    }

    /// Hands each row to `each`. `parameters` may have more values than `sql` uses.
    pub fn query(
        &self,
        sql: &str,
        parameters: &[Value],
        mut each: impl FnMut(Vec<Value>) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.prepare(sql)?;
        let width = statement.column_count();
        for (at, value) in parameters
            .iter()
            .enumerate()
            .take(statement.parameter_count())
        {
            statement.raw_bind_parameter(at + 1, value)?;
        }
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            each(Self::values(row, width)?)?;
        }
        Ok(())
    }

    pub fn values(row: &Row, width: usize) -> rusqlite::Result<Vec<Value>> {
        let mut values = Vec::with_capacity(width);
        for at in 0..width {
            values.push(row.get(at)?);
        }
        Ok(values)
    }

    pub fn execute(&self, sql: &str, parameters: &[Value]) -> Result<()> {
        self.query(sql, parameters, |_| Ok(()))
    }

    /// The first column of the last row; NULL if there is none.
    pub fn scalar(&self, sql: &str, parameters: &[Value]) -> Result<Value> {
        let mut value = Value::Null;
        self.query(sql, parameters, |mut row| {
            value = row.swap_remove(0);
            Ok(())
        })?;
        Ok(value)
    }

    /// Ends any open transaction, and fixes what the next one sees by reading at once.
    pub fn begin(&self) -> Result<()> {
        self.commit()?;
        self.execute("BEGIN", &[])?;
        self.execute("SELECT 1 FROM main.sqlite_schema LIMIT 1", &[])
    }

    pub fn commit(&self) -> Result<()> {
        if self.connection.is_autocommit() {
            Ok(())
        } else {
            self.execute("COMMIT", &[])
        }
    }

    pub fn roll_back(&self) -> Result<()> {
        self.view_stamps.borrow_mut().clear();
        if self.connection.is_autocommit() {
            Ok(())
        } else {
            self.execute("ROLLBACK", &[])
        }
    }

    pub fn start_statement(&self) -> Result<()> {
        self.execute("SAVEPOINT statement", &[])
    }

    pub fn end_statement(&self, keeps_changes: bool) -> Result<()> {
        // A kill makes SQLite roll back everything by itself.
        if self.connection.is_autocommit() {
            return Err(SqlError::disconnected());
        }
        if !keeps_changes {
            self.view_stamps.borrow_mut().clear();
            self.execute("ROLLBACK TO statement", &[])?;
        }
        self.execute("RELEASE statement", &[])
    }
}
