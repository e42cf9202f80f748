//! Date and time types.
//!
//! Stored forms: date in days from year 1; time and datetime2 in 100 ns ticks; datetime in 1/300 s
//! and smalldatetime in minutes, both from 1900; datetimeoffset as text that starts with the UTC
//! instant, which is all that [`super::INSTANT_COLLATION`] compares.

use std::time::SystemTime;

use chrono::{DateTime, Datelike, Months, NaiveDate, Utc};

use super::{Payload, Type, Value};
use crate::error::Result;

pub const SECOND: i64 = 10_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const DAY: i64 = 1440 * MINUTE;
/// datetime's units in a day.
pub const DATETIME_DAY: i64 = 300 * 86_400;
const DAYS_TO_1900: i64 = 693_595;
const DAYS_TO_1970: i64 = 719_162;
const END_OF_TIME: i64 = 3_652_059 * DAY;

pub const INSTANT_DIGITS: usize = 19;

/// Ticks in the last digit of this scale.
pub fn tick_unit(scale: u8) -> i64 {
    10_i64.pow(7 - u32::from(scale))
}

/// An instant in ticks from year 1.
pub fn ticks_of(time: SystemTime) -> i64 {
    DateTime::<Utc>::from(time).timestamp_micros() * 10 + DAYS_TO_1970 * DAY
}

/// A local time in ticks from year 1, and its offset from UTC in minutes.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub ticks: i64,
    pub offset: i16,
}

impl Moment {
    pub fn from_utc(utc: i64, offset: i16) -> Self {
        Self {
            ticks: utc + i64::from(offset) * MINUTE,
            offset,
        }
    }

    pub fn utc(self) -> i64 {
        self.ticks - i64::from(self.offset) * MINUTE
    }

    pub fn of(value: &Value, ty: Type) -> Self {
        let ticks = match ty {
            Type::Date => value.int() * DAY,
            Type::Time(_) => DAYS_TO_1900 * DAY + value.int(),
            Type::SmallDateTime => DAYS_TO_1900 * DAY + value.int() * MINUTE,
            Type::DateTime => {
                let (days, rest) = (
                    value.int().div_euclid(DATETIME_DAY),
                    value.int().rem_euclid(DATETIME_DAY),
                );
                (DAYS_TO_1900 + days) * DAY + (rest * 100_000 + 1) / 3
            }
            Type::DateTimeOffset(_) => {
                let (utc, offset) = value.str().split_at(INSTANT_DIGITS);
                return Self::from_utc(
                    utc.parse().expect("an instant"),
                    offset.parse().expect("an offset"),
                );
            }
            _ => value.int(),
        };
        Self { ticks, offset: 0 }
    }

    pub fn store(self, to: Type) -> Result<Value> {
        let out_of_range = || {
            error!(
                242,
                "The conversion to a {} data type resulted in an out-of-range value.",
                to.name()
            )
        };
        // Rounding that would pass the end of the range cuts instead.
        let round = |ticks: i64, scale, end| {
            let unit = tick_unit(scale);
            ((ticks + unit / 2) / unit * unit).min(end - unit)
        };
        if !(0..END_OF_TIME).contains(&self.ticks) || !(0..END_OF_TIME).contains(&self.utc()) {
            return Err(out_of_range());
        }
        let (days, time) = (self.ticks / DAY - DAYS_TO_1900, self.ticks % DAY);
        let (stored, range) = match to {
            Type::Date => return Ok((self.ticks / DAY).into()),
            Type::Time(scale) => return Ok(round(time, scale, DAY).into()),
            Type::DateTime2(scale) => return Ok(round(self.ticks, scale, END_OF_TIME).into()),
            Type::DateTimeOffset(scale) => {
                let utc = round(self.utc(), scale, END_OF_TIME);
                return Ok(Value::Text(format!(
                    "{utc:0INSTANT_DIGITS$}{}",
                    self.offset
                )));
            }
            Type::SmallDateTime => (
                days * 1440 + (time + MINUTE / 2 + 15_000) / MINUTE,
                0..65_536 * 1440,
            ),
            _ => (
                days * DATETIME_DAY + (time * 3 + 50_000) / 100_000,
                -53_690 * DATETIME_DAY..2_958_464 * DATETIME_DAY,
            ),
        };
        if range.contains(&stored) {
            Ok(stored.into())
        } else {
            Err(out_of_range())
        }
    }

    /// A number of days from 1900, as datetime reads numbers.
    pub fn from_days(days: f64) -> Self {
        Self {
            ticks: (DAYS_TO_1900 * DAY).saturating_add((days * DAY as f64) as i64),
            offset: 0,
        }
    }

    pub fn date(self) -> NaiveDate {
        NaiveDate::from_num_days_from_ce_opt((self.ticks / DAY) as i32 + 1)
            .expect("within years 1 to 9999")
    }

    pub fn plus_months(self, months: i64) -> Option<Self> {
        let count = Months::new(months.unsigned_abs().try_into().ok()?);
        let date = if months < 0 {
            self.date().checked_sub_months(count)
        } else {
            self.date().checked_add_months(count)
        };
        Some(Self {
            ticks: day_start(date?)? + self.ticks % DAY,
            ..self
        })
    }

