//! Faults that the proxy applies to chosen requests.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

pub use kafka_protocol::ResponseError;
pub use kafka_protocol::messages::ApiKey;

use super::NodeId;
use crate::wait::wait_until;

/// Which requests a fault applies to.
#[derive(Clone, Debug)]
pub struct On {
    api: ApiKey,
    topic: Option<String>,
    node: Option<NodeId>,
    skip: usize,
    times: usize,
}

impl On {
    /// Every request of one API.
    pub fn api(api: ApiKey) -> Self {
        Self {
            api,
            topic: None,
            node: None,
            skip: 0,
            times: usize::MAX,
        }
    }

    /// Every Produce request with records for `topic`.
    pub fn produce(topic: &str) -> Self {
        Self {
            topic: Some(topic.to_owned()),
            ..Self::api(ApiKey::Produce)
        }
    }

    /// Every Fetch request for `topic`, on a cluster.
    pub fn fetch(topic: &str) -> Self {
        Self {
            topic: Some(topic.to_owned()),
            ..Self::api(ApiKey::Fetch)
        }
    }

    /// Every commit or abort.
    pub fn end_txn() -> Self {
        Self::api(ApiKey::EndTxn)
    }

    /// Applies only to requests for one node of a cluster.
    pub fn at(self, node: NodeId) -> Self {
        Self {
            node: Some(node),
            ..self
        }
    }

    /// Lets the first `count` matching requests through.
    pub fn after(self, count: usize) -> Self {
        Self {
            skip: count,
            ..self
        }
    }

    /// Applies to one request only.
    pub fn once(self) -> Self {
        Self { times: 1, ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Keeps the request from the broker until [`Fault::release`].
    HoldRequest,
    /// Closes the connection, so that the client tries again, and keeps the request until
    /// [`Fault::deliver`]. A network does this to a request that outlasts its sender's timeout.
    DelayRequest,
    /// Lets the broker act, and keeps its reply until [`Fault::release`].
    HoldReply,
    /// Closes the connection; the broker never sees the request.
    DropRequest,
    /// Lets the broker act, then closes the connection.
    DropReply,
    /// Answers with an error in the broker's place. For Produce, EndTxn and CreateTopics.
    Refuse(ResponseError),
    /// Answers a Fetch as a replica that is behind: each partition ends where the read begins.
    Lag,
}

/// A fault in force. Dropping it lifts the fault and closes the connections that it holds.
#[must_use = "dropping a fault lifts it"]
pub struct Fault(pub(super) Arc<Rule>);

impl Fault {
    /// How many requests have met the fault. For a reply, the broker has already acted.
    pub fn hits(&self) -> usize {
        self.0.hits.load(Ordering::SeqCst)
    }

    /// Lifts the fault and sends on what it holds, even if the sender has since died.
    pub fn release(self) {
        self.0.lifted.get_or_init(|| Lift::Release);
    }

    /// As [`Fault::release`], and waits until the broker has dealt with each request that was kept.
    #[track_caller]
    pub fn deliver(self) {
        let rule = self.0.clone();
        self.release();
        wait_until("the broker to answer a released request", || {
            rule.delivered.load(Ordering::SeqCst) >= rule.hits.load(Ordering::SeqCst)
        });
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        self.0.lifted.get_or_init(|| Lift::Discard);
    }
}

#[derive(PartialEq)]
pub(super) enum Lift {
    Release,
    Discard,
}

pub(super) struct Rule {
    on: On,
    pub(super) action: Action,
    matched: AtomicUsize,
    hits: AtomicUsize,
    delivered: AtomicUsize,
    lifted: OnceLock<Lift>,
}

impl Rule {
    pub(super) fn new(on: On, action: Action) -> Self {
        let refusable = matches!(
            on.api,
            ApiKey::Produce | ApiKey::EndTxn | ApiKey::CreateTopics
        );
        assert!(
            refusable || !matches!(action, Action::Refuse(_)),
            "cannot refuse {:?}",
            on.api
        );
        Self {
            on,
            action,
            matched: 0.into(),
            hits: 0.into(),
            delivered: 0.into(),
            lifted: OnceLock::new(),
        }
    }

    /// Counts a request, and says whether the fault applies to it.
    pub(super) fn claims(&self, node: NodeId, api: ApiKey, topics: &[String]) -> bool {
        let matches = !self.is_lifted()
            && self.on.api == api
            && self.on.node.is_none_or(|wanted| wanted == node)
            && self
                .on
                .topic
                .as_ref()
                .is_none_or(|topic| topics.contains(topic));
        matches && {
            let earlier = self.matched.fetch_add(1, Ordering::SeqCst);
            earlier
                .checked_sub(self.on.skip)
                .is_some_and(|applied| applied < self.on.times)
        }
    }

    pub(super) fn is_lifted(&self) -> bool {
        self.lifted.get().is_some()
    }

    pub(super) fn hit(&self) {
        self.hits.fetch_add(1, Ordering::SeqCst);
    }

    pub(super) fn count_delivery(&self) {
        self.delivered.fetch_add(1, Ordering::SeqCst);
    }

    pub(super) fn hold(&self) -> &Lift {
        self.hit();
        self.lifted.wait()
    }
}
