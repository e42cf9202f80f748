//! Column values, exact as SQL Server holds them.

use chrono::{DateTime, NaiveDateTime};
use uuid::Uuid;

use crate::ColumnType;

/// A tick is 100 ns, SQL Server's finest unit of time.
pub const TICKS_PER_SECOND: i64 = 10_000_000;
pub const TICKS_PER_MILLI: i64 = TICKS_PER_SECOND / 1000;
pub const TICKS_PER_MICRO: i64 = TICKS_PER_MILLI / 1000;
pub const TICKS_PER_DAY: i64 = 86_400 * TICKS_PER_SECOND;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    /// The server withholds this old value. It is not known to be NULL.
    Unavailable,
    Bool(bool),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    /// Unscaled; the column has the scale.
    Decimal(i128),
    Text(String),
    Uuid(Uuid),
    Bytes(Vec<u8>),
    Spatial {
        wkb: Box<[u8]>,
        srid: i32,
    },
    /// Days since 1970-01-01, in the proleptic Gregorian calendar.
    Date(i32),
    /// Ticks since midnight.
    Time(i64),
    /// Ticks since 1970-01-01, in no time zone.
    Timestamp(i64),
    TimestampOffset {
        utc_ticks: i64,
        offset_minutes: i16,
    },
}

impl Value {
    /// About how much memory the value takes.
    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) => text.len(),
                Self::Bytes(bytes) => bytes.len(),
                Self::Spatial { wkb, .. } => wkb.len(),
                _ => 0,
            }
    }

    /// The exact text form: ISO 8601 for times, with the column's digits, and hex for bytes.
    /// Hashed columns, load cursors and string-typed events depend on it, so it never changes.
    pub fn text(&self, kind: ColumnType) -> String {
        let scale = match kind {
            ColumnType::Decimal { scale, .. }
            | ColumnType::Time { scale }
            | ColumnType::Timestamp { scale }
            | ColumnType::TimestampOffset { scale } => usize::from(scale),
            _ => 0,
        };
        match self {
            Self::Null | Self::Unavailable => "NULL".into(),
            Self::Bool(value) => u8::from(*value).to_string(),
            Self::Int(value) => value.to_string(),
            Self::Long(value) => value.to_string(),
            Self::Float(value) => value.to_string(),
            Self::Double(value) => value.to_string(),
            Self::Decimal(unscaled) => decimal_text(*unscaled, scale),
            Self::Text(text) => text.clone(),
            Self::Uuid(uuid) => uuid.to_string(),
            Self::Bytes(bytes) => hex::encode(bytes),
            Self::Spatial { wkb, srid } => format!("{srid}:{}", hex::encode(wkb)),
            Self::Date(days) => civil(i64::from(*days) * TICKS_PER_DAY).date().to_string(),
            Self::Time(ticks) => time_text(*ticks, scale),
            Self::Timestamp(ticks) => timestamp_text(*ticks, scale),
            Self::TimestampOffset {
                utc_ticks,
                offset_minutes,
            } => {
                let local = utc_ticks + i64::from(*offset_minutes) * 60 * TICKS_PER_SECOND;
                let sign = if *offset_minutes < 0 { '-' } else { '+' };
                let minutes = offset_minutes.unsigned_abs();
                let (hours, minutes) = (minutes / 60, minutes % 60);
                format!(
                    "{}{sign}{hours:02}:{minutes:02}",
                    timestamp_text(local, scale)
                )
            }
        }
    }
}

fn decimal_text(unscaled: i128, scale: usize) -> String {
    let mut text = format!("{:0width$}", unscaled.unsigned_abs(), width = scale + 1);
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    if unscaled < 0 {
        text.insert(0, '-');
    }
    text
}

fn civil(ticks: i64) -> NaiveDateTime {
    DateTime::from_timestamp(ticks.div_euclid(TICKS_PER_SECOND), 0)
        .expect("chrono's range is wider than 64 bits of ticks")
        .naive_utc()
}

fn time_text(ticks: i64, scale: usize) -> String {
    let clock = civil(ticks).time();
    let fraction = format!("{:07}", ticks.rem_euclid(TICKS_PER_SECOND));
    match scale {
        0 => clock.to_string(),
        _ => format!("{clock}.{}", &fraction[..scale.min(7)]),
    }
}

fn timestamp_text(ticks: i64, scale: usize) -> String {
    format!("{}T{}", civil(ticks).date(), time_text(ticks, scale))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_every_digit_before_1970_too() {
        let year_one = -719_162 * TICKS_PER_DAY;
        let text = Value::Timestamp(year_one + 1).text(ColumnType::Timestamp { scale: 7 });
        assert_eq!(text, "0001-01-01T00:00:00.0000001");
        let value = Value::TimestampOffset {
            utc_ticks: 1_000_000,
            offset_minutes: -30,
        };
        let text = value.text(ColumnType::TimestampOffset { scale: 3 });
        assert_eq!(text, "1969-12-31T23:30:00.100-00:30");
        assert_eq!(
            Value::Time(0).text(ColumnType::Time { scale: 0 }),
            "00:00:00"
        );
    }

    #[test]
    fn decimals_keep_their_sign_and_zeros() {
        assert_eq!(decimal_text(-5, 4), "-0.0005");
        assert_eq!(decimal_text(1200, 2), "12.00");
        assert_eq!(decimal_text(7, 0), "7");
    }
}
