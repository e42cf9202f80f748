//! Partition functions over types that are stored as integers, and which rows each partition holds.

use std::ops::RangeInclusive;

use crate::types::Type;

/// The ids of heaps and B-trees count up from here, in steps of 65,536.
const FIRST_HOBT: i64 = 72_057_594_038_321_152;

const PRIMARY_FILEGROUP: usize = 1;
pub const FIRST_FUNCTION: usize = 65_536;
pub const FIRST_SCHEME: usize = 65_601;

pub fn data_space_id(partitioning: Option<Partitioning>) -> usize {
    partitioning.map_or(PRIMARY_FILEGROUP, |by| FIRST_SCHEME + by.scheme)
}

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
    /// Stored datetime values.
    pub created: i64,
    pub modified: i64,
}

impl PartitionFunction {
    /// The number of the partition that holds `value`. NULL goes to the first.
    pub fn number_of(&self, value: Option<i64>) -> usize {
        let is_before =
            |&boundary: &i64| Some(boundary) < value || (self.is_right && Some(boundary) == value);
        1 + self.boundaries.partition_point(is_before)
    }

    /// The same for a value in SQLite's SQL.
    pub fn number_in_sql(&self, value: &str) -> String {
        self.bisect(value, 0, self.boundaries.len())
    }

    fn bisect(&self, value: &str, start: usize, end: usize) -> String {
        if start == end {
            // ORDER BY would take a bare number for a position.
            return format!("abs({})", start + 1);
        }
        let middle = (start + end) / 2;
        format!(
            "CASE WHEN {value} {} {} THEN {} ELSE {} END",
            if self.is_right { ">=" } else { ">" },
            self.boundaries[middle],
            self.bisect(value, middle + 1, end),
            self.bisect(value, start, middle)
        )
    }
}

/// How a table or an index is divided.
#[derive(Clone, Copy, PartialEq)]
pub struct Partitioning {
    /// A position in [`Partitions::schemes`].
    pub scheme: usize,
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
        let Some(Partitioning {
            function, column, ..
        }) = partitioning
        else {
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
