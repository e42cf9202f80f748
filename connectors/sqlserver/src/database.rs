//! Reads the database's settings and its recovery fork.

use rowtide_core::{Database, ForkPoint, Lsn, Result};
use uuid::Uuid;

use crate::denials::Denials;
use crate::pool::Pool;
use crate::release::{RELEASE_COLUMNS, Release};

const DATABASE: &str = "\
d.name, d.is_cdc_enabled, CAST(d.snapshot_isolation_state AS int), \
CAST(DATABASEPROPERTYEX(d.name, N'Updateability') AS nvarchar(128)), \
DATEPART(TZOFFSET, SYSDATETIMEOFFSET()) \
FROM sys.databases AS d WHERE d.name = DB_NAME()";

const FORK: &str = "\
SELECT recovery_fork_guid, first_recovery_fork_guid, CAST(fork_point_lsn AS nvarchar(25)) \
FROM sys.database_recovery_status WHERE database_id = DB_ID()";

pub async fn read(pool: &Pool, denials: &Denials) -> Result<Database> {
    let text = format!("SELECT {RELEASE_COLUMNS}, {DATABASE}");
    let mut row = pool.query_one(text.as_str()).await?;
    let release = Release::from_row(&mut row)?;
    let mut database = Database {
        name: row.get()?,
        cdc_enabled: row.get()?,
        snapshot_allowed: row.flag()?,
        read_only: row
            .optional::<String>()?
            .is_some_and(|state| state == "READ_ONLY"),
        utc_offset_minutes: row.get()?,
        fork: None,
        fork_point: None,
    };
    if !release.hides_server()
        && let Some(mut row) = denials.query(pool, FORK).await?.and_then(|mut r| r.pop())
    {
        database.fork = row.optional::<Uuid>()?.map(|guid| guid.to_string());
        let parent = row.optional::<Uuid>()?.map(|guid| guid.to_string());
        let lsn = row.optional::<String>()?.and_then(|n| lsn_from_decimal(&n));
        database.fork_point = (parent.zip(lsn)).map(|(parent, lsn)| ForkPoint { parent, lsn });
    }
    Ok(database)
}

/// Backup metadata writes an LSN's three parts one after another in decimal: the log file, ten
/// digits for the block, and five for the record.
fn lsn_from_decimal(text: &str) -> Option<Lsn> {
    let number: u128 = text.parse().ok()?;
    let file = u32::try_from(number / 10_u128.pow(15)).ok()?;
    let block = u32::try_from(number / 10_u128.pow(5) % 10_u128.pow(10)).ok()?;
    let record = u16::try_from(number % 10_u128.pow(5)).ok()?;
    let parts = [
        &file.to_be_bytes()[..],
        &block.to_be_bytes(),
        &record.to_be_bytes(),
    ];
    parts.concat().try_into().ok().map(Lsn)
}

#[cfg(test)]
mod tests {
    use super::lsn_from_decimal;

    #[test]
    fn a_decimal_lsn_is_converted_part_by_part() {
        for (decimal, expected) in [
            ("20000000021700747", Some("00000014:000000d9:02eb")),
            ("4294967295429496729565535", Some("ffffffff:ffffffff:ffff")),
            ("20000000021765536", None),
            ("20429496729600001", None),
            ("-1", None),
        ] {
            let lsn = lsn_from_decimal(decimal).map(|lsn| lsn.to_string());
            assert_eq!(lsn.as_deref(), expected);
        }
    }
}
