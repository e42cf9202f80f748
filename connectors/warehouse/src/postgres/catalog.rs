//! What PostgreSQL's catalog says about a target and its database.

use rowtide_core::{Error, Result, TableName, Value};

use super::dialect::capacity;
use crate::column::{Column, Description};
use crate::server::{Session, text};

/// The recursion goes from a domain down to its base type, which has the domain's modifier. A
/// trigger may fill a column, so then none counts as having no default.
const COLUMNS: &str = "\
    WITH RECURSIVE typed (number, type, modifier, has_default) AS ( \
    SELECT attnum, atttypid, atttypmod, atthasdef FROM pg_catalog.pg_attribute \
    WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped UNION ALL \
    SELECT number, typbasetype, typtypmod, has_default OR typdefault IS NOT NULL \
    FROM typed JOIN pg_catalog.pg_type ON oid = type AND typtype = 'd') \
    SELECT attname::text, pg_catalog.format_type(type, modifier), typname::text, modifier::bigint, \
    NULLIF(NULLIF(attcollation, typcollation), 0)::regcollation::text, (NOT attnotnull)::int::bigint, \
    CASE WHEN attgenerated <> '' THEN 'computed' WHEN attidentity = 'a' THEN 'identity' \
    WHEN has_default OR attidentity <> '' OR EXISTS (SELECT FROM pg_catalog.pg_trigger \
    WHERE tgrelid = $1::oid AND NOT tgisinternal) THEN 'default' ELSE 'nothing' END \
    FROM typed JOIN pg_catalog.pg_type AS t ON t.oid = type AND typtype <> 'd' \
    JOIN pg_catalog.pg_attribute ON attrelid = $1::oid AND attnum = number ORDER BY number";

/// A foreign key has a trigger on the table that it refers to, and only those have an index by that
/// table.
const FEATURES: &str = "\
    SELECT CASE WHEN indpred IS NULL AND indimmediate AND indisvalid THEN 'unique' ELSE 'partial' END, \
    indexrelid::text, COALESCE((SELECT attname::text FROM pg_catalog.pg_attribute \
    WHERE attrelid = indrelid AND attnum = indkey[i]), '') \
    FROM pg_catalog.pg_index, pg_catalog.generate_series(0, indnkeyatts - 1) AS i \
    WHERE indrelid = $1::oid AND indisunique \
    UNION ALL SELECT 'view', '', '' FROM pg_catalog.pg_class \
    WHERE oid = $1::oid AND relkind NOT IN ('r', 'p') \
    UNION ALL SELECT 'rule', rulename::text, '' FROM pg_catalog.pg_rewrite \
    WHERE ev_class = $1::oid AND rulename <> '_RETURN' \
    UNION ALL SELECT 'policy', COALESCE((SELECT string_agg(polname::text, ', ') \
    FROM pg_catalog.pg_policy WHERE polrelid = $1::oid), 'with no policy'), '' \
    WHERE pg_catalog.row_security_active($1::oid) \
    UNION ALL SELECT 'cascade', conname::text, '' FROM pg_catalog.pg_trigger \
    JOIN pg_catalog.pg_constraint AS c ON c.oid = tgconstraint \
    WHERE tgrelid = $1::oid AND confrelid = $1::oid AND confdeltype IN ('c', 'n', 'd')";

const DATABASE: &str = "\
    SELECT current_setting('transaction_read_only'), current_setting('server_encoding')";

pub async fn describe(session: &mut dyn Session, table: &TableName) -> Result<Option<Description>> {
    let Some(id) = session.table_id(table).await? else {
        return Ok(None);
    };
    let rows = session.query(COLUMNS, &[Value::Long(id)]).await?;
    let mut description = Description {
        columns: rows.iter().filter_map(|row| column(row)).collect(),
        id,
        ..Description::default()
    };
    description.add_features(session.query(FEATURES, &[Value::Long(id)]).await?);
    Ok(Some(description))
}

fn column(row: &[Value]) -> Option<Column> {
    use Value::{Long, Text};
    let [
        Text(name),
        Text(declared),
        Text(base),
        Long(modifier),
        collation,
        Long(is_nullable),
        Text(filling),
    ] = row
    else {
        return None;
    };
    Some(Column {
        name: name.clone(),
        declared: declared.clone(),
        capacity: capacity(base, *modifier),
        collation: text(collation.clone()),
        is_nullable: *is_nullable == 1,
        filling: filling.parse().ok()?,
    })
}

pub async fn check_database(session: &mut dyn Session) -> Result<Vec<String>> {
    match &session.query(DATABASE, &[]).await?.concat()[..] {
        [Value::Text(read_only), _] if read_only == "on" => Err(Error::permanent(
            "the server is a standby, or the database is read-only. Put the primary in warehouse.url",
        )),
        [_, Value::Text(encoding)] if encoding != "UTF8" => Ok(vec![format!(
            "the database's encoding is {encoding}, not UTF8, so text with other characters may be \
             refused, and stop its table. Create the database with ENCODING 'UTF8'"
        )]),
        _ => Ok(Vec::new()),
    }
}
