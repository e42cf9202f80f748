//! Partition functions over integers, and which rows each partition of a table holds.

use std::ops::RangeInclusive;

use crate::types::Type;

/// The ids of heaps and B-trees count up from here, in steps of 65,536.
const FIRST_HOBT: i64 = 72_057_594_038_321_152;

#[derive(Clone, Default)]
pub struct Partitions {
    pub functions: Vec<PartitionFunction>,
    /// Each scheme's name, and the position of its function.
    pub schemes: Vec<(String, usize)>,
    hobts_given: i64,
}

#[derive(Clone)]
pub struct PartitionFunction {
    pub name: String,
    pub ty: Type,
    /// A boundary belongs to the partition on its right.
    pub is_right: bool,
    /// In rising order.
    pub boundaries: Vec<i64>,
}

/// How a table, and every index on it, is divided.
#[derive(Clone, Copy)]
pub struct Partitioning {
    /// A position in [`Partitions::functions`].
    pub function: usize,
    pub column: i32,
}

/// The rows of one partition.
pub struct Partition {
    pub values: RangeInclusive<i64>,
    /// A condition on the stored table, unless it has no other partition.
    pub filter: Option<String>,
}

impl Partition {
    /// FROM and WHERE for its rows. Without a WHERE, SQLite counts far faster.
    pub fn rows(&self, stored_table: &str) -> String {
        match &self.filter {
            Some(filter) => format!("FROM {stored_table} WHERE {filter}"),
            None => format!("FROM {stored_table}"),
        }
    }
}

impl Partitions {
    pub fn next_hobt(&mut self) -> i64 {
        self.hobts_given += 1;
        FIRST_HOBT + self.hobts_given * 65_536
    }

    /// A table's partitions, in order. One that is not partitioned has one.
    pub fn of(&self, partitioning: Option<Partitioning>) -> Vec<Partition> {
        let Some(Partitioning { function, column }) = partitioning else {
            return vec![Partition {
                values: i64::MIN..=i64::MAX,
                filter: None,
            }];
        };
        let function = &self.functions[function];
        let ends = function
            .boundaries
            .iter()
            .map(|boundary| boundary.saturating_sub(function.is_right.into()));
        let starts = [i64::MIN]
            .into_iter()
            .chain(ends.clone().map(|end| end.saturating_add(1)));
        let partition = |(start, end)| Partition {
            values: start..=end,
            // NULL sorts first, and so goes to the first partition.
            filter: Some(format!(
                "ifnull(c{column}, {}) BETWEEN {start} AND {end}",
                i64::MIN
            )),
        };
        starts.zip(ends.chain([i64::MAX])).map(partition).collect()
    }
}
