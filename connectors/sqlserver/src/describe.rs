//! Finds which columns a capture delivers, and which of them identify a row.

use std::collections::{BTreeMap, HashMap, HashSet};

use rowtide_core::{
    CaptureId, Column, ColumnType, Description, Error, Inexact, Lsn, Omission, Result, TableFacts,
    TableSchema, UniqueIndex,
};

use crate::decode::Cells;
use crate::pool::Pool;
use crate::statement::Statement;
use crate::{security, types};

/// Type ids from 256 up are aliases or user assemblies; an alias is read as its system type.
const COLUMNS: &str = "\
SELECT c.name, c.column_id, \
CASE WHEN c.user_type_id < 256 THEN TYPE_NAME(c.user_type_id) ELSE TYPE_NAME(c.system_type_id) END, \
CAST(c.max_length AS int), CAST(c.[precision] AS int), CAST(c.scale AS int), c.collation_name, \
c.is_nullable, c.is_computed, c.is_column_set, c.is_masked, c.encryption_type, \
CAST(k.key_ordinal AS int), c.default_object_id, \
CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int), CAST(COLLATIONPROPERTY(\
CAST(DATABASEPROPERTYEX(DB_NAME(), N'Collation') AS nvarchar(128)), 'CodePage') AS int) \
FROM sys.columns AS c \
LEFT JOIN sys.indexes AS i ON i.object_id = c.object_id AND i.is_primary_key = 1 \
LEFT JOIN sys.index_columns AS k \
ON k.object_id = c.object_id AND k.index_id = i.index_id AND k.column_id = c.column_id \
WHERE c.object_id = @P1 ORDER BY c.column_id";

/// A login without VIEW DEFINITION sees NULL for the definition.
const DEFAULTS: &str = "\
SELECT parent_column_id, definition FROM sys.default_constraints WHERE parent_object_id = @P1";

const CAPTURED_COLUMNS: &str = "\
SELECT cc.column_id, cc.column_name, cc.column_ordinal, CAST(ic.index_ordinal AS int) \
FROM cdc.captured_columns AS cc \
LEFT JOIN cdc.index_columns AS ic ON ic.object_id = cc.object_id AND ic.column_id = cc.column_id \
WHERE cc.object_id = @P1 ORDER BY cc.column_ordinal";

const UNIQUE_INDEXES: &str = "\
SELECT i.index_id, i.name, k.column_id FROM sys.indexes AS i \
JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id \
WHERE i.object_id = @P1 AND i.is_unique = 1 AND i.has_filter = 0 AND i.is_disabled = 0 \
AND i.is_hypothetical = 0 AND k.key_ordinal > 0 ORDER BY i.index_id, k.key_ordinal";

const CLUSTERED_INDEX_ID: i32 = 1;

const INSTANCE: &str = "\
SELECT object_id, role_name, start_lsn, sys.fn_cdc_get_max_lsn(), \
sys.fn_cdc_get_min_lsn(capture_instance) FROM cdc.change_tables WHERE capture_instance = @P1";

struct CatalogColumn {
    column: Column,
    /// It is a computed column or a column set, and so stores no value of its own.
    derived: bool,
    masked: bool,
    has_default: bool,
    /// It holds text in a code page other than the database's.
    has_other_code_page: bool,
    key_ordinal: Option<i32>,
}

struct CapturedColumn {
    id: Option<i32>,
    name: String,
    ordinal: i32,
    key_ordinal: Option<i32>,
}

