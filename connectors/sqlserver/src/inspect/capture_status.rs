//! Reads how far the capture job is, and how long changes are kept. Every age is measured by the
//! server's own clock.
//!
//! Cleanup subtracts the retention from a local time, so the ages that are compared with the
//! retention are differences of local times too. The others allow for changes of the clocks.

use std::time::Duration;

use rowtide_core::{ChangeRange, Database, Feed, Lsn, Point, Result};

use super::setup::OWN_TRACKING;
use crate::cdc;
use crate::decode::{Cells, ServerTime};
use crate::source::SqlServer;
use crate::statement::Statement;

/// The first columns of each statement whose time goes to [`Now::age`].
const NOW: &str = "SYSUTCDATETIME(), DATEPART(TZOFFSET, SYSDATETIMEOFFSET())";

/// If the job has never captured a commit, the age counts from when the first instance was made.
const NEWEST_COMMIT: &str = "\
COALESCE((SELECT TOP (1) tran_end_time FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC), \
(SELECT MIN(create_date) FROM cdc.change_tables)), sys.fn_cdc_get_max_lsn()";

/// Session 0 sums up the others. Scans with errors are ignored, so a job that only fails counts as
/// stopped.
const NEWEST_SCAN: &str = "\
COALESCE(end_time, start_time) FROM sys.dm_cdc_log_scan_sessions \
WHERE session_id > 0 AND error_count = 0 ORDER BY session_id DESC";

/// An instance starts at the transaction that made it, so a later start is the work of cleanup. The
/// cleanup job gives every instance the same start, and a newer one comes from a call by hand. This
/// is one seek for each instance.
const LOW_WATERMARK: &str = "\
SELECT TOP (1) c.start_lsn, DATEDIFF(second, m.tran_end_time, GETDATE()) \
FROM cdc.change_tables AS c JOIN cdc.lsn_time_mapping AS m ON m.start_lsn = c.start_lsn \
WHERE COALESCE(m.tran_begin_time, m.tran_end_time) >= DATEADD(minute, 1, c.create_date) \
ORDER BY c.start_lsn";

/// This runs first, so that a login without these rights leaves no denials in the server's audit.
const RIGHTS: &str = "\
SELECT HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), N'DATABASE', N'VIEW DATABASE STATE'), \
IS_MEMBER(N'db_owner'), OBJECT_ID(N'cdc.cdc_jobs')";

const AZURE_CLEANUP_JOB: &str =
    "SELECT CAST([retention] AS bigint) FROM cdc.cdc_jobs WHERE job_type = N'cleanup'";

const TRACKING_RETENTION: &str = "\
SELECT CAST(retention_period AS bigint) \
* CASE retention_period_units WHEN 1 THEN 1 WHEN 2 THEN 60 ELSE 1440 END";

/// How long ago the capture job was last seen to work.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CaptureAges {
    /// The age of the newest captured commit. An idle database gets one about every five minutes.
    pub commit: Option<Duration>,
    /// The same age as a difference of local times. After the clocks have gone back it is smaller,
    /// or `None`, and an idle database gets no commit until they have passed the newest one again.
    pub commit_by_local_time: Option<Duration>,
    /// The age of the job's last log scan. Reading it needs VIEW DATABASE STATE, and a primary.
    pub scan: Option<Duration>,
    /// The login can read the list of scans, which begins when the server starts.
    pub sees_scans: bool,
    /// The max LSN.
    pub newest: Option<Lsn>,
}

/// The oldest commit that cleanup has kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LowWatermark {
    pub commit: Lsn,
    pub age: Duration,
}

/// The server's clock, as a statement has read it.
struct Now {
    utc_ms: i64,
    offset_minutes: i32,
}

impl Now {
    fn from_row(row: &mut Cells) -> Result<Self> {
        Ok(Self {
            utc_ms: row.get::<ServerTime>()?.ms(),
            offset_minutes: row.get()?,
        })
    }

    async fn age(
        &self,
        server: &SqlServer,
        time: Option<&ServerTime>,
        commit: Option<Lsn>,
    ) -> Result<Option<Duration>> {
        let Some(time) = time else { return Ok(None) };
        let (clock, time) = (&server.clock, (time.ms(), commit));
        let ms = clock.elapsed(&server.pool, self.offset_minutes, time, self.utc_ms);
        Ok(age_from_seconds(ms.await? / 1000))
    }

