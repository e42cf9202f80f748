//! Reads whether SQL Server's capture job is running, and how long the server retains changes.

use std::time::{Duration, Instant};

use rowtide_core::{Database, Error, Feed, Lsn, Result, Source};
use rowtide_sqlserver::inspect::{CaptureAges, LowWatermark};
use rowtide_sqlserver::{SqlServer, inspect};
use serde::Serialize;

use crate::config::HealthConfig;
use crate::terminal::format_duration;

/// In an idle database, the capture job records a commit every five minutes. This is twice that.
const IDLE_COMMIT_AGE_MAX: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CaptureHealth {
    Running,
    Stalled,
    /// No recent log scan is visible, but the newest commit is not old enough to prove a stall.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct CaptureJob {
    pub health: CaptureHealth,
    pub ages: CaptureAges,
}

impl CaptureJob {
    fn from_ages(ages: CaptureAges, stall_after: Duration) -> Self {
        let commit_is_older = |limit| ages.commit.is_some_and(|age| age > limit);
        let idle_max = IDLE_COMMIT_AGE_MAX.max(stall_after);
        let is_overdue = commit_is_older(idle_max) && ages.commit_by_local_time > Some(idle_max);
        let health = match ages.scan {
            // A job can scan the log and still capture nothing, as when it waits for a replica.
            _ if is_overdue => CaptureHealth::Stalled,
            Some(scan) if scan <= stall_after => CaptureHealth::Running,
            // A restart or a failover empties the list of scans, so the commit must be old too.
            _ if ages.sees_scans && commit_is_older(stall_after) => CaptureHealth::Stalled,
            Some(_) if ages.commit.is_some() => CaptureHealth::Running,
            _ => CaptureHealth::Unknown,
        };
        Self { health, ages }
    }

    /// If the job is stalled, returns a message that says so and gives the fix.
    pub fn stall_message(&self) -> Option<String> {
        let age = format_duration(self.ages.commit.filter(|_| self.is_stalled())?);
        Some(format!(
            "the capture job is stalled: its newest commit is {age} old. Read sys.dm_cdc_errors. \
             Except on Azure SQL Database, check that SQL Server Agent runs, and start the job \
             with EXEC sys.sp_cdc_start_job"
        ))
    }

    pub fn is_stalled(&self) -> bool {
        self.health == CaptureHealth::Stalled
    }
}

/// Fails, with the fix, if the capture job has stalled.
pub async fn check_capture(source: &SqlServer, stall_after: Duration) -> Result<()> {
    let ages = inspect::capture_ages(source, &source.database().await?).await?;
    let message = CaptureJob::from_ages(ages, stall_after).stall_message();
    message.map_or(Ok(()), |text| Err(Error::permanent(text)))
}

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub period: Duration,
    /// The login cannot read the server's setting.
    pub is_assumed: bool,
    /// The period is shorter than the default, because cleanup has been seen to keep no more.
    pub is_observed: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CaptureStatus {
    /// This is `None` unless a table is configured for CDC, and the database has CDC enabled.
    pub capture: Option<CaptureJob>,
    cdc: Option<Retention>,
    tracking: Option<Retention>,
    /// The newest captured commit, and when it was first seen.
    newest: Option<(Lsn, Instant)>,
    /// The low watermark, with the age that it had when it was first seen.
    watermark: Option<LowWatermark>,
}

impl CaptureStatus {
    pub async fn read(
        source: &SqlServer,
        database: &Database,
        feeds: &[Feed],
        config: &HealthConfig,
    ) -> Result<Self> {
        let mut status = Self::default();
        status.refresh(source, database, feeds, config).await?;
        Ok(status)
    }

    /// Stores each query's result at once. If a query fails, the later fields keep their values.
    pub async fn refresh(
        &mut self,
        source: &SqlServer,
        database: &Database,
        feeds: &[Feed],
        config: &HealthConfig,
    ) -> Result<()> {
        if feeds.contains(&Feed::Cdc) && database.cdc_enabled {
            let mut ages = inspect::capture_ages(source, database).await?;
            // If the server's zone is not known, its ages are too small after the clocks have gone
            // back. The age by our own clock covers that hour.
            ages.commit = ages.commit.max(self.newest_commit_age(ages.newest));
            self.capture = Some(CaptureJob::from_ages(ages, config.capture_stall_after));
            self.cdc = Some(self.cdc_retention(source, config).await?);
        } else {
            (self.capture, self.cdc) = (None, None);
        }
        if feeds.contains(&Feed::Tracking) {
            let period = inspect::retention(source, Feed::Tracking).await?;
            self.tracking = period.map(|period| Retention {
                period,
                is_assumed: false,
                is_observed: false,
            });
        }
        Ok(())
    }

