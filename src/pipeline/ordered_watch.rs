//! A watch channel: one task publishes a value, and many subscribe to it.
//!
//! Invariant: subscribers wake in the order in which they began to wait. Tokio's `watch` wakes
//! them in a random order, and then no seed of the simulation could be replayed.

use std::sync::Arc;

use tokio::sync::{Notify, watch};

#[derive(Clone, Default)]
pub struct OrderedWatch<T> {
    value: watch::Sender<Arc<T>>,
    published: Arc<Notify>,
}

impl<T> OrderedWatch<T> {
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

    /// The present value counts as unseen by the new subscriber.
    pub fn subscribe(&self) -> Subscriber<T> {
        let mut value = self.value.subscribe();
        value.mark_changed();
        Subscriber {
            value,
            published: self.published.clone(),
        }
    }
}

#[derive(Clone)]
pub struct Subscriber<T> {
    value: watch::Receiver<Arc<T>>,
    published: Arc<Notify>,
}

impl<T> Subscriber<T> {
    pub fn latest(&mut self) -> Arc<T> {
        self.value.borrow_and_update().clone()
    }

    /// The latest value, which stays unseen if it was.
    pub fn peek(&self) -> Arc<T> {
        self.value.borrow().clone()
    }

    /// The latest value, unless this subscriber has seen it.
    pub fn unseen(&mut self) -> Option<Arc<T>> {
        let value = self.value.borrow_and_update();
        value.has_changed().then(|| value.clone())
    }

    /// Waits until there is a value that this subscriber has not seen, and leaves it unseen.
    pub async fn changed(&self) {
        loop {
            // This is made before the check, so that a value published in between still wakes it.
            let published = self.published.notified();
            if self.value.borrow().has_changed() {
                return;
            }
            published.await;
        }
    }
}
