//! A connector's options, each of which is taken once, and the notes on them.

use std::collections::BTreeMap;

use rowtide_core::{Error, Result};
use serde_json::Value as Json;

#[derive(Clone, Copy, PartialEq)]
pub enum Weight {
    Lost,
    ToDo,
    Needless,
}

impl Weight {
    pub fn heading(self) -> &'static str {
        match self {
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
        let value = self.take(key)?.to_lowercase();
        if !known.contains(&&*value) {
            let advice = format!("rowtide can follow only {}", known.join(", "));
            self.note(Weight::Lost, key, &advice);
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
        // This option has its salt in its name.
        let key = key.split_inclusive(".with.salt.").next().unwrap_or(key);
        let note = match advice {
            "" => key.to_owned(),
            _ => format!("{key}: {advice}"),
        };
        // A line break would end the comment.
        self.notes
            .push((weight, note.replace(char::is_control, " ")));
    }

    pub fn notes(&self, weight: Weight) -> impl Iterator<Item = &str> {
        let notes = self.notes.iter().filter(move |(own, _)| *own == weight);
        notes.map(|(_, note)| note.as_str())
    }
}
