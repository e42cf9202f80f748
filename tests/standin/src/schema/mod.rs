//! Changes to a database's catalog: DDL, permissions, and turning capture on and off.
//!
//! Invariant: an [`Editor`] works on copies, inside a statement that rolls back whole, so any step
//! may fail without undoing the steps before it.

mod alter;
mod capture;
mod security;
mod tables;

use std::rc::Rc;
use std::sync::Arc;

pub use capture::NewInstance;

use crate::catalog::security::Securable;
use crate::catalog::{Alias, Catalog, Table, TableKind};
use crate::compile::Compiler;
use crate::context::{Context, State, Temporaries};
use crate::error::Result;
use crate::storage::{Lsn, Snapshot, Store};
use crate::syntax::ast::{ColumnDefinition, Definition, Name};

/// The id after that of `sysname`.
const FIRST_ALIAS: i64 = 257;

pub struct Editor<'a> {
    /// The database as it was before the statement.
    pub context: Rc<Context>,
    state: &'a State,
    pub store: &'a Store,
    pub snapshot: Snapshot,
    pub temporaries: Temporaries,
    /// Capture has to see this commit.
    pub is_captured: bool,
    now: i64,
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

    pub fn define(&mut self, definition: &Definition, text: &str) -> Result<()> {
        match definition {
            Definition::CreateSchema(name) => {
                self.require("ALTER", &[])?;
                self.catalog().add_schema(name).map(drop)
            }
            Definition::CreateType(name, base) => self.create_type(name, base),
            Definition::CreateTable(name, elements) => self.create_table(name, elements),
            Definition::AlterTable(name, alteration) => self.alter_table(name, alteration, text),
            Definition::DropTables { names, if_exists } => names
                .iter()
                .try_for_each(|name| self.drop_table(name, *if_exists)),
            Definition::Truncate(name) => self.truncate(name),
            Definition::CreateIndex(name, index) => {
                let mut table = self.alterable(name, 1088)?;
                self.add_index(&mut table, index)?;
                self.replace(table);
                Ok(())
            }
            Definition::DropIndex { table, name } => {
                let mut table = self.alterable(table, 3701)?;
                self.drop_index(&mut table, name, false)?;
                self.replace(table);
                Ok(())
            }
        }
    }

    fn catalog(&mut self) -> &mut Catalog {
        Catalog::edit(&mut self.snapshot.catalog)
    }

    fn compiler(&self) -> Compiler<'a> {
        Compiler::new(self.context.clone(), self.state, self.store)
    }

    /// The LSN that this transaction will commit with.
    fn commit_lsn(&self) -> Lsn {
        self.snapshot.log_end.next_commit()
    }

    fn require(&self, permission: &str, within: &[Securable]) -> Result<()> {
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
    fn schema_for(&self, name: &Name) -> Result<i32> {
        self.context.require_local(name)?;
        let schema = self
            .context
            .catalog()
            .schema_of(name)
            .filter(|&id| self.context.rights.has("ALTER", &[Securable::Schema(id)]));
        schema.ok_or_else(|| error!(2760, "The specified schema name \"{}\" either does not exist or you do not have permission to use it.", name.schema().unwrap_or("dbo")))
    }

    /// A copy of a table, for [`Editor::replace`]. Each statement has its own number for a miss.
    fn alterable(&self, name: &Name, missing: u32) -> Result<Table> {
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

    fn replace(&mut self, table: Table) {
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

    fn has_rows(&self, table: &Table, filter: &str) -> Result<bool> {
        let found = self.store.scalar(
            &format!("SELECT 1 FROM {} WHERE {filter} LIMIT 1", table.stored()),
            &[],
        )?;
        Ok(found != crate::types::Value::Null)
    }

    fn create_type(&mut self, name: &Name, base: &ColumnDefinition) -> Result<()> {
        let (schema, collation) = (self.schema_for(name)?, self.context.collation());
        let ty = crate::types::Type::declared(&base.declaration, 1, collation)?;
        let aliases = &mut self.catalog().aliases;
        if aliases
            .iter()
            .any(|alias| alias.schema == schema && collation.same_name(&alias.name, name.object()))
        {
            bail!(
                219,
                "The type '{name}' already exists, or you do not have permission to create it."
            );
        }
        let id = FIRST_ALIAS + aliases.len() as i64;
        aliases.push(Alias {
            id,
            schema,
            name: name.object().into(),
            ty,
            nullable: base.nullable.unwrap_or(true),
        });
        Ok(())
    }
}
