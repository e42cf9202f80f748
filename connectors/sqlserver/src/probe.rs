//! Finds the changed tables among many, with one prepared statement for a few hundred of them.
//!
//! Invariant: the probe waits for no lock. A table that is locked, gone or denied counts as changed,
//! so that its own read shows which, and it makes no other table count as changed.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rowtide_core::{ChangeRange, Point, Result};

use crate::cdc;
use crate::errors::if_available;
use crate::pool::Pool;
use crate::statement::Statement;

/// This is quick to compile.
const RANGES_PER_STATEMENT: usize = 250;

#[derive(Default)]
pub struct Probe {
    /// The groups in which a table could not be read the last time, by their first table's source.
    troubled: Mutex<BTreeSet<String>>,
}

impl Probe {
    /// Says for each range whether it is known to have no changes.
    pub async fn find_unchanged(&self, pool: &Pool, ranges: &[ChangeRange]) -> Result<Vec<bool>> {
        let mut unchanged = Vec::with_capacity(ranges.len());
        let alike = ranges.chunk_by(|a, b| (a.after, a.to) == (b.after, b.to));
        for group in alike.flat_map(|ranges| ranges.chunks(RANGES_PER_STATEMENT)) {
            let first = unchanged.len();
            let changed = self.find_changed(pool, group).await?;
            unchanged.resize(first + group.len(), changed.is_some());
            for index in changed.into_iter().flatten() {
                if let Some(unchanged) = unchanged.get_mut(first + index) {
                    *unchanged = false;
                }
            }
        }
        Ok(unchanged)
    }

    /// The ranges must all have the same bounds. `None` if the server would not say.
    async fn find_changed(&self, pool: &Pool, group: &[ChangeRange]) -> Result<Option<Vec<usize>>> {
        let (key, mut rows) = (changes(&group[0]), None);
        if !self.troubled().remove(&key) {
            rows = if_available(pool.query_unless_locked(together(group)).await)?.flatten();
        }
        if rows.is_none() {
            rows = if_available(pool.query_unless_locked(one_by_one(group)).await)?.flatten();
        }
        let Some(rows) = rows else { return Ok(None) };
        let mut changed = Vec::new();
        for mut row in rows {
            let number = row.get::<i32>()?;
            if number < 0 {
                self.troubled().insert(key.clone());
            }
            changed.push(number.unsigned_abs().saturating_sub(1) as usize);
        }
        Ok(Some(changed))
    }

    fn troubled(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.troubled.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Selects the number of each range that has a change, from 1.
fn together(group: &[ChangeRange]) -> Statement {
    let branch = |(number, range)| format!("SELECT {number} WHERE EXISTS ({})", changes(range));
    let branches = Vec::from_iter((1..).zip(group).map(branch));
    with_bounds(branches.join(" UNION ALL "), &group[0])
}

/// Also selects the negated number of each range that cannot be read. `TRY` catches an error of
/// compilation only in a batch of its own, so each range has one.
fn one_by_one(group: &[ChangeRange]) -> Statement {
    let bounds = match group[0].after {
        Point::Lsn(_) => "N'@P1 binary(10), @P2 binary(10)', @P1, @P2",
        Point::Version(_) => "N'@P1 bigint', @P1",
    };
    let mut text = "SET NOCOUNT ON".to_owned();
    for (number, range) in (1..).zip(group) {
        let changes = changes(range).replace('\'', "''");
        text += &format!(
            "; BEGIN TRY EXEC sp_executesql N'IF EXISTS ({changes}) SELECT {number}', {bounds} \
             END TRY BEGIN CATCH SELECT -{number} END CATCH"
        );
    }
    with_bounds(text, &group[0])
}

fn changes(range: &ChangeRange) -> String {
    match range.after {
        Point::Lsn(_) => format!(
            "SELECT 1 FROM {} WHERE [__$start_lsn] > CAST(@P1 AS binary(10)) \
             AND [__$start_lsn] <= CAST(@P2 AS binary(10))",
            cdc::change_table(&range.capture)
        ),
        Point::Version(_) => {
            let table = range.table.quoted();
            format!("SELECT 1 FROM CHANGETABLE(CHANGES {table}, @P1) AS c")
        }
    }
}

/// `CHANGETABLE` takes no upper bound.
fn with_bounds(text: String, range: &ChangeRange) -> Statement {
    let mut statement = Statement::default();
    statement.text = text;
    statement.bind_point(range.after);
    if let Point::Lsn(_) = range.to {
        statement.bind_point(range.to);
    }
    statement
}
