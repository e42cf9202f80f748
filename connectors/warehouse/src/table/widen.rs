//! Finds the type that holds both what a column has and what a field brings.

use rowtide_core::ColumnType as T;
use rowtide_core::warehouse::Field;

use crate::capacity::{Capacity, resolution};
use crate::column::field;

const DECIMAL_DIGITS_MAX: u32 = 38;

/// Returns `None` if the column is wide enough, or if no type holds both without a loss.
pub fn wider(capacity: Capacity, new: &Field) -> Option<Field> {
    let is_longer = |size: u32| new.size().is_none_or(|new| new > size);
    let is_finer = |ticks: i64, scale: u8| resolution(scale.into()) < ticks;
    let timestamp = |scale: u8| field("", T::Timestamp { scale }, &format!("datetime2({scale})"));
    let is_wider = match (capacity, new.kind) {
        (Capacity::Characters(Some(size)) | Capacity::Utf16Units(Some(size)), T::Text)
        | (Capacity::Bytes(Some(size)), T::Bytes) => is_longer(size),
        (Capacity::Integer { max, .. }, T::Int | T::Long) => integer_max(new) > max,
        (Capacity::Integer { max, .. }, T::Decimal { .. }) => return decimal(digits(max), 0, new),
        (Capacity::Decimal { precision, scale }, _) => {
            return decimal(precision - scale, scale, new);
        }
        (Capacity::Float, T::Double) => true,
        (Capacity::Time(ticks), T::Time { scale })
        | (Capacity::TimestampOffset(ticks), T::TimestampOffset { scale }) => {
            is_finer(ticks, scale)
        }
        (Capacity::Timestamp(ticks), T::Timestamp { scale }) => {
            return is_finer(ticks, scale).then(|| timestamp(scale));
        }
        (Capacity::Datetime, T::Timestamp { scale }) if new.base() == "datetime2" => {
            return Some(timestamp(scale.max(3)));
        }
        (Capacity::Date, T::Timestamp { scale }) => return Some(timestamp(scale)),
        _ => false,
    };
    is_wider.then(|| new.clone())
}

fn integer_max(field: &Field) -> i64 {
    match (field.kind, field.base()) {
        (T::Int, "tinyint") => u8::MAX.into(),
        (T::Int, "smallint") => i16::MAX.into(),
        (T::Int, _) => i32::MAX.into(),
        _ => i64::MAX,
    }
}

fn digits(max: i64) -> u32 {
    max.ilog10() + 1
}

/// `whole` and `fraction` count the column's digits on either side of the point.
fn decimal(whole: u32, fraction: u32, new: &Field) -> Option<Field> {
    let (new_whole, new_fraction) = match new.kind {
        T::Int | T::Long => (digits(integer_max(new)), 0),
        T::Decimal { precision, scale } => (precision.saturating_sub(scale).into(), scale.into()),
        _ => return None,
    };
    let scale = fraction.max(new_fraction);
    let precision = whole.max(new_whole) + scale;
    let kind = T::Decimal {
        precision: precision.try_into().ok()?,
        scale: scale.try_into().ok()?,
    };
    (precision <= DECIMAL_DIGITS_MAX).then(|| field("", kind, "decimal"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_keeps_the_digits_of_both_types_or_is_left_alone() {
        let column = |precision, scale| Capacity::Decimal { precision, scale };
        let decimal = |precision, scale| T::Decimal { precision, scale };
        let widened = |column, kind| wider(column, &field("", kind, "")).map(|field| field.kind);
        assert_eq!(widened(column(9, 2), decimal(9, 3)), Some(decimal(10, 3)));
        assert_eq!(widened(column(9, 2), T::Int), Some(decimal(12, 2)));
        assert_eq!(widened(column(38, 0), decimal(38, 1)), None);
        let int = Capacity::integer(i32::MIN, i32::MAX);
        assert_eq!(widened(int, decimal(5, 2)), Some(decimal(12, 2)));
        assert_eq!(
            (widened(int, T::Int), widened(int, T::Double)),
            (None, None)
        );
    }
}
