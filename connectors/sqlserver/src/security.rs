//! Finds the masks and row filters that would change what the login reads, without an error.

use std::collections::BTreeSet;

use rowtide_core::{CaptureId, Result, TableName};

use crate::by_object::ByObject;
use crate::cdc;
use crate::errors::if_available;
use crate::pool::Pool;
use crate::statement::Statement;

/// Only SQL Server 2022 and later grant UNMASK on less than a database. Others answer NULL.
const MASKED_COLUMNS: &str = "\
SELECT c.name FROM sys.columns AS c WHERE c.object_id = OBJECT_ID(@P1) AND c.is_masked = 1 \
AND COALESCE(HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), N'DATABASE', N'UNMASK'), 0) = 0 \
AND COALESCE(HAS_PERMS_BY_NAME(@P1, N'OBJECT', N'UNMASK', c.name, N'COLUMN'), 0) = 0";

/// A predicate of type 0 is a filter. The others block only writes.
const ROW_FILTERS: &str = "\
SELECT r.target_object_id, p.name FROM sys.security_predicates AS r \
JOIN sys.security_policies AS p ON p.object_id = r.object_id \
WHERE r.target_object_id {keys} AND r.predicate_type = 0 AND p.is_enabled = 1";

/// A change table has its table's masks, and a grant on the table alone does not cover it.
pub async fn masked_columns(
    pool: &Pool,
    table: &TableName,
    capture: &CaptureId,
) -> Result<Vec<String>> {
    let change_table = capture.instance_name().map(|_| cdc::change_table(capture));
    let mut names = BTreeSet::new();
    for table in [table.quoted()].into_iter().chain(change_table) {
        for mut row in pool.query(Statement::new(MASKED_COLUMNS, [table])).await? {
            names.insert(row.get()?);
        }
    }
    Ok(names.into_iter().collect())
}

/// The names of the policies that filter each table's rows. A login without VIEW DEFINITION sees none.
pub async fn row_filters(pool: &Pool, object_ids: &[i32]) -> Result<ByObject<i32>> {
    let found = ByObject::read(pool, ROW_FILTERS, object_ids).await;
    Ok(if_available(found)?.unwrap_or_default())
}
