//! Reads how the index of a table's key is stored, which decides the order that is cheap to read.

use std::collections::BTreeMap;

use rowtide_core::{Error, Result, TableSchema};

use crate::decode::ServerTime;
use crate::pool::Pool;
use crate::statement::Statement;

/// Types 1 and 2 are the clustered and nonclustered B-trees.
const INDEXES: &str = "\
SELECT i.index_id, s.function_id, k.column_id, k.is_descending_key, \
CAST(k.partition_ordinal AS int) FROM sys.indexes AS i \
JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id \
LEFT JOIN sys.partition_schemes AS s ON s.data_space_id = i.data_space_id \
WHERE i.object_id = @P1 AND i.type IN (1, 2) AND i.is_unique = 1 AND i.has_filter = 0 \
AND i.is_disabled = 0 AND i.is_hypothetical = 0 AND k.key_ordinal > 0 \
ORDER BY i.index_id, k.key_ordinal";

const FUNCTION: &str = "\
SELECT name, modify_date, fanout FROM sys.partition_functions WHERE function_id = @P1";

const BOUNDARIES: &str = "\
SELECT CAST([value] AS varbinary(8000)) FROM sys.partition_range_values \
WHERE function_id = @P1 ORDER BY boundary_id";

const CLUSTERED_INDEX_ID: i32 = 1;

pub struct KeyIndex {
    /// Its id, unless it is the table itself.
    pub nonclustered_id: Option<i32>,
    /// For each column of the key.
    pub is_descending: Vec<bool>,
    /// `None` too if the partitions follow each other in the key's order.
    pub partitioning: Option<Partitioning>,
}

pub struct Partitioning {
    function_id: i32,
    pub function: PartitionFunction,
    /// An index into the table's columns.
    pub column: usize,
    /// Each partition's two boundaries. Unlike its number, they outlast changes to other partitions.
    pub partitions: Vec<String>,
}

#[derive(PartialEq)]
pub struct PartitionFunction {
    pub name: String,
    modified: String,
    partitions: i32,
}

impl Partitioning {
    /// Fails if partitions may have had other numbers during a read that has just ended.
    pub async fn check_unchanged(&self, pool: &Pool) -> Result<()> {
        match function(pool, self.function_id).await? == self.function {
            true => Ok(()),
            false => Err(partitions_changed()),
        }
    }
}

pub fn partitions_changed() -> Error {
    Error::stale("its partitions were split or merged during a read")
}

struct KeyColumn {
    id: i32,
    is_descending: bool,
    partitions_index: bool,
}

pub async fn read(pool: &Pool, object_id: i32, table: &TableSchema) -> Result<KeyIndex> {
    let mut indexes = BTreeMap::<(i32, Option<i32>), Vec<KeyColumn>>::new();
    for mut row in pool.query(Statement::new(INDEXES, [object_id])).await? {
        let columns = indexes.entry((row.get()?, row.optional()?)).or_default();
        columns.push(KeyColumn {
            id: row.get()?,
            is_descending: row.get()?,
            partitions_index: row.flag()?,
        });
    }
    let identity = || table.identity.iter().map(|&i| table.columns[i].id);
    let found = indexes
        .into_iter()
        .find(|(_, columns)| columns.iter().map(|column| column.id).eq(identity()));
    let Some(((id, function_id), columns)) = found else {
        return Ok(KeyIndex {
            nonclustered_id: None,
            is_descending: vec![false; table.identity.len()],
            partitioning: None,
        });
    };
    // A unique index that is partitioned has the partitioning column in its key.
    let at = columns.iter().position(|column| column.partitions_index);
    let at = at.filter(|&at| at > 0 || columns[at].is_descending);
    let partitioning = match function_id.zip(at) {
        Some((function_id, at)) => Some(Partitioning {
            function: function(pool, function_id).await?,
            partitions: partitions(pool, function_id).await?,
            column: table.identity[at],
            function_id,
        }),
        None => None,
    };
    Ok(KeyIndex {
        nonclustered_id: Some(id).filter(|id| *id != CLUSTERED_INDEX_ID),
        is_descending: columns.iter().map(|column| column.is_descending).collect(),
        partitioning,
    })
}

async fn function(pool: &Pool, id: i32) -> Result<PartitionFunction> {
    let row = pool.query(Statement::new(FUNCTION, [id])).await?.pop();
    let mut row = row.ok_or_else(partitions_changed)?;
    Ok(PartitionFunction {
        name: row.get()?,
        modified: row.get::<ServerTime>()?.text(),
        partitions: row.get()?,
    })
}

async fn partitions(pool: &Pool, function_id: i32) -> Result<Vec<String>> {
    let mut boundaries = vec![String::new()];
    for mut row in pool
        .query(Statement::new(BOUNDARIES, [function_id]))
        .await?
    {
        let bytes = row.optional::<Vec<u8>>()?;
        boundaries.push(bytes.map_or("NULL".into(), |bytes| format!("0x{}", hex::encode(bytes))));
    }
    boundaries.push(String::new());
    let name = |pair: &[String]| format!("{function_id}:{}..{}", pair[0], pair[1]);
    Ok(boundaries.windows(2).map(name).collect())
}
