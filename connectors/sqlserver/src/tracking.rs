//! Reads a version range from Change Tracking.
//!
//! Invariant: every key whose last change lies in the range is read, with its current row. A key
//! that changes again leaves the range and comes with a later one. Whether the row exists decides
//! between an upsert and a delete, because the recorded operation can contradict it (KB4135113).

use rowtide_core::{
    ChangeQuery, ChangeRange, ChangeRow, Cursor, Point, RangeEnd, RangeRead, Result, RowKind,
    TableSchema, Value,
};

use crate::batches::OrderedRead;
use crate::decode::Cells;
use crate::keys::{self, number_bound, unusable_cursor};
use crate::statement::Statement;
use crate::types::{SelectFrom, select_column, select_list};

const VERSION: &str = "c.SYS_CHANGE_VERSION";

/// Returns the `FROM` clause for the keys that changed after `range.after`, with the alias `c`.
pub fn changes_after(statement: &mut Statement, range: &ChangeRange) -> String {
    let (after, table) = (statement.bind_point(range.after), range.table.quoted());
    format!("FROM CHANGETABLE(CHANGES {table}, {after}) AS c")
}

/// Limits the range by versions, since counting its rows would cost as much as reading them.
pub fn range_end(after: i64, max_position: Point, versions_max: u32) -> RangeEnd {
    RangeEnd {
        to: max_position.min(Point::Version(after.saturating_add(versions_max.into()))),
        empty: false,
    }
}

pub struct TrackedRead(pub RangeRead);

impl OrderedRead for TrackedRead {
    /// The row's version.
    type SortValues = i64;

    fn table(&self) -> &TableSchema {
        &self.0.table
    }

    fn statement(&self) -> Result<Statement> {
        let RangeRead {
            table,
            range,
            resume,
            ..
        } = &self.0;
        let mut statement = Statement::default();
        let changes = changes_after(&mut statement, range);
        let mut filter = format!("{VERSION} <= {}", statement.bind_point(range.to));
        if let Some(cursor) = resume {
            let (version, key) = cursor.split_first().ok_or_else(unusable_cursor)?;
            let mut bounds = vec![number_bound::<i64>(&mut statement, VERSION, version)?];
            bounds.extend(keys::identity_bounds(&mut statement, table, "c", key)?);
            filter += &format!(" AND {}", keys::after(&bounds));
        }
        let tracked_key = table
            .identity
            .iter()
            .map(|&i| select_column(table, i, "c", SelectFrom::Table));
        let same_key = keys::identity_columns(table, "t")
            .zip(keys::identity_columns(table, "c"))
            .map(|(current, tracked)| format!("{current} = {tracked}"));
        statement.text = format!(
            "SELECT {VERSION}, c.SYS_CHANGE_OPERATION, {}, {} {changes} \
             LEFT OUTER JOIN {} AS t ON {} WHERE {filter} ORDER BY {VERSION}, {}",
            tracked_key.collect::<Vec<_>>().join(", "),
            select_list(table, "t", SelectFrom::Table),
            table.name.quoted(),
            same_key.collect::<Vec<_>>().join(" AND "),
            keys::identity_order(table, "c"),
        );
        Ok(statement)
    }

    fn decode(&self, mut cells: Cells) -> Result<Option<(ChangeRow, i64)>> {
        let table = self.table();
        let (version, operation) = (cells.get()?, cells.get::<String>()?);
        let tracked_key = table
            .identity
            .iter()
            .map(|&i| cells.column(&table.columns[i]));
        let tracked_key = tracked_key.collect::<Result<Vec<_>>>()?;
        let mut values = cells.row(table)?;
        let exists = table.identity.iter().any(|&i| values[i] != Value::Null);
        let Some(kind) = kind_of(&operation, exists) else {
            return Ok(None);
        };
        if kind == RowKind::Delete {
            values.fill(Value::Unavailable);
            for (&i, value) in table.identity.iter().zip(tracked_key) {
                values[i] = value;
            }
        }
        let row = ChangeRow {
            kind,
            commit: Some(Point::Version(version)),
            commit_ms: None,
            change_lsn: None,
            changed: None,
            values,
        };
        Ok(Some((row, version)))
    }

    fn cursor(&self, row: &ChangeRow, version: &i64) -> Cursor {
        let mut cursor = vec![version.to_string()];
        cursor.extend(keys::identity_cursor(self.table(), &row.values));
        cursor
    }

    fn needs_snapshot(&self) -> bool {
        self.0.query == ChangeQuery::Tracked { snapshot: true }
    }
}

/// The row's existence counts for more than the operation, because the server can record an update
/// of a unique column as a delete.
fn kind_of(operation: &str, row_exists: bool) -> Option<RowKind> {
    match (operation, row_exists) {
        ("I", true) => Some(RowKind::Insert),
        (_, true) => Some(RowKind::Upsert),
        ("D", false) => Some(RowKind::Delete),
        // The row was deleted during this read, and a later range has that delete.
        (_, false) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_that_exists_is_never_deleted() {
        assert_eq!(kind_of("D", true), Some(RowKind::Upsert));
        assert_eq!(kind_of("D", false), Some(RowKind::Delete));
    }
}
