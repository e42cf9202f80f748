//! A connector's options, each of which is taken once, and the notes on them.

use std::collections::BTreeMap;
use std::fmt::Display;

use rowtide_core::{Error, Result};
use serde_json::Value as Json;

/// An option's key is repeated in the note on each of its items.
const KEY_CHARS_MAX: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Weight {
    /// Without it, rowtide could publish what Debezium kept out of the topics.
    Revealing,
    Lost,
    ToDo,
    Needless,
}

impl Weight {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Revealing => "Not carried over, so more could be published than Debezium did",
            Self::Lost => "Not carried over, and consumers would notice",
            Self::ToDo => "To do or to check by hand",
            Self::Needless => "Not needed",
        }
    }
}

pub struct Options {
    untaken: BTreeMap<String, String>,
    notes: Vec<(Weight, String)>,
}

impl Options {
    /// Connect's `{"name": …, "config": {…}}`, or the inner object alone.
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
            untaken: entries.into_iter().flatten().filter_map(entry).collect(),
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
        self.untaken.get(key).map(String::as_str)
    }

    pub fn take(&mut self, key: &str) -> Option<String> {
        self.untaken.remove(key)
    }

    /// As `take`, unless only a worker's config provider knows the value.
    pub fn carry(&mut self, key: &str, ours: &str) -> Option<String> {
        let value = self.take(key)?;
        if value.contains("${") {
            let advice = format!("comes from a config provider. Set {ours}");
            self.note(Weight::ToDo, key, &advice);
            return None;
        }
        Some(value)
    }

    /// The value in lower case, if it is among `known`. Any other is noted as lost.
    pub fn choice(&mut self, key: &str, known: &[&str]) -> Option<String> {
        self.choice_or(Weight::Lost, key, known)
    }

    /// As `choice`, with another weight for the note.
    pub fn choice_or(&mut self, weight: Weight, key: &str, known: &[&str]) -> Option<String> {
        let value = self.take(key)?.to_lowercase();
        if !known.contains(&&*value) {
            let advice = format!("rowtide can follow only {}", known.join(", "));
            self.note(weight, key, &advice);
            return None;
        }
        Some(value)
    }

    /// Takes every option whose key begins so.
    pub fn take_all(&mut self, prefix: &str) -> Vec<(String, String)> {
        let taken = self
            .untaken
            .extract_if(.., |key, _| key.starts_with(prefix));
        taken.collect()
    }

    pub fn note(&mut self, weight: Weight, key: &str, advice: &str) {
        let key: String = key.chars().take(KEY_CHARS_MAX).collect();
        // This option has its salt in its name.
        let key = key.split_inclusive(".with.salt.").next().unwrap_or(&key);
        let note = match advice {
            "" => key.to_owned(),
            _ => format!("{key}: {advice}"),
        };
        // A line break would end the comment.
        self.notes
            .push((weight, note.replace(char::is_control, " ")));
    }

    /// Notes an item of a list that our setting cannot express.
    pub fn beyond(&mut self, weight: Weight, key: &str, item: &str, ours: impl Display) {
        let advice = format!("`{item}` is beyond rowtide's names and patterns. Set {ours} by hand");
        self.note(weight, key, &advice);
    }

    pub fn notes(&self, weight: Weight) -> impl Iterator<Item = &str> {
        let notes = self.notes.iter().filter(move |(own, _)| *own == weight);
        notes.map(|(_, note)| note.as_str())
    }
}
