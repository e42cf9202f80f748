//! Row-level security: a table as its readers and writers find it.

use std::mem::{replace, take};
use std::sync::Arc;

use super::{Compiler, Relation, Typed};
use crate::catalog::Table;
use crate::catalog::module::{Filter, Function};
use crate::error::Result;

impl Compiler<'_> {
    /// A filter applies to every login, the owner too, unless its own function says otherwise.
    pub(super) fn visible_rows(&mut self, table: Arc<Table>) -> Result<Relation> {
        let (context, mut rows) = (self.context.clone(), Relation::stored(table.clone()));
        self.note_masks(&table, &mut rows.columns);
        let mut filters = context.catalog().filters();
        if let Some((filter, _)) =
            filters.find(|(filter, is_on)| *is_on && filter.table == table.id)
        {
            let condition = self.filter_condition(&table, filter)?;
            // UPDATE and DELETE find their rows by rowid.
            rows.sql = format!(
                "(SELECT rowid AS rowid, * FROM {} AS filtered WHERE {condition})",
                rows.sql
            );
        }
        Ok(rows)
    }

    pub fn filter_condition(&mut self, table: &Table, filter: &Filter) -> Result<String> {
        let arguments = filter.arguments.iter().map(|argument| {
            self.over_columns(
                table,
                |column| format!("filtered.{}", column.stored()),
                argument,
            )
        });
        let arguments = arguments.collect::<Result<_>>()?;
        Ok(format!(
            "EXISTS {}",
            self.inline(&filter.function, arguments)?.sql
        ))
    }

    /// A function's query, which sees its parameters and nothing of the statement around it.
    pub fn inline(&mut self, function: &Function, arguments: Vec<Typed>) -> Result<Relation> {
        if arguments.len() < function.parameters.len() {
            bail!(
                313,
                "An insufficient number of arguments were supplied for the function."
            );
        }
        if arguments.len() > function.parameters.len() {
            bail!(8144, "The function has too many arguments specified.");
        }
        let mut parameters = Vec::new();
        for ((name, ty), argument) in function.parameters.iter().zip(arguments) {
            parameters.push((name.clone(), self.coerce(argument, *ty)?));
        }
        let outer = (
            take(&mut self.scopes),
            replace(&mut self.parameters, parameters),
        );
        let rows = self.subquery(&function.query);
        (self.scopes, self.parameters) = outer;
        rows
    }
}
