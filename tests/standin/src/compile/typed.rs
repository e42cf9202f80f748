//! Compiled expressions, and the type that several of them share.

use std::fmt;

use crate::error::Result;
use crate::storage::Store;
use crate::storage::layout::literal;
use crate::tds::Origin;
use crate::types::{Collation, IntoValue, Payload, Size, TextType, Type, Value};

#[derive(Clone)]
pub struct Typed {
    pub code: Code,
    pub ty: Type,
    pub nullable: bool,
    pub label: Label,
    pub origin: Origin,
    /// It comes from a column that this login sees only masked.
    pub is_masked: bool,
}

#[derive(Clone)]
pub enum Code {
    Constant(Value),
    Sql(String),
}

/// How firmly text holds on to its collation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    /// A literal or a variable.
    Default,
    Column,
    /// COLLATE.
    Explicit,
}

impl fmt::Display for Typed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.code {
            Code::Constant(value) => f.write_str(&literal(value.clone())),
            Code::Sql(sql) => f.write_str(sql),
        }
    }
}

impl Typed {
    pub fn constant(value: impl IntoValue, ty: Type) -> Self {
        Self {
            code: Code::Constant(value.into_value()),
            ty,
            nullable: true,
            label: Label::Default,
            origin: Origin::Plain,
            is_masked: false,
        }
    }

    pub fn null() -> Self {
        Self::constant(Value::Null, Type::Null)
    }

    pub fn sql(sql: String, ty: Type) -> Self {
        Self {
            code: Code::Sql(sql),
            ty,
            nullable: true,
            label: Label::Default,
            origin: Origin::Plain,
            is_masked: false,
        }
    }

    pub fn column(sql: String, ty: Type, nullable: bool) -> Self {
        Self {
            code: Code::Sql(sql),
            ty,
            nullable,
            label: Label::Column,
            origin: Origin::Plain,
            is_masked: false,
        }
    }

    /// The same type, read from somewhere else.
    pub fn moved(&self, sql: String) -> Self {
        Self {
            code: Code::Sql(sql),
            ..*self
        }
    }

    pub fn never_null(self) -> Self {
        Self {
            nullable: false,
            ..self
        }
    }

    /// Takes on what its operands pass to a result: their hold on a collation, and any mask.
    pub fn labelled_like(self, operands: &[Typed]) -> Self {
        let labels = operands
            .iter()
            .filter(|operand| operand.ty.collation().is_some())
            .map(|operand| operand.label);
        Self {
            label: labels.max().unwrap_or(Label::Default),
            is_masked: operands.iter().any(|operand| operand.is_masked),
            ..self
        }
    }

    pub fn as_constant(&self) -> Option<&Value> {
        match &self.code {
            Code::Constant(value) => Some(value),
            Code::Sql(_) => None,
        }
    }

    pub fn can_be_null(&self) -> bool {
        self.as_constant().map_or(self.nullable, Value::is_null)
    }

    pub fn evaluate(self, store: &Store) -> Result<Value> {
        match self.code {
            Code::Constant(value) => Ok(value),
            Code::Sql(sql) => store.scalar(&format!("SELECT {sql}"), &[]),
        }
    }

    /// As a key to sort or group by.
    pub fn comparable(&self) -> Result<String> {
        match self.ty {
            Type::Variant => unsupported!("comparing sql_variant values"),
            ty if !ty.is_comparable() => bail!(
                306,
                "The {} data type cannot be compared or sorted.",
                ty.name()
            ),
            ty => Ok(format!("{self}{}", ty.sqlite_collation())),
        }
    }
}

/// The collation that wins among the operands that are text.
pub fn common_collation(operands: &[Typed]) -> Result<Option<Collation>> {
    let texts = || {
        operands
            .iter()
            .filter_map(|operand| Some((operand.label, operand.ty.collation()?)))
    };
    let Some((firmest, winner)) = texts().max_by_key(|(label, _)| *label) else {
        return Ok(None);
    };
    match texts().find(|&(label, collation)| {
        label == firmest && label != Label::Default && collation != winner
    }) {
        Some((_, rival)) => bail!(
            468,
            "Cannot resolve the collation conflict between \"{}\" and \"{}\".",
            winner.name(),
            rival.name()
        ),
        None => Ok(Some(winner)),
    }
}

/// The type that the branches of a CASE or UNION, or the sides of a comparison, are converted to.
pub fn common_type(operands: &[Typed]) -> Result<Type> {
    let ty = operands
        .iter()
        .map(|operand| operand.ty)
        .fold(Type::Null, wider_type);
    Ok(if ty.collation().is_some() {
        common_collation(operands)?.map_or(ty, |collation| ty.collated(collation))
    } else {
        ty
    })
}

/// `Var(length)`, or `Max` beyond what a row can hold.
pub fn size_for(length: usize, unicode: bool) -> Size {
    if length > if unicode { 4000 } else { 8000 } {
        Size::Max
    } else {
        Size::Var(length.max(1) as u16)
    }
}

fn wider_size(a: Size, b: Size, unicode: bool) -> Size {
    match (a, b, a.limit().zip(b.limit())) {
        (Size::Fixed(a), Size::Fixed(b), _) => Size::Fixed(a.max(b)),
        (_, _, Some((a, b))) => size_for(a.max(b), unicode),
        (Size::Legacy, _, _) | (_, Size::Legacy, _) => Size::Legacy,
        _ => Size::Max,
    }
}

fn wider_type(a: Type, b: Type) -> Type {
    let (high, low) = if a.precedence() >= b.precedence() {
        (a, b)
    } else {
        (b, a)
    };
    let low_scale = match low {
        Type::Time(scale) | Type::DateTime2(scale) | Type::DateTimeOffset(scale) => scale,
        Type::DateTime => 7,
        _ => 0,
    };
    match (high, low, low.exact_digits()) {
        (Type::Text(a), Type::Text(b), _) => Type::Text(TextType {
            size: wider_size(a.size, b.size, a.unicode),
            ..a
        }),
        (Type::Binary(a), Type::Binary(b), _) => Type::Binary(wider_size(a, b, false)),
        (
            Type::Decimal {
                precision,
                scale,
                numeric,
            },
            _,
            Some((other_precision, other_scale)),
        ) => {
            let whole = (precision - scale).max(other_precision - other_scale);
            let scale = scale.max(other_scale).min(38 - whole);
            Type::Decimal {
                precision: whole + scale,
                scale,
                numeric,
            }
        }
        (Type::Time(scale), ..) => Type::Time(scale.max(low_scale)),
        (Type::DateTime2(scale), ..) => Type::DateTime2(scale.max(low_scale)),
        (Type::DateTimeOffset(scale), ..) => Type::DateTimeOffset(scale.max(low_scale)),
        _ => high,
    }
}
