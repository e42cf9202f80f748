//! Turns a batch's changes into the rows that are staged.
//!
//! Invariant: merging the folded rows leaves the same values as applying the changes one by one,
//! so where a batch ends makes no difference.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use rowtide_core::warehouse::{Apply, Change, RowSchema};
use rowtide_core::{Op, Value};

/// Each row has the shape's values and two more. For staging they are the status and the position.
/// Otherwise they say whether the key is live, and whether the row has values to write.
pub fn rows(apply: Apply, schema: &RowSchema, changes: Vec<Change>) -> Vec<Vec<Value>> {
    if apply == Apply::Staging {
        return changes.into_iter().map(logged).collect();
    }
    let live = schema.fields.len();
    let mut rows: Vec<Vec<Value>> = Vec::with_capacity(changes.len());
    let mut places = HashMap::with_capacity(changes.len());
    for change in changes {
        let (is_live, mut row) = (change.op != Op::Delete, change.values);
        if !is_live {
            let others = (0..live).filter(|i| !schema.key.contains(i));
            others.for_each(|i| row[i] = Value::Null);
        }
        row.extend([Value::Bool(is_live), Value::Bool(is_live)]);
        match places.entry(change.key) {
            Entry::Vacant(place) => {
                place.insert(rows.len());
                rows.push(row);
            }
            // An inactive row keeps the values that it had last.
            Entry::Occupied(place) if !is_live && apply == Apply::Dimension => {
                rows[*place.get()][live] = Value::Bool(false);
            }
            Entry::Occupied(place) => rows[*place.get()] = row,
        }
    }
    rows
}

fn logged(change: Change) -> Vec<Value> {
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
