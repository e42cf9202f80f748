//! `[workers]`

use std::time::Duration;

use rowtide_core::{Error, Result};
use rowtide_kafka::Delivery;
use serde::Deserialize;

use super::values::fields::{duration, within};

/// This is short, because a dead worker's open transaction blocks its tables until it times out.
pub(super) const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkersConfig {
    pub enabled: bool,
    #[serde(deserialize_with = "duration")]
    pub session_timeout: Duration,
}

impl Default for WorkersConfig {
    fn default() -> Self {
        Self {
            enabled: false,
            session_timeout: Duration::from_secs(10),
        }
    }
}

impl WorkersConfig {
    pub(super) fn check(&self, delivery: Delivery) -> Result<()> {
        if self.enabled && delivery != Delivery::ExactlyOnce {
            return Err(Error::config(
                "only a transaction can stop a worker that has lost its tables, so \
                 workers.enabled needs kafka.delivery = \"exactly-once\"",
            ));
        }
        let timeouts = Duration::from_secs(2)..=Duration::from_secs(1800);
        within("workers.session_timeout", self.session_timeout, timeouts)
    }
}