    /// Parses the ISO 8601 forms; `to` decides how many digits and whether an offset may follow.
    pub fn parse(text: &str, to: Type) -> Option<Self> {
        let text = text.trim_matches(' ');
        let starts_with_time = text.get(..3).is_some_and(|start| start.contains(':'));
        let (date, rest) = if starts_with_time {
            ("", text)
        } else {
            text.split_once(['T', ' ']).unwrap_or((text, ""))
        };
        let day = match date.len() {
            0 => DAYS_TO_1900 * DAY,
            8 if !date.contains('-') => day_start(NaiveDate::parse_from_str(date, "%Y%m%d").ok()?)?,
            _ => day_start(NaiveDate::parse_from_str(date, "%Y-%m-%d").ok()?)?,
        };
        let (clock, zone) = rest.split_at(rest.find(['Z', '+', '-']).unwrap_or(rest.len()));
        let (clock, fraction) = clock.trim().split_once('.').unwrap_or((clock.trim(), ""));
        let is_old_type = matches!(to, Type::DateTime | Type::SmallDateTime);
        if fraction.len() > if is_old_type { 3 } else { 9 } || (is_old_type && zone.len() > 1) {
            return None;
        }
        let nanoseconds: i64 = format!("{fraction:0<9}").parse().ok()?;
        let offset = match zone.split_at_checked(1) {
            None | Some(("Z", "")) => 0,
            Some((sign, span)) => {
                (seconds_of(span)? / 60) as i16 * if sign == "-" { -1 } else { 1 }
            }
        };
        let seconds = if clock.is_empty() {
            0
        } else {
            seconds_of(clock)?
        };
        (offset.abs() <= 840).then_some(Self {
            ticks: day + seconds * SECOND + (nanoseconds + 50) / 100,
            offset,
        })
    }

    /// Formats as CONVERT does; `None` is the style that CAST uses.
    pub fn format(self, ty: Type, style: Option<i64>) -> Result<String> {
        let is_old_type = matches!(ty, Type::DateTime | Type::SmallDateTime);
        let style = style.unwrap_or(if is_old_type { 0 } else { 121 });
        let moment = if style == 127 {
            Self::from_utc(self.utc(), 0)
        } else {
            self
        };
        let (date, seconds) = (moment.date(), moment.ticks % DAY / SECOND);
        let (hour, minute) = (seconds / 3600, seconds / 60 % 60);
        let day = format!("{:04}-{:02}-{:02}", date.year(), date.month(), date.day());
        let clock = format!("{hour:02}:{minute:02}:{:02}", seconds % 60);
        let scale = if is_old_type {
            3
        } else {
            ty.facts().scale as u8
        };
        let digits = (moment.ticks % SECOND + tick_unit(scale) / 2) / tick_unit(scale);
        let iso = matches!(style, 126 | 127);
        let fraction = match style {
            20 | 120 => String::new(),
            _ if scale == 0 || (iso && digits == 0) => String::new(),
            _ => format!(".{digits:0width$}", width = scale.into()),
        };
        let zone = match ty {
            Type::DateTimeOffset(_) if style == 127 => "Z".into(),
            Type::DateTimeOffset(_) => {
                let (gap, sign) = (
                    if iso { "" } else { " " },
                    if self.offset < 0 { '-' } else { '+' },
                );
                format!(
                    "{gap}{sign}{:02}:{:02}",
                    self.offset.abs() / 60,
                    self.offset.abs() % 60
                )
            }
            _ => String::new(),
        };
        Ok(match (style, ty) {
            (0 | 100, Type::DateTime | Type::SmallDateTime) => {
                let month = &chrono::Month::try_from(date.month() as u8)
                    .expect("a month")
                    .name()[..3];
                let half = if hour < 12 { "AM" } else { "PM" };
                format!(
                    "{month} {:2} {} {:2}:{minute:02}{half}",
                    date.day(),
                    date.year(),
                    (hour + 11) % 12 + 1
                )
            }
            (23, _) | (20 | 21 | 25 | 120 | 121 | 126 | 127, Type::Date) => day,
            (112, _) => day.replace('-', ""),
            (8 | 24 | 108, _) => clock,
            (20 | 21 | 25 | 120 | 121 | 126 | 127, Type::Time(_)) => format!("{clock}{fraction}"),
            (20 | 21 | 25 | 120 | 121, _) => format!("{day} {clock}{fraction}{zone}"),
            (126 | 127, _) => format!("{day}T{clock}{fraction}{zone}"),
            _ => unsupported!("style {style} for {}", ty.name()),
        })
    }
}

fn day_start(date: NaiveDate) -> Option<i64> {
    (1..=9999)
        .contains(&date.year())
        .then(|| i64::from(date.num_days_from_ce() - 1) * DAY)
}

/// `hh:mm` or `hh:mm:ss` as seconds.
fn seconds_of(clock: &str) -> Option<i64> {
    let parts: Vec<u8> = clock
        .split(':')
        .map(|part| part.parse().ok())
        .collect::<Option<_>>()?;
    let (hour, minute, second) = match parts[..] {
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    (hour < 24 && minute < 60 && second < 60)
        .then(|| i64::from(hour) * 3600 + i64::from(minute) * 60 + i64::from(second))
}
