//! Facts about the source that are saved with a position, to find what the server changes without
//! recording a change.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Lsn, Point};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Evidence {
    /// The newest commit that was seen. A restore to an earlier time replaces or removes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
    /// Under CDC, where the table's rows were stored. A partition switch changes that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
    /// Under Change Tracking, whether the table had rows at its `begin_version`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub had_rows: Option<bool>,
    /// How many changes of a column's type in the capture's DDL history are accounted for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retypes: Option<u32>,
}

/// A commit, and its time on the server's clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Witness {
    pub commit: Point,
    pub time: String,
}

/// A table's partitions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Storage {
    /// The `hobt_id`s of those that have rows, in ascending order.
    pub filled: Arc<[i64]>,
    /// Those of the others, in ascending order.
    pub empty: Arc<[i64]>,
    /// The table's `modify_date`.
    pub modified: String,
    pub count: RowCount,
}

impl Storage {
    pub fn ids(&self) -> BTreeSet<i64> {
        self.filled.iter().chain(&*self.empty).copied().collect()
    }
}

/// A table's number of rows, and when it was taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RowCount {
    pub rows: u64,
    /// The max LSN just before. Every change up to it is counted.
    pub max_lsn: Lsn,
    /// The server's clock just before and just after.
    pub began: String,
    pub ended: String,
}
