//! Which topics a table may publish to, although they already have records.
//!
//! Invariant: a table starts in a topic that has records only if a checkpoint of this connector
//! names that topic, or an operator has adopted it. Otherwise its load would delete another
//! writer's keys, or it would skip the changes since a position that was lost.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowtide_core::{Action, Checkpoint, Entries, Request, Target, decode_state};

use crate::config::TableConfig;
use crate::pipeline::selection::TableSelection;

/// What decides where any of a connector's tables publishes.
#[derive(Clone)]
pub struct Destinations {
    pub database: String,
    /// The template for tables that have none of their own.
    pub topic: String,
    pub retired_topics: Arc<BTreeSet<String>>,
}

impl Destinations {
    pub fn new(database: &str, topic: &str, selection: &TableSelection, stored: &Entries) -> Self {
        let retired = stored.iter().filter(|(key, _)| {
            key.table()
                .is_some_and(|table| !selection.contains_key(table))
        });
        let layouts = retired.filter_map(|(_, b)| decode_state::<Checkpoint>(b).ok()?.layout);
        Self {
            database: database.to_owned(),
            topic: topic.to_owned(),
            retired_topics: Arc::new(layouts.flat_map(|layout| layout.topics).collect()),
        }
    }

    /// Where a table publishes. `request` is one that is being carried out, or was the last to be.
    pub fn target(
        &self,
        table: &TableConfig,
        checkpoint: &Checkpoint,
        request: Option<&Request>,
    ) -> Target {
        let waiting = request.filter(|r| Some(&r.id) != checkpoint.last_request.as_ref());
        let action = waiting.map(|request| &request.action);
        // Only `state set` and `state import` give a position without a topic. A checkpoint that
        // was damaged has lost the name of its topic, and an operator has agreed to replace it.
        let is_vouched_for = checkpoint.stream.is_some()
            || matches!(action, Some(Action::Move(_)))
            || request.is_some_and(|request| request.replaces_damaged.is_some());
        Target {
            database: self.database.clone(),
            topic: table.topic.as_ref().unwrap_or(&self.topic).clone(),
            known: checkpoint.layout.clone(),
            may_move: action.is_some_and(Action::is_resync),
            adopts: action == Some(&Action::Adopt) || checkpoint.layout.is_none() && is_vouched_for,
            retired_topics: self.retired_topics.clone(),
            omit_large_values: table.omits_large_values(),
        }
    }
}
