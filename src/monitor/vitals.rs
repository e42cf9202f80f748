//! Judges the capture job, and knows how long the server keeps changes.

use std::time::Duration;

use rowtide_core::{Database, Feed, Result};
use rowtide_sqlserver::SqlServer;
use rowtide_sqlserver::inspect::CaptureAges;
use serde::Serialize;

use crate::config::HealthConfig;
use crate::terminal::brief;

/// Twice the pause after which capture records a commit in an idle database.
const IDLE_COMMIT_AGE_MAX: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CaptureHealth {
    Running,
    Stalled,
    /// The login cannot see the job's scans, and its newest commit is not old enough to tell.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct CaptureJob {
    pub health: CaptureHealth,
    pub ages: CaptureAges,
}

impl CaptureJob {
    fn judge(ages: CaptureAges, stall_after: Duration) -> Self {
        let commit_is_older = |limit| ages.commit.is_some_and(|age| age > limit);
        let health = match ages.scan {
            // A job can scan and get nowhere, as when it waits for a replica.
            _ if commit_is_older(IDLE_COMMIT_AGE_MAX.max(stall_after)) => CaptureHealth::Stalled,
            Some(scan) if scan > stall_after && commit_is_older(stall_after) => {
                CaptureHealth::Stalled
            }
            Some(_) => CaptureHealth::Running,
            None => CaptureHealth::Unknown,
        };
        Self { health, ages }
    }

    /// What is wrong, and the fix.
    pub fn trouble(&self) -> Option<String> {
        let age = brief(self.ages.commit.filter(|_| self.is_stalled())?);
        Some(format!(
            "the capture job is stalled: its newest commit is {age} old. Check that SQL Server \
             Agent runs, and start the job with EXEC sys.sp_cdc_start_job"
        ))
    }

    pub fn is_stalled(&self) -> bool {
        self.health == CaptureHealth::Stalled
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub period: Duration,
    /// It comes from the config, because the login cannot read the server's setting.
    pub is_assumed: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Vitals {
    /// `None` unless CDC is configured and on.
    pub capture: Option<CaptureJob>,
    cdc: Option<Retention>,
    tracking: Option<Retention>,
}

impl Vitals {
    /// For a source that does not answer.
    pub fn unknown(feeds: &[Feed]) -> Self {
        let job = CaptureJob {
            health: CaptureHealth::Unknown,
            ages: CaptureAges::default(),
        };
        Self {
            capture: feeds.contains(&Feed::Cdc).then_some(job),
            ..Self::default()
        }
    }

    pub async fn take(
        source: &SqlServer,
        database: &Database,
        feeds: &[Feed],
        config: &HealthConfig,
    ) -> Result<Self> {
        let mut vitals = Self::default();
        if feeds.contains(&Feed::Cdc) && database.cdc_enabled {
            let ages = source.capture_ages().await?;
            vitals.capture = Some(CaptureJob::judge(ages, config.stall_after));
            let period = source.retention(Feed::Cdc).await?;
            vitals.cdc = Some(Retention {
                period: period.unwrap_or(config.cdc_retention),
                is_assumed: period.is_none(),
            });
        }
        if feeds.contains(&Feed::Tracking) {
            let period = source.retention(Feed::Tracking).await?;
            vitals.tracking = period.map(|period| Retention {
                period,
                is_assumed: false,
            });
        }
        Ok(vitals)
    }

    pub fn retention(&self, feed: Feed) -> Option<Retention> {
        match feed {
            Feed::Cdc => self.cdc,
            Feed::Tracking => self.tracking,
        }
    }

    /// How long until cleanup may remove what follows a position of this age.
    pub fn time_left(&self, feed: Feed, age: Duration) -> Option<Duration> {
        Some(self.retention(feed)?.period.saturating_sub(age))
    }

    pub fn is_stalled(&self, feed: Feed) -> bool {
        feed == Feed::Cdc && self.capture.is_some_and(|job| job.is_stalled())
    }
}

#[cfg(test)]
mod tests {
    use super::CaptureHealth::{Running, Stalled, Unknown};
    use super::*;

    #[test]
    fn capture_is_judged_by_what_the_login_can_see() {
        let cases = [
            ("idle", Some(290), Some(4), Running),
            ("stopped", Some(130), Some(125), Stalled),
            ("scanning without progress", Some(700), Some(4), Stalled),
            (
                "one long scan that has committed",
                Some(10),
                Some(125),
                Running,
            ),
            ("idle, scans hidden", Some(290), None, Unknown),
            ("stopped, scans hidden", Some(601), None, Stalled),
            ("no instance yet", None, None, Unknown),
        ];
        for (case, commit, scan, expected) in cases {
            let [commit, scan] = [commit, scan].map(|age| age.map(Duration::from_secs));
            let job = CaptureJob::judge(CaptureAges { commit, scan }, Duration::from_secs(120));
            assert_eq!(job.health, expected, "{case}");
        }
    }
}
