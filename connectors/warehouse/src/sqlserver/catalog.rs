//! What SQL Server's catalog says about a target and its database.

use rowtide_core::{Error, Result, TableName, Value};

use super::dialect::resolve;
use crate::column::{Column, Description};
use crate::server::{Session, bigint};

/// An alias type is described by its system type, and a CLR type by its own name. Type 189 is
/// `rowversion`.
const COLUMNS: &str = "\
    SELECT CAST(object_id AS bigint), name, \
    COALESCE(TYPE_NAME(system_type_id), TYPE_NAME(user_type_id)), CAST(max_length AS bigint), \
    CAST([precision] AS bigint), CAST(scale AS bigint), collation_name, CAST(is_nullable AS bigint), \
    CASE WHEN is_computed = 1 OR generated_always_type <> 0 OR system_type_id = 189 THEN N'computed' \
    WHEN is_identity = 1 THEN N'identity' WHEN default_object_id <> 0 THEN N'default' \
    ELSE N'nothing' END FROM sys.columns WHERE object_id = OBJECT_ID(@P1) ORDER BY column_id";

/// A login sees only the policies and foreign keys of objects that it has some permission on.
const FEATURES: &str = "\
    SELECT CASE WHEN i.has_filter = 1 THEN N'partial' ELSE N'unique' END, i.name, c.name \
    FROM sys.indexes AS i \
    JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id \
    JOIN sys.columns AS c ON c.object_id = k.object_id AND c.column_id = k.column_id \
    WHERE i.object_id = OBJECT_ID(@P1) AND i.is_unique = 1 AND i.is_disabled = 0 AND k.key_ordinal > 0 \
    UNION ALL SELECT N'view', name, N'' FROM sys.objects WHERE object_id = OBJECT_ID(@P1) AND type = 'V' \
    UNION ALL SELECT N'trigger', name, N'' FROM sys.triggers \
    WHERE parent_id = OBJECT_ID(@P1) AND is_instead_of_trigger = 1 AND is_disabled = 0 \
    UNION ALL SELECT N'policy', p.name, N'' FROM sys.security_predicates AS r \
    JOIN sys.security_policies AS p ON p.object_id = r.object_id \
    WHERE r.target_object_id = OBJECT_ID(@P1) AND r.predicate_type = 0 AND p.is_enabled = 1 \
    UNION ALL SELECT N'cascade', name, N'' FROM sys.foreign_keys \
    WHERE referenced_object_id = OBJECT_ID(@P1) AND delete_referential_action <> 0 AND is_disabled = 0";

const UPDATEABILITY: &str =
    "SELECT CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128))";

pub async fn describe(session: &mut dyn Session, table: &TableName) -> Result<Option<Description>> {
    let name = [Value::Text(table.quoted())];
    let rows = session.query(COLUMNS, &name).await?;
    let Some(id) = rows.first().and_then(|row| bigint(&row[0])) else {
        return Ok(None);
    };
    let mut description = Description {
        columns: rows.iter().filter_map(|row| column(&row[1..])).collect(),
        id,
        ..Description::default()
    };
    description.add_features(session.query(FEATURES, &name).await?);
    Ok(Some(description))
}

fn column(row: &[Value]) -> Option<Column> {
    use Value::{Long, Text};
    let [
        Text(name),
        Text(base),
        Long(bytes),
        Long(precision),
        Long(scale),
        collation,
        Long(is_nullable),
        Text(filling),
    ] = row
    else {
        return None;
    };
    let (declared, capacity) = resolve(base, *bytes, *precision as u32, *scale as u32);
    // COLLATE takes no brackets.
    let is_word = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let collation = match collation {
        Text(name) if is_word(name) => Some(name.clone()),
        _ => None,
    };
    Some(Column {
        name: name.clone(),
        is_nullable: *is_nullable == 1,
        filling: filling.parse().ok()?,
        declared,
        capacity,
        collation,
    })
}

pub async fn check_database(session: &mut dyn Session) -> Result<()> {
    match session.query(UPDATEABILITY, &[]).await?.concat() == [Value::Text("READ_ONLY".into())] {
        false => Ok(()),
        true => Err(Error::permanent(
            "the database is read-only, or a secondary replica. Put the primary in warehouse.url",
        )),
    }
}
