//! Finds the column that a name means.

use sqlparser::ast::Ident;

use super::scope::{Scope, Source};
use super::{Compiler, Relation, Typed};
use crate::error::Result;

impl Compiler<'_> {
    pub(super) fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("a query is being compiled")
    }

    pub(super) fn in_new_scope<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.scopes.push(Scope::default());
        let result = work(self);
        self.finished.extend(self.scopes.pop());
        result
    }

    /// Brings a relation's columns into scope, and gives its FROM item.
    pub(super) fn add_source(&mut self, name: &str, relation: Relation) -> Result<String> {
        let (alias, collation) = (self.new_alias(), self.context.collation());
        if self
            .scope()
            .sources
            .iter()
            .any(|source| collation.same_name(&source.name, name))
        {
            bail!(
                1013,
                "Two objects in the FROM clause have the same exposed name '{name}'."
            );
        }
        let qualify =
            |(name, column): (String, Typed)| (name, column.moved(format!("{alias}.{column}")));
        let (item, columns) = (
            format!("{} AS {alias}", relation.sql),
            relation.columns.into_iter().map(qualify).collect(),
        );
        self.scope().sources.push(Source {
            name: name.into(),
            alias,
            columns,
            table: relation.table,
            item: item.clone(),
            content: relation.content,
            is_optional: false,
            is_looped: false,
        });
        Ok(item)
    }

    pub(super) fn column(&mut self, parts: &[Ident]) -> Result<Typed> {
        let collation = self.context.collation();
        let (name, qualifier) = (&parts[parts.len() - 1].value, parts.iter().nth_back(1));
        let mut is_bound = qualifier.is_none();
        for scope in self.scopes.iter_mut().rev() {
            let sources = scope.sources.iter().filter(|source| {
                qualifier
                    .is_none_or(|qualifier| collation.same_name(&source.name, &qualifier.value))
            });
            let columns = sources
                .inspect(|_| is_bound = true)
                .flat_map(|source| &source.columns);
            let found: Vec<_> = columns
                .filter(|(known, _)| collation.same_name(known, name))
                .collect();
            match found[..] {
                [] => {}
                [(_, column)] => {
                    let column = column.clone();
                    scope.note_use(name, &column);
                    self.uses.push(column.to_string());
                    return Ok(column);
                }
                _ => bail!(209, "Ambiguous column name '{name}'."),
            }
        }
        if is_bound {
            bail!(207, "Invalid column name '{name}'.");
        }
        let parts: Vec<_> = parts.iter().map(|part| part.value.as_str()).collect();
        bail!(
            4104,
            "The multi-part identifier \"{}\" could not be bound.",
            parts.join(".")
        )
    }

    /// The aliases of the sources in scope whose columns are among `uses[start..]`.
    pub(super) fn aliases_since(&self, start: usize) -> Vec<String> {
        let sources = self.scopes.iter().flat_map(|scope| &scope.sources);
        sources
            .filter(|source| self.uses[start..].iter().any(|column| source.owns(column)))
            .map(|source| source.alias.clone())
            .collect()
    }

    /// `*` or `qualifier.*`.
    pub(super) fn all_columns(&mut self, qualifier: Option<&str>) -> Result<Vec<(String, Typed)>> {
        let (collation, scope) = (self.context.collation(), self.scope());
        let sources = scope
            .sources
            .iter()
            .filter(|source| qualifier.is_none_or(|name| collation.same_name(&source.name, name)));
        let columns: Vec<_> = sources.flat_map(|source| source.columns.clone()).collect();
        columns
            .iter()
            .for_each(|(name, column)| scope.note_use(name, column));
        self.uses
            .extend(columns.iter().map(|(_, column)| column.to_string()));
        match qualifier {
            _ if !columns.is_empty() => Ok(columns),
            Some(name) => bail!(
                107,
                "The column prefix '{name}' does not match with a table name or alias name used in the query."
            ),
            None => bail!(263, "Must specify table to select from."),
        }
    }
}
