//! A connector as the other commands see it.
//!
//! Invariant: they never write a checkpoint and never fence. They post a request, which the
//! table's owner carries out: at once if it runs, and otherwise when it next starts.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use rowtide_core::{
    Action, Checkpoint, Entries, Error, Feed, Outcome, ReadMode, Request, Result, Source, StateKey,
    StateStore, TableName, TablePattern, decode_state, encode_state,
};
use rowtide_kafka::Kafka;
use rowtide_sqlserver::SqlServer;
use tokio::time::{Instant, sleep};

use crate::commands::print;
use crate::config::{Config, TableConfig};
use crate::connect;
use crate::pipeline::checkpoint::requests::Damage;
use crate::pipeline::feeds;
use crate::pipeline::reader::poller::SourceState;
use crate::pipeline::selection::{self, Candidates, TableSelection};

/// A running connector looks for requests twice a second.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
/// A command that began at the same moment has posted its request by then.
const RIVAL_TIMEOUT: Duration = Duration::from_millis(500);
const ANSWER_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Order {
    pub table: TableName,
    pub summary: String,
    pub action: Action,
}

/// What has become of a request that was posted.
enum Fate {
    TakenUp,
    Waiting,
    Replaced(Request),
}

pub struct Connector {
    pub source: Arc<SqlServer>,
    pub kafka: Arc<Kafka>,
    pub store: Arc<dyn StateStore>,
    pub source_state: SourceState,
    pub stored: Entries,
    pub selection: TableSelection,
}

impl Connector {
    pub async fn look_at(config: &Config) -> Result<Self> {
        let entries = config.required_tables()?;
        let source = connect::source(config)?;
        let kafka = connect::kafka(config)?;
        let store = connect::store(config, &kafka)?;
        let existing = source.table_names().await?;
        let (stored, source_state) = Self::read(&*store, &source, &feeds(&entries)).await?;
        let candidates = Candidates {
            catalog: &source_state.catalog,
            existing: &existing,
            started: &selection::started_tables(&stored),
        };
        let selection = selection::select(&entries, &candidates)?;
        Ok(Self {
            source,
            kafka,
            store,
            source_state,
            stored,
            selection,
        })
    }

    /// Reads the checkpoints and the catalog again. The tables stay the same.
    pub async fn look_again(&mut self, config: &Config) -> Result<()> {
        let feeds = feeds(&config.required_tables()?);
        (self.stored, self.source_state) = Self::read(&*self.store, &self.source, &feeds).await?;
        Ok(())
    }

    async fn read(
        store: &dyn StateStore,
        source: &SqlServer,
        feeds: &[Feed],
    ) -> Result<(Entries, SourceState)> {
        // In this order, or a running connector could seem to be ahead of the server.
        let stored = store.checkpoints(ReadMode::NoWait).await?;
        Ok((stored, SourceState::take(source, feeds).await?))
    }

    pub fn find(&self, typed: &TableName) -> Result<(TableName, Arc<TableConfig>)> {
        let pattern: TablePattern = typed.quoted().parse()?;
        let unknown = || Error::config(format!("{typed} is none of the config's tables"));
        let table = pattern
            .select(self.selection.keys())?
            .pop()
            .ok_or_else(unknown)?;
        Ok((table.clone(), self.selection[table].clone()))
    }

    pub fn checkpoint(&self, table: &TableName) -> Option<Checkpoint> {
        checkpoint_in(&self.stored, table)?.ok()
    }

    pub fn position_text(&self, table: &TableName) -> String {
        let stream = self
            .checkpoint(table)
            .and_then(|checkpoint| checkpoint.stream);
        stream.map_or("no position".into(), |stream| stream.position.to_string())
    }

    /// Shows the orders, and if `apply` posts them all.
    pub async fn order(&self, orders: Vec<Order>, apply: bool) -> Result<()> {
        let requests = orders.into_iter().map(|order| self.request(order));
        let requests = requests.collect::<Result<Vec<_>>>()?;
        let messages = self.store.messages().await?;
        for (table, request) in &requests {
            if request.action.is_resync() {
                self.check_no_move_waits(&messages, table)?;
            }
            print(format_args!("{table}: {}", request.summary))?;
            if let Some(waiting) = self.waiting_request(&messages, table) {
                print(format_args!(
                    "{table}: this replaces a request that still waits ({})",
                    waiting.summary
                ))?;
            }
        }
        if !apply {
            return print("This is a preview. Add --apply to carry it out.").map(drop);
        }
        self.store.create().await?;
        let entry = |(table, request): &(TableName, Request)| {
            (StateKey::Request(table.clone()), encode_state(request))
        };
        let replaced = self
            .store
            .post(requests.iter().map(entry).collect())
            .await?;
        let (stored, fates) = self.await_fates(&requests).await?;
        for (table, _) in &requests {
            let foreseen = request_in(&messages, table);
            let unforeseen = request_in(&replaced, table).filter(|r| Some(r) != foreseen.as_ref());
            if let Some(other) = unforeseen.filter(|r| !self.was_taken_up(&stored, table, r)) {
                print(format_args!(
                    "{table}: this replaced a request that came at the same moment ({})",
                    other.summary
                ))?;
            }
        }
        let lost = requests
            .iter()
            .zip(&fates)
            .filter_map(|((table, _), fate)| {
                let Fate::Replaced(newer) = fate else {
                    return None;
                };
                Some(format!(
                    "table {table}: another request replaced this one before it was taken up ({})",
                    newer.summary
                ))
            });
        match Vec::from_iter(lost).join("; ") {
            lost if !lost.is_empty() => return Err(Error::permanent(lost)),
            _ if fates.iter().all(|fate| matches!(fate, Fate::TakenUp)) => {
                print("The running connector has taken it up.")
            }
            _ => print(
                "Requested. The connector takes it up now if it runs, or else when it next starts.",
            ),
        }
        .map(drop)
    }

