//! Turns the driver's rows into values. No other module of the source reads the driver's cells.
//!
//! Invariant: a cell becomes exactly the value that the server sent, or an error. A type other than
//! the expected one means that the table was altered after it was described.

use encoding_rs::UTF_16LE;
use rowtide_core::{
    Column, ColumnType, Error, Lsn, Result, TICKS_PER_DAY, TICKS_PER_MILLI, TICKS_PER_SECOND,
    TableSchema, Value,
};
use tiberius::time::{DateTime2, Time};
use tiberius::{ColumnData, Row};

use crate::keys::escape_key_text;

const DAYS_FROM_YEAR_1_TO_1970: i32 = 719_162;
const DAYS_FROM_1900_TO_1970: i64 = 25_567;

/// One row, consumed from left to right.
pub struct Cells(std::vec::IntoIter<ColumnData<'static>>);

impl Cells {
    pub fn new(row: Row) -> Self {
        Self(row.into_iter())
    }

    /// Returns the next cell, and fails if it is NULL.
    pub fn get<T: FromValue>(&mut self) -> Result<T> {
        self.optional()?
            .ok_or_else(|| Error::stale("SQL Server returned NULL where a value was due"))
    }

    pub fn optional<T: FromValue>(&mut self) -> Result<Option<T>> {
        match self.next(None)? {
            Value::Null => Ok(None),
            value => T::from_value(value)
                .map(Some)
                .ok_or_else(|| Error::stale("SQL Server returned a value of an unexpected type")),
        }
    }

    /// Whether the next cell is the `int` 1, as `IS_MEMBER` and `HAS_PERMS_BY_NAME` say yes.
    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.optional::<i32>()? == Some(1))
    }

    /// Decodes the cells that `types::select_list` selected.
    pub fn row(&mut self, table: &TableSchema) -> Result<Vec<Value>> {
        let mut values = Vec::with_capacity(table.columns.len());
        for (i, column) in table.columns.iter().enumerate() {
            values.push(self.column(column, || table.is_key(i))?);
        }
        Ok(values)
    }

    /// Decodes the cells that `types::select_column` selected for a column of the key.
    pub fn key(&mut self, column: &Column) -> Result<Value> {
        self.column(column, || true)
    }

    #[inline(always)]
    fn column(&mut self, column: &Column, is_key: impl Fn() -> bool) -> Result<Value> {
        let unread_bytes = match column.bytes_limit {
            Some(_) => self.optional::<i64>()?,
            None => None,
        };
        let value = self.value(column, is_key)?;
        Ok(unread_bytes.map_or(value, |bytes| Value::TooLarge(bytes as usize)))
    }

    #[inline(always)]
    fn value(&mut self, column: &Column, is_key: impl Fn() -> bool) -> Result<Value> {
        use {ColumnType as Type, Value as V};
        let decimal_scale = match column.kind {
            Type::Decimal { scale, .. } => Some(scale),
            _ => None,
        };
        match (column.kind, self.next(decimal_scale)?) {
            (Type::Spatial, wkb) => Ok(match (wkb, self.optional()?) {
                (V::Bytes(wkb), Some(srid)) => V::Spatial {
                    wkb: wkb.into(),
                    srid,
                },
                (V::Null, None) => V::Null,
                _ => return Err(type_changed(column)),
            }),
            (Type::Text, V::Bytes(utf16)) => Ok(V::Text(match is_key() {
                true => escape_key_text(&utf16),
                false => text(&utf16),
            })),
            (_, value @ V::Null)
            | (Type::Bool, value @ V::Bool(_))
            | (Type::Int, value @ V::Int(_))
            | (Type::Long, value @ V::Long(_))
            | (Type::Float, value @ V::Float(_))
            | (Type::Double, value @ V::Double(_))
            | (Type::Decimal { .. }, value @ V::Decimal(_))
            | (Type::Text, value @ V::Text(_))
            | (Type::Uuid, value @ V::Uuid(_))
            | (Type::Bytes, value @ V::Bytes(_))
            | (Type::Date, value @ V::Date(_))
            | (Type::Time { .. }, value @ V::Time(_))
            | (Type::Timestamp { .. }, value @ V::Timestamp(_))
            | (Type::TimestampOffset { .. }, value @ V::TimestampOffset { .. }) => Ok(value),
            _ => Err(type_changed(column)),
        }
    }

    // Without inlining, returning the value through memory costs more than decoding it.
    #[inline(always)]
    fn next(&mut self, decimal_scale: Option<u8>) -> Result<Value> {
        use ColumnData as Data;
        let cell = self
            .0
            .next()
            .ok_or_else(|| Error::stale("SQL Server returned too few columns"))?;
        let value = match cell {
            Data::Bit(cell) => cell.map(Value::Bool),
            Data::U8(cell) => cell.map(|n| Value::Int(n.into())),
            Data::I16(cell) => cell.map(|n| Value::Int(n.into())),
            Data::I32(cell) => cell.map(Value::Int),
            Data::I64(cell) => cell.map(Value::Long),
            Data::F32(cell) => cell.map(Value::Float),
            Data::F64(cell) => cell.map(Value::Double),
            Data::Numeric(Some(n)) if Some(n.scale()) != decimal_scale => {
                return Err(Error::stale("a decimal column changed its scale"));
            }
            Data::Numeric(cell) => cell.map(|n| Value::Decimal(n.value())),
            Data::String(cell) => cell.map(|text| Value::Text(text.into_owned())),
            Data::Xml(cell) => cell.map(|xml| Value::Text(xml.into_owned().into_string())),
            Data::Guid(cell) => cell.map(Value::Uuid),
            Data::Binary(cell) => cell.map(|bytes| Value::Bytes(bytes.into_owned())),
            Data::Date(cell) => cell.map(|date| Value::Date(days_since_1970(date.days()))),
            Data::Time(cell) => cell.map(|time| Value::Time(time_ticks(time))),
            Data::DateTime2(cell) => cell.map(|at| Value::Timestamp(datetime2_ticks(at))),
            // The date and time on the wire are already UTC.
            Data::DateTimeOffset(cell) => cell.map(|at| Value::TimestampOffset {
                utc_ticks: datetime2_ticks(at.datetime2()),
                offset_minutes: at.offset(),
            }),
            // A `datetime` counts 1/300 s, which the server shows as .000, .003 and .007.
            Data::DateTime(cell) => cell.map(|at| {
                let ms = (i64::from(at.seconds_fragments()) * 10 + 1) / 3;
                since_1900(at.days().into(), ms * TICKS_PER_MILLI)
            }),
            Data::SmallDateTime(cell) => cell.map(|at| {
                let minutes = i64::from(at.seconds_fragments());
                since_1900(at.days().into(), minutes * 60 * TICKS_PER_SECOND)
            }),
        };
        Ok(value.unwrap_or(Value::Null))
    }
}

