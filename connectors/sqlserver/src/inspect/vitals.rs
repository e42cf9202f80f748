//! How capture is doing, and how long changes are kept. Every age is by the server's own clock.

use std::time::Duration;

use rowtide_core::{ChangeRange, Database, Feed, Lsn, Point, Result};

use super::if_offered;
use crate::SqlServer;
use crate::statement::Statement;

/// A job that has never run has been due since the first instance was made.
const NEWEST_COMMIT: &str = "\
SELECT DATEDIFF(second, COALESCE(\
(SELECT TOP (1) tran_end_time FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC), \
(SELECT MIN(create_date) FROM cdc.change_tables)), GETDATE()), sys.fn_cdc_get_max_lsn()";

/// Session 0 is a total. A job that only fails is as good as stopped.
const NEWEST_SCAN: &str = "\
SELECT TOP (1) DATEDIFF(second, COALESCE(end_time, start_time), GETDATE()) \
FROM sys.dm_cdc_log_scan_sessions WHERE session_id > 0 AND error_count = 0 \
ORDER BY session_id DESC";

/// Asked first, so that a login without these rights leaves no denials in the server's audit.
const RIGHTS: &str = "\
SELECT HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), N'DATABASE', N'VIEW DATABASE STATE'), \
IS_MEMBER(N'db_owner'), OBJECT_ID(N'cdc.cdc_jobs')";

const AZURE_CLEANUP_JOB: &str =
    "SELECT CAST([retention] AS bigint) FROM cdc.cdc_jobs WHERE job_type = N'cleanup'";

const TRACKING_RETENTION: &str = "\
SELECT CAST(retention_period AS bigint) \
* CASE retention_period_units WHEN 1 THEN 1 WHEN 2 THEN 60 ELSE 1440 END \
FROM sys.change_tracking_databases WHERE database_id = DB_ID() AND is_auto_cleanup_on = 1";

/// The signs of life that the capture job leaves.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CaptureAges {
    /// Of the newest captured commit. An idle database gets one about every five minutes.
    pub commit: Option<Duration>,
    /// Of the job's last scan of the log. It takes VIEW DATABASE STATE, and a primary.
    pub scan: Option<Duration>,
    /// A scan would show if there had been one since the server started.
    pub sees_scans: bool,
    pub newest: Option<Lsn>,
}

struct Rights {
    views_state: bool,
    is_owner: bool,
    has_azure_jobs: bool,
}

impl SqlServer {
    pub async fn capture_ages(&self, database: &Database) -> Result<CaptureAges> {
        let newest = Statement::new(NEWEST_COMMIT, []);
        let mut row = self.pool.lookup_one(newest).await?;
        let mut ages = CaptureAges {
            commit: row.maybe()?.and_then(past),
            newest: row.maybe()?.filter(|lsn| *lsn != Lsn::ZERO),
            ..CaptureAges::default()
        };
        if !database.read_only && self.rights().await?.views_state {
            let scan = if_offered(self.seconds(Statement::new(NEWEST_SCAN, [])).await)?;
            (ages.sees_scans, ages.scan) = (scan.is_some(), scan.flatten().and_then(past));
        }
        Ok(ages)
    }

    /// `None` if the login may not see it, or if nothing cleans up.
    pub async fn retention(&self, feed: Feed) -> Result<Option<Duration>> {
        let minutes = match feed {
            Feed::Tracking => self.number(TRACKING_RETENTION).await,
            Feed::Cdc => match self.rights().await? {
                rights if rights.has_azure_jobs => self.number(AZURE_CLEANUP_JOB).await,
                rights if rights.is_owner => self.cleanup_job_minutes().await,
                _ => Ok(None),
            },
        };
        let minutes = if_offered(minutes)?.flatten();
        Ok(minutes.map(|minutes| Duration::from_secs(minutes.unsigned_abs().saturating_mul(60))))
    }

    /// The age of the first commit after `position`, in whichever table. Cleanup reaches a
    /// position when this passes the retention.
    pub async fn age_after(&self, position: Lsn) -> Result<Option<Duration>> {
        let mut statement = Statement::default();
        let after = statement.bind_point(Point::Lsn(position));
        statement.text = format!(
            "SELECT TOP (1) DATEDIFF(second, tran_end_time, GETDATE()) FROM cdc.lsn_time_mapping \
             WHERE start_lsn > {after} ORDER BY start_lsn"
        );
        self.age(statement).await
    }

    /// The age of the first change in a span of a CDC table, or `None` if it has none.
    pub async fn age_of_first_change(&self, span: &ChangeRange) -> Result<Option<Duration>> {
        let mut statement = Statement::default();
        let join = "JOIN cdc.lsn_time_mapping AS m ON m.start_lsn = c.[__$start_lsn] ";
        let changes = crate::cdc::changes_in(&mut statement, span, join);
        statement.text = format!(
            "SELECT TOP (1) DATEDIFF(second, m.tran_end_time, GETDATE()) {changes} \
             ORDER BY c.[__$start_lsn]"
        );
        self.age(statement).await
    }

    async fn rights(&self) -> Result<Rights> {
        let mut row = self.pool.lookup_one(Statement::new(RIGHTS, [])).await?;
        Ok(Rights {
            views_state: row.maybe()? == Some(1),
            is_owner: row.maybe()? == Some(1),
            has_azure_jobs: row.maybe::<i32>()?.is_some(),
        })
    }

    async fn cleanup_job_minutes(&self) -> Result<Option<i64>> {
        let jobs = Statement::new("EXEC sys.sp_cdc_help_jobs", []);
        for mut job in self.pool.lookup(jobs).await? {
            let (_id, kind) = (job.maybe::<uuid::Uuid>()?, job.get::<String>()?);
            if kind == "cleanup" {
                let _name = job.maybe::<String>()?;
                let _limits = (job.maybe::<i32>()?, job.maybe::<i32>()?);
                let _schedule = (job.maybe::<bool>()?, job.maybe::<i64>()?);
                return job.maybe();
            }
        }
        Ok(None)
    }

    pub(super) async fn number(&self, text: &str) -> Result<Option<i64>> {
        let row = self.pool.lookup(Statement::new(text, [])).await?.pop();
        row.map_or(Ok(None), |mut row| row.maybe())
    }

    async fn seconds(&self, statement: Statement) -> Result<Option<i32>> {
        let row = self.pool.lookup(statement).await?.pop();
        row.map_or(Ok(None), |mut row| row.maybe())
    }

    async fn age(&self, statement: Statement) -> Result<Option<Duration>> {
        let seconds = self.seconds(statement).await?;
        Ok(seconds.map(|seconds| past(seconds).unwrap_or_default()))
    }
}

/// `None` for a time well in the future: the server's clock is local, and has gone back.
fn past(seconds: i32) -> Option<Duration> {
    (seconds > -5).then(|| Duration::from_secs(seconds.try_into().unwrap_or(0)))
}
