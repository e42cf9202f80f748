//! What the masking function `default()` shows in place of a value.

use super::convert::{self, Conversion};
use super::temporal::Moment;
use super::{IntoValue, Type, Value, variant};
use crate::error::Result;

/// `value` is not NULL, since NULL shows as itself.
pub fn masked(value: &Value, ty: Type) -> Result<Value> {
    Ok(match ty {
        Type::Text(text) => text.clip("xxxx".into()).into(),
        Type::Xml => "<masked />".into_value(),
        Type::Json => r#"{"masked":true}"#.into_value(),
        Type::Binary(_) => Value::Blob(vec![b'0']),
        Type::Guid => Value::Blob(vec![0; 16]),
        Type::RowVersion => Value::Blob(vec![0; 8]),
        Type::Variant => {
            let (value, base) = variant::unwrap(value);
            variant::wrap(&masked(&value, base)?, base)
        }
        _ if ty.is_temporal() => Moment::from_days(0.0).store(ty)?,
        _ if ty.is_number() => convert::convert(0.into(), Type::Int, ty, Conversion::Implicit)?,
        _ => unsupported!("masking a {}", ty.name()),
    })
}
