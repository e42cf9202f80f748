//! Takes up the operator's request for a table, between two steps.

use std::sync::Arc;

use rowtide_core::{Checkpoint, Request, Result, StateKey, decode_state};
use tracing::info;

use super::Worker;
use crate::pipeline::plan::Memory;
use crate::pipeline::requests;

impl Worker {
    /// The request that has yet to be carried out.
    pub(super) fn request(&mut self) -> Result<Option<Arc<Request>>> {
        if let Some(messages) = self.messages.unseen() {
            let bytes = messages.get(&StateKey::Request(self.table.clone()));
            let decoded = bytes
                .map(|bytes| decode_state(bytes).map(Arc::new))
                .transpose();
            self.posted = decoded.map_err(|error| error.context("cannot use its request"));
        }
        let done = self.ledger.checkpoint().last_request.as_ref();
        Ok(self
            .posted
            .clone()?
            .filter(|request| Some(&request.id) != done))
    }

    pub(super) async fn obey_request(&mut self) -> Result<()> {
        let request = self.request()?;
        if let Some(damage) = self.ledger.damage() {
            let replacement = damage.replacement(request.as_deref(), self.shared.clock_epoch())?;
            self.ledger.save_later(replacement);
        }
        let Some(request) = request else {
            return Ok(());
        };
        self.ledger.settle().await?;
        self.surveys.refresh().await;
        let Some(mut next) = requests::carry_out(&request, self.ledger.checkpoint()) else {
            self.memory.must_load = true;
            self.prepared = None;
            let checkpoint = self.ledger.checkpoint().clone();
            self.ledger.save_later(Checkpoint {
                layout: None,
                records: 0,
                ..checkpoint
            });
            return Ok(());
        };
        let survey = self.surveys.latest();
        // With no checkpoint, nothing tells which epochs the topic already holds.
        if self.was_restored(&survey) || self.ledger.checkpoint().epoch == 0 {
            next.epoch = next.epoch.max(self.shared.clock_epoch());
        }
        self.memory = Memory {
            load_is_due: true,
            ..Memory::default()
        };
        (self.prepared, self.load_progress) = (None, None);
        self.ledger.save(next).await?;
        info!("{}", request.summary);
        Ok(())
    }
}
