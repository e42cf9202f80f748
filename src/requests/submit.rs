//! Posts requests to the state store, and finds out whether the connector has accepted them.
//!
//! The store holds one request for each table, so a new request replaces one that is still pending.

use std::time::Duration;

use chrono::Utc;
use rowtide_core::{
    Action, Checkpoint, Entries, Error, Outcome, ReadMode, Request, Result, StateKey, TableName,
    checkpoint_in, decode_state, encode_state, request_in,
};
use tokio::time::{Instant, sleep};

use crate::connector_view::ConnectorView;
use crate::pipeline::checkpoint::requests::Damage;

/// How long to wait for a running connector, which reads the requests twice a second.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(3);
/// Another command that started at the same moment has posted its request within this time.
const CONCURRENT_POST_TIMEOUT: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A request that has no id and no time yet.
pub struct Draft {
    table: TableName,
    summary: String,
    action: Action,
}

impl Draft {
    pub fn new(table: &TableName, summary: impl Into<String>, action: Action) -> Self {
        Self {
            table: table.clone(),
            summary: summary.into(),
            action,
        }
    }

    /// Fails if the table's checkpoint cannot be read and may not be replaced either.
    pub fn to_request(&self, view: &ConnectorView) -> Result<Request> {
        let table = &self.table;
        let bytes = view.stored.get(&StateKey::Checkpoint(table.clone()));
        let damage = bytes.and_then(|b| Some(Damage::new(b, decode_state::<Checkpoint>(b).err()?)));
        if let Some(damage) = damage.as_ref().filter(|damage| !damage.is_replaceable()) {
            return Err(Error::permanent(format!("table {table}: {}", damage.error)));
        }
        Ok(Request {
            id: uuid::Uuid::new_v4().to_string(),
            at: Utc::now(),
            summary: self.summary.clone(),
            action: self.action.clone(),
            replaces_damaged: damage.map(|damage| damage.digest),
        })
    }
}

/// The requests of one command, which are posted together.
pub struct RequestBatch<'a> {
    view: &'a ConnectorView,
    /// What the store held when the requests were prepared.
    messages: Entries,
    pub requests: Vec<(TableName, Request)>,
}

/// What happened to the requests of a [`RequestBatch`].
pub struct Receipt {
    /// The requests that other commands posted at the same moment, and that these replaced.
    pub replaced: Vec<(TableName, Request)>,
    /// Whether the connector has accepted all of them. It is an error if any was itself replaced.
    pub is_accepted: Result<bool>,
}

#[derive(PartialEq)]
enum RequestStatus {
    Accepted,
    Pending,
    ReplacedBy(Request),
}

impl<'a> RequestBatch<'a> {
    pub async fn prepare(view: &'a ConnectorView, drafts: &[Draft]) -> Result<Self> {
        let request = |draft: &Draft| Ok((draft.table.clone(), draft.to_request(view)?));
        Ok(Self {
            view,
            requests: drafts.iter().map(request).collect::<Result<_>>()?,
            messages: view.store.messages().await?,
        })
    }

    /// Returns the pending request that `request` would replace, and fails if it must not.
    pub fn would_replace(&self, table: &TableName, request: &Request) -> Result<Option<Request>> {
        if request.action.is_resync() {
            check_no_pending_move(self.view, &self.messages, table)?;
        }
        Ok(pending_request(self.view, &self.messages, table))
    }

    pub async fn post(self) -> Result<Receipt> {
        let store = &self.view.store;
        store.create().await?;
        let entry = |(table, request): &(TableName, Request)| {
            (StateKey::Request(table.clone()), encode_state(request))
        };
        let previous = store
            .post(self.requests.iter().map(entry).collect())
            .await?;
        let (stored, statuses) = self.await_statuses().await?;

        let (mut replaced, mut errors) = (Vec::new(), Vec::new());
        for ((table, _), status) in self.requests.iter().zip(&statuses) {
            if let Some(other) = request_in(&previous, table)
                && Some(&other) != request_in(&self.messages, table).as_ref()
                && !self.was_accepted(&stored, table, &other)
            {
                replaced.push((table.clone(), other));
            }
            if let RequestStatus::ReplacedBy(newer) = status {
                errors.push(format!(
                    "table {table}: another request replaced this one before it was taken up ({})",
                    newer.summary
                ));
            }
        }
        let is_accepted = match errors.is_empty() {
            true => Ok(all_accepted(&statuses)),
            false => Err(Error::permanent(errors.join("; "))),
        };
        Ok(Receipt {
            replaced,
            is_accepted,
        })
    }

