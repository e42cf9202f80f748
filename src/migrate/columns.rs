//! Reads the options that list columns.
//!
//! Invariant: an item that hides columns is either read as every column that it names, or gets a
//! note that data could be exposed. An item that includes columns is never read as more than it
//! names.

use std::collections::HashSet;

use rowtide_core::{Result, TableName};

use super::budget::Budget;
use super::names;
use super::options::{Options, Severity};

pub const INCLUDE_LIST: &str = "column.include.list";
const EXCLUDE_LIST: &str = "column.exclude.list";
const KEY_LIST: &str = "message.key.columns";
/// A longer mask is almost certainly a mistake.
const MASK_CHARS_MAX: usize = 8000;

/// What a list does with its columns. It is displayed as the rowtide setting that does the same.
#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum Rule {
    #[strum(to_string = "key_columns")]
    Key,
    #[strum(to_string = "include_columns")]
    Include,
    #[strum(to_string = "exclude_columns")]
    Exclude,
    /// Replaces the value with this many asterisks.
    #[strum(to_string = "replace_columns")]
    Replace(usize),
}

pub struct List {
    pub key: String,
    pub rule: Rule,
    /// `*` stands for every column of a table.
    pub columns: Vec<(TableName, String)>,
}

/// The databases that the connector reads.
pub struct Databases {
    pub chosen: Option<String>,
    /// The names are in lower case, and include the chosen one.
    pub all: HashSet<String>,
}

pub struct ListReader<'a> {
    pub options: &'a mut Options,
    pub budget: &'a mut Budget,
    pub databases: &'a Databases,
}

impl ListReader<'_> {
    pub fn lists(&mut self) -> Result<Vec<List>> {
        let included = self.options.take(INCLUDE_LIST);
        let mut lists = vec![self.keys(included.is_some())?];
        for prefix in [EXCLUDE_LIST, "column.mask.", "column.truncate."] {
            for (key, items) in self.options.take_all(prefix) {
                let rule = self.rule_for_hiding(&key);
                lists.push(self.list(&key, rule, Severity::ExposesData, names::items(&items))?);
            }
        }
        if let Some(items) = included {
            let items = names::items(&items);
            lists.push(self.list(INCLUDE_LIST, Rule::Include, Severity::ChangesEvents, items)?);
        }
        Ok(lists)
    }

    fn keys(&mut self, has_include_list: bool) -> Result<List> {
        // If a key is not carried over, the primary key is published, which an include list may
        // have hidden.
        let severity = match has_include_list {
            true => Severity::ExposesData,
            false => Severity::ChangesEvents,
        };
        let text = self.options.take(KEY_LIST).unwrap_or_default();
        let mut list = self.list(KEY_LIST, Rule::Key, severity, [])?;
        for item in text.split(';').filter(|item| !item.trim().is_empty()) {
            let Some((table, columns)) = item.split_once(':') else {
                self.budget.spend(1, item.len())?;
                self.options
                    .note_unsupported(severity, KEY_LIST, item, Rule::Key);
                continue;
            };
            let name = |column| format!("{}\\.{column}", table.trim());
            let items = names::items(columns).into_iter().map(name);
            let of_table = self.list(KEY_LIST, Rule::Key, severity, items)?;
            list.columns.extend(of_table.columns);
        }
        Ok(list)
    }

    /// If rowtide has no such mask, the column is excluded, so that nothing hidden is published.
    fn rule_for_hiding(&mut self, key: &str) -> Rule {
        let length = key.strip_prefix("column.mask.with.");
        let length = length.and_then(|rest| rest.strip_suffix(".chars")?.parse().ok());
        if let Some(length) = length.filter(|length| *length <= MASK_CHARS_MAX) {
            return Rule::Replace(length);
        }
        if key != EXCLUDE_LIST {
            let advice = format!(
                "its columns are excluded instead, since only masks of up to {MASK_CHARS_MAX} \
                 characters are carried over. See hash_columns and replace_columns"
            );
            self.options.note(Severity::ChangesEvents, key, &advice);
        }
        Rule::Exclude
    }

    /// An item that cannot be read gets a note of this severity.
    fn list(
        &mut self,
        key: &str,
        rule: Rule,
        severity: Severity,
        items: impl IntoIterator<Item = String>,
    ) -> Result<List> {
        let mut columns = Vec::new();
        for item in items {
            let found = names::names(&item, self.budget)?.and_then(|found| {
                let here = found.iter().filter(|name| !self.is_in_other_database(name));
                here.map(|name| self.column(name, rule))
                    .collect::<Option<Vec<_>>>()
            });
            match found {
                Some(found) => columns.extend(found),
                None => self.options.note_unsupported(severity, key, &item, rule),
            }
        }
        if let Rule::Replace(length) = rule {
            self.budget.spend(0, length * columns.len())?;
        }
        let key = key.to_owned();
        Ok(List { key, rule, columns })
    }

    /// Whether the name begins with another of the connector's databases.
    fn is_in_other_database(&self, name: &[String]) -> bool {
        matches!(name, [database, _, _, _]
            if !self.is_chosen(database) && self.databases.all.contains(&database.to_lowercase()))
    }

    fn is_chosen(&self, database: &str) -> bool {
        let mut chosen = self.databases.chosen.iter();
        chosen.any(|chosen| chosen.eq_ignore_ascii_case(database))
    }

    /// Reads a name as a column of one table. Returns `None` if it could match several tables.
    fn column(&self, name: &[String], rule: Rule) -> Option<(TableName, String)> {
        let (schema, table, column) = match name {
            [schema, table] => (schema, names::before_wildcard(table)?, "*"),
            [schema, table, column] => (schema, &**table, &**column),
            // Four parts are accepted only if the first is the database. Otherwise one dot stands
            // for any character, as in `dbo.Order.Details.pin`. Debezium matches an include list
            // against names without the database.
            [database, schema, table, column]
                if self.is_chosen(database) && rule != Rule::Include =>
            {
                (schema, &**table, &**column)
            }
            _ => return None,
        };
        let is_exact = |part: &str| !part.is_empty() && !part.contains('*');
        let is_usable = is_exact(column) || (column == "*" && rule == Rule::Include);
        (is_exact(schema) && is_exact(table) && is_usable)
            .then(|| (TableName::new(schema, table), column.to_owned()))
    }
}
