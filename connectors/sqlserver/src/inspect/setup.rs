//! Reads what is turned on in the database, and what the login may do.

use std::collections::BTreeMap;

use rowtide_core::{CaptureId, Database, Description, Result, TableFacts, TableName};

use crate::errors::if_available;
use crate::source::SqlServer;
use crate::statement::Statement;
use crate::{catalog, describe};

const SETUP: &str = "\
SELECT USER_NAME(), CAST(SERVERPROPERTY('EngineEdition') AS int), \
CAST(SERVERPROPERTY('ProductVersion') AS nvarchar(128)), \
CAST(SERVERPROPERTY('Edition') AS nvarchar(128)), \
(SELECT COUNT(*) FROM sys.databases WHERE name = N'rdsadmin'), \
(SELECT COUNT(*) FROM sys.change_tracking_databases WHERE database_id = DB_ID()), \
HAS_PERMS_BY_NAME(N'cdc', N'SCHEMA', N'SELECT'), \
HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), N'DATABASE', N'VIEW DATABASE STATE'), \
IS_MEMBER(N'db_owner')";

const LARGE_OBJECT_LIMIT: &str = "\
SELECT CAST(value_in_use AS bigint) FROM sys.configurations WHERE name = N'max text repl size (B)'";

const TABLES: &str = "\
SELECT s.name, t.name, t.object_id, t.is_tracked_by_cdc, c.object_id, i.index_id \
FROM sys.tables AS t JOIN sys.schemas AS s ON s.schema_id = t.schema_id \
LEFT JOIN sys.change_tracking_tables AS c ON c.object_id = t.object_id \
LEFT JOIN sys.indexes AS i ON i.object_id = t.object_id AND i.is_primary_key = 1 \
WHERE t.is_ms_shipped = 0";

const TABLE_RIGHTS: &str = "\
SELECT HAS_PERMS_BY_NAME(@P1, N'OBJECT', N'SELECT'), \
HAS_PERMS_BY_NAME(@P1, N'OBJECT', N'VIEW CHANGE TRACKING'), OBJECT_ID(@P1)";

/// Change Tracking delivers all of a table's columns, so its description is the table's own.
pub const WHOLE_TABLE: CaptureId = CaptureId::Tracking { begin_version: 0 };

const ENGINE_EXPRESS: i32 = 4;
/// Editions from here up are hosted, and their version numbers say nothing of their features.
const ENGINE_HOSTED: i32 = 5;
const VERSION_OF_2016_SP1: [u32; 3] = [13, 0, 4001];

#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// The login's user in this database.
    pub user: String,
    pub version: String,
    pub is_too_old: bool,
    /// The edition is Express or Web.
    pub lacks_cdc: bool,
    pub is_rds: bool,
    pub tracking_enabled: bool,
    pub can_read_cdc: bool,
    pub can_view_state: bool,
    pub is_owner: bool,
    /// The most bytes that one write may put in a captured large object.
    pub large_object_limit: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct TableSetup {
    pub object_id: i32,
    pub has_cdc: bool,
    pub has_tracking: bool,
    pub has_primary_key: bool,
}

impl TableSetup {
    /// Returns the table's facts without its captures, which a login may not be allowed to read.
    pub fn facts(&self, name: &TableName) -> TableFacts {
        TableFacts {
            name: name.clone(),
            object_id: self.object_id,
            modified: String::new(),
            captures: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct TableRights {
    pub can_select: bool,
    pub can_view_tracking: bool,
    /// The catalog shows a table only to a login that has some right on it.
    pub is_visible: bool,
}

fn is_too_old(version: &str) -> bool {
    let parts = version.split('.').map(str::parse);
    let parts: std::result::Result<Vec<u32>, _> = parts.collect();
    parts.is_ok_and(|parts| parts[..] < VERSION_OF_2016_SP1[..])
}

pub async fn setup(server: &SqlServer) -> Result<Setup> {
    let mut row = server.pool.query_one(SETUP).await?;
    let (user, engine, version) = (row.get()?, row.get::<i32>()?, row.get::<String>()?);
    let edition: String = row.get()?;
    let limit = if_available(server.pool.query_value::<i64>(LARGE_OBJECT_LIMIT).await)?.flatten();
    Ok(Setup {
        user,
        is_too_old: engine < ENGINE_HOSTED && is_too_old(&version),
        version,
        lacks_cdc: engine == ENGINE_EXPRESS || edition.starts_with("Web"),
        is_rds: row.flag()?,
        tracking_enabled: row.flag()?,
        can_read_cdc: row.flag()?,
        can_view_state: row.flag()?,
        is_owner: row.flag()?,
        large_object_limit: limit.and_then(|limit| limit.try_into().ok()),
    })
}

/// Returns every table that the login can see.
pub async fn table_setups(server: &SqlServer) -> Result<BTreeMap<TableName, TableSetup>> {
    let mut tables = BTreeMap::new();
    for mut row in server.pool.query(TABLES).await? {
        let name = catalog::table_name(&mut row)?;
        let setup = TableSetup {
            object_id: row.get()?,
            has_cdc: row.optional()? == Some(true),
            has_tracking: row.optional::<i32>()?.is_some(),
            has_primary_key: row.optional::<i32>()?.is_some(),
        };
        tables.insert(name, setup);
    }
    Ok(tables)
}

/// Describes the table's own columns, whether or not anything captures them.
pub async fn describe_table(
    server: &SqlServer,
    name: &TableName,
    table: &TableSetup,
) -> Result<Description> {
    describe::describe(&server.pool, &table.facts(name), &WHOLE_TABLE).await
}

/// Returns the name of the server's time zone, if the server tells it or the config does.
pub async fn time_zone(server: &SqlServer, database: &Database) -> Result<Option<String>> {
    let offset = database.utc_offset_minutes;
    server.clock.zone(&server.pool, offset).await
}

pub async fn table_rights(server: &SqlServer, table: &TableName) -> Result<TableRights> {
    let statement = Statement::new(TABLE_RIGHTS, [table.quoted()]);
    let mut row = server.pool.query_one(statement).await?;
    Ok(TableRights {
        can_select: row.flag()?,
        can_view_tracking: row.flag()?,
        is_visible: row.optional::<i32>()?.is_some(),
    })
}

pub async fn is_member(server: &SqlServer, role: &str) -> Result<bool> {
    let statement = Statement::new("SELECT IS_MEMBER(@P1)", [role.to_owned()]);
    server.pool.query_one(statement).await?.flag()
}

#[cfg(test)]
mod tests {
    use super::is_too_old;

    #[test]
    fn the_first_release_of_2016_is_too_old() {
        let versions = ["12.0.6024.0", "13.0.1601.5", "13.0.4001.0", "14.0.1000.169"];
        assert_eq!(versions.map(is_too_old), [true, true, false, false]);
    }
}
