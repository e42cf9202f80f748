//! Sends result sets as they are read, shuffled unless they asked for an order.

use std::sync::Arc;

use rand::RngExt;

use super::{Session, strikes};
use crate::compile::Relation;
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

impl Session {
    pub(super) fn count_reads(&self, objects: &[ObjectPath], more: Reads) {
        self.server
            .journal
            .record_reads(objects, &self.state.application, more);
    }

    pub(super) fn send_query(
        &mut self,
        context: &Context,
        relation: &Relation,
        reads: &[ObjectPath],
        is_ordered: bool,
    ) -> Result<()> {
        let field = |(name, column): &(String, crate::compile::Typed)| Field {
            name: name.clone(),
            ty: column.ty,
            nullable: column.nullable,
            origin: column.origin,
        };
        let fields: Vec<_> = relation.columns.iter().map(field).collect();
        if self.diverted.is_some() {
            let mut rows = Rows::new();
            self.store.query(relation.statement(), &[], |row| {
                rows.push(row);
                Ok(())
            })?;
            self.divert(&fields, rows);
            return Ok(());
        }
        let mut result = self.start_result(&fields, reads);
        if self.strike_within(&mut result)? {
            self.look_again(context)?;
        }
        let (store, mut waiting) = (self.store.clone(), Vec::new());
        let outcome = store.query(relation.statement(), &[], |row| {
            if is_ordered {
                return self.send_row(&mut result, &row);
            }
            waiting.push(row);
            self.send_shuffled(&mut result, &mut waiting, SHUFFLED_ROWS)
        });
        let outcome = outcome.and_then(|()| self.send_shuffled(&mut result, &mut waiting, 0));
        self.end_result(result, outcome)
    }

    /// A procedure's result, with `columns` as [`views::columns`] reads them.
    pub fn send_rows(&mut self, procedure: &str, columns: &str, rows: Rows) -> Result<()> {
        let columns = views::columns(columns, self.database.catalog().collation).into_iter();
        let fields: Vec<_> = columns
            .map(|column| Field {
                name: column.name,
                ty: column.ty,
                nullable: column.nullable,
                origin: Origin::Plain,
            })
            .collect();
        if self.diverted.is_some() {
            self.divert(&fields, rows);
            return Ok(());
        }
        let reads = [ObjectPath::new(&self.database.name, "sys", procedure)];
        let mut result = self.start_result(&fields, &reads);
        self.strike_within(&mut result)?;
        let outcome = rows
            .iter()
            .try_for_each(|row| self.send_row(&mut result, row));
        self.end_result(result, outcome)
    }

    fn divert(&mut self, fields: &[Field], rows: Rows) {
        let types = fields.iter().map(|field| field.ty).collect();
        self.diverted
            .get_or_insert_default()
            .push(BulkRows { types, rows });
    }

    fn start_result<'a>(&mut self, fields: &[Field], reads: &'a [ObjectPath]) -> Outgoing<'a> {
        let mut faults = self
            .server
            .faults
            .on_statement(reads, &[], &self.state.application);
        faults.retain(|planted| planted.fault.after_rows.is_some());
        Outgoing {
            layout: self.reply.columns(fields),
            reads,
            faults,
            sent: 0,
            counted: 0,
        }
    }

    /// A read that was held has taken no rows yet, so it sees what has happened meanwhile. DDL is
    /// the exception: on a real server it would have waited for the read.
    fn look_again(&mut self, context: &Context) -> Result<()> {
        let newest = self.database.catalog();
        let is_intact = |table: &Arc<crate::catalog::Table>| {
            newest
                .tables
                .get(&table.id)
                .is_some_and(|now| now.revision == table.revision)
        };
        if !self.holds_snapshot() && context.catalog().tables.values().all(is_intact) {
            self.database.begin(&self.store)?;
        }
        Ok(())
    }

    fn send_shuffled(
        &mut self,
        result: &mut Outgoing,
        waiting: &mut Rows,
        kept: usize,
    ) -> Result<()> {
        while waiting.len() > kept {
            let row = waiting.swap_remove(self.shuffler.random_range(0..waiting.len()));
            self.send_row(result, &row)?;
        }
        Ok(())
    }

    fn send_row(&mut self, result: &mut Outgoing, row: &[Value]) -> Result<()> {
        self.reply.row(&result.layout, row);
        result.sent += 1;
        if self.reply.wire.has_burst() {
            self.count_rows(result);
            self.keep_in_touch()?;
        }
        if !result.faults.is_empty() {
            self.strike_within(result)?;
        }
        Ok(())
    }

    fn strike_within(&mut self, result: &mut Outgoing) -> Result<bool> {
        let due: Vec<_> = result
            .faults
            .extract_if(.., |planted| planted.fault.after_rows == Some(result.sent))
            .collect();
        if !due.is_empty() {
            self.count_rows(result);
        }
        strikes::strike(&due, &mut self.reply)
    }

    fn count_rows(&self, result: &mut Outgoing) {
        self.count_reads(
            result.reads,
            Reads {
                statements: 0,
                rows: result.sent - result.counted,
            },
        );
        result.counted = result.sent;
    }

    fn end_result(&mut self, mut result: Outgoing, outcome: Result<()>) -> Result<()> {
        self.count_rows(&mut result);
        outcome.map(|()| self.end_counted(Command::Select, result.sent))
    }
}