    fn age_by_local_time(&self, time: &ServerTime) -> Option<Duration> {
        age_from_seconds((self.utc_ms - time.ms()) / 1000 + i64::from(self.offset_minutes) * 60)
    }
}

struct Rights {
    can_view_state: bool,
    is_owner: bool,
    has_azure_jobs: bool,
}

pub async fn capture_ages(server: &SqlServer, database: &Database) -> Result<CaptureAges> {
    let text = format!("SELECT {NOW}, {NEWEST_COMMIT}");
    let mut row = server.pool.query_one(text.as_str()).await?;
    let (now, time) = (Now::from_row(&mut row)?, row.optional()?);
    let newest = row.optional()?.filter(|lsn| *lsn != Lsn::ZERO);
    let mut ages = CaptureAges {
        commit: now.age(server, time.as_ref(), newest).await?,
        commit_by_local_time: time.and_then(|time| now.age_by_local_time(&time)),
        newest,
        ..CaptureAges::default()
    };
    if !database.read_only && rights(server).await?.can_view_state {
        let text = format!("SELECT TOP (1) {NOW}, {NEWEST_SCAN}");
        let scans = server.denials.query(&server.pool, &text).await?;
        ages.sees_scans = scans.is_some();
        if let Some(mut row) = scans.and_then(|mut rows| rows.pop()) {
            let (now, time) = (Now::from_row(&mut row)?, row.optional()?);
            ages.scan = now.age(server, time.as_ref(), None).await?;
        }
    }
    Ok(ages)
}

/// Returns `None` if cleanup has not yet removed anything, or the login may not see that.
pub async fn low_watermark(server: &SqlServer) -> Result<Option<LowWatermark>> {
    let rows = server.denials.query(&server.pool, LOW_WATERMARK).await?;
    let Some(mut row) = rows.and_then(|mut rows| rows.pop()) else {
        return Ok(None);
    };
    let (commit, seconds) = (row.get()?, row.get::<i32>()?);
    Ok(age_from_seconds(seconds.into()).map(|age| LowWatermark { commit, age }))
}

/// Returns how long changes are kept, or `None` if the login may not see that or no cleanup runs.
pub async fn retention(server: &SqlServer, feed: Feed) -> Result<Option<Duration>> {
    let minutes = match feed {
        Feed::Tracking => {
            let text = format!("{TRACKING_RETENTION} {OWN_TRACKING} AND is_auto_cleanup_on = 1");
            optional_number(server, &text).await?
        }
        Feed::Cdc => match rights(server).await? {
            rights if rights.has_azure_jobs => optional_number(server, AZURE_CLEANUP_JOB).await?,
            rights if rights.is_owner => cleanup_job_minutes(server).await?,
            _ => None,
        },
    };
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
    let seconds = server.pool.query_value::<i32>(statement).await?;
    Ok(seconds.map(|seconds| age_from_seconds(seconds.into()).unwrap_or_default()))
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
        "SELECT TOP (1) {NOW}, m.tran_end_time, m.start_lsn {changes} \
         ORDER BY c.[__$start_lsn]"
    );
    let Some(mut row) = server.pool.query(statement).await?.pop() else {
        return Ok(None);
    };
    let (now, time) = (Now::from_row(&mut row)?, row.optional()?);
    let age = now.age(server, time.as_ref(), row.optional()?).await?;
    Ok(Some(age.unwrap_or_default()))
}

async fn rights(server: &SqlServer) -> Result<Rights> {
    let mut row = server.pool.query_one(RIGHTS).await?;
    Ok(Rights {
        can_view_state: row.flag()?,
        is_owner: row.flag()?,
        has_azure_jobs: row.optional::<i32>()?.is_some(),
    })
}

async fn optional_number(server: &SqlServer, text: &str) -> Result<Option<i64>> {
    let rows = server.denials.query(&server.pool, text).await?;
    let row = rows.and_then(|mut rows| rows.pop());
    row.map_or(Ok(None), |mut row| row.optional())
}

async fn cleanup_job_minutes(server: &SqlServer) -> Result<Option<i64>> {
    let jobs = (server.denials).query(&server.pool, "EXEC sys.sp_cdc_help_jobs");
    for mut job in jobs.await?.unwrap_or_default() {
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

/// Returns `None` for a time well in the future, which means that the server's local clock has been
/// set back.
fn age_from_seconds(seconds: i64) -> Option<Duration> {
    (seconds > -5).then(|| Duration::from_secs(seconds.try_into().unwrap_or(0)))
}
