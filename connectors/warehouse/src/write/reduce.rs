//! Reduces a batch to one change for each key.
//!
//! Invariant: merging the result leaves the same values as applying the changes one by one, so
//! where a batch ends makes no difference.

use std::collections::HashMap;

use rowtide_core::Value;
use rowtide_core::warehouse::{Apply, Change, Destination};

pub fn reduce(table: &Destination, changes: &mut Vec<Change>) {
    match table.apply {
        Apply::Staging | Apply::History => return,
        Apply::Dimension if table.active_column.is_none() => changes.retain(|c| !c.is_delete()),
        Apply::Dimension | Apply::Mirror => {}
    }
    let mut last = HashMap::with_capacity(changes.len());
    let pairs = changes.iter().enumerate();
    let pairs = pairs.filter_map(|(i, change)| Some((last.insert(&change.key[..], i)?, i)));
    let pairs = Vec::from_iter(pairs);
    let mut is_superseded = vec![false; changes.len()];
    for (earlier, later) in pairs {
        // An inactive row keeps the values that its delete lacks.
        let known = std::mem::take(&mut changes[earlier].values);
        for (value, known) in changes[later].values.iter_mut().zip(known) {
            if *value == Value::Unavailable {
                *value = known;
            }
        }
        is_superseded[earlier] = true;
    }
    let mut is_superseded = is_superseded.into_iter();
    changes.retain(|_| is_superseded.next() == Some(false));
}