pub async fn describe(pool: &Pool, table: &TableFacts, capture: &CaptureId) -> Result<Description> {
    let mut columns = columns(pool, table.object_id).await?;
    if columns.iter().any(|c| c.has_default) {
        add_defaults(pool, table.object_id, &mut columns).await?;
    }
    let (mut omitted, mut dropped) = (Vec::new(), Vec::new());
    if let Some(instance) = capture.instance_name() {
        dropped = keep_captured(pool, instance, &mut columns, &mut omitted).await?;
    }
    // Change Tracking reads the table itself, so there a computed column can serve as the key.
    let derived = columns.extract_if(.., |c| c.derived && c.key_ordinal.is_none());
    omitted.extend(derived.map(|c| (c.column, Omission::Computed)));
    let masked = match columns.iter().any(|c| c.masked) {
        true => Some(security::masked_columns(pool, &table.name, capture).await?),
        false => None,
    };
    for CatalogColumn { column, .. } in &mut columns {
        column.is_masked = masked.iter().flatten().any(|name| *name == column.name);
    }
    let is_cdc = capture.instance_name().is_some();
    let inexact_columns = inexact_columns(&columns, is_cdc);

    let mut identity: Vec<_> = (0..columns.len()).collect();
    identity.retain(|&i| columns[i].key_ordinal.is_some());
    identity.sort_by_key(|&i| columns[i].key_ordinal);
    let schema = TableSchema {
        name: table.name.clone(),
        columns: columns.into_iter().map(|c| c.column).collect(),
        key: identity.clone(),
        identity,
    };
    Ok(Description {
        schema,
        omitted,
        dropped,
        inexact_columns,
        masked,
        row_filters: security::row_filters(pool, table.object_id).await?,
        unique_indexes: unique_indexes(pool, table.object_id).await?,
    })
}

fn inexact_columns(columns: &[CatalogColumn], is_cdc: bool) -> Vec<(i32, Inexact)> {
    let problem = |source: &CatalogColumn| {
        let cause = match source.column.is_masked {
            true => Inexact::Masked,
            false => (source.has_other_code_page && is_cdc).then_some(Inexact::OtherCodePage)?,
        };
        Some((source.column.id, cause))
    };
    columns.iter().filter_map(problem).collect()
}

/// `columns` must be sorted by id.
async fn add_defaults(pool: &Pool, object_id: i32, columns: &mut [CatalogColumn]) -> Result<()> {
    let statement = Statement::new(DEFAULTS, [object_id]);
    for mut row in pool.query(statement).await? {
        let id: i32 = row.get()?;
        if let Ok(index) = columns.binary_search_by_key(&id, |c| c.column.id) {
            columns[index].column.default = row.optional()?;
        }
    }
    Ok(())
}

/// Returns the unique indexes that cover every row: the clustered one, then those with the fewest
/// columns, then by name.
async fn unique_indexes(pool: &Pool, object_id: i32) -> Result<Vec<UniqueIndex>> {
    let mut indexes = BTreeMap::<(bool, String), Vec<i32>>::new();
    let statement = Statement::new(UNIQUE_INDEXES, [object_id]);
    for mut row in pool.query(statement).await? {
        let index = (row.get::<i32>()? != CLUSTERED_INDEX_ID, row.get()?);
        indexes.entry(index).or_default().push(row.get()?);
    }
    let mut indexes = Vec::from_iter(indexes);
    indexes.sort_by_key(|((is_nonclustered, _), columns)| (*is_nonclustered, columns.len()));
    let index = |((_, name), columns)| UniqueIndex { name, columns };
    Ok(indexes.into_iter().map(index).collect())
}

/// Moves the `columns` that the instance does not capture to `omitted`, and takes the key from the
/// instance's index. Returns the names of the captured columns that were dropped.
async fn keep_captured(
    pool: &Pool,
    instance: &str,
    columns: &mut Vec<CatalogColumn>,
    omitted: &mut Vec<(Column, Omission)>,
) -> Result<Vec<String>> {
    let change_table = change_table_id(pool, instance).await?;
    let statement = Statement::new(CAPTURED_COLUMNS, [change_table]);
    let rows = pool.query(statement).await?;
    let captured = rows
        .into_iter()
        .map(captured_column)
        .collect::<Result<Vec<_>>>()?;
    let captured_types: HashMap<_, _> = self::columns(pool, change_table)
        .await?
        .into_iter()
        .map(|c| (c.column.name, c.column.sql.declared))
        .collect();

    // Columns are matched by id. One that is dropped and added again has its old name, but is not
    // captured.
    let by_id: HashMap<_, _> = captured.iter().map(|c| (c.id, c)).collect();
    let find = |id| by_id.get(&Some(id));
    let live_ids: HashSet<_> = columns.iter().map(|c| Some(c.column.id)).collect();
    let has_index = captured.iter().any(|c| c.key_ordinal.is_some());
    let key_is_captured = columns
        .iter()
        .all(|c| c.key_ordinal.is_none() || find(c.column.id).is_some());
    let uncaptured = columns.extract_if(.., |c| find(c.column.id).is_none() && !c.derived);
    omitted.extend(uncaptured.map(|c| (c.column, Omission::NotCapturedBy(instance.into()))));

    for source in columns.iter_mut() {
        let capture = find(source.column.id);
        source.key_ordinal = match has_index {
            true => capture.and_then(|c| c.key_ordinal),
            false => source.key_ordinal.filter(|_| key_is_captured),
        };
        let column = &mut source.column;
        if source.derived && source.key_ordinal.is_some() {
            return Err(Error::permanent(format!(
                "key column {} is computed, and CDC records computed columns as NULL. Use \
                 mode = \"change-tracking\" (Change Tracking) for this table",
                column.name
            )));
        }
        column.mask_ordinal = capture.map(|c| c.ordinal.unsigned_abs());
        column.retyping = captured_types.get(&column.name) != Some(&column.sql.declared);
    }
    let dropped = captured.iter().filter(|c| !live_ids.contains(&c.id));
    Ok(dropped.map(|c| c.name.clone()).collect())
}

