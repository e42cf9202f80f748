//! Whether a column can take a value unchanged.
//!
//! Invariant: a value that a server would round, cut short or refuse never reaches it. Columns are
//! judged by the values that arrive, so a source may widen a type long before its target has to.

use rowtide_core::warehouse::Destination;
use rowtide_core::{ColumnType, Error, Result, TICKS_PER_MILLI, Value};

use crate::layout::{Bound, Role, staged};
use crate::server::Dialect;

const KEY_CHARS_SHOWN: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holds {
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
    /// PostgreSQL's text: so many characters, and no NUL.
    Characters(Option<u32>),
    /// SQL Server's text: so many UTF-16 units.
    Units(Option<u32>),
    Uuid,
    Bytes(Option<u32>),
    /// PostgreSQL's `bytea`, which also takes shapes as EWKB and text as UTF-8.
    AnyBytes,
    Spatial,
    Date,
    /// Whole multiples of so many ticks.
    Time(i64),
    Timestamp(i64),
    /// SQL Server's `datetime`, whose milliseconds end in 0, 3 or 7.
    CoarseTimestamp,
    TimestampOffset(i64),
    /// A type that the server reads from text, and refuses if it cannot.
    Parsed,
}

/// The ticks between two times that have so many decimals.
pub fn step(scale: u32) -> i64 {
    10_i64.pow(7_u32.saturating_sub(scale))
}

impl Holds {
    pub fn integer<T: Into<i64>>(min: T, max: T) -> Self {
        let (min, max) = (min.into(), max.into());
        Self::Integer { min, max }
    }

    fn takes(self, kind: ColumnType) -> bool {
        use ColumnType as T;
        match self {
            Self::Bool => kind == T::Bool,
            Self::Integer { .. } => matches!(kind, T::Int | T::Long),
            Self::Float => kind == T::Float,
            Self::Double => matches!(kind, T::Float | T::Double),
            Self::Decimal { .. } | Self::AnyDecimal => {
                matches!(kind, T::Int | T::Long | T::Decimal { .. })
            }
            Self::Characters(_) | Self::Units(_) => !matches!(kind, T::Bytes | T::Spatial),
            Self::Uuid => kind == T::Uuid,
            Self::Bytes(_) => kind == T::Bytes,
            Self::AnyBytes => matches!(kind, T::Bytes | T::Spatial | T::Text),
            Self::Spatial => kind == T::Spatial,
            Self::Date => kind == T::Date,
            Self::Time(_) => matches!(kind, T::Time { .. }),
            Self::Timestamp(_) | Self::CoarseTimestamp => matches!(kind, T::Timestamp { .. }),
            Self::TimestampOffset(_) => matches!(kind, T::TimestampOffset { .. }),
            Self::Parsed => kind == T::Text,
        }
    }

