//! Finds the live keys that another table has published to a table's topic.
//!
//! Invariant: a key is foreign only if its last record names another table as its source. Two
//! connectors can share a topic if both began while it was empty, and a load or a repair by one
//! of them would overwrite and delete the other's rows.

use std::sync::Arc;

use memchr::memmem;
use rowtide_core::{Error, Result, TableName};
use tokio::runtime::Handle;

use crate::avro::{JsonReader, write_bytes};
use crate::range::Record;
use crate::registry::Registry;
use crate::replay::LastValues;
use crate::sample::source_of;

pub struct ForeignKeys {
    /// As `database.schema.table`, in lower case.
    own: String,
    /// The same three names, as Avro strings.
    own_encoded: [Vec<u8>; 3],
    reader: JsonReader,
    /// Each key's source if it is foreign, and else nothing. It begins at the first foreign record.
    sources: Option<LastValues>,
}

impl ForeignKeys {
    pub fn new(registry: &Arc<Registry>, database: &str, table: &TableName) -> Self {
        let names = [database, &table.schema, &table.table];
        let encode = |name: &str| {
            let mut encoded = Vec::new();
            write_bytes(&mut encoded, name.as_bytes());
            encoded
        };
        Self {
            own: names.join(".").to_lowercase(),
            own_encoded: names.map(encode),
            reader: JsonReader::new(registry.clone()),
            sources: None,
        }
    }

    /// Takes the topic's records in order, on a thread that may block.
    pub fn add(&mut self, record: &Record<&[u8]>) -> Result<()> {
        let key = record.key.unwrap_or_default();
        match (self.foreign_source(record.value)?, &mut self.sources) {
            (Some(source), sources) => sources.get_or_insert_default().set(key, source.as_bytes()),
            (None, Some(sources)) => sources.set(key, &[]),
            (None, None) => Ok(()),
        }
    }

    fn foreign_source(&mut self, value: Option<&[u8]>) -> Result<Option<String>> {
        // Decoding every record would make the look take longer than the load.
        let has_own_names = |value: &&[u8]| {
            let mut names = self.own_encoded.iter();
            names.all(|name| memmem::find(value, name).is_some())
        };
        let Some(value) = value.filter(|value| !has_own_names(value)) else {
            return Ok(None);
        };
        let event = Handle::current().block_on(self.reader.read(Some(value)))?;
        let source = source_of(&event.unwrap_or_default());
        Ok(source.filter(|source| source.to_lowercase() != self.own))
    }

    /// Fails if any key is foreign.
    pub fn check(self, topic: &str) -> Result<()> {
        let refuse = |_: &[u8], source: &[u8]| match source {
            [] => Ok(()),
            source => Err(Error::permanent(format!(
                "topic {topic} also has rows of {}, which a load or a repair would delete. Give \
                 the table a topic of its own and run `rowtide resync`. Or, to delete those rows, \
                 run `rowtide resync --adopt`",
                String::from_utf8_lossy(source)
            ))),
        };
        self.sources.map_or(Ok(()), |sources| sources.visit(refuse))
    }
}
