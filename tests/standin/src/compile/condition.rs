//! Search conditions. In T-SQL they are not values, and values are not conditions.

use sqlparser::ast::{BinaryOperator, Expr, InTarget, Query, UnaryOperator};

use super::typed::{common_collation, common_type};
use super::{Compiler, Typed};
use crate::error::Result;
use crate::storage::layout::joined;
use crate::types::{Payload, Size, Type, pattern};

fn is_comparison(operator: &BinaryOperator) -> bool {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq)
}

impl Compiler<'_> {
    pub fn condition(&mut self, condition: &Expr) -> Result<String> {
        let not = |negated: &bool| if *negated { "NOT " } else { "" };
        Ok(match condition {
            Expr::Nested(inner) => self.condition(inner)?,
            Expr::UnaryOp {
                op: UnaryOperator::Not,
                expr,
            } => format!("(NOT {})", self.condition(expr)?),
            Expr::BinaryOp {
                left,
                op: op @ (BinaryOperator::And | BinaryOperator::Or),
                right,
            } => format!(
                "({} {op} {})",
                self.condition(left)?,
                self.condition(right)?
            ),
            Expr::BinaryOp { left, op, right } if is_comparison(op) => {
                let (left, right) = (self.scalar(left)?, self.scalar(right)?);
                self.compare(left, &op.to_string(), right)?
            }
            Expr::IsNull(value) => format!("({} IS NULL)", self.scalar(value)?),
            Expr::IsNotNull(value) => format!("({} IS NOT NULL)", self.scalar(value)?),
            Expr::Between {
                expr,
                negated,
                low,
                high,
            } => {
                let (value, low, high) =
                    (self.scalar(expr)?, self.scalar(low)?, self.scalar(high)?);
                format!(
                    "({}({} AND {}))",
                    not(negated),
                    self.compare(value.clone(), ">=", low)?,
                    self.compare(value, "<=", high)?
                )
            }
            Expr::In {
                expr,
                target: InTarget::List(list),
                negated,
                ..
            } => {
                let operands = self.scalars([&**expr].into_iter().chain(list))?;
                let (operands, collation) = self.comparands(operands)?;
                format!(
                    "({}{collation} {}IN ({}))",
                    operands[0],
                    not(negated),
                    joined(operands[1..].iter().map(Typed::to_string))
                )
            }
            Expr::In {
                expr,
                target: InTarget::Subquery(query),
                negated,
                ..
            } => {
                let (value, (rows, column)) = (self.scalar(expr)?, self.single_column(query)?);
                let (operands, collation) = self.comparands(vec![value, column])?;
                format!(
                    "({}{collation} {}IN (SELECT {} FROM {rows}))",
                    operands[0],
                    not(negated),
                    operands[1]
                )
            }
            Expr::Exists { subquery, negated } => {
                self.tests_existence = true;
                format!("({}EXISTS {})", not(negated), self.subquery(subquery)?.sql)
            }
            Expr::Like {
                negated,
                any: false,
                expr,
                pattern,
                escape_char,
            } => {
                let operands = self.scalars(
                    [expr, pattern]
                        .into_iter()
                        .chain(escape_char)
                        .map(|operand| &**operand),
                )?;
                format!("({}{})", not(negated), self.like(operands)?)
            }
            _ => bail!(
                4145,
                "An expression of non-boolean type specified in a context where a condition is expected, near '{condition}'."
            ),
        })
    }

    /// A subquery's rows, and its only column.
    pub(super) fn single_column(&mut self, query: &Query) -> Result<(String, Typed)> {
        let relation = self.subquery(query)?;
        match &relation.columns[..] {
            [(_, column)] => Ok((relation.sql, column.clone())),
            _ => bail!(
                116,
                "Only one expression can be specified in the select list when the subquery is not introduced with EXISTS."
            ),
        }
    }

    pub(super) fn compare(&mut self, left: Typed, operator: &str, right: Typed) -> Result<String> {
        let (operands, collation) = self.comparands(vec![left, right])?;
        Ok(format!(
            "({}{collation} {operator} {})",
            operands[0], operands[1]
        ))
    }

    /// The operands in one representation, and the clause that compares it.
    pub(super) fn comparands(&mut self, operands: Vec<Typed>) -> Result<(Vec<Typed>, String)> {
        let ty = match common_type(&operands)? {
            Type::RowVersion => Type::Binary(Size::Fixed(8)),
            Type::Variant => unsupported!("comparing sql_variant values"),
            ty if !ty.is_comparable() => bail!(
                402,
                "The data type {} is incompatible with comparison operators.",
                ty.name()
            ),
            ty => ty,
        };
        // The server compares binary values as if the shorter ended in zeros.
        let padded = operands
            .iter()
            .find_map(|operand| match (operand.ty, ty.size()?.limit()?) {
                (Type::Binary(Size::Fixed(length)), longest) if usize::from(length) == longest => {
                    Some(operand.ty)
                }
                _ => None,
            });
        let convert = |operand: Typed| match (operand.ty, ty) {
            (Type::Text(_), Type::Text(_)) => Ok(operand),
            (_, Type::Binary(_)) => self.coerce(operand, padded.unwrap_or(ty)),
            _ => self.coerce(operand, ty),
        };
        Ok((
            operands.into_iter().map(convert).collect::<Result<_>>()?,
            ty.sqlite_collation(),
        ))
    }

    fn like(&mut self, operands: Vec<Typed>) -> Result<Typed> {
        let collation = common_collation(&operands)?.unwrap_or(self.context.collation());
        let operands = operands
            .into_iter()
            .map(|operand| Ok(self.as_text(operand)?.0))
            .collect::<Result<Vec<_>>>()?;
        Ok(self.apply(&operands, Type::Bit, move |values| {
            let escape = values.get(2).and_then(|escape| escape.str().chars().next());
            Ok(pattern::matches(values[0].str(), values[1].str(), escape, collation).into())
        }))
    }
}
