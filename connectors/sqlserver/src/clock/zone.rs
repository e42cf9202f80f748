//! Finds the name of the server's time zone.

use rowtide_core::{Error, Result};

use crate::errors::if_available;
use crate::pool::Pool;
use crate::statement::Statement;

const RELEASE: &str = "\
SELECT CAST(SERVERPROPERTY('ProductMajorVersion') AS int), \
CAST(SERVERPROPERTY('EngineEdition') AS int)";

/// A server without this function refuses the whole batch, so it is a statement of its own.
const OWN_ZONE: &str = "SELECT CURRENT_TIMEZONE_ID()";

/// The clock is read once, so that both offsets are those of one instant.
const PRESENT_OFFSETS: &str = "\
DECLARE @now datetimeoffset = SYSDATETIMEOFFSET(); \
SELECT DATEPART(TZOFFSET, @now), DATEPART(TZOFFSET, @now AT TIME ZONE @P1)";

const VERSION_OF_2022: i32 = 16;
/// Azure SQL Database and Managed Instance, whose version numbers say nothing of their features.
const AZURE_ENGINES: [i32; 2] = [5, 8];

pub const UTC: &str = "UTC";

/// Returns the zone that the server names, or else the configured one. A configured zone that is
/// wrong is an error in both cases.
pub async fn find(pool: &Pool, configured: Option<&str>) -> Result<Option<String>> {
    if let Some(name) = configured
        && let Some(problem) = problem_with(pool, name).await?
    {
        return Err(Error::config(format!(
            "source.time_zone is {name:?}, {problem}. Set it to the name in sys.time_zone_info of \
             the zone that the server's clock is in, such as \"W. Europe Standard Time\""
        )));
    }
    Ok(own_zone(pool).await?.or(configured.map(String::from)))
}

async fn own_zone(pool: &Pool) -> Result<Option<String>> {
    let mut row = pool.query_one(RELEASE).await?;
    let (version, engine) = (row.optional::<i32>()?, row.get::<i32>()?);
    if version < Some(VERSION_OF_2022) && !AZURE_ENGINES.contains(&engine) {
        return Ok(None);
    }
    let row = if_available(pool.query_one(OWN_ZONE).await)?;
    let name = row.map_or(Ok(None), |mut row| row.optional::<String>())?;
    // The name comes from the operating system, so `AT TIME ZONE` need not know it.
    match name {
        Some(name) if problem_with(pool, &name).await?.is_none() => Ok(Some(name)),
        _ => Ok(None),
    }
}

/// Says why the server cannot be in this zone, if it cannot.
async fn problem_with(pool: &Pool, name: &str) -> Result<Option<String>> {
    let statement = Statement::new(PRESENT_OFFSETS, [name.to_owned()]);
    let mut row = match pool.query_one(statement).await {
        Err(error) if error.message.starts_with("SQL Server error 9820:") => {
            return Ok(Some("which SQL Server does not know".into()));
        }
        row => row?,
    };
    let (server, zone) = (row.get::<i32>()?, row.get::<i32>()?);
    Ok((server != zone).then(|| {
        let (server, zone) = (offset_text(server), offset_text(zone));
        format!("which is at {zone} now, but the server's clock is at {server}")
    }))
}

fn offset_text(minutes: i32) -> String {
    let sign = if minutes < 0 { '-' } else { '+' };
    format!(
        "UTC{sign}{:02}:{:02}",
        minutes.abs() / 60,
        minutes.abs() % 60
    )
}
