//! Which of a table's columns are published, and in what form.
//!
//! Invariant: a column that the config names must exist, so that a typing mistake never publishes
//! what was meant to be hidden.

use std::collections::HashSet;
use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use rowtide_core::{ColumnType, Description, Error, Event, NameList, Result, TableSchema, Value};
use secrecy::ExposeSecret;
use sha2::Sha256;

use crate::config::TableConfig;

pub struct Projection {
    /// The columns that are read.
    pub read: Arc<TableSchema>,
    /// The same columns as they are published.
    pub published: Arc<TableSchema>,
    pub warnings: Vec<String>,
    /// No unique index covers `key_columns`, so two rows could share a key.
    pub key_may_repeat: bool,
    rewrites: Vec<(usize, Rewrite)>,
}

enum Rewrite {
    Replace(String),
    Hash(Box<Hmac<Sha256>>),
}

impl Projection {
    pub fn new(description: &Description, config: &TableConfig) -> Result<Self> {
        let names = Names::new(description);
        let (included, excluded) = (
            names.resolve("include_columns", &config.include_columns)?,
            names.resolve("exclude_columns", &config.exclude_columns)?,
        );
        let mut schema = description.schema.clone();
        if !config.key_columns.is_empty() {
            schema.key = chosen_key(&schema, &names.resolve("key_columns", &config.key_columns)?)?;
        }
        if schema.identity.is_empty() && !config.mode.is_all() {
            return Err(Error::permanent(
                "it has no primary key, or its capture leaves a key column out. Add a key, or set \
                 mode = \"all\"",
            ));
        }
        for name in &excluded {
            refuse_key_column(&schema, name, "excluded")?;
        }
        let [included, excluded] = [included, excluded].map(HashSet::<_>::from_iter);
        let is_wanted = |name: &str| {
            !excluded.contains(name) && (included.is_empty() || included.contains(name))
        };
        let read = keep_columns(&schema, |i| {
            schema.is_key(i) || is_wanted(&schema.columns[i].name)
        });
        if let Some(column) = read
            .columns
            .iter()
            .find(|c| c.kind == ColumnType::Unsupported)
        {
            return Err(Error::permanent(format!(
                "column {0} has type {1}, which cannot be published. Leave it out with \
                 exclude_columns = [{0:?}]",
                column.name, column.sql.declared
            )));
        }
        if read.columns.is_empty() {
            return Err(Error::permanent(
                "every column is excluded. Leave at least one in",
            ));
        }

        let rewrites = rewrites(&read, &names, config)?;
        let mut published = read.clone();
        for (index, rewrite) in &rewrites {
            let column = &mut published.columns[*index];
            (column.kind, column.default) = (ColumnType::Text, None);
            column.sql.declared = match rewrite {
                Rewrite::Hash(_) => "char(64)".into(),
                Rewrite::Replace(_) => "nvarchar(max)".into(),
            };
        }
        let remarks = description
            .omitted
            .iter()
            .chain(&description.unreliable_columns);
        let remarks = remarks.filter(|(name, _)| is_wanted(name));
        let mut warnings: Vec<_> = remarks
            .map(|(name, remark)| format!("column {name} {remark}"))
            .collect();
        warnings.extend_from_slice(&description.warnings);
        let in_key = |name: &String| index_of(&read, name).is_some_and(|i| read.key.contains(&i));
        let key_may_repeat = read.key != read.identity
            && !description
                .unique_keys
                .iter()
                .any(|index| index.iter().all(in_key));
        if key_may_repeat {
            warnings.push(
                "no unique index covers key_columns. If two rows ever share such a key, even \
                 inside one statement, the topic loses one of them. Add a unique index"
                    .into(),
            );
        }
        Ok(Self {
            read: Arc::new(read),
            published: Arc::new(published),
            warnings,
            key_may_repeat,
            rewrites,
        })
    }

    /// Whether an update can change a key's bytes although the server sees the same key. That
    /// happens when letter case changes, or a column that only the config calls a key.
    pub fn has_mutable_key(&self) -> bool {
        let TableSchema {
            columns,
            key,
            identity,
            ..
        } = &*self.read;
        key != identity || key.iter().any(|&i| columns[i].kind == ColumnType::Text)
    }

