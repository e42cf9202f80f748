//! Finds the masks and row filters that would change what the login reads, without an error.

use rowtide_core::Result;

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
SELECT p.name FROM sys.security_predicates AS r \
JOIN sys.security_policies AS p ON p.object_id = r.object_id \
WHERE r.target_object_id = @P1 AND r.predicate_type = 0 AND p.is_enabled = 1";

/// The columns whose values the login gets masked. `table` is a quoted name.
pub async fn masked_columns(pool: &Pool, table: String) -> Result<Vec<String>> {
    let rows = pool.query(Statement::new(MASKED_COLUMNS, [table])).await?;
    rows.into_iter().map(|mut row| row.get()).collect()
}

/// The policies that filter the table's rows. A login without VIEW DEFINITION sees none.
pub async fn row_filters(pool: &Pool, object_id: i32) -> Result<Vec<String>> {
    let rows = if_available(pool.query(Statement::new(ROW_FILTERS, [object_id])).await)?;
    rows.into_iter()
        .flatten()
        .map(|mut row| row.get())
        .collect()
}
