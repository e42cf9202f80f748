//! The copy of a catalog that one statement changes.

use std::rc::Rc;
use std::sync::Arc;

use crate::catalog::security::Securable;
use crate::catalog::{Catalog, Table, TableKind};
use crate::compile::Compiler;
use crate::context::{Context, State, Temporaries};
use crate::error::Result;
use crate::storage::{Snapshot, Store};
use crate::syntax::ast::Name;
use crate::types::Lsn;

pub struct Editor<'a> {
    /// The database as it was before the statement.
    pub context: Rc<Context>,
    pub(super) state: &'a State,
    pub store: &'a Store,
    pub snapshot: Snapshot,
    pub temporaries: Temporaries,
    /// Capture has to see this commit.
    pub is_captured: bool,
    pub(super) now: i64,
}

impl<'a> Editor<'a> {
    pub fn new(context: Rc<Context>, state: &'a State, store: &'a Store) -> Self {
        let (snapshot, temporaries, now) = (
            context.snapshot.clone(),
            context.temporaries.clone(),
            context.server.datetime(),
        );
        Self {
            context,
            state,
            store,
            snapshot,
            temporaries,
            is_captured: false,
            now,
        }
    }

    pub(super) fn catalog(&mut self) -> &mut Catalog {
        Catalog::edit(&mut self.snapshot.catalog)
    }

    pub(super) fn compiler(&self) -> Compiler<'a> {
        Compiler::new(self.context.clone(), self.state, self.store)
    }

    /// The LSN that this transaction will commit with.
    pub(super) fn commit_lsn(&self) -> Lsn {
        self.snapshot.log_end.next_commit()
    }

    pub(super) fn require(&self, permission: &str, within: &[Securable]) -> Result<()> {
        if !self.context.rights.has(permission, within) {
            bail!(
                262,
                "{permission} permission denied in database '{}'.",
                self.context.database.name
            );
        }
        Ok(())
    }

    /// The schema for a new object.
    pub(super) fn schema_for(&self, name: &Name) -> Result<i32> {
        self.context.require_local(name)?;
        let schema = self
            .context
            .catalog()
            .schema_of(name)
            .filter(|&id| self.context.rights.has("ALTER", &[Securable::Schema(id)]));
        schema.ok_or_else(|| error!(2760, "The specified schema name \"{}\" either does not exist or you do not have permission to use it.", name.schema().unwrap_or("dbo")))
    }

    /// A copy of a table, for [`Editor::replace`]. Each statement has its own number for a miss.
    pub(super) fn alterable(&self, name: &Name, missing: u32) -> Result<Table> {
        self.context.require_local(name)?;
        match self
            .context
            .table(name)
            .ok()
            .filter(|table| self.context.rights.has_on("ALTER", table))
        {
            Some(table) if matches!(table.kind, TableKind::User | TableKind::Temporary) => {
                Ok(Table {
                    revision: table.revision + 1,
                    ..Table::clone(&table)
                })
            }
            Some(_) => unsupported!("changing CDC's own tables"),
            None => bail!(
                missing,
                "Cannot find the object \"{name}\" because it does not exist or you do not have permissions."
            ),
        }
    }

    pub(super) fn replace(&mut self, table: Table) {
        // datetime's steps are so coarse that two statements could share one.
        let table = Arc::new(Table {
            modified: self.now.max(table.modified + 1),
            ..table
        });
        if table.kind == TableKind::Temporary {
            self.temporaries.insert(table.name.to_lowercase(), table);
        } else {
            self.catalog().tables.insert(table.id, table);
        }
    }

    pub(super) fn has_rows(&self, table: &Table, filter: &str) -> Result<bool> {
        let found = self.store.scalar(
            &format!("SELECT 1 FROM {} WHERE {filter} LIMIT 1", table.stored()),
            &[],
        )?;
        Ok(found != crate::types::Value::Null)
    }
}
