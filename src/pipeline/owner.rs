//! Which process runs a connector, and the requests that reach it.
//!
//! Invariant: the process that posted the owner entry last is the owner. Any other exits as soon
//! as it sees that, and never takes the connector back. Workers that share the tables hold one
//! entry together.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use rowtide_core::{Entries, Error, Result, StateKey, StateStore, decode_state, encode_state};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::time::sleep;

use crate::pipeline::bulletin::{Bulletin, Follower};
use crate::task::retry::Retry;

const MESSAGE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Serialize)]
struct Claim {
    id: String,
    started: DateTime<Utc>,
}

/// Workers that start together make the same claim, and yet not one from before another owner.
#[derive(Serialize, Deserialize)]
struct SharedClaim {
    /// A digest of the claim that this one replaced.
    workers_after: String,
}

#[derive(Clone)]
pub struct Owner {
    store: Arc<dyn StateStore>,
    claim: Vec<u8>,
    is_shared: bool,
    messages: Bulletin<Entries>,
}

impl Owner {
    pub fn new(store: Arc<dyn StateStore>) -> Self {
        let claim = Claim {
            id: uuid::Uuid::new_v4().to_string(),
            started: Utc::now(),
        };
        Self {
            store,
            claim: encode_state(&claim),
            is_shared: false,
            messages: Bulletin::default(),
        }
    }

    /// Takes up the workers' claim, or posts it if the connector is not theirs yet.
    pub async fn join(store: Arc<dyn StateStore>) -> Result<Self> {
        let found = store.messages().await?.remove(&StateKey::Owner);
        let mut owner = Self {
            store,
            claim: found.unwrap_or_default(),
            is_shared: true,
            messages: Bulletin::default(),
        };
        if decode_state::<SharedClaim>(&owner.claim).is_err() {
            let workers_after = hex::encode(Sha256::digest(&owner.claim));
            owner.claim = encode_state(&SharedClaim { workers_after });
            owner.claim().await?;
        }
        Ok(owner)
    }

    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    pub async fn claim(&self) -> Result<()> {
        let claim = (StateKey::Owner, self.claim.clone());
        self.store.post([claim].into()).await.map(drop)
    }

    pub fn messages(&self) -> Follower<Entries> {
        self.messages.follow()
    }

    /// Reads the messages, and fails if another process has claimed the connector.
    pub async fn check(&self) -> Result<()> {
        self.read_messages().await.map(drop)
    }

    /// Passes the messages on to the workers. One task alone does, so none sees an older one again.
    pub async fn deliver(&self) -> Result<()> {
        let messages = self.read_messages().await?;
        if messages != *self.messages.latest() {
            self.messages.publish(messages);
        }
        Ok(())
    }

    async fn read_messages(&self) -> Result<Entries> {
        let messages = self.store.messages().await?;
        match messages.get(&StateKey::Owner) {
            Some(claim) if *claim != self.claim => Err(Error::permanent(
                "fenced by another rowtide that started with the same name. Run one copy at a \
                 time, give each its own name, or set workers.enabled on all of them",
            )),
            _ => Ok(messages),
        }
    }

    pub async fn listen(self, mut retry: Retry) -> Result<()> {
        loop {
            sleep(MESSAGE_INTERVAL).await;
            match retry.activity().watch(self.deliver()).await {
                Ok(()) => retry.succeeded(),
                Err(error) => retry.pause(error).await?,
            }
        }
    }
}
