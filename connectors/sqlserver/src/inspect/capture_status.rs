//! Reads how far the capture job is, and how long changes are kept. Every age is measured by the
//! server's own clock.

use std::time::Duration;

use rowtide_core::{ChangeRange, Database, Feed, Lsn, Point, Result};

use crate::cdc;
use crate::errors::if_available;
use crate::source::SqlServer;
use crate::statement::Statement;

/// If the job has never captured a commit, the age counts from when the first instance was made.
const NEWEST_COMMIT: &str = "\
SELECT DATEDIFF(second, COALESCE(\
(SELECT TOP (1) tran_end_time FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC), \
(SELECT MIN(create_date) FROM cdc.change_tables)), GETDATE()), sys.fn_cdc_get_max_lsn()";

/// Session 0 sums up the others. Scans with errors are ignored, so a job that only fails counts as
/// stopped.
const NEWEST_SCAN: &str = "\
SELECT TOP (1) DATEDIFF(second, COALESCE(end_time, start_time), GETDATE()) \
FROM sys.dm_cdc_log_scan_sessions WHERE session_id > 0 AND error_count = 0 \
ORDER BY session_id DESC";

/// This runs first, so that a login without these rights leaves no denials in the server's audit.
const RIGHTS: &str = "\
SELECT HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), N'DATABASE', N'VIEW DATABASE STATE'), \
IS_MEMBER(N'db_owner'), OBJECT_ID(N'cdc.cdc_jobs')";

const AZURE_CLEANUP_JOB: &str =
    "SELECT CAST([retention] AS bigint) FROM cdc.cdc_jobs WHERE job_type = N'cleanup'";

const TRACKING_RETENTION: &str = "\
SELECT CAST(retention_period AS bigint) \
* CASE retention_period_units WHEN 1 THEN 1 WHEN 2 THEN 60 ELSE 1440 END \
FROM sys.change_tracking_databases WHERE database_id = DB_ID() AND is_auto_cleanup_on = 1";

/// How long ago the capture job was last seen to work.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CaptureAges {
    /// The age of the newest captured commit. An idle database gets one about every five minutes.
    pub commit: Option<Duration>,
    /// The age of the job's last log scan. Reading it needs VIEW DATABASE STATE, and a primary.
    pub scan: Option<Duration>,
    /// The login can read the list of scans, which begins when the server starts.
    pub sees_scans: bool,
    /// The max LSN.
    pub newest: Option<Lsn>,
}

struct Rights {
    can_view_state: bool,
    is_owner: bool,
    has_azure_jobs: bool,
}

pub async fn capture_ages(server: &SqlServer, database: &Database) -> Result<CaptureAges> {
    let mut row = server.pool.query_one(NEWEST_COMMIT).await?;
    let mut ages = CaptureAges {
        commit: row.optional()?.and_then(age_from_seconds),
        newest: row.optional()?.filter(|lsn| *lsn != Lsn::ZERO),
        ..CaptureAges::default()
    };
    if !database.read_only && rights(server).await?.can_view_state {
        let scan = if_available(server.pool.query_value(NEWEST_SCAN).await)?;
        (ages.sees_scans, ages.scan) = (scan.is_some(), scan.flatten().and_then(age_from_seconds));
    }
    Ok(ages)
}

/// Returns how long changes are kept, or `None` if the login may not see that or no cleanup runs.
pub async fn retention(server: &SqlServer, feed: Feed) -> Result<Option<Duration>> {
    let minutes = match feed {
        Feed::Tracking => server.pool.query_value(TRACKING_RETENTION).await,
        Feed::Cdc => match rights(server).await? {
            rights if rights.has_azure_jobs => server.pool.query_value(AZURE_CLEANUP_JOB).await,
            rights if rights.is_owner => cleanup_job_minutes(server).await,
            _ => Ok(None),
        },
    };
    let minutes = if_available(minutes)?.flatten();
    Ok(minutes.map(|minutes| Duration::from_secs(minutes.unsigned_abs().saturating_mul(60))))
}

/// Returns the age of the first commit after `position`, in any table. Cleanup can remove that
/// commit once its age exceeds the retention.
pub async fn age_after(server: &SqlServer, position: Lsn) -> Result<Option<Duration>> {
    let mut statement = Statement::default();
    let after = statement.bind_point(Point::Lsn(position));
    statement.text = format!(
        "SELECT TOP (1) DATEDIFF(second, tran_end_time, GETDATE()) FROM cdc.lsn_time_mapping \
         WHERE start_lsn > {after} ORDER BY start_lsn"
    );
    query_age(server, statement).await
}

/// Returns the age of the first change in a CDC range, or `None` if the range has none.
pub async fn age_of_first_change(
    server: &SqlServer,
    range: &ChangeRange,
) -> Result<Option<Duration>> {
    let mut statement = Statement::default();
    let join = "JOIN cdc.lsn_time_mapping AS m ON m.start_lsn = c.[__$start_lsn] ";
    let changes = cdc::changes_in(&mut statement, range, join);
    statement.text = format!(
        "SELECT TOP (1) DATEDIFF(second, m.tran_end_time, GETDATE()) {changes} \
         ORDER BY c.[__$start_lsn]"
    );
    query_age(server, statement).await
}

async fn rights(server: &SqlServer) -> Result<Rights> {
    let mut row = server.pool.query_one(RIGHTS).await?;
    Ok(Rights {
        can_view_state: row.flag()?,
        is_owner: row.flag()?,
        has_azure_jobs: row.optional::<i32>()?.is_some(),
    })
}

async fn cleanup_job_minutes(server: &SqlServer) -> Result<Option<i64>> {
    for mut job in server.pool.query("EXEC sys.sp_cdc_help_jobs").await? {
        let (_id, kind) = (job.optional::<uuid::Uuid>()?, job.get::<String>()?);
        if kind == "cleanup" {
            let _name = job.optional::<String>()?;
            let _limits = (job.optional::<i32>()?, job.optional::<i32>()?);
            let _schedule = (job.optional::<bool>()?, job.optional::<i64>()?);
            return job.optional();
        }
    }
    Ok(None)
}

async fn query_age(server: &SqlServer, statement: Statement) -> Result<Option<Duration>> {
    let seconds = server.pool.query_value(statement).await?;
    Ok(seconds.map(|seconds| age_from_seconds(seconds).unwrap_or_default()))
}

/// Returns `None` for a time well in the future, which means that the server's local clock has been
/// set back.
fn age_from_seconds(seconds: i32) -> Option<Duration> {
    (seconds > -5).then(|| Duration::from_secs(seconds.try_into().unwrap_or(0)))
}
