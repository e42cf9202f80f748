//! ORDER BY, and the clauses that limit a query's rows: TOP, OFFSET and FETCH.

use sqlparser::ast::{Expr, LimitClause, OrderByExpr, OrderBySort, Query, Top, TopQuantity};

use super::scope::SortKey;
use super::{Compiler, Typed};
use crate::error::Result;
use crate::storage::layout::joined;
use crate::types::{Type, Value};

#[derive(Clone, Copy, Default)]
pub struct Limit {
    pub count: Option<u64>,
    pub offset: u64,
    /// The server makes its plan without knowing the count.
    pub is_hidden: bool,
}

impl Limit {
    pub fn sql(self) -> String {
        match (self.count, self.offset) {
            (None, 0) => String::new(),
            (Some(count), 0) => format!("LIMIT {count}"),
            (count, offset) => format!(
                "LIMIT {} OFFSET {offset}",
                count.map_or(-1, |count| count as i64)
            ),
        }
    }
}

pub fn sort_key(value: &Typed, descends: bool) -> Result<SortKey> {
    Ok(SortKey {
        sql: value.comparable()?,
        ty: value.ty,
        descends,
    })
}

pub fn order_by(keys: &[SortKey]) -> String {
    if keys.is_empty() {
        return String::new();
    }
    let keys = keys
        .iter()
        .map(|key| format!("{}{}", key.sql, if key.descends { " DESC" } else { "" }));
    format!("ORDER BY {}", joined(keys))
}

impl Compiler<'_> {
    /// A key may be an output's position or name.
    pub(super) fn sort_keys(
        &mut self,
        order: &[OrderByExpr],
        outputs: &[(String, Typed)],
    ) -> Result<Vec<SortKey>> {
        let collation = self.context.collation();
        let mut keys = Vec::new();
        for OrderByExpr { expr, options, .. } in order {
            if options.nulls_first.is_some() {
                bail!(102, "Incorrect syntax near 'NULLS'.");
            }
            let output = match expr {
                Expr::Identifier(name) => outputs
                    .iter()
                    .find(|(output, _)| collation.same_name(output, &name.value)),
                Expr::Value(position) => {
                    let output = position
                        .to_string()
                        .parse::<usize>()
                        .ok()
                        .and_then(|position| outputs.get(position.checked_sub(1)?));
                    Some(output.ok_or_else(|| error!(108, "The ORDER BY position {position} is out of range of the number of items in the select list."))?)
                }
                _ => None,
            };
            let key = output.map_or_else(|| self.scalar(expr), |(_, value)| Ok(value.clone()))?;
            if key.as_constant().is_none() {
                keys.push(sort_key(
                    &key,
                    matches!(options.sort, Some(OrderBySort::Desc)),
                )?);
            }
        }
        Ok(keys)
    }

    pub(super) fn row_count(&mut self, count: &Expr) -> Result<i64> {
        let count = self.scalar(count)?;
        if count.ty.exact_digits().is_none_or(|(_, scale)| scale > 0) {
            bail!(
                1060,
                "The number of rows provided for a TOP or FETCH clauses row count parameter must be an integer."
            );
        }
        match self.evaluate(count, Type::BigInt)? {
            Value::Integer(count @ 0..) => Ok(count),
            _ => bail!(1014, "A TOP or FETCH clause contains an invalid value."),
        }
    }

    fn limit(&mut self, count: &Expr) -> Result<Limit> {
        let first = self.footprint.variables.len();
        let count = Some(self.row_count(count)? as u64);
        let is_hidden = self.footprint.variables[first..].iter().any(|name| {
            self.hints.ignores_parameters
                || (self.state.locals.contains(name) && !self.hints.recompiles)
        });
        Ok(Limit {
            count,
            offset: 0,
            is_hidden,
        })
    }

    pub(super) fn top(&mut self, top: &Top) -> Result<Limit> {
        match &top.quantity {
            _ if top.percent || top.with_ties => unsupported!("PERCENT or WITH TIES"),
            Some(TopQuantity::Constant(count)) => Ok(Limit {
                count: Some(*count),
                ..Limit::default()
            }),
            Some(TopQuantity::Expr(count)) => self.limit(count),
            None => bail!(102, "Incorrect syntax near 'TOP'."),
        }
    }

    /// OFFSET and FETCH.
    pub(super) fn page(&mut self, query: &Query) -> Result<Limit> {
        match (&query.limit_clause, &query.fetch) {
            (None, None) => Ok(Limit::default()),
            (
                Some(LimitClause::LimitOffset {
                    limit: None,
                    offset: Some(offset),
                    ..
                }),
                fetch,
            ) if query.order_by.is_some() => {
                let count = fetch.as_ref().and_then(|fetch| fetch.quantity.as_ref());
                let limit = count.map_or(Ok(Limit::default()), |count| self.limit(count))?;
                Ok(Limit {
                    offset: self.row_count(&offset.value)? as u64,
                    ..limit
                })
            }
            _ => bail!(102, "Incorrect syntax near a row limit."),
        }
    }
}
