//! Reads the columns of the capture instances of tables that have two, so that they can be compared.
//!
//! An instance's columns change only with its table's DDL, so they are kept from one poll to the next.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rowtide_core::{CaptureId, CapturedColumns, Result, TableFacts};
use tokio::sync::Mutex;

use crate::pool::Pool;

/// The last column is the place in the instance's index, or else in the table's primary key.
const COLUMNS: &str = "\
SELECT ct.capture_instance, c.column_id, c.name, \
CASE WHEN ct.index_name IS NULL THEN CAST(k.key_ordinal AS int) ELSE CAST(ic.index_ordinal AS int) END \
FROM cdc.change_tables AS ct \
JOIN cdc.captured_columns AS cc ON cc.object_id = ct.object_id \
JOIN sys.columns AS c ON c.object_id = ct.source_object_id AND c.column_id = cc.column_id \
LEFT JOIN cdc.index_columns AS ic ON ic.object_id = cc.object_id AND ic.column_id = cc.column_id \
LEFT JOIN sys.indexes AS i ON i.object_id = c.object_id AND i.is_primary_key = 1 \
LEFT JOIN sys.index_columns AS k \
ON k.object_id = c.object_id AND k.index_id = i.index_id AND k.column_id = c.column_id \
WHERE c.is_computed = 0 AND EXISTS (SELECT 1 FROM cdc.change_tables AS o \
WHERE o.source_object_id = ct.source_object_id AND o.object_id <> ct.object_id)";

/// Each instance's columns, by its id and its table's modification time.
#[derive(Default)]
pub struct InstanceColumns(Mutex<HashMap<(CaptureId, String), Arc<CapturedColumns>>>);

impl InstanceColumns {
    /// `tables` must be all the captured tables, since the columns of any others are forgotten.
    pub async fn fill(&self, pool: &Pool, tables: &mut [TableFacts]) -> Result<()> {
        let mut captures = Vec::new();
        for table in tables.iter_mut().filter(|table| table.captures.len() > 1) {
            for capture in &mut table.captures {
                captures.push(((capture.id.clone(), table.modified.clone()), capture));
            }
        }
        let mut known = self.0.lock().await;
        if captures.iter().any(|(key, _)| !known.contains_key(key)) {
            let mut by_name = read(pool).await?;
            let entries = captures.iter().filter_map(|(key, _)| {
                let columns = by_name.remove(key.0.instance_name()?);
                Some((key.clone(), Arc::new(columns?)))
            });
            *known = entries.collect();
        }
        for (key, capture) in captures {
            capture.columns = known.get(&key).cloned();
        }
        Ok(())
    }
}

async fn read(pool: &Pool) -> Result<HashMap<String, CapturedColumns>> {
    let mut instances = HashMap::<String, (BTreeMap<_, _>, BTreeMap<i32, _>)>::new();
    for mut row in pool.query(COLUMNS).await? {
        let (names, key) = instances.entry(row.get()?).or_default();
        let id = row.get()?;
        names.insert(id, row.get()?);
        key.extend(row.optional()?.filter(|at| *at > 0).map(|at| (at, id)));
    }
    let instances = instances.into_iter().map(|(name, (names, key))| {
        let key = key.into_values().collect();
        (name, CapturedColumns { names, key })
    });
    Ok(instances.collect())
}
