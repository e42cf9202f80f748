//! The copy of a catalog that one statement changes.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use sqlparser::ast::Expr;

use crate::catalog::security::Securable;
use crate::catalog::{Catalog, Table, TableKind};
use crate::compile::Compiler;
use crate::context::{Context, State, Temporaries};
use crate::error::Result;
use crate::storage::{Snapshot, Store};
use crate::syntax::ast::Name;
use crate::types::convert::Conversion;
use crate::types::{Lsn, Type, Value};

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

    /// The value of an expression, in a type that is stored as an integer.
    pub(super) fn integer(&self, expr: &Expr, ty: Type) -> Result<i64> {
        let mut compiler = self.compiler();
        let value = compiler.scalar(expr)?;
        match compiler
            .convert(value, ty, Conversion::Implicit)?
            .evaluate(self.store)?
        {
            Value::Integer(number) => Ok(number),
            _ => unsupported!("NULL as a boundary or a partition number"),
        }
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
        let found = match self.context.table(name) {
            Err(error) if error.is_unsupported() => return Err(error),
            found => found.ok(),
        };
        match found.filter(|table| self.context.rights.has_on("ALTER", table)) {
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

    /// Gives new ids to each heap or index that has none, because it is new or is being rebuilt.
    pub(super) fn allocate(&mut self, table: &mut Table) {
        let base = table.base_index();
        // Making or dropping the clustered index moves every row, and so rebuilds the others too.
        if table.hobts.contains_key(&(1 - base)) {
            table.hobts.clear();
        }
        if !table.hobts.contains_key(&base) {
            table
                .columns
                .iter_mut()
                .for_each(|column| column.has_unwritten_rows = false);
        }
        let indexes: BTreeSet<_> = table
            .indexes
            .iter()
            .map(|index| index.id)
            .chain([base])
            .collect();
        table.hobts.retain(|index, _| indexes.contains(index));
        let partitions = &mut self.catalog().partitions;
        for index in indexes {
            let count = partitions.of(table.partitioning_of(index)).len();
            table
                .hobts
                .entry(index)
                .or_insert_with(|| (0..count).map(|_| partitions.next_hobt()).collect());
        }
    }

    pub(super) fn replace(&mut self, mut table: Table) {
        if table.kind == TableKind::User {
            self.allocate(&mut table);
        }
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
        Ok(found != Value::Null)
    }
}
