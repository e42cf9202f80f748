//! Reads the capture instances, and the columns that each has and lacks.

use std::collections::{BTreeMap, BTreeSet};

use rowtide_core::Result;

use super::ddl;
use crate::decode::Cells;
use crate::errors::if_available;
use crate::source::SqlServer;
use crate::statement::Statement;

const INSTANCES: &str = "\
SELECT object_id, source_object_id, capture_instance, supports_net_changes, role_name, index_name \
FROM cdc.change_tables ORDER BY create_date, start_lsn";

/// Columns are matched by id. One that is dropped and added again has its old name, but is not
/// captured.
const COLUMNS: &str = "\
SELECT c.column_id, cc.column_id, CAST(ic.index_ordinal AS int) FROM sys.columns AS c \
LEFT JOIN cdc.captured_columns AS cc ON cc.object_id = @P2 AND cc.column_id = c.column_id \
LEFT JOIN cdc.index_columns AS ic ON ic.object_id = @P2 AND ic.column_id = c.column_id \
WHERE c.object_id = @P1 AND c.is_computed = 0 AND c.is_column_set = 0";

const CAPTURE_IS_BEHIND: &str = "\
SELECT COUNT(*) FROM sys.tables WHERE object_id = @P1 AND modify_date > \
(SELECT TOP (1) tran_end_time FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC)";

const DDL_HISTORY: &str = "SELECT ddl_command FROM cdc.ddl_history WHERE object_id = @P1";

const LAST_COLUMN_ID: &str = "SELECT max_column_id_used FROM sys.tables WHERE object_id = @P1";

#[derive(Clone, Debug)]
pub struct CaptureInstance {
    change_table: i32,
    pub source_object_id: i32,
    pub name: String,
    pub supports_net: bool,
    pub role: Option<String>,
    pub index: Option<String>,
}

/// The ids of a table's stored columns, by what one instance does with them.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    pub captured: BTreeSet<i32>,
    /// The columns of the instance's index, in order.
    pub key: Vec<i32>,
    /// These were added after the instance was made, as `cdc.ddl_history` shows.
    pub added: BTreeSet<i32>,
    /// These are the rest, which the instance's creator may have left out on purpose.
    pub withheld: BTreeSet<i32>,
    /// Capture has not reached the table's last change of schema, so a new column may seem withheld.
    pub is_provisional: bool,
}

/// Returns every capture instance, oldest first, or `None` if CDC is off or the login may not read
/// it.
pub async fn instances(server: &SqlServer) -> Result<Option<Vec<CaptureInstance>>> {
    let rows = if_available(server.pool.query(INSTANCES).await)?;
    let instance = |mut row: Cells| {
        Ok(CaptureInstance {
            change_table: row.get()?,
            source_object_id: row.get()?,
            name: row.get()?,
            supports_net: row.optional()? == Some(true),
            role: row.optional()?,
            index: row.optional()?,
        })
    };
    rows.map(|rows| rows.into_iter().map(instance).collect())
        .transpose()
}

pub async fn coverage(server: &SqlServer, instance: &CaptureInstance) -> Result<Coverage> {
    let (pool, table) = (&server.pool, instance.source_object_id);
    let (mut coverage, mut key) = (Coverage::default(), BTreeMap::new());
    let columns = Statement::new(COLUMNS, [table, instance.change_table]);
    for mut row in pool.query(columns).await? {
        let id = row.get()?;
        match row.optional::<i32>()? {
            Some(_) => coverage.captured.insert(id),
            None => coverage.withheld.insert(id),
        };
        key.extend(row.optional::<i32>()?.map(|place| (place, id)));
    }
    coverage.key = key.into_values().collect();

    let last_captured = coverage.captured.last().copied().unwrap_or(0);
    if coverage.withheld.last() > Some(&last_captured) {
        let is_behind = pool.query_one(Statement::new(CAPTURE_IS_BEHIND, [table]));
        let is_behind = is_behind.await?.flag()?;
        let last_old = last_id_before(server, instance).await?.max(last_captured);
        coverage.added = coverage.withheld.split_off(&(last_old + 1));
        coverage.is_provisional = is_behind && coverage.withheld.last() > Some(&last_captured);
    }
    Ok(coverage)
}

/// Returns the highest column id from before the instance was made, or a higher one while its
/// history is incomplete. Each new column takes the next id, so the added columns are only counted.
/// Their names would not do, because the history has no renames.
async fn last_id_before(server: &SqlServer, instance: &CaptureInstance) -> Result<i32> {
    let history = Statement::new(DDL_HISTORY, [instance.change_table]);
    let mut added = 0;
    for mut row in server.pool.query(history).await? {
        let command = row.optional::<String>()?.unwrap_or_default();
        added += ddl::added_columns(&command).len() as i32;
    }
    let last = Statement::new(LAST_COLUMN_ID, [instance.source_object_id]);
    Ok(server.pool.query_one(last).await?.get::<i32>()? - added)
}
