//! Reading and building stored values.

use super::Value;

/// Reads a value whose representation its type has already settled.
pub trait Payload {
    fn is_null(&self) -> bool;
    fn int(&self) -> i64;
    fn real(&self) -> f64;
    fn str(&self) -> &str;
    fn bytes(&self) -> &[u8];
}

impl Payload for Value {
    fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    fn int(&self) -> i64 {
        match self {
            Value::Integer(n) => *n,
            other => panic!("{other:?} was typed as an integer"),
        }
    }

    fn real(&self) -> f64 {
        match self {
            Value::Real(n) => *n,
            other => panic!("{other:?} was typed as a float"),
        }
    }

    fn str(&self) -> &str {
        match self {
            Value::Text(text) => text,
            other => panic!("{other:?} was typed as text"),
        }
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Value::Blob(bytes) => bytes,
            other => panic!("{other:?} was typed as binary"),
        }
    }
}

/// Builds a row from anything that converts to values.
macro_rules! row {
    ($($value:expr),* $(,)?) => { Vec::from([$($crate::types::IntoValue::into_value($value)),*]) };
}

pub trait IntoValue {
    fn into_value(self) -> Value;
}

macro_rules! into_value {
    ($($source:ty => $convert:expr),* $(,)?) => {
        $(impl IntoValue for $source {
            fn into_value(self) -> Value {
                $convert(self)
            }
        })*
    };
}

into_value! {
    Value => std::convert::identity,
    bool => Value::from,
    i32 => Value::from,
    i64 => Value::Integer,
    usize => |n| Value::Integer(n as i64),
    String => Value::Text,
    &String => |text: &String| Value::Text(text.clone()),
    &str => |text: &str| Value::Text(text.into()),
    Vec<u8> => Value::Blob,
}

impl<T: IntoValue> IntoValue for Option<T> {
    fn into_value(self) -> Value {
        self.map_or(Value::Null, T::into_value)
    }
}
