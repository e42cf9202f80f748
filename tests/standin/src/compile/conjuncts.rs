//! WHERE and ON, taken apart into the conditions that a server could seek on and those it could not.

use std::ops::Range;

use sqlparser::ast::{BinaryOperator, Expr};

use super::scope::{Bound, BoundKind, Conjunct};
use super::{Compiler, Typed};
use crate::error::Result;
use crate::syntax::PARTITION_PREFIX;
use crate::types::Type;

/// One side of a comparison.
struct Operand {
    value: Typed,
    aliases: Vec<String>,
    /// It is a bare column, or `$PARTITION` of one.
    is_column: bool,
}

fn is_column(expr: &Expr) -> bool {
    match expr {
        Expr::Nested(inner) => is_column(inner),
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => true,
        Expr::Function(function) => function.name.to_string().starts_with(PARTITION_PREFIX),
        _ => false,
    }
}

/// What a comparison says about its left operand, and about its right.
fn bound_kinds(operator: &BinaryOperator) -> Option<[BoundKind; 2]> {
    match operator {
        BinaryOperator::Eq => Some([BoundKind::Equal; 2]),
        BinaryOperator::Gt | BinaryOperator::GtEq => Some([BoundKind::Lower, BoundKind::Upper]),
        BinaryOperator::Lt | BinaryOperator::LtEq => Some([BoundKind::Upper, BoundKind::Lower]),
        _ => None,
    }
}

impl Operand {
    fn bound(&self, kind: BoundKind, depends_on: &[String]) -> Option<Bound> {
        match &self.aliases[..] {
            [alias] if self.is_column && !depends_on.contains(alias) => Some(Bound {
                alias: alias.clone(),
                column: self.value.to_string(),
                kind,
                operand: None,
                depends_on: depends_on.into(),
            }),
            _ => None,
        }
    }

    /// Whether it was compared as it is stored: as `compared`, and under the clause `collation`.
    fn is_unconverted(&self, compared: &Typed, collation: &str, other: Type) -> bool {
        let is_widened = matches!((self.value.ty, other), (Type::Text(own), Type::Text(other)) if other.unicode && !own.unicode);
        !is_widened
            && self.value.to_string() == compared.to_string()
            && self.value.ty.sqlite_collation() == collation
    }
}

impl Compiler<'_> {
    pub(super) fn where_clause(&mut self, condition: Option<&Expr>) -> Result<String> {
        let all = 0..self.scope().sources.len();
        condition.map_or(Ok(String::new()), |condition| {
            Ok(format!("WHERE {}", self.filter(condition, all)?))
        })
    }

    /// Compiles a condition that takes rows from the sources at `restricted`, and notes its parts.
    pub(super) fn filter(&mut self, condition: &Expr, restricted: Range<usize>) -> Result<String> {
        let start = self.uses.len();
        let (sql, bounds) = match condition {
            Expr::Nested(inner) => return self.filter(inner, restricted),
            Expr::BinaryOp {
                left,
                op: BinaryOperator::And,
                right,
            } => {
                let left = self.filter(left, restricted.clone())?;
                return Ok(format!("({left} AND {})", self.filter(right, restricted)?));
            }
            Expr::Between {
                expr,
                negated: false,
                low,
                high,
            } => {
                let side = |op, limit: &Expr| Expr::BinaryOp {
                    left: expr.clone(),
                    op,
                    right: Box::new(limit.clone()),
                };
                let low = self.filter(&side(BinaryOperator::GtEq, low), restricted.clone())?;
                let high = self.filter(&side(BinaryOperator::LtEq, high), restricted)?;
                return Ok(format!("({low} AND {high})"));
            }
            Expr::BinaryOp { left, op, right } if bound_kinds(op).is_some() => {
                self.comparison(left, op, right)?
            }
            Expr::IsNull(value) | Expr::IsNotNull(value) => {
                // NULL comes first in an index.
                let (test, kind) = match condition {
                    Expr::IsNull(_) => ("IS NULL", BoundKind::Equal),
                    _ => ("IS NOT NULL", BoundKind::Lower),
                };
                let operand = self.operand(value)?;
                // The NULL of an outer join is in no index.
                let sources = &self.scope().sources;
                let is_optional = sources
                    .iter()
                    .any(|source| source.is_optional && operand.aliases.contains(&source.alias));
                let bound = operand.bound(kind, &[]).filter(|_| !is_optional);
                (format!("({} {test})", operand.value), Vec::from_iter(bound))
            }
            Expr::In {
                expr,
                negated: false,
                ..
            } if is_column(expr) => self.membership(condition, expr)?,
            _ => (self.condition(condition)?, Vec::new()),
        };
        let aliases = self.aliases_since(start);
        let restricts: Vec<_> = self.scope().sources[restricted]
            .iter()
            .map(|source| source.alias.clone())
            .filter(|alias| aliases.contains(alias))
            .collect();
        let bounds = bounds
            .into_iter()
            .filter(|bound| restricts.contains(&bound.alias))
            .collect();
        self.scope().conjuncts.push(Conjunct {
            sql: sql.clone(),
            aliases,
            restricts,
            bounds,
            is_outer: false,
        });
        Ok(sql)
    }

    fn operand(&mut self, expr: &Expr) -> Result<Operand> {
        let start = self.uses.len();
        Ok(Operand {
            value: self.scalar(expr)?,
            aliases: self.aliases_since(start),
            is_column: is_column(expr),
        })
    }

    fn comparison(
        &mut self,
        left: &Expr,
        operator: &BinaryOperator,
        right: &Expr,
    ) -> Result<(String, Vec<Bound>)> {
        let sides = [self.operand(left)?, self.operand(right)?];
        let (compared, collation) =
            self.comparands(sides.iter().map(|side| side.value.clone()).collect())?;
        let mut bounds = Vec::new();
        for (at, kind) in bound_kinds(operator).into_iter().flatten().enumerate() {
            let (side, other) = (&sides[at], &sides[1 - at]);
            let bound = side.bound(kind, &other.aliases).map(|bound| Bound {
                operand: Some(compared[1 - at].to_string()),
                ..bound
            });
            bounds.extend(
                bound.filter(|_| side.is_unconverted(&compared[at], &collation, other.value.ty)),
            );
        }
        Ok((
            format!("({}{collation} {operator} {})", compared[0], compared[1]),
            bounds,
        ))
    }

    /// IN seeks only on integers here, which no other integer makes the server convert.
    fn membership(&mut self, condition: &Expr, column: &Expr) -> Result<(String, Vec<Bound>)> {
        let column = self.operand(column)?;
        // The column is the first use that the whole condition adds.
        let start = self.uses.len() + column.aliases.len();
        let sql = self.condition(condition)?;
        let is_unconverted =
            column.value.ty.is_integer() && sql.starts_with(&format!("({} IN ", column.value));
        let bound = column.bound(BoundKind::Among, &self.aliases_since(start));
        Ok((sql, Vec::from_iter(bound.filter(|_| is_unconverted))))
    }
}