    /// Waits briefly for the connector to accept the requests. Returns the checkpoints that were
    /// read last, and each request's status.
    async fn await_statuses(&self) -> Result<(Entries, Vec<RequestStatus>)> {
        let may_be_running = self.requests.iter().any(|(table, _)| {
            let run = self.view.checkpoint(table).and_then(|c| c.last_run);
            run.is_some_and(|run| matches!(run.outcome, Outcome::Running | Outcome::Stopped(_)))
        });
        let timeout = match may_be_running {
            true => ACCEPT_TIMEOUT,
            false => CONCURRENT_POST_TIMEOUT,
        };
        let deadline = Instant::now() + timeout;
        loop {
            // The requests are read first. Otherwise one that was accepted between the two reads,
            // and then followed by another, would seem to have been replaced.
            let messages = self.view.store.messages().await?;
            let stored = self.view.store.checkpoints(ReadMode::NoWait).await?;
            let status = |(table, own): &(TableName, Request)| match request_in(&messages, table) {
                _ if self.was_accepted(&stored, table, own) => RequestStatus::Accepted,
                Some(newer) if newer.id != own.id => RequestStatus::ReplacedBy(newer),
                _ => RequestStatus::Pending,
            };
            let statuses = Vec::from_iter(self.requests.iter().map(status));
            if all_accepted(&statuses) || Instant::now() > deadline {
                return Ok((stored, statuses));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// A checkpoint has the id of only the last request that was accepted. An earlier request is
    /// recognised by the note that it added.
    fn was_accepted(&self, stored: &Entries, table: &TableName, request: &Request) -> bool {
        let Ok(Some(checkpoint)) = checkpoint_in(stored, table) else {
            return false;
        };
        let earlier = self.view.checkpoint(table).unwrap_or_default().notes;
        let mut added = checkpoint.notes.iter().filter(|n| !earlier.contains(n));
        !request.is_waiting(&checkpoint) || added.any(|note| note.text == request.summary)
    }
}

fn all_accepted(statuses: &[RequestStatus]) -> bool {
    statuses.iter().all(|s| *s == RequestStatus::Accepted)
}

fn pending_request(view: &ConnectorView, messages: &Entries, table: &TableName) -> Option<Request> {
    let checkpoint = view.checkpoint(table).unwrap_or_default();
    request_in(messages, table).filter(|request| request.is_waiting(&checkpoint))
}

/// Fails if a resync would replace a position that an operator has given.
pub fn check_no_pending_move(
    view: &ConnectorView,
    messages: &Entries,
    table: &TableName,
) -> Result<()> {
    match pending_request(view, messages, table) {
        Some(pending) if matches!(pending.action, Action::Move(_)) => {
            Err(Error::permanent(format!(
                "table {table}: a resync would undo a request that still waits ({}). Let \
                 `rowtide run` carry that out first, or use `rowtide state reset`",
                pending.summary
            )))
        }
        _ => Ok(()),
    }
}

/// Posts the request of `verify --repair`, and returns its id. It may replace only another repair.
pub async fn post_repair(view: &ConnectorView, draft: Draft) -> Result<String> {
    let request = draft.to_request(view)?;
    let pending = pending_request(view, &view.store.messages().await?, &draft.table);
    if let Some(pending) = pending.filter(|p| !matches!(p.action, Action::Repair(_))) {
        return Err(Error::permanent(format!(
            "another request still waits ({}). Let the connector carry it out first",
            pending.summary
        )));
    }
    let entry = (StateKey::Request(draft.table), encode_state(&request));
    view.store.post([entry].into()).await?;
    Ok(request.id)
}
