//! The plan that SQL Server would make for one SELECT, as far as it decides the cost.
//!
//! The first table drives the query, and the others are joined to it in the order written. Where
//! the model cannot tell what the server would do, it takes the dearer plan.

use super::cost::{Cost, Count, Sort};
use super::order::{Limit, order_by};
use super::relation::{Content, Stored};
use super::scope::{Conjunct, Scope, SortKey, Source};
use super::seek::{Demand, Seek};
use super::{Compiler, Typed};
use crate::context::Context;
use crate::faults::ObjectPath;
use crate::syntax::ast::Isolation;
use crate::types::{Size, Type};

/// What the server guesses for a TOP that it does not know, and so the most that counts as few.
const FEW_ROWS: u64 = 100;
/// What it expects a large object to take in a sort.
const LARGE_OBJECT_BYTES: u64 = 4000;

/// The parts of a compiled SELECT that its scope does not have.
pub struct Shape<'a> {
    /// Without the keyword.
    pub from: &'a str,
    pub outputs: &'a [(String, Typed)],
    pub order: &'a [SortKey],
    pub limit: Limit,
    pub is_distinct: bool,
    pub tests_existence: bool,
    /// Where the costs of its subqueries begin.
    pub first_cost: usize,
    /// Where the columns of its select list begin among those that the statement uses.
    pub first_output_use: usize,
}

fn is_large(ty: Type) -> bool {
    ty.facts().max_length < 0 || ty.size() == Some(Size::Legacy)
}

fn expected_bytes(ty: Type) -> u64 {
    match ty.size() {
        _ if is_large(ty) => LARGE_OBJECT_BYTES,
        Some(Size::Var(_)) => ty.facts().max_length as u64 / 2,
        _ => ty.facts().max_length as u64,
    }
}

fn path_of(context: &Context, stored: &Stored) -> ObjectPath {
    context.path(context.schema_name(&stored.table), &stored.table.name)
}

fn filtered<'a>(from: &str, conditions: impl IntoIterator<Item = &'a str>) -> String {
    let conditions: Vec<_> = conditions.into_iter().collect();
    match conditions.is_empty() {
        true => from.into(),
        false => format!("{from} WHERE {}", conditions.join(" AND ")),
    }
}

fn is_among(aliases: &[String], sources: &[Source]) -> bool {
    aliases
        .iter()
        .all(|alias| sources.iter().any(|source| source.alias == *alias))
}

impl Compiler<'_> {
    /// For the SELECT of the innermost scope.
    pub(super) fn note_cost(&mut self, shape: &Shape) {
        let scope = self.scopes.last().expect("a query is being compiled");
        let plan = Plan::new(
            &self.context,
            scope,
            shape,
            &self.uses,
            self.hints.forces_loops,
        );
        let (mut examined, driven) = (plan.examined(), plan.driver_rows());
        let locked_in_sorts = self.locked_in_sorts(scope, shape);
        let inner = &mut self.footprint.costs[shape.first_cost..];
        for cost in inner.iter_mut() {
            let repeated = cost
                .examined
                .extract_if(.., |(_, count)| *count == Count::PerOuterRow);
            examined.extend(repeated.map(|(object, _)| (object, driven.clone())));
        }
        let reached = inner
            .iter()
            .flat_map(|cost| &cost.examined)
            .chain(&examined);
        let sort = plan.sort(reached.map(|(object, _)| object.clone()).collect());
        let cost = Cost {
            examined,
            sort,
            locked_in_sorts,
            output: plan.output(),
            is_result: false,
        };
        self.footprint.costs.push(cost);
    }

    /// Under locking READ COMMITTED a sort carries only pointers to large objects, so their rows
    /// stay locked.
    fn locked_in_sorts(&self, scope: &Scope, shape: &Shape) -> Vec<ObjectPath> {
        let is_versioned = self
            .context
            .database
            .settings
            .lock()
            .read_committed_snapshot;
        if self.state.options.isolation != Isolation::ReadCommitted || is_versioned {
            return Vec::new();
        }
        let mut tables = Vec::new();
        for source in &scope.sources {
            let mut large = source
                .columns
                .iter()
                .filter(|(_, column)| is_large(column.ty));
            if !large.any(|(_, column)| {
                self.uses[shape.first_output_use..].contains(&column.to_string())
            }) {
                continue;
            }
            match &source.content {
                Content::Stored(Stored { is_dirty: true, .. }) => {}
                Content::Stored(stored) => tables.push(path_of(&self.context, stored)),
                Content::Changes { object, .. } => tables.push(object.clone()),
                _ => {
                    let inner = self.footprint.costs[shape.first_cost..].iter();
                    tables.extend(inner.flat_map(|cost| cost.locked_in_sorts.clone()));
                }
            }
        }
        without_repeats(tables)
    }
}

