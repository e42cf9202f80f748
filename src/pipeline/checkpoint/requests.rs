//! The requests that other commands post for a table: resync, repair, reset or move.
//!
//! Invariant: a request waits until the checkpoint names its id. A damaged checkpoint is replaced
//! only by a request that names that very damage.

use std::sync::Arc;

use rowtide_core::{
    Action, Checkpoint, Entries, Error, ErrorKind, Records, Request, Result, StateKey, Stream,
    TableName, decode_state,
};
use sha2::{Digest, Sha256};

use crate::pipeline::ordered_watch::Subscriber;

/// One table's newest request.
pub struct Inbox {
    key: StateKey,
    requests: Subscriber<Entries>,
    newest: Result<Option<Arc<Request>>>,
}

impl Inbox {
    pub(in crate::pipeline) fn new(table: &TableName, requests: Subscriber<Entries>) -> Self {
        Self {
            key: StateKey::Request(table.clone()),
            requests,
            newest: Ok(None),
        }
    }

    /// Looks for a new request, and returns the newest unless it has been carried out.
    pub fn waiting(&mut self, checkpoint: &Checkpoint) -> Result<Option<Arc<Request>>> {
        if let Some(requests) = self.requests.unseen() {
            let decoded = requests
                .get(&self.key)
                .map(|b| decode_state(b).map(Arc::new));
            self.newest = decoded
                .transpose()
                .map_err(|e| e.context("cannot use its request"));
        }
        Ok(self
            .newest()?
            .filter(|request| request.is_waiting(checkpoint)))
    }

    /// The newest request that [`Self::waiting`] has seen, whether or not it has been carried out.
    pub fn newest(&self) -> Result<Option<Arc<Request>>> {
        self.newest.clone()
    }

    pub async fn changed(&self) {
        self.requests.changed().await;
    }

    /// A repair is an initial load and a sweep that publish only the keys in its request.
    pub fn retain_repair_keys(&self, mut records: Records, stream: &Stream) -> Result<Records> {
        if stream.repair().is_some() {
            let keys = self.repair_keys(stream);
            let keys = keys.ok_or_else(|| Error::stale("its repair was replaced"))?;
            records.retain_keys(|key| keys.binary_search(&key_digest(key)).is_ok());
        }
        Ok(records)
    }

    /// Whether a newer request has replaced that of the repair that is under way.
    pub fn has_lost_repair(&self, stream: &Stream) -> bool {
        stream.repair().is_some() && self.repair_keys(stream).is_none()
    }

    fn repair_keys(&self, stream: &Stream) -> Option<&[u64]> {
        let request = self.newest.as_ref().ok()?.as_ref()?;
        match &request.action {
            Action::Repair(keys) if stream.repair() == Some(&request.id) => Some(keys),
            _ => None,
        }
    }
}

/// How a repair names an encoded key. A collision only publishes a row that was right already.
pub fn key_digest(key: &[u8]) -> u64 {
    let hash = Sha256::digest(key);
    u64::from_be_bytes(std::array::from_fn(|i| hash[i]))
}

/// A stored checkpoint that cannot be read.
#[derive(Clone, Debug)]
pub struct Damage {
    pub error: Error,
    /// A request must name this to replace the checkpoint. A request from before the damage may
    /// have been carried out already, and is not the operator's consent.
    pub digest: String,
}

impl Damage {
    pub fn new(bytes: &[u8], error: Error) -> Self {
        Self {
            error: error.context("cannot use its checkpoint"),
            digest: hex::encode(Sha256::digest(bytes)),
        }
    }

    /// A checkpoint in a newer release's format is intact, so nothing may replace it.
    pub fn is_replaceable(&self) -> bool {
        self.error.kind != ErrorKind::Config
    }

    /// Fails unless `request` replaces this checkpoint.
    pub fn check_replaced_by(&self, request: Option<&Request>) -> Result<()> {
        let named = request.and_then(|request| request.replaces_damaged.as_ref());
        match named == Some(&self.digest) && self.is_replaceable() {
            true => Ok(()),
            false => Err(self.error.clone()),
        }
    }
}
