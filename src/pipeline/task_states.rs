//! Which tables have a task, and whether it is running.
//!
//! The supervisor ends the process when none is running, and the source poller asks only about
//! running tables.

use std::collections::BTreeMap;

use rowtide_core::{Error, Feed, Result, TableName};
use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq)]
pub enum TaskState {
    Running(Feed),
    /// It met an error that needs an operator.
    Stopped,
    Finished,
}

#[derive(Clone, Default)]
pub struct TaskStates(watch::Sender<BTreeMap<TableName, TaskState>>);

impl TaskStates {
    pub fn set(&self, table: &TableName, state: TaskState) {
        self.0
            .send_modify(|all| _ = all.insert(table.clone(), state));
    }

    pub fn remove(&self, table: &TableName) {
        self.0.send_modify(|all| _ = all.remove(table));
    }

    pub fn clear(&self) {
        self.0.send_modify(BTreeMap::clear);
    }

    pub fn contains(&self, table: &TableName) -> bool {
        self.0.borrow().contains_key(table)
    }

    pub fn all(&self, fits: impl Fn(&TableName) -> bool) -> bool {
        self.0.borrow().keys().all(fits)
    }

    pub fn is_running(&self, table: &TableName, feed: Feed) -> bool {
        self.0.borrow().get(table) == Some(&TaskState::Running(feed))
    }

    pub fn count(&self) -> usize {
        self.0.borrow().len()
    }

    pub async fn none_running(&self) {
        let is_running = |state: &TaskState| matches!(state, TaskState::Running(_));
        let mut changes = self.0.subscribe();
        // Tables start in the order of their names, so a search from the end finds one soonest.
        let _ = changes
            .wait_for(|all| !all.values().rev().any(is_running))
            .await;
    }

    pub fn check_none_stopped(&self) -> Result<()> {
        let all = self.0.borrow();
        match all.values().filter(|s| **s == TaskState::Stopped).count() {
            0 => Ok(()),
            stopped => Err(Error::permanent(format!(
                "{stopped} of {} tables stopped",
                all.len()
            ))),
        }
    }
}
