//! Conversions of single values, which several formats and encodings need.

use chrono::{DateTime, FixedOffset, NaiveDateTime};
use rowtide_core::{ColumnType, TICKS_PER_SECOND, Value};
use serde_json::{Value as Json, json};

/// The ticks since 1970, or `None` if they overflow.
pub fn ticks(at: NaiveDateTime) -> Option<i64> {
    let at = at.and_utc();
    let whole = at.timestamp().checked_mul(TICKS_PER_SECOND)?;
    whole.checked_add((at.timestamp_subsec_nanos() / 100).into())
}

pub fn timestamp_offset(at: DateTime<FixedOffset>) -> Option<Value> {
    Some(Value::TimestampOffset {
        utc_ticks: ticks(at.naive_utc())?,
        offset_minutes: (at.offset().local_minus_utc() / 60).try_into().ok()?,
    })
}

/// Nulls, booleans, integers and floats are JSON's own. Any other value is its exact text.
pub fn to_json(value: &Value, kind: ColumnType) -> Json {
    match value {
        Value::Null | Value::Unavailable => Json::Null,
        Value::Bool(value) => json!(value),
        Value::Int(value) => json!(value),
        Value::Long(value) => json!(value),
        // Widening the float directly would print 0.1 as 0.10000000149011612.
        Value::Float(value) => json!(value.to_string().parse::<f64>().ok()),
        Value::Double(value) => json!(value),
        _ => json!(value.text(kind)),
    }
}
