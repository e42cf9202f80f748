//! A column's type and values in Kafka Connect's terms, as Debezium gives them.
//!
//! Invariant: a value that is already a primitive is left as it is, so a key or a row that was read
//! back from a topic gets the same bytes again.

use std::borrow::Cow;

use rowtide_core::{Column, ColumnType, Error, Result, TICKS_PER_MICRO, TICKS_PER_MILLI, Value};
use serde_json::json;

use super::defaults;
use crate::format::values::to_json;
use crate::options::{DebeziumOptions, DecimalMode, OnUnfitValue, TimeMode};

const NANOS_PER_TICK: i64 = 100;

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Milli,
    Micro,
    Nano,
}

pub struct ConnectColumn {
    pub column: Column,
    is_key: bool,
    clamps: bool,
    decimals: DecimalMode,
    times: TimeMode,
    /// The column's default, as a primitive.
    default: Option<Value>,
}

impl ConnectColumn {
    pub fn new(column: &Column, is_key: bool, options: &DebeziumOptions) -> Result<Self> {
        let declared = &column.sql.declared;
        if column.kind == ColumnType::Spatial || declared == "hierarchyid" {
            return Err(Error::permanent(format!(
                "column {0} has type {declared}, which Debezium publishes in the server's own \
                 binary form, and rowtide does not. Leave it out with exclude_columns = [{0:?}], \
                 or use the envelope format",
                column.name
            )));
        }
        let mut new = Self {
            column: column.clone(),
            is_key,
            clamps: false,
            decimals: options.decimals,
            times: options.times,
            default: None,
        };
        let default = defaults::constant(column);
        new.default = default.and_then(|value| Some(new.primitive(&value).ok()?.into_owned()));
        // Clamping a key could give two rows the same key.
        new.clamps = options.on_unfit_value == OnUnfitValue::Clamp && !is_key;
        Ok(new)
    }

    pub fn is_optional(&self) -> bool {
        self.column.nullable && !self.is_key
    }

    pub fn default(&self) -> Option<&Value> {
        self.default.as_ref()
    }

    fn unit(&self) -> Unit {
        use ColumnType::{Time, Timestamp};
        match (self.times, self.column.kind) {
            (TimeMode::Adaptive, Time { scale: 7.. } | Timestamp { scale: 7.. }) => Unit::Nano,
            (TimeMode::Adaptive, Time { scale: 4.. } | Timestamp { scale: 4.. }) => Unit::Micro,
            _ => Unit::Milli,
        }
    }

    /// The primitive type, the name of its logical type in Connect, and the standard name of that.
    pub fn connect_type(&self) -> (&'static str, Option<String>, Option<&'static str>) {
        use ColumnType as T;
        let plain = |base| (base, None, None);
        let own = |base, name| (base, Some(format!("io.debezium.time.{name}")), None);
        let connect = |base, name, logical| {
            let name = format!("org.apache.kafka.connect.data.{name}");
            (base, Some(name), Some(logical))
        };
        let is_connect = self.times == TimeMode::Connect;
        match (self.column.kind, self.unit()) {
            (T::Bool, _) => plain("boolean"),
            (T::Int, _) => plain("int"),
            (T::Long, _) => plain("long"),
            (T::Float, _) => plain("float"),
            (T::Double, _) => plain("double"),
            (T::Text | T::Uuid, _) => plain("string"),
            (T::Bytes | T::Spatial | T::Unsupported, _) => plain("bytes"),
            (T::Decimal { .. }, _) => match self.decimals {
                DecimalMode::Precise => connect("bytes", "Decimal", "decimal"),
                DecimalMode::Double => plain("double"),
                DecimalMode::String => plain("string"),
            },
            (T::Date, _) if is_connect => connect("int", "Date", "date"),
            (T::Time { .. }, _) if is_connect => connect("int", "Time", "time-millis"),
            (T::Timestamp { .. }, _) if is_connect => {
                connect("long", "Timestamp", "timestamp-millis")
            }
            (T::Date, _) => own("int", "Date"),
            (T::Time { .. }, Unit::Milli) => own("int", "Time"),
            (T::Time { .. }, Unit::Micro) => own("long", "MicroTime"),
            (T::Time { .. }, Unit::Nano) => own("long", "NanoTime"),
            (T::Timestamp { .. }, Unit::Milli) => own("long", "Timestamp"),
            (T::Timestamp { .. }, Unit::Micro) => own("long", "MicroTimestamp"),
            (T::Timestamp { .. }, Unit::Nano) => own("long", "NanoTimestamp"),
            (T::TimestampOffset { .. }, _) => own("string", "ZonedTimestamp"),
        }
    }

