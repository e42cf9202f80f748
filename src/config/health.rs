//! `[health]`

use std::time::Duration;

use rowtide_core::Result;
use serde::Deserialize;

use super::fields::within;

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HealthConfig {
    /// How long capture or a table may make no progress before that counts as a stall.
    #[serde(with = "humantime_serde")]
    pub stall_after: Duration,
    /// Stands in for the cleanup job's setting, which only an owner of the database may read.
    #[serde(with = "humantime_serde")]
    pub cdc_retention: Duration,
}

impl Default for HealthConfig {
    fn default() -> Self {
        Self {
            stall_after: Duration::from_secs(120),
            cdc_retention: 3 * DAY,
        }
    }
}

impl HealthConfig {
    pub(super) fn check(&self) -> Result<()> {
        let second = Duration::from_secs(1);
        within("health.stall_after", self.stall_after, second..=366 * DAY)?;
        within(
            "health.cdc_retention",
            self.cdc_retention,
            second..=36_525 * DAY,
        )
    }
}