fn without_repeats(mut objects: Vec<ObjectPath>) -> Vec<ObjectPath> {
    objects.sort();
    objects.dedup();
    objects
}

struct Plan<'a> {
    context: &'a Context,
    scope: &'a Scope,
    shape: &'a Shape<'a>,
    uses: &'a [String],
    /// The order in which rows are wanted.
    order: &'a [SortKey],
    /// How many are enough.
    wanted: Option<u64>,
    /// One for each source that is a table.
    seeks: Vec<Option<Seek<'a>>>,
    /// Rows come in that order without a sort.
    is_ordered: bool,
    /// Each row that the first source gives is one row of the output, until there are enough.
    is_row_for_row: bool,
    /// It runs again for each row of an outer query, and reads one row each time.
    is_probe: bool,
}

impl<'a> Plan<'a> {
    fn new(
        context: &'a Context,
        scope: &'a Scope,
        shape: &'a Shape,
        uses: &'a [String],
        forces_loops: bool,
    ) -> Self {
        let is_grouped =
            !scope.aggregates.is_empty() || !scope.groups.is_empty() || shape.is_distinct;
        let is_streamed = !is_grouped && !scope.has_window;
        let (order, wanted) = match &scope.aggregates[..] {
            [Some(extreme)] if scope.groups.is_empty() => (std::slice::from_ref(extreme), Some(1)),
            _ if !is_streamed => (shape.order, None),
            _ if shape.tests_existence => (&[][..], Some(1)),
            _ => (
                shape.order,
                shape.limit.count.map(|count| count + shape.limit.offset),
            ),
        };
        let mut plan = Self {
            context,
            scope,
            shape,
            uses,
            order,
            wanted,
            seeks: Vec::new(),
            is_ordered: false,
            is_row_for_row: false,
            is_probe: false,
        };
        if scope
            .conjuncts
            .iter()
            .any(|conjunct| !is_among(&conjunct.aliases, &scope.sources))
        {
            plan.is_probe = plan.probes();
            // Otherwise it is read once and in full, as a hash join would read it.
            plan.wanted = None;
        }
        plan.seeks = (0..scope.sources.len())
            .map(|at| plan.seek(at, false))
            .collect();
        let keeps_order = |at: usize| {
            let is_lookup = plan.seeks[0].is_some() && plan.is_lookup(at);
            forces_loops || scope.sources[at].is_looped || is_lookup
        };
        let is_ordered = order.is_empty()
            || (plan.drives_in_order() && (1..scope.sources.len()).all(keeps_order));
        plan.is_ordered = is_ordered;
        plan.is_row_for_row = is_streamed
            && shape.limit.offset == 0
            && plan.joins_keep_rows()
            && (is_ordered || wanted.is_none())
            && plan.wanted == wanted;
        plan
    }

