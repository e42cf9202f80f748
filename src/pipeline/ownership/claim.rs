//! A process's claim to run a connector, which is the `owner` entry in the state store.
//!
//! Invariant: the process that posted that entry last is the owner. Any other process exits as
//! soon as it sees this, and never claims the connector again. Workers hold one claim together.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use rowtide_core::{Entries, Error, Result, StateKey, StateStore, decode_state, encode_state};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::time::sleep;

use crate::pipeline::ordered_watch::{OrderedWatch, Subscriber};
use crate::task::retry::Retry;

const LISTEN_INTERVAL: Duration = Duration::from_millis(500);

/// The entry of a process that runs alone.
#[derive(Serialize)]
struct LoneEntry {
    id: String,
    started: DateTime<Utc>,
}

/// The entry of a group of workers. Workers that start together compute the same one. It still
/// differs from the entry of an earlier group, which another owner has replaced since.
#[derive(Serialize, Deserialize)]
struct GroupEntry {
    /// A digest of the entry that this one replaced.
    workers_after: String,
}

#[derive(Clone)]
pub struct Claim {
    store: Arc<dyn StateStore>,
    entry: Vec<u8>,
    is_shared: bool,
    /// One read of the store returns both the owner entry and the operators' requests.
    requests: OrderedWatch<Entries>,
}

impl Claim {
    /// The claim of a process that runs alone. It is not posted yet.
    pub fn new(store: Arc<dyn StateStore>) -> Self {
        let entry = LoneEntry {
            id: uuid::Uuid::new_v4().to_string(),
            started: Utc::now(),
        };
        Self {
            store,
            entry: encode_state(&entry),
            is_shared: false,
            requests: OrderedWatch::default(),
        }
    }

    /// Joins the workers' claim, or posts it if they do not own the connector yet.
    pub async fn join(store: Arc<dyn StateStore>) -> Result<Self> {
        let found = store.messages().await?.remove(&StateKey::Owner);
        let mut claim = Self {
            store,
            entry: found.unwrap_or_default(),
            is_shared: true,
            requests: OrderedWatch::default(),
        };
        if decode_state::<GroupEntry>(&claim.entry).is_err() {
            let workers_after = hex::encode(Sha256::digest(&claim.entry));
            claim.entry = encode_state(&GroupEntry { workers_after });
            claim.post().await?;
        }
        Ok(claim)
    }

    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    pub async fn post(&self) -> Result<()> {
        let entry = (StateKey::Owner, self.entry.clone());
        self.store.post([entry].into()).await.map(drop)
    }

    /// Fails if another process has claimed the connector.
    pub async fn check(&self) -> Result<()> {
        self.read_messages().await.map(drop)
    }

    pub fn subscribe_to_requests(&self) -> Subscriber<Entries> {
        self.requests.subscribe()
    }

    /// Checks the claim, and passes the requests on to the tables. Only one task calls this, so
    /// that a table never sees an older request after a newer one.
    pub async fn forward_requests(&self) -> Result<()> {
        let messages = self.read_messages().await?;
        if messages != *self.requests.latest() {
            self.requests.publish(messages);
        }
        Ok(())
    }

    async fn read_messages(&self) -> Result<Entries> {
        let messages = self.store.messages().await?;
        match messages.get(&StateKey::Owner) {
            Some(entry) if *entry != self.entry => Err(Error::permanent(
                "fenced by another rowtide that started with the same name. Run one copy at a \
                 time, give each its own name, or set workers.enabled on all of them",
            )),
            _ => Ok(messages),
        }
    }

    /// Forwards requests until the claim is lost.
    pub async fn listen(self, mut retry: Retry) -> Result<()> {
        loop {
            sleep(LISTEN_INTERVAL).await;
            match retry.activity().track(self.forward_requests()).await {
                Ok(()) => retry.succeeded(),
                Err(error) => retry.pause(error).await?,
            }
        }
    }
}