    /// The primitive to publish for a value, or `None` for a null.
    pub fn published<'a>(&'a self, value: &'a Value) -> Result<Option<Cow<'a, Value>>> {
        let is_missing = matches!(value, Value::Null | Value::Unavailable);
        if is_missing && self.is_optional() {
            return Ok(None);
        }
        if !is_missing {
            return self.primitive(value).map(Some);
        }
        if self.is_key || (*value == Value::Null && !self.clamps) {
            return Err(self.unfit("is NOT NULL now, and was NULL in a change"));
        }
        Ok(Some(match &self.default {
            Some(default) => Cow::Borrowed(default),
            None => Cow::Owned(self.primitive(&zero(self.column.kind))?.into_owned()),
        }))
    }

    fn primitive<'a>(&self, value: &'a Value) -> Result<Cow<'a, Value>> {
        let text = || value.text(self.column.kind);
        Ok(Cow::Owned(match (value, self.decimals) {
            (Value::Uuid(uuid), _) => Value::Text(format!("{uuid:X}")),
            (Value::Decimal(_), DecimalMode::String) => Value::Text(text()),
            (Value::Decimal(_), DecimalMode::Double) => {
                Value::Double(text().parse().map_err(|_| self.unfit("is no number"))?)
            }
            (Value::TimestampOffset { .. }, _) => Value::Text(shortest_zoned(&text())),
            (Value::Time(ticks) | Value::Timestamp(ticks), _) => Value::Long(match self.unit() {
                Unit::Milli => ticks.div_euclid(TICKS_PER_MILLI),
                Unit::Micro => ticks.div_euclid(TICKS_PER_MICRO),
                Unit::Nano if self.clamps => ticks.saturating_mul(NANOS_PER_TICK),
                Unit::Nano => ticks.checked_mul(NANOS_PER_TICK).ok_or_else(|| {
                    self.unfit(&format!(
                        "holds {}, and Debezium's nanoseconds reach only from 1677 to 2262",
                        text()
                    ))
                })?,
            }),
            _ => return Ok(Cow::Borrowed(value)),
        }))
    }

    /// The value as Connect prints it in a header.
    pub fn header_text(&self, value: &Value) -> Result<String> {
        use base64::Engine;
        Ok(match &*self.primitive(value)? {
            Value::Decimal(_) => value.text(self.column.kind),
            Value::Bytes(bytes) => {
                json!(base64::engine::general_purpose::STANDARD.encode(bytes)).to_string()
            }
            Value::Date(days) => days.to_string(),
            primitive => to_json(primitive, self.column.kind).to_string(),
        })
    }

    fn unfit(&self, problem: &str) -> Error {
        let fix = match self.is_key {
            true => "A key cannot be clamped: use the envelope format for this table",
            false => {
                "Set kafka.debezium.on_unfit_value = \"clamp\" to publish a value that fits, or \
                 exclude the column"
            }
        };
        Error::permanent(format!("column {} {problem}. {fix}", self.column.name))
    }
}

/// The value of a field that cannot be null, when there is neither a value nor a default.
fn zero(kind: ColumnType) -> Value {
    match kind {
        ColumnType::Bool => Value::Bool(false),
        ColumnType::Float => Value::Float(0.0),
        ColumnType::Double => Value::Double(0.0),
        ColumnType::Decimal { .. } => Value::Decimal(0),
        ColumnType::Text | ColumnType::Uuid | ColumnType::Bytes => Value::Text(String::new()),
        ColumnType::TimestampOffset { .. } => Value::Text("1970-01-01T00:00:00Z".into()),
        _ => Value::Long(0),
    }
}

/// ISO 8601 without the fraction's trailing zeros, and with `Z` for UTC.
fn shortest_zoned(exact: &str) -> String {
    let (mut time, offset) = exact.split_at(exact.len() - "+00:00".len());
    if time.contains('.') {
        time = time.trim_end_matches('0').trim_end_matches('.');
    }
    format!("{time}{}", if offset == "+00:00" { "Z" } else { offset })
}
