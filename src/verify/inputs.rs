//! What one table is verified with.

use rowtide_core::topic::TopicReader;
use rowtide_core::{Entries, Source, StateStore, TableName};

use crate::config::{Config, TableConfig};
use crate::pipeline::reader::source_state::SourceState;

pub struct Inputs<'a> {
    pub config: &'a Config,
    pub source: &'a dyn Source,
    pub store: &'a dyn StateStore,
    pub topics: &'a dyn TopicReader,
    /// The checkpoints, which must have been read before `source_state`.
    pub stored: &'a Entries,
    pub source_state: &'a SourceState,
    pub table: &'a TableName,
    pub entry: &'a TableConfig,
}
