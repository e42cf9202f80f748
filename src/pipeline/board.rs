//! Where each table's worker shows how it is doing.

use std::collections::BTreeMap;

use rowtide_core::{Feed, TableName};
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    Stopped,
    /// It reached the goal of a single run, or drained.
    Finished,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub feed: Feed,
    pub phase: Phase,
}

#[derive(Clone, Default)]
pub struct Board(watch::Sender<BTreeMap<TableName, Entry>>);

impl Board {
    pub fn tables(&self) -> watch::Ref<'_, BTreeMap<TableName, Entry>> {
        self.0.borrow()
    }

    pub fn show(&self, table: &TableName, feed: Feed, phase: Phase) {
        self.0
            .send_modify(|tables| drop(tables.insert(table.clone(), Entry { feed, phase })));
    }

    pub fn count(&self, phase: Phase) -> usize {
        self.tables()
            .values()
            .filter(|entry| entry.phase == phase)
            .count()
    }

    pub async fn none_running(&self) {
        let mut tables = self.0.subscribe();
        while self.count(Phase::Running) > 0 && tables.changed().await.is_ok() {}
    }
}