/// A lone surrogate becomes U+FFFD.
fn text(utf16: &[u8]) -> String {
    let mut text = UTF_16LE.decode_without_bom_handling(utf16).0.into_owned();
    // The decoder reserves three bytes for each character, which a batch's size does not count.
    text.shrink_to_fit();
    text
}

fn type_changed(column: &Column) -> Error {
    let Column { name, sql, .. } = column;
    Error::stale(format!(
        "column {name} no longer arrives as {}",
        sql.declared
    ))
}

fn days_since_1970(days_since_year_1: u32) -> i32 {
    days_since_year_1.cast_signed() - DAYS_FROM_YEAR_1_TO_1970
}

fn time_ticks(time: Time) -> i64 {
    time.increments().cast_signed() * 10_i64.pow(7_u32.saturating_sub(time.scale().into()))
}

fn datetime2_ticks(at: DateTime2) -> i64 {
    i64::from(days_since_1970(at.date().days())) * TICKS_PER_DAY + time_ticks(at.time())
}

fn since_1900(days: i64, ticks: i64) -> Value {
    Value::Timestamp((days - DAYS_FROM_1900_TO_1970) * TICKS_PER_DAY + ticks)
}

/// A `datetime` on the server's clock.
pub struct ServerTime(i64);

impl ServerTime {
    /// Formats the time as ISO 8601, which `CAST` reads back exactly under every language setting.
    pub fn text(&self) -> String {
        Value::Timestamp(self.0).text(ColumnType::Timestamp { scale: 3 })
    }

    /// The milliseconds since that clock showed the start of 1970.
    pub fn ms(&self) -> i64 {
        self.0.div_euclid(TICKS_PER_MILLI)
    }
}

pub trait FromValue: Sized {
    fn from_value(value: Value) -> Option<Self>;
}

macro_rules! from_value {
    ($($target:ty: $pattern:pat => $converted:expr,)*) => {$(
        impl FromValue for $target {
            fn from_value(value: Value) -> Option<Self> {
                match value {
                    $pattern => $converted,
                    _ => None,
                }
            }
        }
    )*};
}

from_value! {
    bool: Value::Bool(value) => Some(value),
    u8: Value::Int(value) => value.try_into().ok(),
    i32: Value::Int(value) => Some(value),
    i64: Value::Long(value) => Some(value),
    String: Value::Text(value) => Some(value),
    uuid::Uuid: Value::Uuid(value) => Some(value),
    Vec<u8>: Value::Bytes(value) => Some(value),
    Lsn: Value::Bytes(value) => value.try_into().ok().map(Lsn),
    ServerTime: Value::Timestamp(value) => Some(ServerTime(value)),
}
