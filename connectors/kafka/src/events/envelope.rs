//! Turns an envelope into a change.
//!
//! Invariant: everything about a column comes from the registered schema, and a record is read to
//! its last byte or refused.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, NaiveDateTime, NaiveTime};
use rowtide_core::warehouse::{Change, Field, RowSchema};
use rowtide_core::{ColumnType, Error, Op, Result, TICKS_PER_MICRO, TICKS_PER_SECOND, Value};
use serde_json::Value as Json;

use super::datum::{Envelope, Reader, Row};
use crate::avro::unscaled;

/// 0001-01-01 to 9999-12-31, in days since 1970.
const DAYS: std::ops::RangeInclusive<i32> = -719_162..=2_932_896;

pub struct Decoder {
    pub shape: Arc<RowSchema>,
    /// Each field's place, by its name in Avro.
    places: HashMap<String, usize>,
    keys: Option<Reader>,
    envelopes: Reader,
}

impl Decoder {
    pub fn new(key_schema: Option<&str>, value_schema: &str) -> Result<Self> {
        Self::plan(key_schema, value_schema).ok_or_else(|| {
            Error::permanent(
                "its events are not in rowtide's envelope format. Publish the table with \
                 kafka.format = \"envelope\"",
            )
        })
    }

    fn plan(key_schema: Option<&str>, value_schema: &str) -> Option<Self> {
        let envelope: Json = serde_json::from_str(value_schema).ok()?;
        let row = envelope.pointer("/fields/0/type/1/fields")?.as_array()?;
        let fields = row.iter().map(column).collect::<Option<_>>()?;

        let place = |(place, field): (usize, &Json)| Some((field["name"].as_str()?.into(), place));
        let places: HashMap<String, _> =
            row.iter().enumerate().map(place).collect::<Option<_>>()?;

        let (mut key, mut keys) = (Vec::new(), None);
        if let Some(schema) = key_schema {
            keys = Some(Reader::of(schema)?);
            let schema: Json = serde_json::from_str(schema).ok()?;
            for field in schema["fields"].as_array()? {
                key.push(*places.get(field["name"].as_str()?)?);
            }
        }

        Some(Self {
            shape: Arc::new(RowSchema { fields, key }),
            places,
            keys,
            envelopes: Reader::of(value_schema)?,
        })
    }

    /// Both arguments are without their schema ids.
    pub fn event(&self, key: &[u8], value: &[u8]) -> Option<Change> {
        let envelope: Envelope = self.envelopes.read(value)?;
        let Row(mut values) = envelope.after.or(envelope.before)?;
        if values.len() != self.shape.fields.len() {
            return None;
        }
        for (value, field) in values.iter_mut().zip(&self.shape.fields) {
            interpret(value, field.kind)?;
        }
        // What a delete lacks is never written over anything.
        for name in envelope
            .unavailable
            .iter()
            .flatten()
            .filter(|_| envelope.op != "d")
        {
            let value = &mut values[*self.places.get(name)?];
            if *value == Value::Null {
                *value = Value::Unavailable;
            }
        }
        Some(Change {
            op: match &*envelope.op {
                "r" => Op::Load,
                "c" => Op::Insert,
                "u" => Op::Update,
                "d" => Op::Delete,
                _ => return None,
            },
            key: key.to_vec(),
            position: Some(envelope.source.position),
            values,
        })
    }

    pub fn tombstone(&self, key: &[u8]) -> Option<Change> {
        let Row(parts) = self.keys.as_ref()?.read(key)?;
        let mut values = vec![Value::Null; self.shape.fields.len()];
        for (&i, part) in self.shape.key.iter().zip(parts) {
            values[i] = part;
            interpret(&mut values[i], self.shape.fields[i].kind)?;
        }
        Some(Change {
            op: Op::Delete,
            key: key.to_vec(),
            position: None,
            values,
        })
    }
}