async fn change_table_id(pool: &Pool, instance: &str) -> Result<i32> {
    let statement = Statement::new(INSTANCE, [instance.to_owned()]);
    let mut rows = pool.query(statement).await?;
    let gone = || Error::stale(format!("capture instance {instance} is gone"));
    let mut row = rows.pop().ok_or_else(gone)?;
    let (id, role) = (row.get()?, row.optional::<String>()?);
    let (start, max, min) = (
        row.optional::<Lsn>()?,
        row.optional::<Lsn>()?,
        row.optional::<Lsn>()?,
    );
    // A zero min LSN means a lack of permission only once capture has reached the instance. Before
    // that, it may be zero for every login.
    if start > Some(Lsn::ZERO) && start < max && min == Some(Lsn::ZERO) {
        let role = role.map(|role| format!(", and add it to the gating role {role}"));
        return Err(Error::permanent(format!(
            "SQL Server gives a zero minimum LSN for capture instance {instance}, so the login \
             probably lacks permission. Grant it SELECT on the table{}",
            role.unwrap_or_default()
        )));
    }
    Ok(id)
}

async fn columns(pool: &Pool, object_id: i32) -> Result<Vec<CatalogColumn>> {
    let statement = Statement::new(COLUMNS, [object_id]);
    let rows = pool.query(statement).await?;
    if rows.is_empty() {
        return Err(Error::stale(
            "the login sees no columns: it needs SELECT on the table",
        ));
    }
    rows.into_iter().map(catalog_column).collect()
}

fn catalog_column(mut row: Cells) -> Result<CatalogColumn> {
    let (name, id) = (row.get()?, row.get()?);
    let base = row
        .optional::<String>()?
        .unwrap_or_else(|| "a user-defined type".into());
    let (mut kind, mut sql) =
        types::resolve(&base, row.get()?, row.get()?, row.get()?, row.optional()?);
    let mut flag = || row.optional().map(|flag| flag == Some(true));
    let (nullable, computed, column_set, masked) = (flag()?, flag()?, flag()?, flag()?);
    if row.optional::<i32>()?.is_some() {
        kind = ColumnType::Unsupported;
        sql.declared.insert_str(0, "encrypted ");
    }
    let key_ordinal = row.optional()?.filter(|ordinal| *ordinal > 0);
    Ok(CatalogColumn {
        derived: computed || column_set,
        masked,
        has_default: row.get::<i32>()? != 0,
        has_other_code_page: row.optional::<i32>()? != row.optional()?
            && matches!(base.as_str(), "char" | "varchar" | "text"),
        key_ordinal,
        column: Column {
            id,
            name,
            kind,
            sql,
            nullable,
            default: None,
            mask_ordinal: None,
            retyping: false,
            is_masked: false,
            bytes_limit: None,
        },
    })
}

fn captured_column(mut row: Cells) -> Result<CapturedColumn> {
    Ok(CapturedColumn {
        id: row.optional()?,
        name: row.get()?,
        ordinal: row.get()?,
        key_ordinal: row.optional()?,
    })
}