    /// Why a value of a kind that the column takes does not fit it.
    fn objection(self, value: &Value, kind: ColumnType) -> Option<&'static str> {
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
            (_, Value::Null) => None,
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
            (Self::Characters(_), Value::Text(text)) if text.contains('\0') => Some(NUL),
            (Self::Characters(Some(max)) | Self::Units(Some(max)), _) => {
                let is_longer = |text: &str| {
                    let length = || match self {
                        Self::Units(_) => text.encode_utf16().count(),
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
            (Self::Time(step), Value::Time(ticks))
            | (Self::Timestamp(step), Value::Timestamp(ticks))
            | (
                Self::TimestampOffset(step),
                Value::TimestampOffset {
                    utc_ticks: ticks, ..
                },
            ) => (ticks % step != 0).then_some(DIGITS),
            (Self::CoarseTimestamp, Value::Timestamp(ticks)) => {
                let last_digits = ticks.rem_euclid(10 * TICKS_PER_MILLI);
                (![0, 3 * TICKS_PER_MILLI, 7 * TICKS_PER_MILLI].contains(&last_digits))
                    .then_some(DIGITS)
            }
            _ => None,
        }
    }
}

const NUL: &str = "has a NUL character";

pub fn check_type(dialect: &dyn Dialect, bound: &Bound) -> Result<()> {
    let Bound {
        field,
        column,
        role,
    } = bound;
    let (suits, wanted) = match role {
        Role::Live => (column.holds == Holds::Bool, dialect.declare(field, false)),
        Role::UpdatedAt => (
            column.holds.takes(field.kind) || matches!(column.holds, Holds::TimestampOffset(_)),
            dialect.words().instant.to_owned(),
        ),
        _ => (
            column.holds.takes(field.kind),
            dialect.declare(field, false),
        ),
    };
    match suits {
        true => Ok(()),
        false => Err(Error::permanent(format!(
            "column {} is {}, which cannot hold values of type {}. Change its type to {wanted}",
            column.name, column.declared, field.declared
        ))),
    }
}

pub fn check(
    dialect: &dyn Dialect,
    table: &Destination,
    columns: &[Bound],
    rows: &[Vec<Value>],
) -> Result<()> {
    for row in rows {
        for (i, Bound { field, column, .. }) in staged(columns) {
            let Some(objection) = column.holds.objection(&row[i], field.kind) else {
                continue;
            };
            let wanted = match dialect.declare(field, false) {
                _ if objection == NUL => "bytea".into(),
                natural if natural == column.declared => "a wider one".into(),
                natural => natural,
            };
            return Err(Error::permanent(format!(
                "a value of {}{} {objection} for column {}, which is {}. Change its type to {wanted}",
                table.source,
                describe_key(columns, row),
                column.name,
                column.declared,
            )));
        }
    }
    Ok(())
}

fn describe_key(columns: &[Bound], row: &[Value]) -> String {
    let key = columns.iter().zip(row).filter(|(c, _)| c.role == Role::Key);
    let parts = key.map(|(Bound { field, .. }, value)| {
        let text: String = value
            .text(field.kind)
            .chars()
            .take(KEY_CHARS_SHOWN)
            .collect();
        format!("{} = {text:?}", field.name)
    });
    match parts.collect::<Vec<_>>().join(", ") {
        key if key.is_empty() => key,
        key => format!(" at key ({key})"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_fits_only_if_no_digit_is_lost() {
        let (precision, scale) = (38, 4);
        let fits = |unscaled, precision, digits| {
            let holds = Holds::Decimal {
                precision,
                scale: digits,
            };
            let kind = ColumnType::Decimal {
                precision: 38,
                scale,
            };
            holds.objection(&Value::Decimal(unscaled), kind).is_none()
        };
        assert!(fits(-9_999_900, 5, 2) && fits(10_i128.pow(38) - 1, precision, 4));
        assert!(fits(10_i128.pow(38) - 1, 1000, 500));
        assert!(!fits(10_000_000, 5, 2) && !fits(-10_010, 5, 2) && !fits(10_000, 38, 38));
    }

    #[test]
    fn each_server_counts_text_in_its_own_units() {
        let objection =
            |holds: Holds, text: &str| holds.objection(&Value::Text(text.into()), ColumnType::Text);
        assert_eq!(objection(Holds::Characters(Some(2)), "日🌊"), None);
        assert!(objection(Holds::Units(Some(2)), "日🌊").is_some());
        // PostgreSQL would cut trailing spaces off without a word.
        assert!(objection(Holds::Characters(Some(2)), "ab ").is_some());
    }

    #[test]
    fn a_time_is_never_rounded() {
        let fits = |holds: Holds, ticks| {
            let kind = ColumnType::Timestamp { scale: 7 };
            holds.objection(&Value::Timestamp(ticks), kind).is_none()
        };
        assert!(fits(Holds::Timestamp(step(6)), -10) && !fits(Holds::Timestamp(step(6)), -1));
        assert!(fits(Holds::CoarseTimestamp, -3 * TICKS_PER_MILLI));
        assert!(!fits(Holds::CoarseTimestamp, 5 * TICKS_PER_MILLI));
    }
}