    /// Gives a connector that may be running a moment to act. Also returns the last checkpoints.
    async fn await_fates(&self, requests: &[(TableName, Request)]) -> Result<(Entries, Vec<Fate>)> {
        let may_be_running = requests.iter().any(|(table, _)| {
            let run = self.checkpoint(table).and_then(|c| c.last_run);
            run.is_some_and(|run| matches!(run.outcome, Outcome::Running | Outcome::Stopped(_)))
        });
        let timeout = match may_be_running {
            true => ANSWER_TIMEOUT,
            false => RIVAL_TIMEOUT,
        };
        let deadline = Instant::now() + timeout;
        loop {
            // In this order, or a request that was taken up in between would seem to be replaced.
            let messages = self.store.messages().await?;
            let stored = self.store.checkpoints(ReadMode::NoWait).await?;
            let fate = |(table, request): &(TableName, Request)| match request_in(&messages, table)
            {
                _ if self.was_taken_up(&stored, table, request) => Fate::TakenUp,
                Some(newer) if newer.id != request.id => Fate::Replaced(newer),
                _ => Fate::Waiting,
            };
            let fates = Vec::from_iter(requests.iter().map(fate));
            let is_answered = fates.iter().all(|fate| matches!(fate, Fate::TakenUp));
            if is_answered || Instant::now() > deadline {
                return Ok((stored, fates));
            }
            sleep(ANSWER_INTERVAL).await;
        }
    }

    /// A checkpoint names only the last request, but each one leaves a note.
    fn was_taken_up(&self, stored: &Entries, table: &TableName, request: &Request) -> bool {
        let Some(Ok(checkpoint)) = checkpoint_in(stored, table) else {
            return false;
        };
        let earlier = self.checkpoint(table).unwrap_or_default().notes;
        let mut news = checkpoint.notes.iter().filter(|n| !earlier.contains(n));
        checkpoint.last_request.as_ref() == Some(&request.id)
            || news.any(|note| note.text == request.summary)
    }

    pub fn waiting_request(&self, messages: &Entries, table: &TableName) -> Option<Request> {
        let request = request_in(messages, table)?;
        let done = self
            .checkpoint(table)
            .and_then(|checkpoint| checkpoint.last_request);
        Some(request).filter(|request| Some(&request.id) != done.as_ref())
    }

    /// Fails if a resync would replace a position that an operator has given.
    pub fn check_no_move_waits(&self, messages: &Entries, table: &TableName) -> Result<()> {
        match self.waiting_request(messages, table) {
            Some(waiting) if matches!(waiting.action, Action::Move(_)) => {
                Err(Error::permanent(format!(
                    "table {table}: a resync would undo a request that still waits ({}). Let \
                     `rowtide run` carry that out first, or use `rowtide state reset`",
                    waiting.summary
                )))
            }
            _ => Ok(()),
        }
    }

    /// Posts an order that must not replace another kind, and returns its request's id.
    pub async fn post(&self, order: Order) -> Result<String> {
        let (table, request) = self.request(order)?;
        let waiting = self.waiting_request(&self.store.messages().await?, &table);
        if let Some(waiting) =
            waiting.filter(|waiting| !matches!(waiting.action, Action::Repair(_)))
        {
            return Err(Error::permanent(format!(
                "another request still waits ({}). Let the connector carry it out first",
                waiting.summary
            )));
        }
        let entry = (StateKey::Request(table), encode_state(&request));
        self.store.post([entry].into()).await?;
        Ok(request.id)
    }

    pub fn request(
        &self,
        Order {
            table,
            summary,
            action,
        }: Order,
    ) -> Result<(TableName, Request)> {
        let bytes = self.stored.get(&StateKey::Checkpoint(table.clone()));
        let damage = bytes.and_then(|b| Some(Damage::new(b, decode_state::<Checkpoint>(b).err()?)));
        if let Some(damage) = damage.as_ref().filter(|damage| !damage.is_replaceable()) {
            return Err(Error::permanent(format!("table {table}: {}", damage.error)));
        }
        let request = Request {
            id: uuid::Uuid::new_v4().to_string(),
            at: Utc::now(),
            summary,
            action,
            replaces_damaged: damage.map(|damage| damage.digest),
        };
        Ok((table, request))
    }
}

fn request_in(messages: &Entries, table: &TableName) -> Option<Request> {
    decode_state(messages.get(&StateKey::Request(table.clone()))?).ok()
}

pub fn checkpoint_in(stored: &Entries, table: &TableName) -> Option<Result<Checkpoint>> {
    stored
        .get(&StateKey::Checkpoint(table.clone()))
        .map(|bytes| decode_state(bytes))
}
