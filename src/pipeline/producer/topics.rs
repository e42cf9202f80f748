//! Which topics each table may publish to. `run` and `check` both decide by this.
//!
//! Invariant: a topic belongs to one table, because each table's sweep would delete the other's
//! keys. A table starts in a topic that has records only if a checkpoint of this connector names
//! that topic, or an operator has adopted it. Otherwise the table would delete another writer's
//! keys, or skip the changes since a position that was lost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rowtide_core::{
    Action, Checkpoint, Entries, Error, Request, Result, TableName, Target, checkpoints_in,
};

use crate::config::TableConfig;
use crate::pipeline::selection::TableSelection;

pub struct Topics {
    database: String,
    /// The template for tables that have none of their own.
    template: String,
    /// The topics that checkpoints name for tables that the connector no longer has.
    pub retired: Arc<BTreeSet<String>>,
    claims: Mutex<Claims>,
}

#[derive(Default)]
struct Claims {
    owners: BTreeMap<String, TableName>,
    /// The tables that want each topic, including those that other workers run.
    wanted_by: BTreeMap<String, BTreeSet<TableName>>,
}

impl Topics {
    /// The selected tables that have published before keep their topics.
    pub fn new(
        database: &str,
        template: &str,
        selection: &TableSelection,
        stored: &Entries,
    ) -> Self {
        let (mut claims, mut retired) = (Claims::default(), BTreeSet::new());
        for (table, checkpoint) in checkpoints_in(stored) {
            let layout = checkpoint.ok().and_then(|checkpoint| checkpoint.layout);
            let topics = layout.into_iter().flat_map(|layout| layout.topics);
            match selection.contains_key(table) {
                true => claims
                    .owners
                    .extend(topics.map(|topic| (topic, table.clone()))),
                false => retired.extend(topics),
            }
        }
        Self {
            database: database.to_owned(),
            template: template.to_owned(),
            retired: Arc::new(retired),
            claims: Mutex::new(claims),
        }
    }

    /// Where a table publishes. `request` is its newest, whether or not it has been carried out.
    pub fn target(
        &self,
        table: &TableConfig,
        checkpoint: &Checkpoint,
        request: Option<&Request>,
    ) -> Target {
        let action = request
            .filter(|r| r.is_waiting(checkpoint))
            .map(|r| &r.action);
        // Only `state set` and `state import` give a table a position but no topic. A damaged
        // checkpoint has lost the name of its topic, and an operator has agreed to replace it.
        let is_placed_by_operator = checkpoint.stream.is_some()
            || matches!(action, Some(Action::Move(_)))
            || request.is_some_and(|request| request.replaces_damaged.is_some());
        Target {
            database: self.database.clone(),
            topic: table.topic.as_ref().unwrap_or(&self.template).clone(),
            known: checkpoint.layout.clone(),
            may_move: action.is_some_and(Action::is_resync),
            adopts: action == Some(&Action::Adopt)
                || checkpoint.layout.is_none() && is_placed_by_operator,
            retired_topics: self.retired.clone(),
            omit_large_values: table.omits_large_values(),
        }
    }

    /// The topics that belong to these tables.
    pub fn owned_by(&self, is_wanted: impl Fn(&TableName) -> bool) -> Vec<String> {
        let claims = self.claims();
        let owned = claims.owners.iter().filter(|(_, table)| is_wanted(table));
        owned.map(|(topic, _)| topic.clone()).collect()
    }

    /// Notes that a table wants these topics, though it may run on another worker.
    pub fn announce(&self, table: &TableName, topics: Vec<String>) {
        let mut claims = self.claims();
        for topic in topics {
            claims
                .wanted_by
                .entry(topic)
                .or_default()
                .insert(table.clone());
        }
    }

    /// Fails if another table has or wants one of the topics.
    pub fn claim(&self, table: &TableName, topics: &[String]) -> Result<()> {
        let Claims { owners, wanted_by } = &mut *self.claims();
        for topic in topics {
            let other = wanted_by
                .get(topic)
                .into_iter()
                .flatten()
                .find(|t| *t != table);
            let conflict = match (owners.get(topic), other) {
                (Some(owner), _) if owner != table => format!("already belongs to {owner}"),
                (None, Some(other)) => format!("is also wanted by {other}"),
                _ => {
                    owners.insert(topic.clone(), table.clone());
                    continue;
                }
            };
            return Err(Error::permanent(format!(
                "topic {topic} {conflict}. Give each table a topic of its own, with {{schema}} and \
                 {{table}} in the template"
            )));
        }
        Ok(())
    }

    fn claims(&self) -> MutexGuard<'_, Claims> {
        self.claims.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
