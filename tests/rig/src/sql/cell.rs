//! TDS values as JSON, in the form that the documented Avro mapping decodes to.

use serde_json::{Value, json};
use tiberius::ColumnData;
use tiberius::time::{Date, DateTime2, Time};

use crate::text::{self, NANOS_PER_DAY};

const DAYS_FROM_YEAR_1_TO_1970: i64 = 719_162;
const DAYS_FROM_1900_TO_1970: i128 = 25_567;
const NANOS_PER_MINUTE: i128 = 60_000_000_000;

/// Times have six decimals, or with `exact` as many as their column declares.
pub(super) fn to_json(data: &ColumnData<'_>, exact: bool) -> Value {
    let digits = |scale: u8| if exact { usize::from(scale) } else { 6 };
    let since_1900 = |days: i128, nanos| (days - DAYS_FROM_1900_TO_1970) * NANOS_PER_DAY + nanos;
    match data {
        ColumnData::U8(value) => json!(value),
        ColumnData::I16(value) => json!(value),
        ColumnData::I32(value) => json!(value),
        ColumnData::I64(value) => json!(value),
        ColumnData::F32(value) => json!(value.map(f64::from)),
        ColumnData::F64(value) => json!(value),
        ColumnData::Bit(value) => json!(value),
        ColumnData::String(value) => json!(value),
        ColumnData::Guid(value) => json!(value.map(|guid| guid.to_string())),
        ColumnData::Binary(value) => json!(value.as_deref().map(text::bytes)),
        ColumnData::Xml(value) => json!(value.as_ref().map(|xml| xml.to_string())),
        ColumnData::Numeric(value) => {
            json!(value.map(|n| text::decimal(&n.value().to_string(), n.scale().into())))
        }
        ColumnData::Date(value) => json!(value.map(|date| text::date(days(date)))),
        ColumnData::Time(value) => {
            json!(value.map(|time| text::time(nanos(time), digits(time.scale()))))
        }
        ColumnData::DateTime2(value) => {
            json!(value.map(|at| text::timestamp(instant(at), digits(at.time().scale()))))
        }
        ColumnData::DateTime(value) => json!(value.map(|at| {
            // Ticks of 1/300 s, which the server shows as .000, .003 and .007.
            let millis = (i128::from(at.seconds_fragments()) * 10 + 1) / 3;
            text::timestamp(since_1900(at.days().into(), millis * 1_000_000), 6)
        })),
        ColumnData::SmallDateTime(value) => json!(value.map(|at| {
            let minutes = i128::from(at.seconds_fragments());
            text::timestamp(since_1900(at.days().into(), minutes * NANOS_PER_MINUTE), 6)
        })),
        ColumnData::DateTimeOffset(value) => json!(value.map(|at| {
            let (utc, offset) = (at.datetime2(), at.offset());
            let local = text::timestamp(
                instant(utc) + i128::from(offset) * NANOS_PER_MINUTE,
                utc.time().scale().into(),
            );
            let sign = if offset < 0 { '-' } else { '+' };
            format!(
                "{local}{sign}{:02}:{:02}",
                offset.abs() / 60,
                offset.abs() % 60
            )
        })),
    }
}

fn days(date: Date) -> i64 {
    i64::from(date.days()) - DAYS_FROM_YEAR_1_TO_1970
}

fn nanos(time: Time) -> i128 {
    i128::from(time.increments()) * 10_i128.pow(9 - u32::from(time.scale()))
}

fn instant(at: DateTime2) -> i128 {
    i128::from(days(at.date())) * NANOS_PER_DAY + nanos(at.time())
}
