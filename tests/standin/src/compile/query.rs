//! SELECT, set operations and VALUES.

use sqlparser::ast::{
    Cte, Distinct, Expr, GroupByExpr, OrderByExpr, OrderByKind, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, SetOperator, SetQuantifier, TableAlias,
};

use super::order::{Limit, order_by};
use super::plan::Shape;
use super::relation::Content;
use super::scope::SortKey;
use super::typed::common_type;
use super::{Compiler, Relation, Typed};
use crate::error::Result;
use crate::storage::layout::joined;
use crate::syntax::ast::{Name, QueryHints};

/// What an outer query can know of the order: the keys up to the first that is not an output.
fn visible_order(order: &[SortKey], outputs: &[(String, Typed)]) -> Content {
    let position = |key: &SortKey| {
        let at = outputs
            .iter()
            .position(|(_, output)| output.comparable().is_ok_and(|sql| sql == key.sql));
        at.map(|at| (at, key.descends))
    };
    Content::Ordered(order.iter().map_while(position).collect())
}

impl Compiler<'_> {
    /// A query that is a statement of its own.
    pub fn result(&mut self, query: &Query, hints: QueryHints) -> Result<Relation> {
        self.hints = hints;
        let rows = self.query(query)?;
        if let (SetExpr::Select(_), Some(cost)) = (&*query.body, self.footprint.costs.last_mut()) {
            cost.is_result = true;
        }
        Ok(rows)
    }

    pub fn query(&mut self, query: &Query) -> Result<Relation> {
        let (tests_existence, first_cost) = (
            std::mem::take(&mut self.tests_existence),
            self.footprint.costs.len(),
        );
        if query.for_clause.is_some() || !query.locks.is_empty() {
            unsupported!("FOR clauses");
        }
        let outer = self.common_tables.len();
        self.add_common_tables(query.with.as_ref().map_or(&[], |with| &with.cte_tables))?;
        let order = match query.order_by.as_ref().map(|order| &order.kind) {
            Some(OrderByKind::Expressions(order)) => &order[..],
            Some(OrderByKind::All(_)) => bail!(156, "Incorrect syntax near the keyword 'ALL'."),
            None => &[],
        };
        let page = self.page(query)?;
        let relation = match &*query.body {
            SetExpr::Select(select) => {
                self.in_new_scope(|compiler| compiler.select(select, order, page, tests_existence))
            }
            body if order.is_empty() => self.set_expression(body),
            body => {
                let rows = self.set_expression(body)?;
                self.in_new_scope(|compiler| {
                    let (from, first_output_use) =
                        (compiler.add_source("", rows)?, compiler.uses.len());
                    let outputs = compiler.all_columns(None)?;
                    let order = compiler.sort_keys(order, &outputs)?;
                    compiler.note_cost(&Shape {
                        from: &from,
                        outputs: &outputs,
                        order: &order,
                        limit: page,
                        is_distinct: false,
                        tests_existence,
                        first_cost,
                        first_output_use,
                    });
                    Ok(Relation::select(
                        outputs,
                        &format!("FROM {from} {} {}", order_by(&order), page.sql()),
                    ))
                })
            }
        };
        self.common_tables.truncate(outer);
        relation
    }

    pub fn subquery(&mut self, query: &Query) -> Result<Relation> {
        let has_top = matches!(&*query.body, SetExpr::Select(select) if select.top.is_some());
        if query.order_by.is_some() && !has_top && query.limit_clause.is_none() {
            bail!(
                1033,
                "The ORDER BY clause is invalid in derived tables, subqueries, and common table expressions, unless TOP or OFFSET is also specified."
            );
        }
        self.query(query)
    }

    pub(super) fn add_common_tables(&mut self, tables: &[Cte]) -> Result<()> {
        for table in tables {
            let relation = self.derived_table(&table.query, &table.alias)?;
            self.common_tables
                .push((table.alias.name.value.clone(), relation));
        }
        Ok(())
    }

    pub(super) fn derived_table(&mut self, query: &Query, alias: &TableAlias) -> Result<Relation> {
        let (mut relation, name) = (self.subquery(query)?, &alias.name.value);
        if !alias.columns.is_empty() && alias.columns.len() != relation.columns.len() {
            bail!(
                8158,
                "'{name}' has another number of columns than were specified in the column list."
            );
        }
        for ((name, _), given) in relation.columns.iter_mut().zip(&alias.columns) {
            name.clone_from(&given.name.value);
        }
        match relation
            .columns
            .iter()
            .position(|(name, _)| name.is_empty())
        {
            Some(at) => bail!(
                8155,
                "No column name was specified for column {} of '{name}'.",
                at + 1
            ),
            None => Ok(relation),
        }
    }

    fn select(
        &mut self,
        select: &Select,
        order: &[OrderByExpr],
        page: Limit,
        tests_existence: bool,
    ) -> Result<Relation> {
        if select.into.is_some() {
            bail!(156, "Incorrect syntax near the keyword 'INTO'.");
        }
        let first_cost = self.footprint.costs.len();
        let limit = select.top.as_ref().map_or(Ok(page), |top| self.top(top))?;
        let from = self.table_list(&select.from)?;
        let filter = self.where_clause(select.selection.as_ref())?;
        let groups = self.group_by(&select.group_by)?;
        let (mut outputs, first_output_use) = (Vec::new(), self.uses.len());
        for item in &select.projection {
            outputs.extend(self.select_item(item)?);
        }
        let having = self.clause("HAVING", select.having.as_ref())?;
        let order = self.sort_keys(order, &outputs)?;
        let scope = self.scope();
        if let Some(name) = scope
            .ungrouped
            .as_ref()
            .filter(|_| !scope.aggregates.is_empty() || !scope.groups.is_empty())
        {
            bail!(
                8120,
                "Column '{name}' is invalid because it is not contained in either an aggregate function or the GROUP BY clause."
            );
        }
        let is_distinct = !matches!(select.distinct, None | Some(Distinct::All));
        self.note_cost(&Shape {
            from: &from,
            outputs: &outputs,
            order: &order,
            limit,
            is_distinct,
            tests_existence,
            first_cost,
            first_output_use,
        });
        let keyword = if from.is_empty() { "" } else { "FROM" };
        let rest = format!(
            "{keyword} {from} {filter} {groups} {having} {} {}",
            order_by(&order),
            limit.sql()
        );
        if !is_distinct {
            return Ok(Relation {
                content: visible_order(&order, &outputs),
                ..Relation::select(outputs, &rest)
            });
        }
        let list = outputs
            .iter()
            .enumerate()
            .map(|(at, (_, value))| Ok(format!("{} AS c{at}", value.comparable()?)));
        Ok(Relation::of(
            format!(
                "(SELECT DISTINCT {} {rest})",
                joined(list.collect::<Result<Vec<_>>>()?)
            ),
            outputs,
        ))
    }

    pub(super) fn clause(&mut self, keyword: &str, condition: Option<&Expr>) -> Result<String> {
        condition.map_or(Ok(String::new()), |condition| {
            Ok(format!("{keyword} {}", self.condition(condition)?))
        })
    }

    fn group_by(&mut self, clause: &GroupByExpr) -> Result<String> {
        let GroupByExpr::Expressions(expressions, _) = clause else {
            unsupported!("GROUP BY ALL")
        };
        let mut keys = Vec::new();
        for expression in expressions {
            let key = self.scalar(expression)?;
            if key.as_constant().is_some() {
                bail!(
                    164,
                    "Each GROUP BY expression must contain at least one column that is not an outer reference."
                );
            }
            keys.push(key.comparable()?);
            self.scope().groups.push((expression.clone(), key));
        }
        self.scope().ungrouped = None;
        Ok(if keys.is_empty() {
            String::new()
        } else {
            format!("GROUP BY {}", joined(keys))
        })
    }

    fn select_item(&mut self, item: &SelectItem) -> Result<Vec<(String, Typed)>> {
        match item {
            SelectItem::Wildcard(_) => self.all_columns(None),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                self.all_columns(Some(Name::from(name).object()))
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                Ok(vec![(alias.value.clone(), self.scalar(expr)?)])
            }
            SelectItem::UnnamedExpr(expr) => {
                let name = match expr {
                    Expr::Identifier(name) if !name.value.starts_with('@') => name.value.clone(),
                    Expr::CompoundIdentifier(parts) => parts[parts.len() - 1].value.clone(),
                    _ => String::new(),
                };
                Ok(vec![(name, self.scalar(expr)?)])
            }
            _ => bail!(102, "Incorrect syntax near '{item}'."),
        }
    }

    fn set_expression(&mut self, body: &SetExpr) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => {
                self.in_new_scope(|compiler| compiler.select(select, &[], Limit::default(), false))
            }
            SetExpr::Query(query) => self.subquery(query),
            SetExpr::Values(values) => {
                let rows = values
                    .rows
                    .iter()
                    .map(|row| self.scalars(&row.content))
                    .collect::<Result<_>>()?;
                self.values(rows)
            }
            SetExpr::SetOperation { .. } => self.set_operations(body),
            _ => bail!(102, "Incorrect syntax near '{body}'."),
        }
    }

    /// A whole chain at once, since nesting each link would soon pass SQLite's depth limit.
    fn set_operations(&mut self, mut chain: &SetExpr) -> Result<Relation> {
        let mut links = Vec::new();
        while let SetExpr::SetOperation {
            left,
            op,
            set_quantifier,
            right,
        } = chain
        {
            let operator = match (op, set_quantifier) {
                (SetOperator::Union, SetQuantifier::All) => "UNION ALL",
                (SetOperator::Union, SetQuantifier::None) => "UNION",
                (SetOperator::Except, SetQuantifier::None) => "EXCEPT",
                (SetOperator::Intersect, SetQuantifier::None) => "INTERSECT",
                _ => bail!(102, "Incorrect syntax near '{op} {set_quantifier}'."),
            };
            links.push((operator, self.set_expression(right)?));
            chain = left;
        }
        let compares = links.iter().any(|(operator, _)| *operator != "UNION ALL");
        links.push(("", self.set_expression(chain)?));
        links.reverse();
        let mut rows: Vec<Vec<_>> = links
            .iter()
            .map(|(_, branch)| {
                branch
                    .columns
                    .iter()
                    .map(|(_, column)| column.clone())
                    .collect()
            })
            .collect();
        let shared = self.align(&mut rows)?;
        let mut sql = String::new();
        for ((operator, branch), row) in links.iter().zip(rows) {
            let list = row.iter().enumerate().map(|(at, value)| {
                Ok(format!(
                    "{} AS c{at}",
                    if compares {
                        value.comparable()?
                    } else {
                        value.to_string()
                    }
                ))
            });
            sql += &format!(
                " {operator} SELECT {} FROM {}",
                joined(list.collect::<Result<Vec<_>>>()?),
                branch.sql
            );
        }
        Ok(Relation::of(
            format!("({sql})"),
            links[0]
                .1
                .columns
                .iter()
                .map(|(name, _)| name.clone())
                .zip(shared)
                .collect(),
        ))
    }

    pub(super) fn values(&mut self, mut rows: Vec<Vec<Typed>>) -> Result<Relation> {
        let shared = self.align(&mut rows)?;
        let rows = joined(
            rows.iter()
                .map(|row| format!("({})", joined(row.iter().map(Typed::to_string)))),
        );
        let outputs = shared
            .iter()
            .zip(1..)
            .map(|(column, number)| (String::new(), column.moved(format!("column{number}"))));
        Ok(Relation::select(
            outputs.collect(),
            &format!("FROM (VALUES {rows})"),
        ))
    }

    /// Converts each column of `rows` to one type, and describes the columns.
    fn align(&mut self, rows: &mut [Vec<Typed>]) -> Result<Vec<Typed>> {
        if rows.iter().any(|row| row.len() != rows[0].len()) {
            bail!(
                205,
                "All rows and queries that are combined must have an equal number of expressions."
            );
        }
        let mut shared = Vec::new();
        for at in 0..rows[0].len() {
            let column: Vec<_> = rows
                .iter_mut()
                .map(|row| std::mem::replace(&mut row[at], Typed::null()))
                .collect();
            let ty = common_type(&column)?;
            shared.push(
                Typed {
                    ty,
                    nullable: column.iter().any(|value| value.nullable),
                    ..Typed::null()
                }
                .labelled_like(&column),
            );
            for (row, value) in rows.iter_mut().zip(column) {
                row[at] = self.coerce(value, ty)?;
            }
        }
        Ok(shared)
    }
}
