//! Finds the live keys that another table has published to a table's topic.
//!
//! Invariant: a key is foreign only if its last record names another table as its source. Two
//! connectors can share a topic if both began while it was empty, and a load or a repair by one
//! of them would overwrite and delete the other's rows.

use std::sync::Arc;

use rowtide_core::{Error, Result};
use tokio::runtime::Handle;

use crate::avro::{JsonReader, Plan};
use crate::range::Record;
use crate::registry::Registry;
use crate::replay::LastValues;
use crate::sample::source_of;

pub struct ForeignKeys<'a> {
    plan: &'a Plan,
    /// As `database.schema.table`, in lower case.
    own: String,
    reader: JsonReader,
    /// Each key's source if it is foreign, and else nothing. It begins at the first foreign record.
    sources: Option<LastValues>,
}

impl<'a> ForeignKeys<'a> {
    pub fn new(registry: &Arc<Registry>, database: &str, plan: &'a Plan) -> Self {
        let name = &plan.table.name;
        Self {
            plan,
            own: format!("{database}.{}.{}", name.schema, name.table).to_lowercase(),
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
        let Some(value) = value.filter(|value| !self.plan.has_own_source(value)) else {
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
