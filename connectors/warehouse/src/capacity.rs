//! Which values a column of the warehouse can store unchanged.

use rowtide_core::{ColumnType, TICKS_PER_MILLI, Value};

pub const NUL: &str = "has a NUL character";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Capacity {
    Bool,
    Integer {
        min: i64,
        max: i64,
    },
    Float,
    Double,
    Decimal {
        precision: u32,
        scale: u32,
    },
    /// PostgreSQL's `numeric` without a precision.
    AnyDecimal,
    /// PostgreSQL's text, with its limit in characters. It cannot hold NUL.
    Characters(Option<u32>),
    /// SQL Server's text, with its limit in UTF-16 code units.
    Utf16Units(Option<u32>),
    Uuid,
    Bytes(Option<u32>),
    /// PostgreSQL's `bytea`, which also takes spatial values as EWKB and text as UTF-8.
    AnyBytes,
    Spatial,
    Date,
    /// The number in this and the other time types is their resolution, in ticks.
    Time(i64),
    Timestamp(i64),
    /// SQL Server's `datetime`, whose milliseconds end in 0, 3 or 7.
    Datetime,
    TimestampOffset(i64),
    /// A type that the server reads from text, and refuses if it cannot.
    FromText,
}

/// The resolution, in ticks, of a time type with `scale` decimals.
pub fn resolution(scale: u32) -> i64 {
    10_i64.pow(7_u32.saturating_sub(scale))
}

impl Capacity {
    pub fn integer<T: Into<i64>>(min: T, max: T) -> Self {
        let (min, max) = (min.into(), max.into());
        Self::Integer { min, max }
    }

    /// Whether the column takes values of this type, whatever their size.
    pub fn accepts(self, kind: ColumnType) -> bool {
        use ColumnType as T;
        match self {
            Self::Bool => kind == T::Bool,
            Self::Integer { .. } => matches!(kind, T::Int | T::Long),
            Self::Float => kind == T::Float,
            Self::Double => matches!(kind, T::Float | T::Double),
            Self::Decimal { .. } | Self::AnyDecimal => {
                matches!(kind, T::Int | T::Long | T::Decimal { .. })
            }
            Self::Characters(_) | Self::Utf16Units(_) => !matches!(kind, T::Bytes | T::Spatial),
            Self::Uuid => kind == T::Uuid,
            Self::Bytes(_) => kind == T::Bytes,
            Self::AnyBytes => matches!(kind, T::Bytes | T::Spatial | T::Text),
            Self::Spatial => kind == T::Spatial,
            Self::Date => kind == T::Date,
            Self::Time(_) => matches!(kind, T::Time { .. }),
            Self::Timestamp(_) => matches!(kind, T::Timestamp { .. } | T::Date),
            Self::Datetime => matches!(kind, T::Timestamp { .. }),
            Self::TimestampOffset(_) => matches!(kind, T::TimestampOffset { .. }),
            Self::FromText => kind == T::Text,
        }
    }

    /// A type whose NULL either server converts to this column's.
    pub fn kind_of_null(self) -> ColumnType {
        match self {
            Self::Bytes(_) => ColumnType::Bytes,
            Self::Spatial => ColumnType::Spatial,
            _ => ColumnType::Text,
        }
    }

