//! Looks for a row that has a value in a new column, which decides whether a backfill is needed.
//!
//! Invariant: one statement reads a limited number of rows, so that a huge table's schema lock is
//! never held for long. Only a table without a key is read in one statement.

use rowtide_core::{Cursor, Result, TableSchema, Value, ValueSearch, quote};

use crate::keys;
use crate::pool::Pool;
use crate::statement::Statement;
use crate::types::{SelectFrom, select_column};

pub async fn find_value(
    pool: &Pool,
    table: &TableSchema,
    columns: &[usize],
    after: Option<&Cursor>,
    rows_max: u32,
) -> Result<ValueSearch> {
    let is_set = |&i: &usize| format!("t.{} IS NOT NULL", quote(&table.columns[i].name));
    let has_value = columns.iter().map(is_set).collect::<Vec<_>>().join(" OR ");
    let name = table.name.quoted();
    if table.identity.is_empty() {
        let text = format!("SELECT TOP (1) 1 FROM {name} AS t WHERE {has_value}");
        let rows = pool.query_large(text.as_str()).await?;
        return Ok(rows
            .first()
            .map_or(ValueSearch::Ended, |_| ValueSearch::Found));
    }

    let mut statement = Statement::default();
    let top = statement.bind(i64::from(rows_max));
    let mut filter = String::new();
    if let Some(cursor) = after {
        let bounds = keys::identity_bounds(&mut statement, table, "t", cursor)?;
        filter = format!(" WHERE {}", keys::after(&bounds));
    }
    let key = table.identity.iter();
    let key = Vec::from_iter(key.map(|&i| select_column(table, i, "x", SelectFrom::Table)));
    let descending = Vec::from_iter(keys::identity_columns(table, "x").map(|c| c + " DESC"));
    let order = keys::identity_order(table, "t");
    // This gives a row that has a value, or else the last one that was read.
    statement.text = format!(
        "SELECT TOP (1) x.[__$has_value], {} FROM (SELECT TOP ({top}) {order}, \
         CASE WHEN {has_value} THEN 1 ELSE 0 END AS [__$has_value] FROM {name} AS t{filter} \
         ORDER BY {order}) AS x ORDER BY x.[__$has_value] DESC, {}",
        key.join(", "),
        descending.join(", "),
    );
    let Some(mut row) = pool.query_large(statement).await?.pop() else {
        return Ok(ValueSearch::Ended);
    };
    if row.flag()? {
        return Ok(ValueSearch::Found);
    }
    let mut values = vec![Value::Null; table.columns.len()];
    for &i in &table.identity {
        values[i] = row.column(&table.columns[i])?;
    }
    Ok(ValueSearch::NoneThrough(keys::identity_cursor(
        table, &values,
    )))
}
