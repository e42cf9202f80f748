//! What the registry's HTTP handlers share with the scenario that controls it.

use std::sync::{Arc, Mutex, MutexGuard};

use super::store::Store;

#[derive(Clone, Default)]
pub(super) struct Shared(Arc<Mutex<State>>);

#[derive(Default)]
pub(super) struct State {
    pub store: Store,
    pub authorization: Option<String>,
    pub down: bool,
    pub turned_away: usize,
    pub requests: usize,
}

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no registry handler panics")
    }
}
