//! Registers a table's schemas.
//!
//! Invariant: nothing is published under a schema that the registry finds incompatible, and a key
//! keeps its schema id, because the id is part of the bytes that compaction compares.

use std::collections::BTreeMap;

use rowtide_core::{Error, Result};

use crate::avro::columns_of;
use crate::registry::Registry;

pub async fn register_key(
    registry: &Registry,
    topic: &str,
    schema: &str,
    known_id: Option<u32>,
) -> Result<u32> {
    if let Some(id) = find_key(registry, topic, schema, known_id).await? {
        return Ok(id);
    }
    let subject = format!("{topic}-key");
    let id = registry.register(&subject, schema).await;
    id.map_err(|e| e.context(subject))
}

/// The schema's id, or `None` if it has yet to be registered.
pub async fn find_key(
    registry: &Registry,
    topic: &str,
    schema: &str,
    known_id: Option<u32>,
) -> Result<Option<u32>> {
    let subject = format!("{topic}-key");
    match (registry.lookup(&subject, schema).await?, known_id) {
        (id, None) => Ok(id),
        (Some(id), Some(known)) if id == known => Ok(Some(id)),
        (_, Some(known)) => Err(Error::permanent(format!(
            "its key's schema is no longer id {known} of subject {subject}, so new events would \
             not supersede old ones. Restore the key columns or the registry, or give the table a \
             new topic and run `rowtide resync`"
        ))),
    }
}

/// Returns the schema's id, and how it differs from the subject's previous version.
pub async fn register_value(
    registry: &Registry,
    topic: &str,
    schema: &str,
) -> Result<(u32, Vec<String>)> {
    let subject = format!("{topic}-value");
    if let Some(id) = registry.lookup(&subject, schema).await? {
        return Ok((id, Vec::new()));
    }
    let changes = vet_value(registry, &subject, schema).await?;
    let id = registry
        .register(&subject, schema)
        .await
        .map_err(|e| e.context(subject))?;
    Ok((id, changes))
}

/// How a new schema differs from the subject's latest, unless the registry would refuse it.
pub async fn vet_value(registry: &Registry, subject: &str, schema: &str) -> Result<Vec<String>> {
    let mut changes = Vec::new();
    if let Some(previous) = registry.latest(subject).await? {
        changes = differences(&columns_of(&previous), &columns_of(schema));
        if !registry.is_compatible(subject, schema).await? {
            return Err(Error::permanent(format!(
                "the registry finds its schema incompatible with subject {subject} ({}). Undo \
                 the change, exclude the column, or relax the subject's compatibility",
                changes.join("; ")
            )));
        }
    }
    Ok(changes)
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
