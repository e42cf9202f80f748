//! What the readers of all tables share.

use std::sync::Arc;

use rowtide_core::Source;

use crate::pipeline::settings::Settings;
use crate::task::permits::Permits;

#[derive(Clone)]
pub struct SharedReader {
    pub source: Arc<dyn Source>,
    pub settings: Arc<Settings>,
    /// Limits both the connections in use and the batches in memory.
    pub reads: Permits,
    /// An initial load without a key holds its read permit to the end, so only one runs at a time.
    pub keyless_loads: Permits,
}

impl SharedReader {
    pub fn new(source: Arc<dyn Source>, settings: Arc<Settings>) -> Self {
        Self {
            reads: Permits::new(settings.readers),
            keyless_loads: Permits::new(1),
            source,
            settings,
        }
    }
}
