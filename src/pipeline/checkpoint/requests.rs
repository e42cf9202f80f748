//! What an operator's request does to a checkpoint.
//!
//! Invariant: a request is carried out once, since its id is saved with its effect, and it always
//! raises the epoch, so that later events sort after all that consumers hold.

use chrono::{DateTime, Utc};
use rowtide_core::{
    Action, Checkpoint, Error, ErrorKind, Feed, InitialLoad, Request, Result, Stream,
};
use sha2::{Digest, Sha256};

/// 2020-01-01, in seconds since 1970.
const EPOCH_ORIGIN: i64 = 1_577_836_800;

/// An epoch above any that may have been lost. Epochs count rare events, and this counts seconds.
pub fn clock_epoch(now: DateTime<Utc>) -> u32 {
    u32::try_from(now.timestamp() - EPOCH_ORIGIN).unwrap_or(0)
}

/// A stored checkpoint that cannot be read.
#[derive(Clone, Debug)]
pub struct Damage {
    pub error: Error,
    /// A request names this to replace the checkpoint. An older request may have been carried out
    /// already, and must not be taken for leave to do so.
    pub digest: String,
}

impl Damage {
    pub fn new(bytes: &[u8], error: Error) -> Self {
        Self {
            error: error.context("cannot use its checkpoint"),
            digest: hex::encode(Sha256::digest(bytes)),
        }
    }

    /// A newer release's format is no damage, and nothing may replace it.
    pub fn is_replaceable(&self) -> bool {
        self.error.kind != ErrorKind::Config
    }

    /// The checkpoint that `request` starts from.
    pub fn replacement(&self, request: Option<&Request>, epoch: u32) -> Result<Checkpoint> {
        let named = request.and_then(|request| request.replaces_damaged.as_ref());
        if named != Some(&self.digest) || !self.is_replaceable() {
            return Err(self.error.clone());
        }
        Ok(Checkpoint {
            epoch,
            ..Checkpoint::default()
        })
    }
}

/// How a repair names an encoded key. A clash only publishes a row that was right already.
pub fn key_digest(key: &[u8]) -> u64 {
    let hash = Sha256::digest(key);
    u64::from_be_bytes(std::array::from_fn(|i| hash[i]))
}

/// `None` for a resync of a table that has not started: it must have a position first.
pub fn carry_out(request: &Request, checkpoint: &Checkpoint) -> Option<Checkpoint> {
    let mut next = checkpoint.clone();
    match &request.action {
        Action::Resync | Action::Adopt => {
            next.stream.as_mut()?.request_load(None);
            // Every row is published again, perhaps to another topic.
            next.records = 0;
        }
        Action::Repair(_) => {
            // A whole load, under way or yet to come, does all that a repair would.
            if let Some(stream) = next
                .stream
                .as_mut()
                .filter(|s| s.load.is_none() || s.repair.is_some())
            {
                stream.request_load(Some(request.id.clone()));
            }
        }
        Action::Reset => next.stream = None,
        Action::Move(stream) => next.stream = Some(moved(checkpoint.stream.as_ref(), stream)),
    }
    next.epoch += 1;
    next.last_request = Some(request.id.clone());
    next.add_note(Utc::now(), request.summary.clone());
    Some(next)
}

fn moved(old: Option<&Stream>, new: &Stream) -> Stream {
    let mut stream = new.clone();
    let Some(old) = old else { return stream };
    if old.shares_history_with(new) {
        // The table may have moved on since the operator looked, and net changes must know how far.
        if old.position.feed() == Feed::Cdc {
            let published = old.range.as_ref().map_or(old.position, |range| range.to);
            stream.replay_through(old.replay_until.unwrap_or(published).max(published));
        }
        stream.load_ended.clone_from(&old.load_ended);
        stream.load.clone_from(&old.load);
        stream.repair.clone_from(&old.repair);
    } else if old.load.is_some() {
        stream.load = Some(InitialLoad::Requested);
    }
    stream
}
