//! Subjects, versions and compatibility, with the error codes of Confluent's registry.

use std::collections::{BTreeMap, HashMap};

use apache_avro::Schema;
use apache_avro::schema_compatibility::{Compatibility, SchemaCompatibility};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Serialize)]
pub(super) struct Refusal {
    pub(super) error_code: u32,
    pub(super) message: String,
}

pub(super) type Answer<T> = Result<T, Refusal>;

pub(super) fn refuse(error_code: u32, message: impl Into<String>) -> Refusal {
    Refusal {
        error_code,
        message: message.into(),
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Level {
    None,
    #[default]
    Backward,
}

#[derive(Debug, Serialize)]
pub(super) struct Version {
    subject: String,
    version: usize,
    pub(super) id: usize,
    schema: String,
}

struct Stored {
    /// As it was given: parsing and printing would drop attributes.
    text: String,
    json: Value,
    /// Without its logical types, which Confluent's registry ignores when it compares schemas.
    parsed: Schema,
}

impl Stored {
    fn parse(text: &str) -> Answer<Self> {
        let invalid = |error: String| refuse(42201, format!("Invalid schema: {error}"));
        let json: Value = serde_json::from_str(text).map_err(|error| invalid(error.to_string()))?;
        let mut plain = json.clone();
        remove_logical_types(&mut plain);
        let parsed = Schema::parse(plain).map_err(|error| invalid(error.to_string()))?;
        Ok(Self {
            text: text.to_owned(),
            json,
            parsed,
        })
    }
}

fn remove_logical_types(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(remove_logical_types),
        Value::Object(attributes) => {
            attributes.remove("logicalType");
            attributes.values_mut().for_each(remove_logical_types);
        }
        _ => {}
    }
}

#[derive(Default)]
pub(super) struct Store {
    /// A schema's id is its index plus one.
    schemas: Vec<Stored>,
    id_of: HashMap<Value, usize>,
    /// The ids of each subject's versions, oldest first.
    subjects: BTreeMap<String, Vec<usize>>,
    pub(super) default_level: Level,
    pub(super) levels: BTreeMap<String, Level>,
}

impl Store {
    pub(super) fn subjects(&self) -> Vec<String> {
        self.subjects.keys().cloned().collect()
    }

    pub(super) fn schema(&self, id: usize) -> Answer<&str> {
        let stored = id.checked_sub(1).and_then(|index| self.schemas.get(index));
        stored
            .map(|stored| stored.text.as_str())
            .ok_or_else(|| refuse(40403, format!("Schema {id} not found")))
    }

    pub(super) fn ids(&self, subject: &str) -> Answer<&[usize]> {
        let ids = self.subjects.get(subject).map(Vec::as_slice);
        ids.ok_or_else(|| refuse(40401, format!("Subject '{subject}' not found.")))
    }

    pub(super) fn version(&self, subject: &str, version: &str) -> Answer<Version> {
        let ids = self.ids(subject)?;
        let number = match (version, version.parse()) {
            ("latest" | "-1", _) => ids.len(),
            (_, Ok(number)) if number > 0 => number,
            _ => {
                return Err(refuse(
                    42202,
                    format!("The version '{version}' is not valid."),
                ));
            }
        };
        let id = *ids
            .get(number - 1)
            .ok_or_else(|| refuse(40402, format!("Version {number} not found.")))?;
        Ok(Version {
            subject: subject.to_owned(),
            version: number,
            id,
            schema: self.schema(id)?.to_owned(),
        })
    }

    pub(super) fn look_up(&self, subject: &str, text: &str) -> Answer<Version> {
        let ids = self.ids(subject)?;
        let id = self.id_of.get(&Stored::parse(text)?.json).copied();
        let index = ids
            .iter()
            .position(|&known| Some(known) == id)
            .ok_or_else(|| refuse(40403, "Schema not found"))?;
        self.version(subject, &(index + 1).to_string())
    }

    pub(super) fn register(&mut self, subject: &str, text: &str) -> Answer<usize> {
        if let Ok(version) = self.look_up(subject, text) {
            return Ok(version.id);
        }
        let conflicts = self.conflicts(subject, None, text)?;
        if !conflicts.is_empty() {
            let message = format!(
                "Schema being registered is incompatible with an earlier schema for subject \"{subject}\", details: {conflicts:?}"
            );
            return Err(refuse(409, message));
        }
        let new = Stored::parse(text)?;
        let id = *self.id_of.entry(new.json.clone()).or_insert_with(|| {
            self.schemas.push(new);
            self.schemas.len()
        });
        self.subjects
            .entry(subject.to_owned())
            .or_default()
            .push(id);
        Ok(id)
    }

    /// Why `text` may not follow one version of the subject, or those that its level names.
    pub(super) fn conflicts(
        &self,
        subject: &str,
        version: Option<&str>,
        text: &str,
    ) -> Answer<Vec<String>> {
        let new = Stored::parse(text)?.parsed;
        let level = self
            .levels
            .get(subject)
            .copied()
            .unwrap_or(self.default_level);
        let all = self.ids(subject).unwrap_or_default();
        let ids = match version {
            Some(version) => &[self.version(subject, version)?.id],
            None => &all[all.len().saturating_sub(1)..],
        };
        let mut conflicts = Vec::new();
        if matches!(level, Level::Backward) {
            for id in ids {
                conflicts.extend(unreadable(&self.schemas[id - 1].parsed, &new));
            }
        }
        Ok(conflicts)
    }
}

fn unreadable(writer: &Schema, reader: &Schema) -> Option<String> {
    match SchemaCompatibility::can_read(writer, reader) {
        Ok(Compatibility::Full) => None,
        Ok(Compatibility::Partial) => {
            Some("MISSING_UNION_BRANCH: the reader lacks a type that the writer has".into())
        }
        Err(error) => Some(format!("TYPE_MISMATCH: {error}")),
    }
}
