//! A model of SQL Server: tables, their history, and what CDC and Change Tracking show of it.
//!
//! Commits are numbered from 1. A commit's number is its Change Tracking version and gives its LSN.

use std::collections::BTreeMap;

use rowtide_core::{Feed, Lsn, Point};

pub type Key = i32;
/// A row's value. No two writes give the same one.
pub type Stamp = i64;

/// Leaves LSNs between two commits that belong to neither.
const LSN_STEP: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub commit: u64,
    pub key: Key,
    pub before: Option<Stamp>,
    pub after: Option<Stamp>,
}

/// A capture instance, or one run of Change Tracking.
#[derive(Clone, Copy, Debug)]
pub struct Instance {
    /// The commit that made it, which also names it.
    pub created: u64,
    /// The oldest commit whose changes it still holds.
    pub oldest: u64,
}

pub struct Table {
    pub feed: Feed,
    pub rows: BTreeMap<Key, Stamp>,
    pub history: Vec<Change>,
    /// Oldest first.
    pub instances: Vec<Instance>,
}

#[derive(Default)]
pub struct Database {
    pub tables: Vec<Table>,
    /// The newest commit that the capture job has reached.
    pub captured: u64,
    pub snapshot_allowed: bool,
    /// Whether a new instance shows its minimum LSN before capture has reached it.
    pub shows_min_lsn_early: bool,
    commit_times: Vec<u64>,
    last_stamp: Stamp,
}

impl Database {
    pub fn newest(&self) -> u64 {
        self.commit_times.len() as u64
    }

    /// Begins and commits a transaction, to which the next writes belong.
    pub fn commit(&mut self, now_ms: u64) -> u64 {
        self.commit_times.push(now_ms);
        self.newest()
    }

    pub fn upsert(&mut self, table: usize, key: Key) {
        self.last_stamp += 1;
        let before = self.tables[table].rows.insert(key, self.last_stamp);
        self.record(table, key, before, Some(self.last_stamp));
    }

    pub fn delete(&mut self, table: usize, key: Key) {
        if let Some(before) = self.tables[table].rows.remove(&key) {
            self.record(table, key, Some(before), None);
        }
    }

    fn record(&mut self, table: usize, key: Key, before: Option<Stamp>, after: Option<Stamp>) {
        let commit = self.newest();
        self.tables[table].history.push(Change {
            commit,
            key,
            before,
            after,
        });
    }

    pub fn add_instance(&mut self, table: usize, now_ms: u64) {
        let created = self.commit(now_ms);
        let oldest = created;
        self.tables[table]
            .instances
            .push(Instance { created, oldest });
    }

    /// The newest commit that can be read.
    pub fn max_position(&self, feed: Feed) -> u64 {
        match feed {
            Feed::Cdc => self.captured,
            Feed::Tracking => self.newest(),
        }
    }

    pub fn min_position(&self, feed: Feed, instance: Instance) -> Option<Point> {
        match feed {
            Feed::Cdc => (self.shows_min_lsn_early || instance.created <= self.captured)
                .then(|| Point::Lsn(lsn(instance.oldest).previous())),
            Feed::Tracking => Some(point(feed, instance.oldest - 1)),
        }
    }

    /// What an instance holds now of the commits after `after`, up to `to`.
    pub fn changes(&self, table: usize, instance: Instance, after: u64, to: u64) -> &[Change] {
        let Table { feed, history, .. } = &self.tables[table];
        let (first, last) = (
            instance.oldest.max(after + 1),
            to.min(self.max_position(*feed)),
        );
        let history = &history[history.partition_point(|change| change.commit < first)..];
        &history[..history.partition_point(|change| change.commit <= last)]
    }

    pub fn first_captured_after(&self, after: u64, time_ms: u64) -> Option<u64> {
        (after + 1..=self.captured).find(|commit| self.commit_times[*commit as usize - 1] > time_ms)
    }
}

/// Each key's first old value and last new one, at its last commit. In commit and key order.
pub fn net(changes: &[Change]) -> Vec<Change> {
    let mut by_key: BTreeMap<Key, Change> = BTreeMap::new();
    for change in changes {
        let before = by_key.get(&change.key).unwrap_or(change).before;
        by_key.insert(change.key, Change { before, ..*change });
    }
    let mut net: Vec<_> = by_key.into_values().collect();
    net.sort_by_key(|change| change.commit);
    net
}

pub fn lsn(commit: u64) -> Lsn {
    let mut bytes = [0; 10];
    bytes[2..].copy_from_slice(&(commit * LSN_STEP).to_be_bytes());
    Lsn(bytes)
}

pub fn point(feed: Feed, commit: u64) -> Point {
    match feed {
        Feed::Cdc => Point::Lsn(lsn(commit)),
        Feed::Tracking => Point::Version(commit.cast_signed()),
    }
}

/// The last commit at or before a point.
pub fn commit_at(point: Point) -> u64 {
    match point {
        Point::Lsn(Lsn([_, _, low @ ..])) => u64::from_be_bytes(low) / LSN_STEP,
        Point::Version(version) => version.cast_unsigned(),
    }
}
