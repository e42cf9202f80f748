//! Arithmetic, bitwise operators and concatenation.

use sqlparser::ast::{BinaryOperator, UnaryOperator};

use super::typed::common_type;
use super::{Compiler, Typed};
use crate::error::{Result, SqlError};
use crate::types::number::{self, Exact};
use crate::types::{Payload, Size, TextType, Type, Value, text};

fn division_by_zero() -> SqlError {
    error!(8134, "Divide by zero error encountered.")
}

impl Compiler<'_> {
    pub(super) fn unary(&mut self, operator: &UnaryOperator, operand: Typed) -> Result<Typed> {
        let (ty, nullable) = (operand.ty, operand.nullable);
        let result = match operator {
            UnaryOperator::Plus => operand,
            UnaryOperator::Minus if ty.is_float() => {
                self.apply(&[operand], ty, |values| Ok(Value::Real(-values[0].real())))
            }
            UnaryOperator::Minus if ty.is_number() && ty != Type::Bit => {
                let to = if ty == Type::TinyInt {
                    Type::SmallInt
                } else {
                    ty
                };
                self.apply(&[operand], to, move |values| {
                    let exact = Exact::of(&values[0], ty);
                    Exact {
                        units: -exact.units,
                        ..exact
                    }
                    .store(to)
                })
            }
            UnaryOperator::Minus => bail!(
                8117,
                "Operand data type {} is invalid for minus operator.",
                ty.name()
            ),
            _ => bail!(
                102,
                "Incorrect syntax, or syntax that the stand-in does not know, near '{operator}'."
            ),
        };
        Ok(Typed { nullable, ..result })
    }

    pub(super) fn binary(
        &mut self,
        left: Typed,
        operator: &BinaryOperator,
        right: Typed,
    ) -> Result<Typed> {
        use BinaryOperator::{
            BitwiseAnd, BitwiseOr, BitwiseXor, Divide, Minus, Modulo, Multiply, Plus,
        };
        let symbol = match operator {
            Plus | Minus | Multiply | Divide | Modulo | BitwiseAnd | BitwiseOr | BitwiseXor => {
                operator.to_string().remove(0)
            }
            _ => bail!(102, "Incorrect syntax near '{operator}'."),
        };
        let (operands, is_bitwise) = ([left, right], "&|^".contains(symbol));
        let ty = common_type(&operands)?;
        let is_valid = match ty {
            Type::Null => return Ok(Typed::constant(Value::Null, Type::Int)),
            Type::Text(_) | Type::Binary(_) if symbol == '+' && ty.is_comparable() => {
                return self.concatenate(operands.into(), ty);
            }
            Type::DateTime | Type::SmallDateTime => {
                unsupported!("arithmetic on dates; use DATEADD")
            }
            _ if is_bitwise => ty.is_integer(),
            _ => ty.is_number() && ty != Type::Bit && !(ty.is_float() && symbol == '%'),
        };
        if !is_valid {
            bail!(
                8117,
                "Operand data type {} is invalid for the {symbol} operator.",
                ty.name()
            );
        }
        // Exact operands keep their own scales.
        let [left, right] = operands.map(|operand| {
            if operand.ty.exact_digits().is_some() && !ty.is_float() {
                Ok(operand)
            } else {
                self.coerce(operand, ty)
            }
        });
        let operands = [left?, right?];
        if ty.is_float() {
            return Ok(self.apply(&operands, ty, move |values| {
                number::store_float(
                    float_operation(values[0].real(), symbol, values[1].real())?,
                    ty,
                )
            }));
        }
        let [a, b] = [operands[0].ty, operands[1].ty];
        let to = if let Type::Decimal { .. } = ty {
            decimal_result(a, symbol, b)
        } else {
            ty
        };
        Ok(self.apply(&operands, to, move |values| {
            let (a, b) = (Exact::of(&values[0], a), Exact::of(&values[1], b));
            if b.units == 0 && matches!(symbol, '/' | '%') {
                return Err(division_by_zero());
            }
            exact_operation(a, symbol, b, to)
                .ok_or_else(|| number::overflow(to))?
                .store(to)
        }))
    }

    /// Unless an operand is a `max` type, the result is cut at 8,000 bytes.
    pub(super) fn concatenate(&mut self, operands: Vec<Typed>, ty: Type) -> Result<Typed> {
        let length: Option<usize> = operands
            .iter()
            .map(|operand| operand.ty.size().map_or(Some(1), Size::limit))
            .sum();
        let size =
            |most: usize| length.map_or(Size::Max, |length| Size::Var(length.min(most) as u16));
        let Type::Text(text) = ty else {
            let ty = Type::Binary(size(8000));
            return Ok(self.apply(&operands, ty, |values| {
                Ok(Value::Blob(
                    values.iter().flat_map(Value::bytes).copied().collect(),
                ))
            }));
        };
        if operands
            .iter()
            .any(|operand| matches!(operand.ty, Type::Binary(_)))
        {
            bail!(
                402,
                "The data types {} and varbinary are incompatible in the add operator.",
                ty.name()
            );
        }
        let text = TextType {
            size: size(if text.unicode { 4000 } else { 8000 }),
            ..text
        };
        Ok(self.apply(&operands, Type::Text(text), move |values| {
            Ok(text
                .clip(text::rejoin(values.iter().map(Value::str).collect()))
                .into())
        }))
    }
}

fn float_operation(a: f64, symbol: char, b: f64) -> Result<f64> {
    Ok(match symbol {
        '+' => a + b,
        '-' => a - b,
        '*' => a * b,
        _ if b == 0.0 => return Err(division_by_zero()),
        _ => a / b,
    })
}

fn exact_operation(a: Exact, symbol: char, b: Exact, to: Type) -> Option<Exact> {
    let scale = match symbol {
        '*' => {
            return Some(Exact {
                units: a.units.checked_mul(b.units)?,
                scale: a.scale + b.scale,
            });
        }
        '/' => {
            let (_, scale) = to.exact_digits()?;
            return Some(Exact {
                units: a.rescaled(scale + b.scale)? / b.units,
                scale,
            });
        }
        _ => a.scale.max(b.scale),
    };
    let (a, b) = (a.rescaled(scale)?, b.rescaled(scale)?);
    let units = match symbol {
        '+' => a.checked_add(b)?,
        '-' => a.checked_sub(b)?,
        '%' => a % b,
        '&' => a & b,
        '|' => a | b,
        _ => a ^ b,
    };
    Some(Exact { units, scale })
}

fn decimal_result(a: Type, symbol: char, b: Type) -> Type {
    let [(p1, s1), (p2, s2)] = [a, b].map(|ty| ty.exact_digits().expect("an exact operand"));
    let (whole, scale) = match symbol {
        '*' => (p1 - s1 + p2 - s2 + 1, s1 + s2),
        '/' => (p1 - s1 + s2, (s1 + p2 + 1).max(6)),
        '%' => ((p1 - s1).min(p2 - s2), s1.max(s2)),
        _ => (
            ((p1 - s1).max(p2 - s2) + 1).min(38 - s1.min(s2)),
            s1.max(s2),
        ),
    };
    // Past 38 digits the fraction gives way, though a product or quotient keeps six of them.
    let kept = if matches!(symbol, '*' | '/') { 6 } else { 0 };
    let scale = scale.min(38_u8.saturating_sub(whole).max(kept));
    Type::numeric((whole + scale).clamp(1, 38), scale)
}
