//! How a stand-in is set up.

use std::time::Duration;

/// Settings for [`Standin::start`](crate::Standin::start).
#[derive(Clone, Debug)]
pub struct Options {
    /// The administrator's login.
    pub user: String,
    pub password: String,
    /// An empty database that exists from the start, beside `master`.
    pub database: String,
    /// The capture job's pause between rounds (5 s on a real server).
    pub capture_interval: Duration,
    /// How long capture idles before it maps a dummy LSN (5 min on a real server).
    pub idle_interval: Duration,
    /// Net functions pick a key's last change by `__$seqval` alone, as older servers do.
    pub old_net_bodies: bool,
    /// The server's time zone, as [`Standin::set_utc_offset`](crate::Standin::set_utc_offset) sets it.
    pub utc_offset_minutes: i16,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            user: "sa".into(),
            password: "Standin-Passw0rd".into(),
            database: "rowtide".into(),
            capture_interval: Duration::from_millis(20),
            idle_interval: Duration::from_millis(250),
            old_net_bodies: false,
            utc_offset_minutes: 0,
        }
    }
}
