//! Dynamic data masking.
//!
//! A query works on real values throughout. Each expression only remembers whether it came from a
//! masked column, and is masked where it leaves: in a result, a variable or a written row.

use super::{Compiler, Relation, Typed};
use crate::catalog::{Column, Table};
use crate::syntax::ast::UNMASK;
use crate::types::mask;

impl Compiler<'_> {
    /// Marks those of `outputs` that are columns of `table` which this login may not unmask.
    pub(super) fn note_masks(&self, table: &Table, outputs: &mut [(String, Typed)]) {
        let is_hidden = |column: &&Column| {
            column.is_masked && !self.context.rights.has_on_column(UNMASK, table, column)
        };
        for column in table.columns.iter().filter(is_hidden) {
            for (_, output) in outputs.iter_mut().filter(|(name, _)| *name == column.name) {
                output.is_masked = true;
            }
        }
    }

    pub fn masked(&mut self, value: Typed) -> Typed {
        if !value.is_masked {
            return value;
        }
        let ty = value.ty;
        let shown = self.apply(std::slice::from_ref(&value), ty, move |values| {
            mask::masked(&values[0], ty)
        });
        Typed {
            code: shown.code,
            is_masked: false,
            ..value
        }
    }

    pub fn masked_result(&mut self, rows: Relation) -> Relation {
        if rows.columns.iter().all(|(_, column)| !column.is_masked) {
            return rows;
        }
        let outputs = rows
            .columns
            .into_iter()
            .map(|(name, column)| (name, self.masked(column)));
        Relation::select(outputs.collect(), &format!("FROM {}", rows.sql))
    }
}
