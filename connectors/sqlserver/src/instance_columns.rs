//! Reads the columns of the capture instances of tables that have two, so that they can be compared.
//!
//! An instance's columns change only with its table's DDL, so they are kept from one poll to the next.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use rowtide_core::{Capture, CaptureId, CapturedColumns, Result, TableFacts};
use tokio::sync::Mutex;

use crate::decode::Cells;
use crate::pool::Pool;
use crate::statement::Statement;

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
    /// Returns the ids of those whose columns are locked.
    pub async fn fill(&self, pool: &Pool, tables: &mut [TableFacts]) -> Result<Vec<i32>> {
        let key = |capture: &Capture, modified: &String| (capture.id.clone(), modified.clone());
        let mut tables = Vec::from_iter(tables.iter_mut().filter(|t| t.captures.len() > 1));
        let mut known = self.0.lock().await;
        let keys = |t: &TableFacts| Vec::from_iter(t.captures.iter().map(|c| key(c, &t.modified)));
        let wanted: HashSet<_> = tables.iter().flat_map(|table| keys(table)).collect();
        known.retain(|key, _| wanted.contains(key));

        let mut unknown = Vec::from_iter(tables.iter().map(|table| (table.object_id, keys(table))));
        unknown.retain(|(_, keys)| keys.iter().any(|key| !known.contains_key(key)));
        let all = match unknown.len() {
            0 | 1 => None,
            _ => pool.query_unless_locked(COLUMNS).await?,
        };
        let (has_all, mut locked) = (all.is_some(), Vec::new());
        let mut by_name = decode(all.unwrap_or_default())?;
        for (object_id, keys) in unknown {
            if !has_all {
                let text = format!("{COLUMNS} AND c.object_id = @P1");
                let rows = pool.query_unless_locked(Statement::new(&text, [object_id]));
                match rows.await? {
                    Some(rows) => by_name = decode(rows)?,
                    None => locked.push(object_id),
                }
            }
            known.extend(keys.into_iter().filter_map(|key| {
                let columns = by_name.remove(key.0.instance_name()?)?;
                Some((key, Arc::new(columns)))
            }));
        }
        for table in &mut tables {
            for capture in &mut table.captures {
                capture.columns = known.get(&key(capture, &table.modified)).cloned();
            }
        }
        Ok(locked)
    }
}

fn decode(rows: Vec<Cells>) -> Result<HashMap<String, CapturedColumns>> {
    let mut instances = HashMap::<String, (BTreeMap<_, _>, BTreeMap<i32, _>)>::new();
    for mut row in rows {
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