    async fn cdc_retention(
        &mut self,
        source: &SqlServer,
        config: &HealthConfig,
    ) -> Result<Retention> {
        let setting = inspect::retention(source, Feed::Cdc).await?;
        let mut observed = None;
        if setting.or(config.cdc_retention).is_none() {
            observed = self.observe(inspect::low_watermark(source).await?);
        }
        let observed = observed.filter(|period| *period < config.assumed_retention());
        Ok(Retention {
            period: setting.or(observed).unwrap_or(config.assumed_retention()),
            is_assumed: setting.is_none(),
            is_observed: observed.is_some(),
        })
    }

    /// Returns the longest that the retention can be. A watermark's age equals the retention when
    /// cleanup sets it, and then grows, so only the first age of each watermark counts.
    fn observe(&mut self, watermark: Option<LowWatermark>) -> Option<Duration> {
        let is_new = |new: &LowWatermark| self.watermark.is_none_or(|old| old.commit != new.commit);
        self.watermark = watermark.filter(is_new).or(self.watermark);
        self.watermark.map(|watermark| watermark.age)
    }

    /// Returns how long ago `newest` was first seen, or `None` if this is the first time.
    fn newest_commit_age(&mut self, newest: Option<Lsn>) -> Option<Duration> {
        let known = self.newest.filter(|(lsn, _)| Some(*lsn) == newest);
        self.newest = known.or(newest.map(|lsn| (lsn, Instant::now())));
        known.map(|(_, seen)| Duration::from_secs(seen.elapsed().as_secs()))
    }

    /// Records that a query failed. A job that was running is now unknown, but a stalled job stays
    /// stalled until a query shows otherwise.
    pub fn mark_unknown(&mut self, feeds: &[Feed]) {
        if feeds.contains(&Feed::Cdc) && !self.is_stalled(Feed::Cdc) {
            self.capture = Some(CaptureJob {
                health: CaptureHealth::Unknown,
                ages: CaptureAges::default(),
            });
        }
    }

    pub fn retention(&self, feed: Feed) -> Option<Retention> {
        match feed {
            Feed::Cdc => self.cdc,
            Feed::Tracking => self.tracking,
        }
    }

    /// Returns the time until cleanup may remove a change of this age.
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
            ("idle", Some(290), Some(4), true, Running),
            ("stopped", Some(130), Some(125), true, Stalled),
            ("scanning in vain", Some(700), Some(4), true, Stalled),
            ("one long scan", Some(10), Some(125), true, Running),
            ("just restarted", Some(10), None, true, Unknown),
            ("dead since a restart", Some(130), None, true, Stalled),
            ("the clock went back", None, Some(125), true, Unknown),
            ("idle, scans hidden", Some(290), None, false, Unknown),
            ("stopped, scans hidden", Some(601), None, false, Stalled),
            ("no instance yet", None, None, true, Unknown),
        ];
        for (case, commit, scan, sees_scans, expected) in cases {
            let [commit, scan] = [commit, scan].map(|age| age.map(Duration::from_secs));
            let ages = CaptureAges {
                commit,
                commit_by_local_time: commit,
                scan,
                sees_scans,
                newest: None,
            };
            let job = CaptureJob::from_ages(ages, Duration::from_secs(120));
            assert_eq!(job.health, expected, "{case}");
        }
    }

    #[test]
    fn an_idle_database_is_not_stalled_while_the_clocks_repeat_an_hour() {
        let ages = CaptureAges {
            commit: Some(Duration::from_secs(1800)),
            scan: Some(Duration::from_secs(4)),
            sees_scans: true,
            ..CaptureAges::default()
        };
        let job = CaptureJob::from_ages(ages, Duration::from_secs(120));
        assert_eq!(job.health, Running);
    }

    #[test]
    fn the_observed_retention_changes_only_when_cleanup_moves_the_watermark() {
        let mut status = CaptureStatus::default();
        let mut observe = |seen: Option<(u8, u64)>| {
            let watermark = seen.map(|(lsn, hours)| LowWatermark {
                commit: Lsn([lsn; 10]),
                age: Duration::from_hours(hours),
            });
            status.observe(watermark).map(|age| age.as_secs() / 3600)
        };

        assert_eq!(observe(None), None);
        assert_eq!(observe(Some((1, 40))), Some(40));
        assert_eq!(observe(Some((2, 24))), Some(24));
        assert_eq!(observe(Some((2, 47))), Some(24));
        assert_eq!(observe(None), Some(24));
        assert_eq!(observe(Some((3, 48))), Some(48));
    }
}
