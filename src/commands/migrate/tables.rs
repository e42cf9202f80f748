//! The `[[tables]]` entries.

use std::collections::BTreeMap;

use rowtide_core::{TableName, TablePattern};

use super::options::{Options, Weight};
use super::{Section, names};

/// Longer masks would only be a mistake.
const MASK_CHARS_MAX: usize = 8000;

#[derive(Default)]
struct Entry {
    name: String,
    included: Vec<String>,
    excluded: Vec<String>,
    key: Vec<String>,
    replaced: BTreeMap<String, String>,
}

struct Tables<'a> {
    options: &'a mut Options,
    entries: Vec<Entry>,
    /// Some tables are left to be added by hand, so a column of any table may still matter.
    is_incomplete: bool,
}

pub fn translate(options: &mut Options) -> Vec<Section> {
    let known = [
        "initial",
        "when_needed",
        "no_data",
        "schema_only",
        "recovery",
    ];
    let snapshot = options.choice("snapshot.mode", &known);
    let snapshot = snapshot.as_deref().unwrap_or("initial");
    let mut tables = Tables {
        options,
        entries: Vec::new(),
        is_incomplete: false,
    };
    tables.select();
    tables.choose_keys();
    tables.hide_columns();
    tables.narrow_columns();

    let section = |entry: Entry| {
        let mut section = Section::new("[[tables]]");
        section.set("name", Some(entry.name));
        section.set("mode", Some("all-with-old"));
        let loads = matches!(snapshot, "initial" | "when_needed");
        section.set("initial_load", (!loads).then_some(false));
        section.set("on_gap", (snapshot == "when_needed").then_some("resync"));
        for (key, columns) in [
            ("key_columns", entry.key),
            ("include_columns", entry.included),
            ("exclude_columns", entry.excluded),
        ] {
            section.set(key, Some(columns).filter(|columns| !columns.is_empty()));
        }
        let replaced = Some(entry.replaced).filter(|replaced| !replaced.is_empty());
        section.set("replace_columns", replaced);
        section
    };
    tables.entries.into_iter().map(section).collect()
}

impl Tables<'_> {
    fn lose(&mut self, key: &str, item: &str, ours: &str) {
        let advice = format!("`{item}` is beyond rowtide's names and patterns. Set {ours} by hand");
        self.options.note(Weight::Lost, key, &advice);
    }

    fn entry(&mut self, name: String) -> usize {
        let is_same = |entry: &Entry| entry.name.to_lowercase() == name.to_lowercase();
        self.entries.iter().position(is_same).unwrap_or_else(|| {
            self.entries.push(Entry {
                name,
                ..Entry::default()
            });
            self.entries.len() - 1
        })
    }

    fn select(&mut self) {
        const KEY: &str = "table.include.list";
        for item in names::items(&self.options.take(KEY).unwrap_or(".*".into())) {
            let tables: Option<Vec<_>> = names::names(&item)
                .and_then(|found| found.iter().map(|name| names::table(name)).collect());
            match tables {
                Some(tables) => tables.into_iter().for_each(|name| _ = self.entry(name)),
                None => {
                    self.lose(KEY, &item, "[[tables]]");
                    self.is_incomplete = true;
                }
            }
        }
    }

    /// Each listed column with its table's entry. `*` stands for every column of a table.
    fn columns(&mut self, key: &str, list: &str, ours: &str) -> Vec<(usize, String)> {
        let mut columns = Vec::new();
        for item in names::items(list) {
            let found: Option<Vec<_>> = names::names(&item)
                .and_then(|found| found.iter().map(|name| column(name)).collect());
            let is_usable = |found: &Vec<(_, String)>| {
                ours == "include_columns" || found.iter().all(|(_, column)| column != "*")
            };
            let Some(found) = found.filter(is_usable) else {
                self.lose(key, &item, ours);
                continue;
            };
            for (table, column) in found {
                let selects = |entry: &Entry| {
                    let pattern = entry.name.parse::<TablePattern>();
                    pattern.is_ok_and(|pattern| pattern.matches(&table))
                };
                if self.entries.iter().any(selects) {
                    columns.push((self.entry(table.to_string()), column));
                } else if self.is_incomplete {
                    let advice = format!("if you add {table}, put {column} in its {ours}");
                    self.options.note(Weight::Lost, key, &advice);
                }
            }
        }
        columns
    }

    fn choose_keys(&mut self) {
        const KEY: &str = "message.key.columns";
        let list = self.options.take(KEY).unwrap_or_default();
        for item in list.split(';').filter(|item| !item.trim().is_empty()) {
            let Some((table, columns)) = item.split_once(':') else {
                self.lose(KEY, item, "key_columns");
                continue;
            };
            for column in names::items(columns) {
                let name = format!("{}\\.{column}", table.trim());
                for (entry, column) in self.columns(KEY, &name, "key_columns") {
                    self.entries[entry].key.push(column);
                }
            }
        }
    }

    /// A mask that rowtide does not have excludes its column, so that nothing hidden is shown.
    fn hide_columns(&mut self) {
        let mut lists = self.options.take_all("column.exclude.list");
        for (key, list) in self.options.take_all("column.mask.") {
            let length = key.strip_prefix("column.mask.with.");
            let length = length.and_then(|rest| rest.strip_suffix(".chars")?.parse().ok());
            match length.filter(|length| *length <= MASK_CHARS_MAX) {
                Some(length) => {
                    for (entry, column) in self.columns(&key, &list, "replace_columns") {
                        let replaced = &mut self.entries[entry].replaced;
                        replaced.insert(column, "*".repeat(length));
                    }
                }
                None => lists.push((key, list)),
            }
        }
        lists.extend(self.options.take_all("column.truncate."));
        for (key, list) in lists {
            if key != "column.exclude.list" {
                let advice =
                    "its columns are excluded instead. See hash_columns and replace_columns";
                self.options.note(Weight::Lost, &key, advice);
            }
            for (entry, column) in self.columns(&key, &list, "exclude_columns") {
                self.entries[entry].excluded.push(column);
            }
        }
    }

    fn narrow_columns(&mut self) {
        const KEY: &str = "column.include.list";
        let Some(list) = self.options.take(KEY) else {
            return;
        };
        for (entry, column) in self.columns(KEY, &list, "include_columns") {
            self.entries[entry].included.push(column);
        }
        for entry in &mut self.entries {
            if entry.included.iter().any(|column| column == "*") {
                entry.included.clear();
                continue;
            }
            let excluded = Vec::from_iter(entry.excluded.iter().map(|name| name.to_lowercase()));
            let is_shown = |column: &String| !excluded.contains(&column.to_lowercase());
            entry.included.retain(is_shown);
            if entry.included.is_empty() {
                let advice = format!("names no column of {}, so all are published", entry.name);
                self.options.note(Weight::Lost, KEY, &advice);
            } else {
                entry.excluded.clear();
            }
        }
    }
}

/// A column of one table. The database may precede the schema.
fn column(name: &[String]) -> Option<(TableName, String)> {
    let (schema, table, column) = match name {
        [schema, table] => (schema, table.strip_suffix('*')?, "*"),
        [schema, table, column] | [_, schema, table, column] => (schema, &**table, &**column),
        _ => return None,
    };
    let is_exact = |part: &str| !part.is_empty() && !part.contains('*');
    (is_exact(schema) && is_exact(table) && (is_exact(column) || column == "*"))
        .then(|| (TableName::new(schema, table), column.to_owned()))
}