    /// Replaces or hashes the values that the config hides.
    pub fn apply(&self, events: &mut [Event]) {
        for (index, rewrite) in &self.rewrites {
            let images = events
                .iter_mut()
                .flat_map(|e| e.before.iter_mut().chain(&mut e.after));
            for value in images.map(|image| &mut image[*index]) {
                match (rewrite, &*value) {
                    (_, Value::Unavailable) | (Rewrite::Hash(_), Value::Null) => {}
                    (Rewrite::Replace(text), _) => *value = Value::Text(text.clone()),
                    (Rewrite::Hash(keyed), _) => {
                        let text = value.text(self.read.columns[*index].kind);
                        let hash = Hmac::clone(keyed).chain_update(text).finalize();
                        *value = Value::Text(hex::encode(hash.into_bytes()));
                    }
                }
            }
        }
    }
}

/// The names of all the table's columns, including those that the capture leaves out.
struct Names<'a> {
    sorted: Vec<&'a str>,
    index: NameList<'a>,
}

impl<'a> Names<'a> {
    fn new(description: &'a Description) -> Self {
        let delivered = description.schema.columns.iter().map(|c| c.name.as_str());
        let omitted = description.omitted.iter().map(|(name, _)| name.as_str());
        let mut sorted: Vec<_> = delivered.chain(omitted).collect();
        sorted.sort_unstable();
        sorted.dedup();
        let index = sorted.iter().copied().collect();
        Self { sorted, index }
    }

    fn find(&self, setting: &str, typed: &str) -> Result<&'a str> {
        let place = self.index.find(typed)?;
        place.map(|place| self.sorted[place]).ok_or_else(|| {
            Error::permanent(format!(
                "{setting} names {typed}, but it has no such column. Choose from {}",
                self.sorted.join(", ")
            ))
        })
    }

    fn resolve(&self, setting: &str, typed: &[String]) -> Result<Vec<&'a str>> {
        typed
            .iter()
            .map(|typed| self.find(setting, typed))
            .collect()
    }
}

fn index_of(schema: &TableSchema, name: &str) -> Option<usize> {
    schema.columns.iter().position(|column| column.name == name)
}

fn chosen_key(schema: &TableSchema, names: &[&str]) -> Result<Vec<usize>> {
    let mut key = Vec::new();
    for name in names {
        let problem = match index_of(schema, name).map(|index| (index, &schema.columns[index])) {
            None => "is not captured",
            Some((index, _)) if key.contains(&index) => "is named twice",
            Some((_, column)) if column.nullable => "can be NULL",
            Some((_, column)) if column.sql.max_bytes.is_none() => "is a large object",
            Some((index, _)) => {
                key.push(index);
                continue;
            }
        };
        return Err(Error::permanent(format!(
            "key column {name} {problem}. Change key_columns"
        )));
    }
    Ok(key)
}

fn refuse_key_column(schema: &TableSchema, name: &str, treatment: &str) -> Result<()> {
    let mut key = schema.key.iter().chain(&schema.identity);
    match key.any(|&index| schema.columns[index].name == name) {
        true => Err(Error::permanent(format!(
            "column {name} is part of the key, so it cannot be {treatment}. Take it out of that list"
        ))),
        false => Ok(()),
    }
}

fn keep_columns(schema: &TableSchema, keep: impl Fn(usize) -> bool) -> TableSchema {
    let kept: Vec<_> = (0..schema.columns.len()).filter(|&i| keep(i)).collect();
    let renumber = |columns: &[usize]| {
        columns
            .iter()
            .filter_map(|column| kept.iter().position(|i| i == column))
            .collect()
    };
    TableSchema {
        name: schema.name.clone(),
        columns: kept.iter().map(|&i| schema.columns[i].clone()).collect(),
        key: renumber(&schema.key),
        identity: renumber(&schema.identity),
    }
}

fn rewrites(
    schema: &TableSchema,
    names: &Names,
    config: &TableConfig,
) -> Result<Vec<(usize, Rewrite)>> {
    let mut named = Vec::new();
    for (typed, text) in &config.replace_columns {
        named.push((
            names.find("replace_columns", typed)?,
            Rewrite::Replace(text.clone()),
        ));
    }
    for name in names.resolve("hash_columns", &config.hash_columns)? {
        let key = config
            .hash_key
            .as_ref()
            .map_or("", ExposeSecret::expose_secret);
        let keyed = Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length");
        named.push((name, Rewrite::Hash(Box::new(keyed))));
    }
    let columns: NameList = schema.columns.iter().map(|c| c.name.as_str()).collect();
    let (mut rewrites, mut rewritten) = (Vec::new(), HashSet::new());
    for (name, rewrite) in named {
        refuse_key_column(schema, name, "replaced or hashed")?;
        let Some(index) = columns.exact(name) else {
            continue;
        };
        if !rewritten.insert(index) {
            return Err(Error::permanent(format!(
                "column {name} is named twice in replace_columns and hash_columns. Name it once"
            )));
        }
        rewrites.push((index, rewrite));
    }
    Ok(rewrites)
}
