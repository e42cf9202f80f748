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
        let mut value = Value::Null;
        self.next(None, &mut value)?;
        match value {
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
        let mut values = Vec::from_iter(table.columns.iter().map(|_| Value::Null));
        for (i, (column, value)) in table.columns.iter().zip(&mut values).enumerate() {
            self.column(column, || table.is_key(i), value)?;
        }
        Ok(values)
    }

    /// Decodes the cells that `types::select_column` selected for a column of the key.
    pub fn key(&mut self, column: &Column) -> Result<Value> {
        let mut value = Value::Null;
        self.column(column, || true, &mut value).map(|()| value)
    }

    #[inline(always)]
    fn column(
        &mut self,
        column: &Column,
        is_key: impl Fn() -> bool,
        value: &mut Value,
    ) -> Result<()> {
        use {ColumnType as Type, Value as V};
        let unread_bytes = match column.bytes_limit {
            Some(_) => self.optional::<i64>()?,
            None => None,
        };
        let decimal_scale = match column.kind {
            Type::Decimal { scale, .. } => Some(scale),
            _ => None,
        };
        self.next(decimal_scale, value)?;
        match (column.kind, &mut *value) {
            (Type::Spatial, wkb) => match (wkb, self.optional()?) {
                (V::Bytes(wkb), Some(srid)) => {
                    let wkb = std::mem::take(wkb).into();
                    *value = V::Spatial { wkb, srid };
                }
                (V::Null, None) => {}
                _ => return Err(type_changed(column)),
            },
            (Type::Text, V::Bytes(utf16)) if is_key() => *value = V::Text(escape_key_text(utf16)),
            (Type::Text, V::Bytes(utf16)) => *value = V::Text(text(utf16)),
            (_, V::Null)
            | (Type::Bool, V::Bool(_))
            | (Type::Int, V::Int(_))
            | (Type::Long, V::Long(_))
            | (Type::Float, V::Float(_))
            | (Type::Double, V::Double(_))
            | (Type::Decimal { .. }, V::Decimal(_))
            | (Type::Text, V::Text(_))
            | (Type::Uuid, V::Uuid(_))
            | (Type::Bytes, V::Bytes(_))
            | (Type::Date, V::Date(_))
            | (Type::Time { .. }, V::Time(_))
            | (Type::Timestamp { .. }, V::Timestamp(_))
            | (Type::TimestampOffset { .. }, V::TimestampOffset { .. }) => {}
            _ => return Err(type_changed(column)),
        }
        if let Some(bytes) = unread_bytes {
            *value = V::TooLarge(bytes as usize);
        }
        Ok(())
    }

    /// Writes the next cell to `value`, unless it is NULL. Each value is written where it will stay,
    /// since moving one that was just written costs more than decoding it.
    #[inline(always)]
    fn next(&mut self, decimal_scale: Option<u8>, value: &mut Value) -> Result<()> {
        use {ColumnData as Data, Value as V};
        let too_few = || Error::stale("SQL Server returned too few columns");
        match self.0.next().ok_or_else(too_few)? {
            Data::Bit(cell) => write(value, cell, V::Bool),
            Data::U8(cell) => write(value, cell, |n| V::Int(n.into())),
            Data::I16(cell) => write(value, cell, |n| V::Int(n.into())),
            Data::I32(cell) => write(value, cell, V::Int),
            Data::I64(cell) => write(value, cell, V::Long),
            Data::F32(cell) => write(value, cell, V::Float),
            Data::F64(cell) => write(value, cell, V::Double),
            Data::Numeric(Some(n)) if Some(n.scale()) != decimal_scale => {
                return Err(Error::stale("a decimal column changed its scale"));
            }
            Data::Numeric(cell) => write(value, cell, |n| V::Decimal(n.value())),
            Data::String(cell) => write(value, cell, |text| V::Text(text.into_owned())),
            Data::Xml(cell) => write(value, cell, |xml| V::Text(xml.into_owned().into_string())),
            Data::Guid(cell) => write(value, cell, V::Uuid),
            Data::Binary(cell) => write(value, cell, |bytes| V::Bytes(bytes.into_owned())),
            Data::Date(cell) => write(value, cell, |date| V::Date(days_since_1970(date.days()))),
            Data::Time(cell) => write(value, cell, |time| V::Time(time_ticks(time))),
            Data::DateTime2(cell) => write(value, cell, |at| V::Timestamp(datetime2_ticks(at))),
            // The date and time on the wire are already UTC.
            Data::DateTimeOffset(cell) => write(value, cell, |at| V::TimestampOffset {
                utc_ticks: datetime2_ticks(at.datetime2()),
                offset_minutes: at.offset(),
            }),
            // A `datetime` counts 1/300 s, which the server shows as .000, .003 and .007.
            Data::DateTime(cell) => write(value, cell, |at| {
                let ms = (i64::from(at.seconds_fragments()) * 10 + 1) / 3;
                since_1900(at.days().into(), ms * TICKS_PER_MILLI)
            }),
            Data::SmallDateTime(cell) => write(value, cell, |at| {
                let minutes = i64::from(at.seconds_fragments());
                since_1900(at.days().into(), minutes * 60 * TICKS_PER_SECOND)
            }),
        }
        Ok(())
    }
}

/// `value` is NULL, so there is nothing to drop.
#[inline(always)]
fn write<T>(value: &mut Value, cell: Option<T>, convert: impl FnOnce(T) -> Value) {
    if let Some(cell) = cell {
        std::mem::forget(std::mem::replace(value, convert(cell)));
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
