//! What the producers of all tables share.

use std::sync::Arc;

use rowtide_core::{Checkpoint, Entries, Sink};
use tokio::sync::Semaphore;

use super::topics::Topics;
use crate::pipeline::selection::TableSelection;
use crate::pipeline::settings::Settings;
use crate::task::permits::Permits;

#[derive(Clone)]
pub struct SharedProducer {
    pub sink: Arc<dyn Sink>,
    pub topics: Arc<Topics>,
    pub batch_bytes: usize,
    /// For tables that cannot publish until their topics and schemas are ready.
    pub preparations: Permits,
    /// For tables that go on publishing while their topics and schemas are inspected again.
    pub inspections: Arc<Semaphore>,
    /// A sweep sorts a topic's keys, which takes much memory, so only one runs at a time.
    pub sweeps: Permits,
}

impl SharedProducer {
    pub fn new(
        sink: &Arc<dyn Sink>,
        settings: &Settings,
        database: &str,
        selection: &TableSelection,
        stored: &Entries,
    ) -> Self {
        Self {
            sink: sink.clone(),
            topics: Arc::new(Topics::new(database, &settings.topic, selection, stored)),
            batch_bytes: settings.batch_bytes,
            preparations: Permits::new(settings.readers),
            inspections: Arc::new(Semaphore::new(settings.readers)),
            sweeps: Permits::new(1),
        }
    }

    /// Workers cannot agree on which of two new tables came first. So each worker notes the topics
    /// of all tables, and neither table gets a topic that both want.
    pub fn announce_topics(&self, selection: &TableSelection) {
        for (table, config) in selection {
            let target = self.topics.target(config, &Checkpoint::default(), None);
            self.topics
                .announce(table, self.sink.topics(table, &target));
        }
    }
}
