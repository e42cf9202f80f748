//! The server's clock and time zone, both of which a test can set.

use std::time::SystemTime;

use crate::types::TimeZone;
use crate::types::temporal::{Moment, ticks_of};

#[derive(Clone, Copy)]
pub enum Zone {
    Named(TimeZone),
    /// Minutes east of UTC, all year round.
    Bare(i16),
}

impl Zone {
    pub fn at_offset(minutes: i16) -> Self {
        match minutes {
            0 => Self::Named(TimeZone::named("UTC").expect("a listed zone")),
            _ => Self::Bare(minutes),
        }
    }
}

pub struct Clock {
    pub zone: Zone,
    /// Ticks ahead of the machine's clock.
    lead: i64,
}

impl Clock {
    pub fn new(zone: Zone) -> Self {
        Self { zone, lead: 0 }
    }

    pub fn set(&mut self, time: SystemTime) {
        self.lead = ticks_of(time) - ticks_of(SystemTime::now());
    }

    pub fn now(&self) -> Moment {
        let utc = ticks_of(SystemTime::now()) + self.lead;
        match self.zone {
            Zone::Named(zone) => zone.at_instant(utc),
            Zone::Bare(offset) => Moment::from_utc(utc, offset),
        }
    }

    pub fn zone_name(&self) -> Option<&'static str> {
        match self.zone {
            Zone::Named(zone) => Some(zone.name),
            Zone::Bare(_) => None,
        }
    }
}
