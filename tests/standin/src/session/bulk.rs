//! Bulk loads: an INSERT BULK statement, and then a message that carries the rows.

use super::Session;
use crate::error::Result;
use crate::storage::layout::{joined, placeholders};
use crate::syntax::ast::{BulkInsert, InsertSource, Modification};
use crate::tds::request::BulkRows;

const LOADED: &str = "temp.loaded";

impl Session {
    pub(super) fn announce_bulk(&mut self, statement: &BulkInsert) -> Result<()> {
        let context = self.context()?;
        let table = context.table(&statement.target)?;
        context.require("INSERT", &table)?;
        for (name, _) in &statement.columns {
            table.position(name, context.collation())?;
        }
        self.bulk = Some(statement.clone());
        Ok(())
    }

    pub(super) fn load(&mut self, statement: BulkInsert, data: BulkRows) -> Result<()> {
        let context = self.context()?;
        if data.types.len() != statement.columns.len() {
            bail!(
                4804,
                "While reading current row from host, a premature end-of-message was encountered."
            );
        }
        for (number, (ty, (_, declaration))) in (1..).zip(data.types.iter().zip(&statement.columns))
        {
            if context.catalog().resolve_type(declaration, 1)?.name() != ty.name() {
                bail!(
                    4816,
                    "Invalid column type from bcp client for colid {number}."
                );
            }
        }
        let columns = joined((0..data.types.len()).map(|at| format!("c{at}")));
        self.store.run(&format!(
            "DROP TABLE IF EXISTS {LOADED}; CREATE TABLE {LOADED} ({columns})"
        ))?;
        let insert = format!(
            "INSERT INTO {LOADED} VALUES ({})",
            placeholders(data.types.len())
        );
        data.rows
            .iter()
            .try_for_each(|row| self.store.execute(&insert, row))?;

        // Naming the identity column is how a client asks to keep its values.
        let identity_insert = self
            .state
            .options
            .identity_insert
            .replace(context.table(&statement.target)?.id);
        let outcome = self.modify(
            &[],
            &Modification::Insert {
                target: statement.target,
                columns: statement
                    .columns
                    .into_iter()
                    .map(|(name, _)| name)
                    .collect(),
                source: InsertSource::Loaded {
                    table: LOADED,
                    types: data.types,
                    keeps_nulls: statement.keeps_nulls,
                },
            },
        );
        self.state.options.identity_insert = identity_insert;
        outcome
    }
}
