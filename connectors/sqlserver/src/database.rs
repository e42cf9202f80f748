//! Reads the database's settings and its recovery fork.

use rowtide_core::{Database, Result};
use uuid::Uuid;

use crate::errors::if_available;
use crate::pool::Pool;

const DATABASE: &str = "\
SELECT d.name, d.is_cdc_enabled, CAST(d.snapshot_isolation_state AS int), \
CAST(DATABASEPROPERTYEX(d.name, N'Updateability') AS nvarchar(128)), \
DATEPART(TZOFFSET, SYSDATETIMEOFFSET()) \
FROM sys.databases AS d WHERE d.name = DB_NAME()";

const FORK: &str =
    "SELECT recovery_fork_guid FROM sys.database_recovery_status WHERE database_id = DB_ID()";

pub async fn read(pool: &Pool) -> Result<Database> {
    let mut row = pool.query_one(DATABASE).await?;
    Ok(Database {
        name: row.get()?,
        cdc_enabled: row.get()?,
        snapshot_allowed: row.flag()?,
        read_only: row
            .optional::<String>()?
            .is_some_and(|state| state == "READ_ONLY"),
        utc_offset_minutes: row.get()?,
        fork: fork(pool).await?,
    })
}

async fn fork(pool: &Pool) -> Result<Option<String>> {
    // Not every hosted service has the view.
    let rows = if_available(pool.query(FORK).await)?;
    let row = rows.and_then(|mut rows| rows.pop());
    let guid = row.map(|mut row| row.optional::<Uuid>()).transpose()?;
    Ok(guid.flatten().map(|guid| guid.to_string()))
}
