//! Looks up and registers a table's schemas in the registry.
//!
//! Invariant: nothing is published under a schema that the registry finds incompatible, and a key
//! keeps its schema id, because the id is part of the bytes that compaction compares.

use std::collections::BTreeMap;

use rowtide_core::{Error, Result};

use super::{debezium_schema, schema};
use crate::client::registry::Registry;

/// A schema that its subject has, or would accept.
pub struct AcceptedSchema {
    subject: String,
    pub schema: String,
    /// `None` if the schema is not registered yet.
    pub id: Option<u32>,
    /// How a value schema that is not yet registered differs from the subject's latest.
    pub changes: Vec<String>,
}

impl AcceptedSchema {
    /// Returns the schema's id. This is the only call here that writes.
    pub async fn register(&self, registry: &Registry) -> Result<u32> {
        match self.id {
            Some(id) => Ok(id),
            None => (registry.register(&self.subject, &self.schema).await)
                .map_err(|error| error.context(&self.subject)),
        }
    }
}

pub async fn inspect_key(
    registry: &Registry,
    topic: &str,
    schema: String,
    known_id: Option<u32>,
) -> Result<AcceptedSchema> {
    let subject = format!("{topic}-key");
    let id = registry.lookup(&subject, &schema).await?;
    if let Some(known) = known_id.filter(|known| id != Some(*known)) {
        return Err(Error::permanent(format!(
            "its topic's records have another key schema, id {known} of subject {subject}, so new \
             events would not supersede them. Restore the key columns or the registry, or give \
             the table a new topic and run `rowtide resync`"
        )));
    }
    if id.is_none() && !registry.is_compatible(&subject, &schema).await? {
        return Err(Error::permanent(format!(
            "the registry finds its key incompatible with subject {subject}. Give the table \
             another topic"
        )));
    }
    Ok(AcceptedSchema {
        subject,
        schema,
        id,
        changes: Vec::new(),
    })
}

pub async fn inspect_value(
    registry: &Registry,
    topic: &str,
    schema: &str,
) -> Result<AcceptedSchema> {
    let subject = format!("{topic}-value");
    let (id, mut changes) = (registry.lookup(&subject, schema).await?, Vec::new());
    if id.is_none()
        && let Some(previous) = registry.latest(&subject).await?
    {
        changes = differences(&columns_of(&previous), &columns_of(schema));
        if !registry.is_compatible(&subject, schema).await? {
            let advice = match changes.join("; ") {
                same if same.is_empty() => {
                    ", which has the same columns. If that is another table's, give this one \
                     another topic"
                        .to_owned()
                }
                changes => format!(
                    " ({changes}). Undo the change, exclude the column, or relax the subject's \
                     compatibility"
                ),
            };
            return Err(Error::permanent(format!(
                "the registry finds its schema incompatible with subject {subject}{advice}"
            )));
        }
    }
    Ok(AcceptedSchema {
        subject,
        schema: schema.to_owned(),
        id,
        changes,
    })
}

/// Each column's type, from a value schema of any format.
fn columns_of(text: &str) -> BTreeMap<String, String> {
    let json = serde_json::from_str(text).unwrap_or_default();
    debezium_schema::columns_of(&json).unwrap_or_else(|| schema::columns_of(&json))
}

fn differences(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> Vec<String> {
    let changed = new
        .iter()
        .filter_map(|(column, new_type)| match old.get(column) {
            None => Some(format!(
                "column {column} is new, and values that it got before now are missing from the \
             topic until their rows change or `rowtide resync` reloads them"
            )),
            Some(old_type) if old_type != new_type => Some(format!(
                "column {column} changed from {old_type} to {new_type}"
            )),
            Some(_) => None,
        });
    let dropped = old.keys().filter(|column| !new.contains_key(*column));
    changed
        .chain(dropped.map(|column| format!("column {column} is no longer published")))
        .collect()
}
