//! What SQL Server would pay for one SELECT, as counts that can be worked out once it runs.

use crate::faults::ObjectPath;

/// A number of rows.
#[derive(Clone, PartialEq)]
pub enum Count {
    Known(u64),
    /// As many as the SELECT gives, which takes no counting if it sends them.
    Output,
    /// Those of this SQL, which is what follows FROM.
    Rows(String),
    /// Those that the query `verdicts` gives until `wanted` of them have 1 in their column `passes`.
    UntilFound {
        verdicts: String,
        wanted: u64,
    },
    /// One for each row that the query around this one examines.
    PerOuterRow,
}

pub struct Cost {
    pub examined: Vec<(ObjectPath, Count)>,
    pub sort: Option<Sort>,
    /// The tables whose rows would stay locked in a sort of this SELECT's rows.
    pub locked_in_sorts: Vec<ObjectPath>,
    /// What [`Count::Output`] stands for.
    pub output: Count,
    /// Its rows are the statement's result.
    pub is_result: bool,
}

pub struct Sort {
    /// Those whose rows lead to it.
    pub objects: Vec<ObjectPath>,
    pub rows: Count,
    /// What the server expects a row to take.
    pub row_bytes: u64,
}
