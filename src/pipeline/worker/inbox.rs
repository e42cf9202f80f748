//! Takes up the operator's request for a table, between two steps.
//!
//! Invariant: a resync is saved only together with the topics and schemas that it will use. One
//! that is refused goes on waiting, and leaves the checkpoint as it was.

use std::sync::Arc;

use rowtide_core::{Action, Checkpoint, Request, Result, StateKey, decode_state};
use tracing::info;

use super::Worker;
use crate::pipeline::checkpoint::requests;
use crate::pipeline::reader::plan::{Memory, Step, plan};
use crate::pipeline::reader::poller::SourceState;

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
        Ok(self.posted.clone()?.filter(|request| self.is_due(request)))
    }

    pub(super) fn is_due(&self, request: &Request) -> bool {
        self.ledger.checkpoint().last_request.as_ref() != Some(&request.id)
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
        self.source_states.refresh().await;
        let source_state = self.source_states.latest();
        self.prepared = None;
        let next = match request.action.is_resync() {
            true => self.prepare_resync(&request, &source_state).await?,
            false => requests::carry_out(&request, self.ledger.checkpoint()),
        };
        let Some(mut next) = next else {
            return Ok(());
        };
        // In these cases nothing tells which epochs the topic already holds.
        if self.was_restored(&source_state)
            || self.ledger.checkpoint().epoch == 0
            || request.action == Action::Adopt
        {
            next.epoch = next.epoch.max(self.shared.clock_epoch());
        }
        self.memory = Memory {
            load_is_due: true,
            ..Memory::default()
        };
        self.load_progress = None;
        // What was prepared for a resync must not be used with the checkpoint from before it.
        let prepared = self.prepared.take();
        self.ledger.save(next).await?;
        self.prepared = prepared;
        info!("{}", request.summary);
        Ok(())
    }

    /// The checkpoint that begins a resync. `None` while the table is not captured.
    async fn prepare_resync(
        &mut self,
        request: &Request,
        source_state: &SourceState,
    ) -> Result<Option<Checkpoint>> {
        let Some(facts) = source_state.facts(self.feed(), &self.table) else {
            return Ok(None);
        };
        let mut checkpoint = self.ledger.checkpoint().clone();
        let asked = requests::carry_out(request, &checkpoint).and_then(|next| next.stream);
        let memory = Memory {
            must_load: true,
            ..Memory::default()
        };
        let stream = match plan(asked.as_ref(), &self.config, &facts, memory)? {
            Step::Wait => None,
            Step::Begin(stream) => Some(checkpoint.stream.insert(stream).clone()),
            Step::Restart { stream, .. } | Step::Amend { stream, .. } => Some(stream),
            _ => asked,
        };
        let Some(stream) = stream else {
            return Ok(None);
        };
        self.has_tried_to_begin = true;
        let prepared = self
            .prepare_for(source_state, &stream, false, Some(request))
            .await?;
        self.prepared = None;
        self.check_keys(&prepared).await?;
        let next = requests::carry_out(request, &prepared.describe_in(checkpoint));
        self.prepared = Some(prepared);
        Ok(next)
    }
}
