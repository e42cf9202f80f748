//! Looks for a row that has a value in a new column, which decides whether a backfill is needed.
//!
//! Invariant: one statement reads a limited number of rows, so that a huge table's schema lock is
//! never held for long. Only a table without a key is read in one statement.

use rowtide_core::{Cursor, KeyRange, Result, ValueSearch, quote};

use super::order::Order;
use crate::pool::Pool;
use crate::seeks::where_clause;
use crate::statement::Statement;

pub async fn find_value(
    pool: &Pool,
    order: &Order,
    columns: &[usize],
    after: Option<&Cursor>,
    rows_max: u32,
) -> Result<ValueSearch> {
    let (table, source) = (&*order.table, order.source());
    let is_set = |&i: &usize| format!("t.{} IS NOT NULL", quote(&table.columns[i].name));
    let has_value = columns.iter().map(is_set).collect::<Vec<_>>().join(" OR ");
    if table.identity.is_empty() {
        let text = format!("SELECT TOP (1) 1 FROM {source} WHERE {has_value}");
        let rows = pool.query_large(text.as_str()).await?;
        return Ok(rows
            .first()
            .map_or(ValueSearch::Ended, |_| ValueSearch::Found));
    }

    let mut statement = Statement::default();
    let top = statement.bind(i64::from(rows_max));
    let range = KeyRange {
        after: after.cloned(),
        through: None,
    };
    // The first seek that finds rows gives one that has a value, or else the last one that it read.
    statement.text = order
        .seeks(&mut statement, &range)?
        .batch("1", |conditions| {
            format!(
                "SELECT TOP (1) x.[__$has_value], {} FROM (SELECT TOP ({top}) {}, \
             CASE WHEN {has_value} THEN 1 ELSE 0 END AS [__$has_value] FROM {source}{} \
             ORDER BY {}) AS x ORDER BY x.[__$has_value] DESC, {}",
                order.select_place("x"),
                order.place_columns(),
                where_clause(conditions),
                order.of_key("t", false),
                order.of_key("x", true),
            )
        });
    let Some(mut row) = pool.query_large(statement).await?.pop() else {
        return Ok(ValueSearch::Ended);
    };
    match row.flag()? {
        true => Ok(ValueSearch::Found),
        false => order.decode_place(&mut row).map(ValueSearch::NoneThrough),
    }
}
