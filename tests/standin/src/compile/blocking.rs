//! Whether a statement meets another session's open DDL in the catalog.
//!
//! A server seeks a catalog view on an object's id, and otherwise scans it and runs into the locked
//! rows. So a view is passed safely only if it is restricted to ids, and none of those is locked.

use std::collections::HashMap;

use super::relation::Content;
use super::scope::{BoundKind, Conjunct, ObjectCall, Source};
use super::{Compiler, Typed};
use crate::storage::layout::joined;
use crate::types::Value;

/// The columns by which a row of a catalog view belongs to a table.
const OWNER_COLUMNS: [&str; 4] = [
    "object_id",
    "parent_object_id",
    "parent_id",
    "target_object_id",
];

/// For each source that can be read without waiting, the sources that lead to it, and itself.
type Routes<'a> = HashMap<&'a str, Vec<&'a Source>>;

fn owner_columns(source: &Source) -> Vec<String> {
    let columns = source.columns.iter().filter(|(name, _)| {
        matches!(source.content, Content::Catalog) && OWNER_COLUMNS.contains(&name.as_str())
    });
    columns.map(|(_, column)| column.to_string()).collect()
}

fn route_to<'a>(routes: &Routes<'a>, aliases: &[String]) -> Option<Vec<&'a Source>> {
    let mut sources = Vec::new();
    for alias in aliases {
        sources.extend(routes.get(alias.as_str())?);
    }
    sources.sort_by_key(|source: &&Source| &source.alias);
    sources.dedup_by_key(|source| &source.alias);
    Some(sources)
}

impl Compiler<'_> {
    /// `start` is where the uses of the arguments begin.
    pub(super) fn note_object_call(
        &mut self,
        name: &str,
        arguments: &[Typed],
        result: &Typed,
        start: usize,
    ) {
        let id = match name {
            _ if self.context.locked.is_empty() => return,
            "OBJECT_ID" => result,
            "OBJECT_NAME"
            | "OBJECT_SCHEMA_NAME"
            | "COLUMNPROPERTY"
            | "CHANGE_TRACKING_MIN_VALID_VERSION" => &arguments[0],
            _ => return,
        };
        let call = ObjectCall {
            sql: result.to_string(),
            id: id.to_string(),
            aliases: self.aliases_since(start),
        };
        self.object_calls.push(call);
    }

    /// For a statement that has been compiled.
    pub fn is_blocked(&self) -> bool {
        if self.context.is_blocked.get() {
            return true;
        }
        let mut routes = Routes::new();
        let mut waiting: Vec<_> = self
            .finished
            .iter()
            .flat_map(|scope| &scope.sources)
            .collect();
        while let Some((at, route)) = waiting
            .iter()
            .enumerate()
            .find_map(|(at, source)| Some((at, self.safe_route(source, &routes)?)))
        {
            routes.insert(&waiting.remove(at).alias, route);
        }
        !waiting.is_empty()
            || self.object_calls.iter().any(|call| {
                let route = route_to(&routes, &call.aliases).unwrap_or_default();
                // A condition on the function's result is tested only after the function has run.
                let filters = self
                    .filters_of(&route)
                    .filter(|filter| !filter.sql.contains(&call.sql));
                self.reaches_locked(&route, filters.collect(), std::slice::from_ref(&call.id))
            })
    }

    fn conjuncts(&self) -> impl Iterator<Item = &Conjunct> {
        self.finished.iter().flat_map(|scope| &scope.conjuncts)
    }

    fn filters_of<'s>(&'s self, route: &[&Source]) -> impl Iterator<Item = &'s Conjunct> {
        self.conjuncts().filter(move |conjunct| {
            let is_on_route = |alias: &String| route.iter().any(|source| source.alias == *alias);
            !conjunct.restricts.is_empty() && conjunct.aliases.iter().all(is_on_route)
        })
    }

    fn safe_route<'s>(&self, source: &'s Source, routes: &Routes<'s>) -> Option<Vec<&'s Source>> {
        let owners = owner_columns(source);
        if owners.is_empty() {
            return Some(vec![source]);
        }
        self.conjuncts().find_map(|seek| {
            let bound = seek.bounds.iter().find(|bound| {
                matches!(bound.kind, BoundKind::Equal | BoundKind::Among)
                    && owners.contains(&bound.column)
            })?;
            let mut route = route_to(routes, &bound.depends_on)?;
            let filters = self.filters_of(&route).chain([seek]).collect();
            route.push(source);
            (!self.reaches_locked(&route, filters, &owners)).then_some(route)
        })
    }

    /// Whether any of `ids` is that of a locked table, in a row that passes `filters`. It says so
    /// too if it cannot tell.
    fn reaches_locked(&self, sources: &[&Source], filters: Vec<&Conjunct>, ids: &[String]) -> bool {
        let locked = joined(self.context.locked.iter().map(i32::to_string));
        let is_locked: Vec<_> = ids.iter().map(|id| format!("{id} IN ({locked})")).collect();
        let items = sources.iter().map(|source| source.item.clone());
        let mut sql = format!(
            "SELECT 1 FROM {} WHERE ({})",
            joined(items.chain(["(SELECT 1)".into()])),
            is_locked.join(" OR ")
        );
        for filter in filters {
            sql += &format!(" AND {}", filter.sql);
        }
        !matches!(self.store.scalar(&(sql + " LIMIT 1"), &[]), Ok(Value::Null))
    }
}
