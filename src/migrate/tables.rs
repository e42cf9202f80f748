//! Translates the options that become `[[tables]]` entries.

use std::collections::{BTreeMap, HashMap, HashSet};

use rowtide_core::{NameIndex, Result, TablePattern};

use super::budget::{self, Budget};
use super::columns::{Databases, INCLUDE_LIST, List, ListReader, Rule};
use super::names;
use super::options::{Options, Severity};
use super::render::Section;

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
    /// Each entry's index, by its name in lower case.
    indexes: HashMap<String, usize>,
    /// Some tables must be added by hand, so a column rule for a table without an entry may matter.
    is_incomplete: bool,
}

pub fn translate(options: &mut Options, databases: &Databases) -> Result<Vec<Section>> {
    let snapshot = snapshot_mode(options);
    let budget = &mut Budget::default();
    let mut tables = Tables {
        options,
        entries: Vec::new(),
        indexes: HashMap::new(),
        is_incomplete: false,
    };
    let selection = tables.select(budget)?;
    let mut reader = ListReader {
        options: tables.options,
        budget,
        databases,
    };
    let lists = reader.lists()?;
    tables.add_column_rules(&lists, &selection);
    budget::check_entries(tables.entries.len())?;
    if lists.iter().any(|list| list.rule == Rule::Include) {
        tables.resolve_include_lists();
    }

    let section = |entry: Entry| {
        let mut section = Section::new("[[tables]]");
        section.set("name", Some(entry.name));
        section.set("mode", Some("all-with-old"));
        let loads = matches!(&*snapshot, "initial" | "when_needed");
        section.set("initial_load", (!loads).then_some(false));
        // Debezium's consumers expect no events after a schema change.
        section.set("backfill", Some(false));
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
    Ok(tables.entries.into_iter().map(section).collect())
}

fn snapshot_mode(options: &mut Options) -> String {
    const KEY: &str = "snapshot.mode";
    let known = [
        "initial",
        "when_needed",
        "no_data",
        "schema_only",
        "recovery",
    ];
    // An unknown mode may skip the snapshot or the stream, which rowtide would then publish.
    let severity = match options.peek(KEY) {
        Some(mode) if mode.eq_ignore_ascii_case("always") => Severity::ChangesEvents,
        _ => Severity::ExposesData,
    };
    let mode = options.choice_or(severity, KEY, &known);
    mode.unwrap_or("initial".into())
}

impl Tables<'_> {
    fn entry(&mut self, name: String) -> &mut Entry {
        let index = *self.indexes.entry(name.to_lowercase()).or_insert_with(|| {
            self.entries.push(Entry {
                name,
                ..Entry::default()
            });
            self.entries.len() - 1
        });
        &mut self.entries[index]
    }

    /// Makes an entry for each name or pattern in `table.include.list`, and returns the patterns.
    fn select(&mut self, budget: &mut Budget) -> Result<Vec<TablePattern>> {
        const KEY: &str = "table.include.list";
        for item in names::items(&self.options.take(KEY).unwrap_or(".*".into())) {
            let tables: Option<Vec<_>> = names::names(&item, budget)?
                .and_then(|found| found.iter().map(|name| names::table(name)).collect());
            match tables {
                Some(tables) => tables.into_iter().for_each(|name| _ = self.entry(name)),
                None => {
                    self.options.note_unsupported(
                        Severity::ChangesEvents,
                        KEY,
                        &item,
                        "[[tables]]",
                    );
                    self.is_incomplete = true;
                }
            }
        }
        budget::check_entries(self.entries.len())?;
        let names = self.entries.iter().map(|entry| entry.name.parse());
        let names: Vec<TablePattern> = names.collect::<Result<_>>()?;
        budget::check_patterns(names.iter().filter(|name| name.exact().is_none()).count())?;
        Ok(names)
    }

    /// Gives each selected table that has column rules its own entry, which overrides any pattern.
    fn add_column_rules(&mut self, lists: &[List], selection: &[TablePattern]) {
        let columns = lists.iter().flat_map(|list| &list.columns);
        let listed: NameIndex = columns.map(|(table, _)| table).collect();
        let selected = selection.iter().flat_map(|name| listed.matching(name));
        let selected: HashSet<_> = selected.collect();
        for List { key, rule, columns } in lists {
            for (table, column) in columns {
                if selected.contains(table) {
                    let (entry, column) = (self.entry(table.to_string()), column.clone());
                    match *rule {
                        Rule::Key => entry.key.push(column),
                        Rule::Include => entry.included.push(column),
                        Rule::Exclude => entry.excluded.push(column),
                        Rule::Replace(length) => {
                            entry.replaced.insert(column, "*".repeat(length));
                        }
                    }
                } else if self.is_incomplete {
                    let advice = format!("if you add {table}, put {column} in its {rule}");
                    self.options.note(Severity::ChangesEvents, key, &advice);
                }
            }
        }
    }

    fn resolve_include_lists(&mut self) {
        for entry in &mut self.entries {
            if entry.included.iter().any(|column| column == "*") {
                entry.included.clear();
                continue;
            }
            let excluded: HashSet<_> = entry.excluded.iter().map(|c| c.to_lowercase()).collect();
            let is_shown = |column: &String| !excluded.contains(&column.to_lowercase());
            entry.included.retain(is_shown);
            let name = &entry.name;
            if entry.included.is_empty() {
                let advice = format!("names no column of {name}. Set its include_columns by hand");
                self.options
                    .note(Severity::ExposesData, INCLUDE_LIST, &advice);
                continue;
            }
            entry.excluded.clear();
            if !entry.key.is_empty() {
                let advice = format!(
                    "rowtide publishes the primary key of {name} beside its key_columns. Make sure \
                     that this list did not hide it"
                );
                self.options
                    .note(Severity::ExposesData, INCLUDE_LIST, &advice);
            }
        }
    }
}
