//! sql_variant, stored as text that spells out the base type and then the value.

use super::{Collation, Payload, Size, Type, Value};

pub fn wrap(value: &Value, ty: Type) -> Value {
    let arguments = match (ty, ty.size()) {
        (
            Type::Decimal {
                precision, scale, ..
            },
            _,
        ) => format!("({precision},{scale})"),
        (Type::Time(n) | Type::DateTime2(n) | Type::DateTimeOffset(n), _) => format!("({n})"),
        (_, Some(Size::Fixed(n) | Size::Var(n))) => format!("({n})"),
        _ => String::new(),
    };
    let payload = match value {
        Value::Null => return Value::Null,
        Value::Integer(n) => format!("i{n}"),
        Value::Real(n) => format!("r{n}"),
        Value::Text(text) => format!("t{text}"),
        Value::Blob(bytes) => format!("b{}", hex::encode(bytes)),
    };
    let collation = ty.collation().unwrap_or_else(Collation::server).name();
    Value::Text(format!("{}{arguments} {collation} {payload}", ty.name()))
}

pub fn unwrap(variant: &Value) -> (Value, Type) {
    let read = || {
        let mut parts = variant.str().splitn(3, ' ');
        let (declaration, collation) = (parts.next()?, Collation::named(parts.next()?).ok()?);
        let value = match parts.next()?.split_at(1) {
            ("i", n) => Value::Integer(n.parse().ok()?),
            ("r", n) => Value::Real(n.parse().ok()?),
            ("t", text) => Value::Text(text.into()),
            (_, bytes) => Value::Blob(hex::decode(bytes).ok()?),
        };
        Some((value, Type::declared(declaration, 1, collation).ok()?))
    };
    read().expect("only `wrap` makes variants")
}
