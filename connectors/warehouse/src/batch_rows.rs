//! Turns a batch's changes into the rows that are staged.
//!
//! Invariant: merging these rows leaves the same values as applying the changes one by one,
//! so where a batch ends makes no difference.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use rowtide_core::warehouse::{Apply, Change, RowSchema};
use rowtide_core::{Op, Value};

/// Each row has the values of `row_schema`, and two more.
///
/// A staging table gets a row for each change, which ends with the status and the position. Any
/// other table gets a row for each key, which ends with whether the key is live and whether the row
/// has values to write.
pub fn from_changes(apply: Apply, row_schema: &RowSchema, changes: Vec<Change>) -> Vec<Vec<Value>> {
    if apply == Apply::Staging {
        return changes.into_iter().map(staging_row).collect();
    }
    let live_index = row_schema.fields.len();
    let mut rows: Vec<Vec<Value>> = Vec::with_capacity(changes.len());
    let mut indexes = HashMap::with_capacity(changes.len());
    for change in changes {
        let (is_live, mut row) = (change.op != Op::Delete, change.values);
        if !is_live {
            let others = (0..live_index).filter(|i| !row_schema.key.contains(i));
            others.for_each(|i| row[i] = Value::Null);
        }
        row.extend([Value::Bool(is_live), Value::Bool(is_live)]);
        match indexes.entry(change.key) {
            Entry::Vacant(index) => {
                index.insert(rows.len());
                rows.push(row);
            }
            // An inactive row keeps the values that it had last.
            Entry::Occupied(index) if !is_live && apply == Apply::Dimension => {
                rows[*index.get()][live_index] = Value::Bool(false);
            }
            Entry::Occupied(index) => rows[*index.get()] = row,
        }
    }
    rows
}

fn staging_row(change: Change) -> Vec<Value> {
    let status = match change.op {
        Op::Load | Op::Insert => 0,
        Op::Update => 1,
        Op::Delete => 2,
    };
    let mut row = change.values;
    row.extend([
        Value::Int(status),
        change.position.map_or(Value::Null, Value::Text),
    ]);
    row
}
