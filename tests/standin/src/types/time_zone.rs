//! A few Windows time zones. Each applies its present rule for daylight saving to every year.

use chrono::{Datelike, NaiveDate, Weekday};

use super::temporal::{DAY, MINUTE, Moment};
use crate::error::Result;

/// How far every zone here moves its clocks, in minutes.
const SAVING: i16 = 60;
const LAST: u8 = 5;

#[derive(Clone, Copy)]
pub struct TimeZone {
    pub name: &'static str,
    /// Minutes east of UTC in winter.
    standard: i16,
    /// When daylight saving starts and ends.
    summer: Option<[Change; 2]>,
}

/// A month, which of its Sundays, and the hour in standard time.
#[derive(Clone, Copy)]
struct Change(u32, u8, i64);

const EUROPE: Option<[Change; 2]> = Some([Change(3, LAST, 2), Change(10, LAST, 2)]);
const BRITAIN: Option<[Change; 2]> = Some([Change(3, LAST, 1), Change(10, LAST, 1)]);
const AMERICA: Option<[Change; 2]> = Some([Change(3, 2, 2), Change(11, 1, 1)]);
const AUSTRALIA: Option<[Change; 2]> = Some([Change(10, 1, 2), Change(4, 1, 2)]);

const ZONES: [(&str, i16, Option<[Change; 2]>); 8] = [
    ("UTC", 0, None),
    ("GMT Standard Time", 0, BRITAIN),
    ("W. Europe Standard Time", 60, EUROPE),
    ("Central European Standard Time", 60, EUROPE),
    ("India Standard Time", 330, None),
    ("AUS Eastern Standard Time", 600, AUSTRALIA),
    ("Eastern Standard Time", -300, AMERICA),
    ("Pacific Standard Time", -480, AMERICA),
];

impl Change {
    /// In ticks of standard time.
    fn in_year(self, year: i32) -> i64 {
        let Self(month, week, hour) = self;
        let sunday = |week| NaiveDate::from_weekday_of_month_opt(year, month, Weekday::Sun, week);
        let date = sunday(week)
            .or(sunday(4))
            .expect("a month has four Sundays");
        i64::from(date.num_days_from_ce() - 1) * DAY + hour * 60 * MINUTE
    }
}

impl TimeZone {
    pub fn named(wanted: &str) -> Result<Self> {
        let found = ZONES
            .into_iter()
            .find(|(name, ..)| name.eq_ignore_ascii_case(wanted));
        let Some((name, standard, summer)) = found else {
            bail!(
                9820,
                "The time zone parameter '{wanted}' provided to AT TIME ZONE clause is invalid."
            );
        };
        Ok(Self {
            name,
            standard,
            summer,
        })
    }

    /// What the zone's clocks show at an instant.
    pub fn at_instant(self, utc: i64) -> Moment {
        let winter = Moment::from_utc(utc, self.standard);
        let is_summer = self.summer.is_some_and(|changes| {
            let [start, end] = changes.map(|change| change.in_year(winter.date().year()));
            if start < end {
                (start..end).contains(&winter.ticks)
            } else {
                !(end..start).contains(&winter.ticks)
            }
        });
        Moment::from_utc(utc, self.standard + SAVING * i16::from(is_summer))
    }

    /// A time that the clocks show twice means the first. One that they skip moves forward.
    pub fn at_local(self, ticks: i64) -> Moment {
        let read_with = |offset| self.at_instant(Moment { ticks, offset }.utc());
        let summer = read_with(self.standard + SAVING);
        if summer.ticks == ticks {
            summer
        } else {
            read_with(self.standard)
        }
    }
}
