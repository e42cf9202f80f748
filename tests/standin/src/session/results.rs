//! Sends result sets as they are read, shuffled unless they asked for an order.

use std::sync::Arc;

use rand::RngExt;

use super::state::Session;
use super::{costs, strikes};
use crate::compile::{Footprint, Relation};
use crate::context::Context;
use crate::error::Result;
use crate::faults::{ObjectPath, Planted};
use crate::journal::Reads;
use crate::tds::request::BulkRows;
use crate::tds::token::{Command, Layout};
use crate::tds::{Field, Origin};
use crate::types::Value;
use crate::views::{self, Rows};

/// How many rows of an unordered result are held back to be drawn from.
const SHUFFLED_ROWS: usize = 64;

/// A result on its way to the client.
struct Outgoing<'a> {
    layout: Layout,
    reads: &'a [ObjectPath],
    faults: Vec<Arc<Planted>>,
    sent: u64,
    /// How many of the rows sent the journal knows of.
    counted: u64,
}

pub(super) fn count_reads(session: &Session, objects: &[ObjectPath], more: Reads) {
    session
        .server
        .journal
        .record_reads(objects, &session.state.application, more);
}

pub(super) fn send_query(
    session: &mut Session,
    context: &Context,
    relation: &Relation,
    footprint: &Footprint,
    is_ordered: bool,
) -> Result<()> {
    let field = |(name, column): &(String, crate::compile::Typed)| Field {
        name: name.clone(),
        ty: column.ty,
        nullable: column.nullable,
        origin: column.origin,
    };
    let fields: Vec<_> = relation.columns.iter().map(field).collect();
    if session.diverted.is_some() {
        let mut rows = Rows::new();
        session.store.query(relation.statement(), &[], |row| {
            rows.push(row);
            Ok(())
        })?;
        costs::charge(session, footprint, Some(rows.len() as u64));
        divert(session, &fields, rows);
        return Ok(());
    }
    let mut result = start_result(session, &fields, &footprint.reads);
    if strike_within(session, &mut result)? {
        look_again(session, context)?;
    }
    let (store, mut waiting) = (session.store.clone(), Vec::new());
    let outcome = store.query(relation.statement(), &[], |row| {
        if is_ordered {
            return send_row(session, &mut result, &row);
        }
        waiting.push(row);
        send_shuffled(session, &mut result, &mut waiting, SHUFFLED_ROWS)
    });
    let outcome = outcome.and_then(|()| send_shuffled(session, &mut result, &mut waiting, 0));
    costs::charge(session, footprint, Some(result.sent));
    end_result(session, result, outcome)
}

/// A procedure's result, with `columns` as [`views::columns`] reads them.
pub fn send_rows(session: &mut Session, procedure: &str, columns: &str, rows: Rows) -> Result<()> {
    let columns = views::columns(columns, session.database.catalog().collation).into_iter();
    let fields: Vec<_> = columns
        .map(|column| Field {
            name: column.name,
            ty: column.ty,
            nullable: column.nullable,
            origin: Origin::Plain,
        })
        .collect();
    if session.diverted.is_some() {
        divert(session, &fields, rows);
        return Ok(());
    }
    let reads = [ObjectPath::new(&session.database.name, "sys", procedure)];
    let mut result = start_result(session, &fields, &reads);
    strike_within(session, &mut result)?;
    let outcome = rows
        .iter()
        .try_for_each(|row| send_row(session, &mut result, row));
    end_result(session, result, outcome)
}

fn divert(session: &mut Session, fields: &[Field], rows: Rows) {
    let types = fields.iter().map(|field| field.ty).collect();
    session
        .diverted
        .get_or_insert_default()
        .push(BulkRows { types, rows });
}

fn start_result<'a>(
    session: &mut Session,
    fields: &[Field],
    reads: &'a [ObjectPath],
) -> Outgoing<'a> {
    let mut faults = session
        .server
        .faults
        .on_statement(reads, &[], &session.state.application);
    faults.retain(|planted| planted.fault.after_rows.is_some());
    Outgoing {
        layout: session.reply.columns(fields),
        reads,
        faults,
        sent: 0,
        counted: 0,
    }
}

/// A read that was held has taken no rows yet, so it sees what has happened meanwhile. DDL is
/// the exception: on a real server it would have waited for the read.
fn look_again(session: &mut Session, context: &Context) -> Result<()> {
    let newest = session.database.catalog();
    let is_intact = |table: &Arc<crate::catalog::Table>| {
        newest
            .tables
            .get(&table.id)
            .is_some_and(|now| now.revision == table.revision)
    };
    if !session.holds_snapshot() && context.catalog().tables.values().all(is_intact) {
        session.database.begin(&session.store)?;
    }
    Ok(())
}

fn send_shuffled(
    session: &mut Session,
    result: &mut Outgoing,
    waiting: &mut Rows,
    kept: usize,
) -> Result<()> {
    while waiting.len() > kept {
        let row = waiting.swap_remove(session.shuffler.random_range(0..waiting.len()));
        send_row(session, result, &row)?;
    }
    Ok(())
}

fn send_row(session: &mut Session, result: &mut Outgoing, row: &[Value]) -> Result<()> {
    session.reply.row(&result.layout, row);
    result.sent += 1;
    if session.reply.wire.has_burst() {
        count_rows(session, result);
        session.keep_in_touch()?;
    }
    if !result.faults.is_empty() {
        strike_within(session, result)?;
    }
    Ok(())
}

fn strike_within(session: &mut Session, result: &mut Outgoing) -> Result<bool> {
    let due: Vec<_> = result
        .faults
        .extract_if(.., |planted| planted.fault.after_rows == Some(result.sent))
        .collect();
    if !due.is_empty() {
        count_rows(session, result);
    }
    strikes::strike(&due, &mut session.reply)
}

fn count_rows(session: &Session, result: &mut Outgoing) {
    count_reads(
        session,
        result.reads,
        Reads {
            rows: result.sent - result.counted,
            ..Reads::default()
        },
    );
    result.counted = result.sent;
}

fn end_result(session: &mut Session, mut result: Outgoing, outcome: Result<()>) -> Result<()> {
    count_rows(session, &mut result);
    outcome.map(|()| session.end_counted(Command::Select, result.sent))
}
