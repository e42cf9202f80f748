//! A Debezium connector's options, and the notes on those that are not carried over. Reading an
//! option removes it, so the ones that remain at the end are those that nothing translated.

use std::collections::BTreeMap;
use std::fmt::Display;

use rowtide_core::{Error, Result};
use serde_json::Value as Json;

/// A long key is truncated, because it is repeated in the note on each item of its list.
const KEY_CHARS_MAX: usize = 200;

/// The most serious comes first. Each is displayed as the heading of its notes.
#[derive(Clone, Copy, PartialEq, strum::Display, strum::VariantArray)]
pub enum Severity {
    /// Without the option, rowtide could publish what Debezium kept out of the topics.
    #[strum(to_string = "Not carried over, so more could be published than Debezium did")]
    ExposesData,
    /// Without the option, the events differ in a way that consumers would notice.
    #[strum(to_string = "Not carried over, and consumers would notice")]
    ChangesEvents,
    #[strum(to_string = "To do or to check by hand")]
    ToDo,
    #[strum(to_string = "Not needed")]
    NotNeeded,
}

pub struct Options {
    remaining: BTreeMap<String, String>,
    notes: Vec<(Severity, String)>,
}

impl Options {
    /// Parses Connect's `{"name": …, "config": {…}}`, or the inner object alone.
    pub fn parse(text: &str) -> Result<Self> {
        let json: Json = serde_json::from_str(text)
            .map_err(|error| Error::config(format!("it is not JSON: {error}")))?;
        let entries = json.get("config").unwrap_or(&json).as_object();
        let entry = |(key, value): (&String, &Json)| {
            let text = match value {
                Json::Null => return None,
                Json::String(text) => text.trim().to_owned(),
                other => other.to_string(),
            };
            Some((key.clone(), text)).filter(|(_, text)| !text.is_empty())
        };
        let mut options = Self {
            remaining: entries.into_iter().flatten().filter_map(entry).collect(),
            notes: Vec::new(),
        };
        let class = options.take("connector.class").unwrap_or_default();
        if !class.ends_with("SqlServerConnector") {
            return Err(Error::config(
                "its connector.class is not Debezium's SqlServerConnector. Give the answer of \
                 Connect's GET /connectors/NAME/config",
            ));
        }
        Ok(options)
    }

    pub fn peek(&self, key: &str) -> Option<&str> {
        self.remaining.get(key).map(String::as_str)
    }

    pub fn take(&mut self, key: &str) -> Option<String> {
        self.remaining.remove(key)
    }

    /// Like `take`, but if the value refers to one of Connect's config providers, this only notes
    /// that the user must set `setting`.
    pub fn take_literal(&mut self, key: &str, setting: &str) -> Option<String> {
        let value = self.take(key)?;
        if value.contains("${") {
            let advice = format!("comes from a config provider. Set {setting}");
            self.note(Severity::ToDo, key, &advice);
            return None;
        }
        Some(value)
    }

    /// Takes the value in lower case if it is among `known`. Any other value gets a note.
    pub fn choice(&mut self, key: &str, known: &[&str]) -> Option<String> {
        self.choice_or(Severity::ChangesEvents, key, known)
    }

    /// Like `choice`, with another severity for the note.
    pub fn choice_or(&mut self, severity: Severity, key: &str, known: &[&str]) -> Option<String> {
        let value = self.take(key)?.to_lowercase();
        if !known.contains(&&*value) {
            let advice = format!("rowtide can follow only {}", known.join(", "));
            self.note(severity, key, &advice);
            return None;
        }
        Some(value)
    }

    /// Takes every option whose key starts with `prefix`.
    pub fn take_all(&mut self, prefix: &str) -> Vec<(String, String)> {
        let taken = self
            .remaining
            .extract_if(.., |key, _| key.starts_with(prefix));
        taken.collect()
    }

    pub fn note(&mut self, severity: Severity, key: &str, advice: &str) {
        let key: String = key.chars().take(KEY_CHARS_MAX).collect();
        // The key of a hashing mask ends with its salt, which is a secret.
        let key = key.split_inclusive(".with.salt.").next().unwrap_or(&key);
        let note = match advice {
            "" => key.to_owned(),
            _ => format!("{key}: {advice}"),
        };
        // A line break would end the comment.
        self.notes
            .push((severity, note.replace(char::is_control, " ")));
    }

    /// Notes an item of a list that `setting` cannot express.
    pub fn note_unsupported(
        &mut self,
        severity: Severity,
        key: &str,
        item: &str,
        setting: impl Display,
    ) {
        let advice =
            format!("`{item}` is beyond rowtide's names and patterns. Set {setting} by hand");
        self.note(severity, key, &advice);
    }

    pub fn notes(&self, severity: Severity) -> impl Iterator<Item = &str> {
        let notes = self.notes.iter().filter(move |(own, _)| *own == severity);
        notes.map(|(_, note)| note.as_str())
    }
}