fn column(schema: &Json) -> Option<Field> {
    let mut field = Field {
        name: schema["rowtide.column"].as_str()?.to_owned(),
        kind: ColumnType::Unsupported,
        declared: schema["rowtide.type"].as_str()?.to_owned(),
    };
    let avro = match schema["type"][0] == "null" {
        true => &schema["type"][1],
        false => &schema["type"],
    };
    let name = [&avro["logicalType"], &avro["name"], &avro["type"], avro];
    let name = name.into_iter().find_map(Json::as_str)?;
    let digits = |attribute: &str| u8::try_from(avro[attribute].as_u64()?).ok();
    let scale = match field.base() {
        "smalldatetime" => 0,
        "datetime" => 3,
        _ => field.size().unwrap_or(7).min(7) as u8,
    };
    field.kind = match (name.rsplit('.').next()?, field.base()) {
        ("boolean", _) => ColumnType::Bool,
        ("int", _) => ColumnType::Int,
        ("long", _) => ColumnType::Long,
        ("float", _) => ColumnType::Float,
        ("double", _) => ColumnType::Double,
        ("decimal", _) => ColumnType::Decimal {
            precision: digits("precision").filter(|digits| *digits <= 38)?,
            scale: digits("scale").map_or(Some(0), |digits| (digits <= 38).then_some(digits))?,
        },
        ("uuid", _) => ColumnType::Uuid,
        ("bytes", _) => ColumnType::Bytes,
        ("Spatial", _) => ColumnType::Spatial,
        ("date", _) => ColumnType::Date,
        ("time-micros", _) => ColumnType::Time {
            scale: scale.min(6),
        },
        ("local-timestamp-micros", _) => ColumnType::Timestamp {
            scale: scale.min(6),
        },
        ("string", "time") => ColumnType::Time { scale },
        ("string", "datetime2") => ColumnType::Timestamp { scale },
        ("string", "datetimeoffset") => ColumnType::TimestampOffset { scale },
        ("string", _) => ColumnType::Text,
        _ => return None,
    };
    Some(field)
}

/// Turns one of Avro's primitives into the column's own kind of value.
fn interpret(value: &mut Value, kind: ColumnType) -> Option<()> {
    use {ColumnType as T, Value as V};
    *value = match (kind, &*value) {
        (_, V::Null)
        | (T::Bool, V::Bool(_))
        | (T::Int, V::Int(_))
        | (T::Long, V::Long(_))
        | (T::Float, V::Float(_))
        | (T::Double, V::Double(_))
        | (T::Text, V::Text(_))
        | (T::Bytes, V::Bytes(_))
        | (T::Spatial, V::Spatial { .. }) => return Some(()),
        (T::Decimal { .. }, V::Bytes(bytes)) => V::Decimal(unscaled(bytes).ok()?),
        (T::Uuid, V::Text(text)) => V::Uuid(text.parse().ok()?),
        (T::Date, V::Int(days)) if DAYS.contains(days) => V::Date(*days),
        (T::Time { .. }, V::Long(micros)) => V::Time(micros.checked_mul(TICKS_PER_MICRO)?),
        (T::Time { .. }, V::Text(text)) => {
            let time: NaiveTime = text.parse().ok()?;
            V::Time(ticks(DateTime::UNIX_EPOCH.date_naive().and_time(time))?)
        }
        (T::Timestamp { .. }, V::Long(micros)) => {
            V::Timestamp(micros.checked_mul(TICKS_PER_MICRO)?)
        }
        (T::Timestamp { .. }, V::Text(text)) => V::Timestamp(ticks(text.parse().ok()?)?),
        (T::TimestampOffset { .. }, V::Text(text)) => {
            let at = DateTime::parse_from_rfc3339(text).ok()?;
            V::TimestampOffset {
                utc_ticks: ticks(at.naive_utc())?,
                offset_minutes: (at.offset().local_minus_utc() / 60).try_into().ok()?,
            }
        }
        _ => return None,
    };
    Some(())
}

fn ticks(at: NaiveDateTime) -> Option<i64> {
    let at = at.and_utc();
    let whole = at.timestamp().checked_mul(TICKS_PER_SECOND)?;
    whole.checked_add((at.timestamp_subsec_nanos() / 100).into())
}