    /// Why the value does not fit the column, if it does not. The column must accept its type.
    pub fn violation(self, value: &Value, kind: ColumnType) -> Option<&'static str> {
        const RANGE: &str = "is out of range";
        const DIGITS: &str = "has too many decimals";
        const LENGTH: &str = "is too long";
        let number = match (value, kind) {
            (Value::Int(n), _) => Some((i128::from(*n), 0)),
            (Value::Long(n), _) => Some((i128::from(*n), 0)),
            (Value::Decimal(n), ColumnType::Decimal { scale, .. }) => Some((*n, u32::from(scale))),
            _ => None,
        };
        match (self, value) {
            (_, Value::Null | Value::Unavailable) => None,
            (Self::Integer { min, max }, _) => {
                (!(min.into()..=max.into()).contains(&number?.0)).then_some(RANGE)
            }
            (Self::Decimal { precision, scale }, _) => {
                let (unscaled, own_scale) = number?;
                let limit = 10_u128.checked_pow(precision.saturating_sub(scale) + own_scale);
                if limit.is_some_and(|limit| unscaled.unsigned_abs() >= limit) {
                    return Some(RANGE);
                }
                (own_scale > scale && unscaled % 10_i128.pow(own_scale - scale) != 0)
                    .then_some(DIGITS)
            }
            (Self::Characters(_) | Self::FromText, Value::Text(text)) if text.contains('\0') => {
                Some(NUL)
            }
            (Self::Characters(Some(max)) | Self::Utf16Units(Some(max)), _) => {
                let is_longer = |text: &str| {
                    let length = || match self {
                        Self::Utf16Units(_) => text.encode_utf16().count(),
                        _ => text.chars().count(),
                    };
                    text.len() > max as usize && length() > max as usize
                };
                match value {
                    Value::Text(text) => is_longer(text),
                    _ => is_longer(&value.text(kind)),
                }
                .then_some(LENGTH)
            }
            (Self::Bytes(Some(max)), Value::Bytes(bytes)) => {
                (bytes.len() > max as usize).then_some(LENGTH)
            }
            (Self::Time(resolution), Value::Time(ticks))
            | (Self::Timestamp(resolution), Value::Timestamp(ticks))
            | (
                Self::TimestampOffset(resolution),
                Value::TimestampOffset {
                    utc_ticks: ticks, ..
                },
            ) => (ticks % resolution != 0).then_some(DIGITS),
            (Self::Datetime, Value::Timestamp(ticks)) => {
                let last_digits = ticks.rem_euclid(10 * TICKS_PER_MILLI);
                (![0, 3 * TICKS_PER_MILLI, 7 * TICKS_PER_MILLI].contains(&last_digits))
                    .then_some(DIGITS)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_fits_only_if_no_digit_is_lost() {
        let (precision, scale) = (38, 4);
        let fits = |unscaled, precision, digits| {
            let capacity = Capacity::Decimal {
                precision,
                scale: digits,
            };
            let kind = ColumnType::Decimal {
                precision: 38,
                scale,
            };
            capacity
                .violation(&Value::Decimal(unscaled), kind)
                .is_none()
        };
        assert!(fits(-9_999_900, 5, 2) && fits(10_i128.pow(38) - 1, precision, 4));
        assert!(fits(10_i128.pow(38) - 1, 1000, 500));
        assert!(!fits(10_000_000, 5, 2) && !fits(-10_010, 5, 2) && !fits(10_000, 38, 38));
    }

    #[test]
    fn each_server_counts_text_in_its_own_units() {
        let violation = |capacity: Capacity, text: &str| {
            capacity.violation(&Value::Text(text.into()), ColumnType::Text)
        };
        assert_eq!(violation(Capacity::Characters(Some(2)), "日🌊"), None);
        assert!(violation(Capacity::Utf16Units(Some(2)), "日🌊").is_some());
        // PostgreSQL would cut trailing spaces off without an error.
        assert!(violation(Capacity::Characters(Some(2)), "ab ").is_some());
    }

    #[test]
    fn a_time_is_never_rounded() {
        let fits = |capacity: Capacity, ticks| {
            let kind = ColumnType::Timestamp { scale: 7 };
            capacity.violation(&Value::Timestamp(ticks), kind).is_none()
        };
        assert!(
            fits(Capacity::Timestamp(resolution(6)), -10)
                && !fits(Capacity::Timestamp(resolution(6)), -1)
        );
        assert!(fits(Capacity::Datetime, -3 * TICKS_PER_MILLI));
        assert!(!fits(Capacity::Datetime, 5 * TICKS_PER_MILLI));
    }
}
