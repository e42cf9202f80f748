//! What one statement sees: the database as of its start, and its session's state.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::catalog::module::Module;
use crate::catalog::security::{Rights, Securable};
use crate::catalog::{Catalog, Table, TableKind};
use crate::error::{Result, SqlError};
use crate::faults::ObjectPath;
use crate::server::Server;
use crate::storage::layout::literal;
use crate::storage::{Database, Snapshot};
use crate::syntax::ast::{Isolation, Name};
use crate::types::{Collation, Lsn, Type, Value};

/// `#tables` and table variables, by lower-case name.
pub type Temporaries = HashMap<String, Arc<Table>>;
/// By lower-case name.
pub type Variables = HashMap<String, (Type, Value)>;

pub struct Context {
    pub server: Arc<Server>,
    pub database: Arc<Database>,
    pub snapshot: Snapshot,
    pub rights: Rights,
    pub temporaries: Temporaries,
    /// The tables that another session's open DDL holds.
    pub locked: Vec<i32>,
    /// The statement has asked for one of them, and so has to wait.
    pub is_blocked: Cell<bool>,
}

#[derive(Default)]
pub struct State {
    pub spid: u16,
    pub login: String,
    pub application: String,
    pub variables: Variables,
    /// The lower-case names of those that were declared in the batch, and are not its parameters.
    pub locals: HashSet<String>,
    pub options: SetOptions,
    pub row_count: u64,
    pub last_error: u32,
    pub last_identity: Option<i64>,
    /// The error that the running CATCH block handles.
    pub caught: Option<SqlError>,
    pub transaction_count: u32,
    /// A caught error has left the transaction able only to roll back.
    pub is_doomed: bool,
    /// The open transaction has used a table at a level other than SNAPSHOT.
    pub began_without_snapshot: bool,
}

/// What SET changes, until the end of the procedure or session.
#[derive(Clone, Default)]
pub struct SetOptions {
    pub isolation: Isolation,
    pub lock_timeout_ms: Option<u64>,
    pub identity_insert: Option<i32>,
    pub no_count: bool,
    pub aborts_transaction: bool,
    pub implicit_transactions: bool,
}

pub fn invalid_object(name: impl std::fmt::Display) -> SqlError {
    error!(208, "Invalid object name '{name}'.")
}

impl State {
    pub fn variable(&self, name: &str) -> Result<&(Type, Value)> {
        self.variables
            .get(&name.to_lowercase())
            .ok_or_else(|| error!(137, "Must declare the scalar variable \"{name}\"."))
    }
}

impl Context {
    pub fn catalog(&self) -> &Catalog {
        &self.snapshot.catalog
    }

    pub fn collation(&self) -> Collation {
        self.catalog().collation
    }

    pub fn collation_named(&self, name: &str) -> Result<Collation> {
        if name.eq_ignore_ascii_case("database_default") {
            Ok(self.collation())
        } else {
            Collation::named(name)
        }
    }

    /// Captured rows above this LSN do not show yet.
    pub fn captured(&self) -> Lsn {
        self.snapshot.captured.unwrap_or(Lsn::ZERO)
    }

    /// FROM and WHERE for the commits that capture has reached, as `mapped`.
    pub fn mapped_commits(&self) -> Result<String> {
        let id = self
            .catalog()
            .time_mapping
            .ok_or_else(|| invalid_object("cdc.lsn_time_mapping"))?;
        Ok(format!(
            "FROM t{id} AS mapped WHERE mapped.c1 <= {}",
            literal(self.captured())
        ))
    }

    pub fn require_local(&self, name: &Name) -> Result<()> {
        match name.database() {
            Some(database)
                if self.server.release().is_azure()
                    && !name.is_temporary()
                    && !self.database.is_named(database) =>
            {
                bail!(
                    40515,
                    "Reference to database and/or server name in '{name}' is not supported in this version of SQL Server."
                )
            }
            Some(database) if !name.is_temporary() && !self.database.is_named(database) => {
                unsupported!("'{name}', which is in another database")
            }
            _ => Ok(()),
        }
    }

    pub fn table(&self, name: &Name) -> Result<Arc<Table>> {
        self.require_local(name)?;
        let found = match name.is_temporary() {
            true => self.temporaries.get(&name.object().to_lowercase()),
            false if self.catalog().find_view(name).is_some() => {
                unsupported!("using the view '{name}'")
            }
            false => self.catalog().find_table(name),
        };
        found
            .inspect(|table| self.claim(table))
            .cloned()
            .ok_or_else(|| invalid_object(name))
    }

    /// Notes that the statement cannot run while another session's DDL holds `table`.
    pub fn claim(&self, table: &Table) {
        if table.kind == TableKind::User && self.locked.contains(&table.id) {
            self.is_blocked.set(true);
        }
    }

    pub fn schema_name(&self, table: &Table) -> &str {
        &self.catalog().schemas[&table.schema]
    }

    pub fn path(&self, schema: &str, name: &str) -> ObjectPath {
        ObjectPath::new(&self.database.name, schema, name)
    }

    pub fn require(&self, permission: &str, table: &Table) -> Result<()> {
        if self.rights.has_on(permission, table) {
            return Ok(());
        }
        let (name, database, schema) = (&table.name, &self.database.name, self.schema_name(table));
        bail!(
            229,
            "The {permission} permission was denied on the object '{name}', database '{database}', schema '{schema}'."
        )
    }

    pub fn visible_modules(&self) -> impl Iterator<Item = &Module> {
        self.catalog().modules.values().filter(|module| {
            let parent = module.parent().map(|id| &self.catalog().tables[&id]);
            if let Some(table) = parent.or(module.view()) {
                return self.rights.sees(table);
            }
            self.rights.has(
                "VIEW DEFINITION",
                &[
                    Securable::Schema(module.schema),
                    Securable::Object(module.id),
                ],
            )
        })
    }

    pub fn visible_tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.catalog()
            .tables
            .values()
            .filter(|table| self.rights.sees(table))
    }
}
