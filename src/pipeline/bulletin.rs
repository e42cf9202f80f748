//! A value that one task publishes and many follow.
//!
//! Invariant: followers wake in the order in which they began to wait. A `watch` channel alone
//! wakes them in a random one, and then no seed of the simulation could be replayed.

use std::sync::Arc;

use tokio::sync::{Notify, watch};

#[derive(Clone, Default)]
pub struct Bulletin<T> {
    value: watch::Sender<Arc<T>>,
    published: Arc<Notify>,
}

impl<T> Bulletin<T> {
    pub fn new(first: T) -> Self {
        Self {
            value: watch::Sender::new(Arc::new(first)),
            published: Arc::default(),
        }
    }

    pub fn latest(&self) -> Arc<T> {
        self.value.borrow().clone()
    }

    pub fn publish(&self, value: T) {
        self.value.send_replace(Arc::new(value));
        self.published.notify_waiters();
    }

    /// The follower has yet to see the present value.
    pub fn follow(&self) -> Follower<T> {
        let mut value = self.value.subscribe();
        value.mark_changed();
        Follower {
            value,
            published: self.published.clone(),
        }
    }
}

#[derive(Clone)]
pub struct Follower<T> {
    value: watch::Receiver<Arc<T>>,
    published: Arc<Notify>,
}

impl<T> Follower<T> {
    pub fn latest(&mut self) -> Arc<T> {
        self.value.borrow_and_update().clone()
    }

    /// The latest value, unless this follower has seen it.
    pub fn unseen(&mut self) -> Option<Arc<T>> {
        let value = self.value.borrow_and_update();
        value.has_changed().then(|| value.clone())
    }

    /// Waits until there is a value that this follower has not seen, and leaves it unseen.
    pub async fn changed(&self) {
        loop {
            // Made before the look, so that nothing can be published unnoticed between the two.
            let published = self.published.notified();
            if self.value.borrow().has_changed() {
                return;
            }
            published.await;
        }
    }
}
