//! A connector as the other commands see it.
//!
//! Invariant: they never write a checkpoint and never fence. They post a request, which the
//! table's owner carries out: at once if it runs, and otherwise when it next starts.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use rowtide_core::{
    Action, Checkpoint, Entries, Error, Outcome, Reading, Request, Result, Source, StateKey,
    StateStore, TableName, TablePattern, decode_state, encode_state,
};
use rowtide_kafka::Kafka;
use rowtide_sqlserver::SqlServer;
use tokio::time::{sleep, timeout};

use super::print;
use crate::config::{Config, TableConfig};
use crate::connect;
use crate::pipeline::feeds;
use crate::pipeline::requests::Damage;
use crate::pipeline::roster::{self, Candidates, Roster};
use crate::pipeline::survey::Survey;

/// A running connector looks for requests twice a second.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_INTERVAL: Duration = Duration::from_millis(200);

pub struct Order {
    pub table: TableName,
    pub summary: String,
    pub action: Action,
}

pub struct Connector {
    pub source: Arc<SqlServer>,
    pub kafka: Arc<Kafka>,
    pub store: Arc<dyn StateStore>,
    pub survey: Survey,
    pub stored: Entries,
    pub roster: Roster,
}

impl Connector {
    pub async fn look_at(config: &Config) -> Result<Self> {
        let entries = config.required_tables()?;
        let source = connect::source(config)?;
        let kafka = connect::kafka(config)?;
        let store = connect::store(config, &kafka)?;
        let existing = source.table_names().await?;
        // In this order, or a running connector could seem to be ahead of the server.
        let stored = store.checkpoints(Reading::Glance).await?;
        let survey = Survey::take(&*source, &feeds(&entries)).await?;
        let candidates = Candidates {
            catalog: &survey.catalog,
            existing: &existing,
            started: &roster::started_tables(&stored),
        };
        let roster = roster::select(&entries, &candidates)?;
        Ok(Self {
            source,
            kafka,
            store,
            survey,
            stored,
            roster,
        })
    }

    pub fn find(&self, typed: &TableName) -> Result<(TableName, Arc<TableConfig>)> {
        let pattern: TablePattern = typed.quoted().parse()?;
        let unknown = || Error::config(format!("{typed} is none of the config's tables"));
        let table = pattern
            .select(self.roster.keys())?
            .pop()
            .ok_or_else(unknown)?;
        Ok((table.clone(), self.roster[table].clone()))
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
        for (table, request) in &requests {
            self.store
                .post(StateKey::Request(table.clone()), encode_state(request))
                .await?;
        }
        let may_be_running = requests.iter().any(|(table, _)| {
            let run = self
                .checkpoint(table)
                .and_then(|checkpoint| checkpoint.last_run);
            run.is_some_and(|run| matches!(run.outcome, Outcome::Running | Outcome::Stopped(_)))
        });
        let patience = if may_be_running {
            ANSWER_TIMEOUT
        } else {
            Duration::ZERO
        };
        let outcome = match timeout(patience, self.answered(&requests)).await {
            Ok(Ok(())) => "The running connector has taken it up.",
            _ => {
                "Requested. The connector takes it up now if it runs, or else when it next starts."
            }
        };
        print(outcome).map(drop)
    }

    pub fn waiting_request(&self, messages: &Entries, table: &TableName) -> Option<Request> {
        let request: Request =
            decode_state(messages.get(&StateKey::Request(table.clone()))?).ok()?;
        let done = self
            .checkpoint(table)
            .and_then(|checkpoint| checkpoint.last_request);
        Some(request).filter(|request| Some(&request.id) != done.as_ref())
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
        self.store
            .post(StateKey::Request(table), encode_state(&request))
            .await?;
        Ok(request.id)
    }

    fn request(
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

    async fn answered(&self, requests: &[(TableName, Request)]) -> Result<()> {
        loop {
            sleep(ANSWER_INTERVAL).await;
            let stored = self.store.checkpoints(Reading::Glance).await?;
            let is_done = |(table, request): &(TableName, Request)| matches!(checkpoint_in(&stored, table), Some(Ok(c)) if c.last_request.as_ref() == Some(&request.id));
            if requests.iter().all(is_done) {
                return Ok(());
            }
        }
    }
}

pub fn checkpoint_in(stored: &Entries, table: &TableName) -> Option<Result<Checkpoint>> {
    stored
        .get(&StateKey::Checkpoint(table.clone()))
        .map(|bytes| decode_state(bytes))
}
