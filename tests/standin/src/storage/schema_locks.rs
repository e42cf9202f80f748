//! The tables that open transactions have changed the definition of.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct SchemaLocks {
    /// Each table's id, with the session that holds it.
    held: Mutex<Vec<(i32, u16)>>,
    released: Condvar,
}

/// Dropping it lets other sessions use the table again.
pub struct SchemaLock(Arc<SchemaLocks>, (i32, u16));

impl SchemaLocks {
    pub fn take(self: &Arc<Self>, table: i32, spid: u16) -> SchemaLock {
        self.held.lock().push((table, spid));
        SchemaLock(self.clone(), (table, spid))
    }

    pub fn held_against(&self, spid: u16) -> Vec<i32> {
        let held = self.held.lock();
        let others = held.iter().filter(|(_, holder)| *holder != spid);
        others.map(|(table, _)| *table).collect()
    }

    /// Whether any of `tables` became free within `patience`.
    pub fn await_any(&self, tables: &[i32], patience: Duration) -> bool {
        let all_held = |held: &mut Vec<(i32, u16)>| {
            tables
                .iter()
                .all(|table| held.iter().any(|(id, _)| id == table))
        };
        let mut held = self.held.lock();
        self.released.wait_while_for(&mut held, all_held, patience);
        !all_held(&mut held)
    }
}

impl Drop for SchemaLock {
    fn drop(&mut self) {
        self.0.held.lock().retain(|lock| *lock != self.1);
        self.0.released.notify_all();
    }
}
