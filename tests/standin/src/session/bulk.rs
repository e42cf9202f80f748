//! Inserts whose rows arrive whole: in the message after INSERT BULK, or from `INSERT ... EXEC`.

use super::Session;
use super::flow::Run;
use crate::error::Result;
use crate::storage::layout::{joined, placeholders};
use crate::syntax::ast::{BulkInsert, InsertSource, Modification, Name, Statement};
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
        let source = self.stage_rows(data, statement.keeps_nulls)?;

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
                source,
            },
        );
        self.state.options.identity_insert = identity_insert;
        outcome
    }

    pub(super) fn insert_results(
        &mut self,
        target: &Name,
        columns: &[String],
        call: &Statement,
    ) -> Run {
        if self.diverted.is_some() {
            return self.step(|_| bail!(8164, "An INSERT EXEC statement cannot be nested."));
        }
        self.diverted = Some(Vec::new());
        let outcome = self.run(call);
        let results = self.diverted.take().unwrap_or_default();
        outcome?;
        self.step(|session| {
            results.into_iter().try_for_each(|result| {
                let insert = Modification::Insert {
                    target: target.clone(),
                    columns: columns.into(),
                    source: session.stage_rows(result, true)?,
                };
                session.modify(&[], &insert)
            })
        })
    }

    fn stage_rows(&mut self, data: BulkRows, keeps_nulls: bool) -> Result<InsertSource> {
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
        Ok(InsertSource::Loaded {
            table: LOADED,
            types: data.types,
            keeps_nulls,
        })
    }
}
