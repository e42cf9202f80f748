//! Asks the catalog one question about several objects, in one statement.
//!
//! Invariant: a question has two texts, for one object and for a group. A group waits for no lock,
//! since one table's open DDL must not hold up the others.

use std::collections::HashMap;
use std::hash::Hash;

use rowtide_core::{DESCRIBED_TOGETHER, PartialCatalog, Result};
use tiberius::IntoSql;

use crate::decode::{Cells, FromValue};
use crate::pool::Pool;
use crate::statement::Statement;

/// The rows of each object, in the statement's order.
pub struct ByObject<K>(HashMap<K, Vec<Cells>>);

impl<K> Default for ByObject<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Clone + Eq + Hash + FromValue + IntoSql<'static>> ByObject<K> {
    /// `text` selects the key first, and has `{keys}` where the key is compared.
    pub async fn read(pool: &Pool, text: &str, keys: &[K]) -> Result<Self> {
        let rows = match keys {
            [] => Vec::new(),
            [key] => {
                let statement = Statement::new(&text.replace("{keys}", "= @P1"), [key.clone()]);
                pool.query_prepared(statement).await?
            }
            _ => {
                let mut statement = Statement::default();
                // A smaller group repeats its keys, so that the text is the same.
                let keys = keys.iter().cycle().take(DESCRIBED_TOGETHER.max(keys.len()));
                let names = Vec::from_iter(keys.map(|key| statement.bind(key.clone())));
                statement.text = text.replace("{keys}", &format!("IN ({})", names.join(", ")));
                let rows = pool.query_unless_locked(statement).await?;
                rows.ok_or_else(PartialCatalog::locked_error)?
            }
        };
        let mut found = HashMap::<K, Vec<Cells>>::new();
        for mut row in rows {
            found.entry(row.get()?).or_default().push(row);
        }
        Ok(Self(found))
    }

    pub fn take(&mut self, key: &K) -> Vec<Cells> {
        self.0.remove(key).unwrap_or_default()
    }
}
