//! `[health]`

use std::time::Duration;

use rowtide_core::Result;
use serde::Deserialize;

use super::values::fields::{duration, within};
use crate::task::activity::STALL_AFTER;

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HealthConfig {
    /// How long a table may have work and make no progress before that counts as a stall.
    #[serde(deserialize_with = "duration")]
    stall_after: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub capture_stall_after: Duration,
    /// This is used if the login cannot read the cleanup job's retention, which needs `db_owner`.
    #[serde(deserialize_with = "duration")]
    pub cdc_retention: Option<Duration>,
}

impl Default for HealthConfig {
    fn default() -> Self {
        Self {
            stall_after: None,
            capture_stall_after: Duration::from_secs(120),
            cdc_retention: None,
        }
    }
}

impl HealthConfig {
    pub fn stall_after(&self) -> Duration {
        self.stall_after.unwrap_or(STALL_AFTER)
    }

    /// The limit for calls to a server that all tables share. It is capped at the default, so that
    /// raising `stall_after` for slow queries does not hide a server that is down.
    pub fn server_stall_after(&self) -> Duration {
        self.stall_after().min(STALL_AFTER)
    }

    /// The limit for a checkpoint that does not move. Its default is longer, because `status`
    /// cannot tell from a checkpoint that a table is only waiting for a permit, or for a restart.
    pub fn unsaved_stall_after(&self) -> Duration {
        self.stall_after.unwrap_or(Duration::from_secs(120))
    }

    /// Returns `cdc_retention`, or else SQL Server's default of three days.
    pub fn assumed_retention(&self) -> Duration {
        self.cdc_retention.unwrap_or(3 * DAY)
    }

    pub(super) fn check(&self) -> Result<()> {
        let limits = [
            ("health.stall_after", self.stall_after(), 366),
            ("health.capture_stall_after", self.capture_stall_after, 366),
            ("health.cdc_retention", self.assumed_retention(), 36_525),
        ];
        limits.into_iter().try_for_each(|(key, value, days)| {
            within(key, value, Duration::from_secs(1)..=days * DAY)
        })
    }
}
