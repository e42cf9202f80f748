//! Inserts whose rows arrive whole: in the message after INSERT BULK, or from `INSERT ... EXEC`.

use super::data;
use super::state::Session;
use crate::error::Result;
use crate::storage::layout::{joined, placeholders};
use crate::syntax::ast::{BulkInsert, InsertSource, Modification};
use crate::tds::request::BulkRows;

const LOADED: &str = "temp.loaded";

pub(super) fn announce_bulk(session: &mut Session, statement: &BulkInsert) -> Result<()> {
    let context = session.context()?;
    let table = context.table(&statement.target)?;
    context.require("INSERT", &table)?;
    for (name, _) in &statement.columns {
        table.position(name, context.collation())?;
    }
    session.bulk = Some(statement.clone());
    Ok(())
}

pub(super) fn load(session: &mut Session, statement: BulkInsert, data: BulkRows) -> Result<()> {
    let context = session.context()?;
    if data.types.len() != statement.columns.len() {
        bail!(
            4804,
            "While reading current row from host, a premature end-of-message was encountered."
        );
    }
    for (number, (ty, (_, declaration))) in (1..).zip(data.types.iter().zip(&statement.columns)) {
        if context.catalog().resolve_type(declaration, 1)?.name() != ty.name() {
            bail!(
                4816,
                "Invalid column type from bcp client for colid {number}."
            );
        }
    }
    let source = stage_rows(session, data, statement.keeps_nulls)?;

    // Naming the identity column is how a client asks to keep its values.
    let table = context.table(&statement.target)?;
    let keeps_identity = statement.columns.iter().any(|(name, _)| {
        table
            .position(name, context.collation())
            .is_ok_and(|at| table.columns[at].identity.is_some())
    });
    let identity_insert = std::mem::replace(
        &mut session.state.options.identity_insert,
        keeps_identity.then_some(table.id),
    );
    let outcome = data::modify(
        session,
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
    session.state.options.identity_insert = identity_insert;
    outcome
}

pub(super) fn stage_rows(
    session: &mut Session,
    data: BulkRows,
    keeps_nulls: bool,
) -> Result<InsertSource> {
    let columns = joined((0..data.types.len()).map(|at| format!("c{at}")));
    session.store.run(&format!(
        "DROP TABLE IF EXISTS {LOADED}; CREATE TABLE {LOADED} ({columns})"
    ))?;
    let insert = format!(
        "INSERT INTO {LOADED} VALUES ({})",
        placeholders(data.types.len())
    );
    data.rows
        .iter()
        .try_for_each(|row| session.store.execute(&insert, row))?;
    Ok(InsertSource::Loaded {
        table: LOADED,
        types: data.types,
        keeps_nulls,
    })
}