    /// `sees_outer` lets it seek on the columns of an outer query.
    fn seek(&self, at: usize, sees_outer: bool) -> Option<Seek<'a>> {
        let sources = &self.scope.sources;
        let source = &sources[at];
        let Content::Stored(stored) = &source.content else {
            return None;
        };
        let conjuncts = self
            .scope
            .conjuncts
            .iter()
            .filter(|conjunct| conjunct.is_outer == source.is_optional);
        let bounds = conjuncts
            .flat_map(|conjunct| conjunct.bounds.iter().map(move |bound| (conjunct, bound)))
            .filter(|(_, bound)| {
                bound.alias == source.alias
                    && (sees_outer || is_among(&bound.depends_on, &sources[..at]))
            });
        let wanted = self.wanted.filter(|_| at == 0);
        let demand = Demand {
            source,
            stored,
            partitions: &self.context.catalog().partitions,
            bounds: bounds.collect(),
            order: if at == 0 { self.order } else { &[] },
            uses: self.uses,
            is_limited: wanted.is_some(),
            expects_few: wanted
                .is_some_and(|wanted| wanted <= FEW_ROWS || self.shape.limit.is_hidden),
        };
        Some(demand.best_seek())
    }

    fn probes(&self) -> bool {
        self.scope.sources.len() == 1
            && self.seek(0, true).is_some_and(|seek| {
                let is_exact = self
                    .scope
                    .conjuncts
                    .iter()
                    .all(|conjunct| seek.uses(conjunct));
                seek.is_lookup || (self.wanted == Some(1) && seek.is_ordered && is_exact)
            })
    }

    fn is_lookup(&self, at: usize) -> bool {
        self.seeks[at].as_ref().is_some_and(|seek| seek.is_lookup)
    }

    fn drives_in_order(&self) -> bool {
        match (self.scope.sources.first(), self.seeks.first()) {
            (_, Some(Some(seek))) => seek.is_ordered,
            (
                Some(Source {
                    content: Content::Ordered(own),
                    columns,
                    ..
                }),
                _,
            ) => {
                self.order.len() <= own.len()
                    && self.order.iter().zip(own).all(|(key, &(at, descends))| {
                        key.descends == descends
                            && columns[at].1.comparable().is_ok_and(|sql| sql == key.sql)
                    })
            }
            _ => false,
        }
    }

    /// Whether the joins neither drop a row of the first source nor repeat one.
    fn joins_keep_rows(&self) -> bool {
        let sources = &self.scope.sources;
        (1..sources.len()).all(|at| sources[at].is_optional && self.is_lookup(at))
            && self.conditions_on(sources.len().min(1)).count()
                == self.conditions_on(sources.len()).count()
    }

    /// The conjuncts that take rows out of the join of the first `count` sources.
    fn conditions_on(&self, count: usize) -> impl Iterator<Item = &'a Conjunct> + use<'a> {
        let sources = &self.scope.sources[..count];
        self.scope
            .conjuncts
            .iter()
            .filter(move |conjunct| !conjunct.is_outer && is_among(&conjunct.aliases, sources))
    }

    fn sql_on(&self, count: usize) -> impl Iterator<Item = &'a str> + use<'a> {
        self.conditions_on(count)
            .map(|conjunct| conjunct.sql.as_str())
    }

    /// FROM, cut where the source at `at` begins, and where it ends.
    fn clause_around(&self, at: usize) -> (&'a str, &'a str) {
        let around = self.shape.from.split_once(&self.scope.sources[at].item);
        around.expect("FROM has every source")
    }

    /// All rows before TOP, grouping and sorting.
    fn joined_rows(&self) -> String {
        filtered(self.shape.from, self.sql_on(self.scope.sources.len()))
    }

    fn output(&self) -> Count {
        match self.wanted {
            Some(wanted @ ..=1) => Count::Known(wanted),
            Some(wanted) => Count::Rows(format!(
                "(SELECT 1 FROM {} LIMIT {wanted})",
                self.joined_rows()
            )),
            None if self
                .seeks
                .iter()
                .all(|seek| seek.as_ref().is_some_and(|seek| seek.is_lookup)) =>
            {
                Count::Known(1)
            }
            None => Count::Rows(self.joined_rows()),
        }
    }

    fn examined(&self) -> Vec<(ObjectPath, Count)> {
        let sources = self.scope.sources.iter().enumerate();
        let examined = sources.filter_map(|(at, source)| match &source.content {
            Content::Stored(stored) if at == 0 => {
                Some((path_of(self.context, stored), self.driver_rows()))
            }
            Content::Stored(stored) => {
                Some((path_of(self.context, stored), self.inner_rows(at, stored)))
            }
            Content::Changes { object, .. } if self.shape.tests_existence => {
                Some((object.clone(), Count::Known(1)))
            }
            Content::Changes { object, rows } => Some((object.clone(), Count::Rows(rows.clone()))),
            _ => None,
        });
        examined.collect()
    }

    /// How many rows of the first source are read.
    fn driver_rows(&self) -> Count {
        let Some(source) = self.scope.sources.first() else {
            return Count::Known(1);
        };
        let (Content::Stored(stored), Some(seek)) = (&source.content, &self.seeks[0]) else {
            return Count::Rows(filtered(&source.item, self.sql_on(1)));
        };
        let is_exact =
            seek.partition.is_none() && self.conditions_on(1).all(|conjunct| seek.uses(conjunct));
        let rows = filtered(&source.item, seek.conditions());
        match (stored.sampled, self.wanted.filter(|_| self.is_ordered)) {
            _ if self.is_probe => Count::PerOuterRow,
            (Some(rows), _) => Count::Known(rows),
            _ if is_exact && self.is_row_for_row && self.is_ordered => Count::Output,
            _ if seek.is_lookup => Count::Known(1),
            (_, None) => Count::Rows(rows),
            (_, Some(wanted @ ..=1)) if is_exact && self.joins_keep_rows() => Count::Known(wanted),
            (_, Some(wanted)) => {
                let passes = match self.joins_keep_rows() {
                    true => filtered(
                        "(SELECT 1)",
                        self.conditions_on(1)
                            .filter(|conjunct| !seek.uses(conjunct))
                            .map(|conjunct| conjunct.sql.as_str()),
                    ),
                    false => filtered(
                        &format!("(SELECT 1) {}", self.clause_around(0).1),
                        self.sql_on(self.scope.sources.len()),
                    ),
                };
                let verdicts = format!(
                    "SELECT EXISTS (SELECT 1 FROM {passes}) AS passes FROM {rows} {}",
                    order_by(&seek.order)
                );
                Count::UntilFound { verdicts, wanted }
            }
        }
    }

    /// How many rows of a joined table are read. One that cannot seek on the join is read once.
    fn inner_rows(&self, at: usize, stored: &Stored) -> Count {
        let (item, before) = (&self.scope.sources[at].item, self.clause_around(at).0);
        let seek = self.seeks[at].as_ref().expect("a table has a seek");
        match stored.sampled {
            Some(rows) => Count::Known(rows),
            None if seek
                .conjuncts
                .iter()
                .all(|conjunct| conjunct.aliases.len() == 1) =>
            {
                Count::Rows(filtered(item, seek.conditions()))
            }
            None if !seek.is_lookup => Count::Rows(filtered(
                &format!("{before}{item}"),
                self.sql_on(at).chain(seek.conditions()),
            )),
            None if self.is_row_for_row => Count::Output,
            None if self.is_ordered && self.wanted.is_some() => self.driver_rows(),
            None => Count::Rows(filtered(&format!("{before}(SELECT 1)"), self.sql_on(at))),
        }
    }

    fn sort(&self, objects: Vec<ObjectPath>) -> Option<Sort> {
        let Shape { outputs, order, .. } = self.shape;
        if self.is_ordered || self.is_probe || order.is_empty() || objects.is_empty() {
            return None;
        }
        let is_output = |key: &SortKey| {
            outputs
                .iter()
                .any(|(_, output)| output.comparable().is_ok_and(|sql| sql == key.sql))
        };
        let keys = order.iter().filter(|key| !is_output(key)).map(|key| key.ty);
        Some(Sort {
            objects: without_repeats(objects),
            rows: if self.is_row_for_row {
                Count::Output
            } else {
                Count::Rows(self.joined_rows())
            },
            row_bytes: outputs
                .iter()
                .map(|(_, output)| output.ty)
                .chain(keys)
                .map(expected_bytes)
                .sum(),
        })
    }
}
