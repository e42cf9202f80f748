//! An in-process Schema Registry that speaks Confluent's REST API.

mod api;
mod store;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::Value;
use tokio::sync::oneshot;

pub use self::store::Level;
use self::store::Store;
use crate::net::{listen, runtime};

pub struct Registry {
    address: SocketAddr,
    shared: Shared,
    /// The server stops when this is dropped.
    _running: oneshot::Sender<()>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    store: Store,
    down: bool,
    turned_away: usize,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no registry handler panics")
    }
}

impl Registry {
    pub fn start() -> Self {
        let listener = listen();
        listener
            .set_nonblocking(true)
            .expect("a non-blocking listener");
        let address = listener.local_addr().expect("a bound listener");
        let shared = Shared::default();
        let routes = api::routes(shared.clone());
        let (running, dropped) = oneshot::channel();
        runtime().spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            axum::serve(listener, routes)
                .with_graceful_shutdown(async { dropped.await.unwrap_or(()) })
                .await
        });
        Self {
            address,
            shared,
            _running: running,
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn subjects(&self) -> Vec<String> {
        self.shared.lock().store.subjects()
    }

    /// A subject's schemas, oldest first.
    pub fn versions(&self, subject: &str) -> Vec<Value> {
        let ids = self
            .shared
            .lock()
            .store
            .ids(subject)
            .unwrap_or_default()
            .to_vec();
        ids.into_iter().map(|id| self.schema(id)).collect()
    }

    #[track_caller]
    pub fn latest(&self, subject: &str) -> Value {
        let Some(latest) = self.versions(subject).pop() else {
            panic!("no subject {subject} among {:?}", self.subjects());
        };
        latest
    }

    #[track_caller]
    pub fn schema(&self, id: usize) -> Value {
        let text = self.shared.lock().store.schema(id).map(String::from);
        serde_json::from_str(&text.expect("a registered schema")).expect("JSON")
    }

    #[track_caller]
    pub fn register(&self, subject: &str, schema: &Value) -> usize {
        let registered = self
            .shared
            .lock()
            .store
            .register(subject, &schema.to_string());
        registered.expect("a compatible schema")
    }

    pub fn set_level(&self, subject: &str, level: Level) {
        self.shared
            .lock()
            .store
            .levels
            .insert(subject.to_owned(), level);
    }

    /// Answers every request with 503 until [`Registry::up`].
    pub fn down(&self) {
        self.shared.lock().down = true;
    }

    pub fn up(&self) {
        self.shared.lock().down = false;
    }

    /// How many requests arrived while the registry was down.
    pub fn turned_away(&self) -> usize {
        self.shared.lock().turned_away
    }
}
