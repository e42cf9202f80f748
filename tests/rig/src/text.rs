//! Writes the types that JSON lacks as text, so that Avro, table rows and literals compare equal.

use chrono::{DateTime, NaiveDateTime, TimeDelta};

pub(crate) const NANOS_PER_DAY: i128 = 86_400_000_000_000;

pub(crate) fn bytes(bytes: &[u8]) -> String {
    format!("0x{}", hex::encode(bytes))
}

/// `unscaled` is an integer in decimal digits, perhaps with a minus sign.
pub(crate) fn decimal(unscaled: &str, scale: usize) -> String {
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    let digits = format!("{digits:0>width$}", width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    format!(
        "{sign}{whole}{}{fraction}",
        if scale == 0 { "" } else { "." }
    )
}

pub(crate) fn date(days_since_1970: i64) -> String {
    (DateTime::UNIX_EPOCH.naive_utc() + TimeDelta::days(days_since_1970))
        .date()
        .to_string()
}

/// A time of day with `digits` decimals, the rest cut off.
pub(crate) fn time(nanos: i128, digits: usize) -> String {
    assert!(
        (0..NANOS_PER_DAY).contains(&nanos),
        "{nanos} ns is not a time of day"
    );
    let clock = NaiveDateTime::default() + TimeDelta::nanoseconds(nanos as i64);
    let full = clock.format("%H:%M:%S%.9f").to_string();
    full[.."00:00:00.".len() + digits]
        .trim_end_matches('.')
        .to_owned()
}

pub(crate) fn timestamp(nanos_since_1970: i128, digits: usize) -> String {
    let days = nanos_since_1970.div_euclid(NANOS_PER_DAY) as i64;
    format!(
        "{}T{}",
        date(days),
        time(nanos_since_1970.rem_euclid(NANOS_PER_DAY), digits)
    )
}
