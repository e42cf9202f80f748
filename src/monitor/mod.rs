//! Watches a running connector, for its health, its metrics and its page.
//!
//! Invariant: watching never holds the pipeline up. It copies the board, and asks the source its
//! own few questions, rarely, on a connection of its own.

pub mod capture_status;
mod enquiry;
mod health;
mod metrics;
mod page;
mod progress;

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use chrono::Utc;
use rowtide_core::{Feed, Result};
use rowtide_kafka::Kafka;
use rowtide_sqlserver::SqlServer;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::config::{Config, HealthConfig, Store};
use crate::http::{Metrics, Server, Subject};
use crate::pipeline::feeds;
use crate::pipeline::status::{self, Service, StatusRegistry};
use capture_status::CaptureHealth;
use enquiry::Enquiry;
use health::Health;
use progress::Progress;

const ENQUIRY_INTERVAL: Duration = Duration::from_secs(15);
/// Short enough that one failed enquiry is made good before it counts as a stall.
const ENQUIRY_RETRY_INTERVAL: Duration = Duration::from_secs(4);

pub struct Monitor {
    name: String,
    config: HealthConfig,
    board: StatusRegistry,
    progress: Mutex<Progress>,
    enquiry: Mutex<Enquiry>,
}

/// Serves `[http]`, if it is configured, until the tasks are dropped.
pub async fn start(
    config: &Config,
    board: &StatusRegistry,
    kafka: Arc<Kafka>,
) -> Result<JoinSet<Infallible>> {
    let mut tasks = JoinSet::new();
    if let Some(address) = config.http.listen {
        let (source, feeds) = (
            crate::connect::source(config)?,
            feeds(&config.required_tables()?),
        );
        let monitor = Arc::new(Monitor {
            name: config.name.clone(),
            config: config.health.clone(),
            board: board.clone(),
            progress: Mutex::default(),
            enquiry: Mutex::default(),
        });
        tasks.spawn(Server::bind(address).await?.serve(monitor.clone()));
        tasks.spawn(monitor.clone().follow_progress());
        tasks.spawn(monitor.follow_source(source, feeds));
        if config.state.store != Store::Kafka {
            let activity = board.activity_of(Service::Kafka);
            tasks.spawn(async move {
                crate::task::probe::keep_probing(activity, || kafka.check_brokers()).await
            });
        }
    }
    Ok(tasks)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Monitor {
    fn state(&self) -> status::PipelineStatus {
        self.board.read().clone()
    }

    fn health(&self) -> Health {
        let (state, enquiry) = (self.state(), lock(&self.enquiry).clone());
        Health::judge(state, &enquiry, &self.config, Utc::now())
    }

    async fn follow_progress(self: Arc<Self>) -> Infallible {
        let mut ticks = tokio::time::interval(progress::SAMPLE_INTERVAL);
        loop {
            ticks.tick().await;
            let state = self.state();
            lock(&self.progress).sample(&state);
        }
    }

    async fn follow_source(
        self: Arc<Self>,
        source: Arc<SqlServer>,
        feeds: Vec<Feed>,
    ) -> Infallible {
        let config = &self.config;
        let pause = ENQUIRY_INTERVAL.min(config.stall_after().min(config.capture_stall_after / 2));
        let (mut enquiry, mut said) = (lock(&self.enquiry).clone(), None);
        loop {
            enquiry.renew(&source, &feeds, config, &self.state()).await;
            let stall = enquiry.capture_status.capture.and_then(|job| job.trouble());
            let complaint = match (stall, enquiry.activity.error()) {
                (Some(text), _) => Some((CaptureHealth::Stalled, text)),
                (None, Some(error)) => Some((CaptureHealth::Unknown, health::blind(error))),
                (None, None) => None,
            };
            let (kind, text) = complaint.unzip();
            if std::mem::replace(&mut said, kind) != kind {
                match text {
                    Some(text) => warn!("{text}"),
                    None => info!("no fault shows in capture any more"),
                }
            }
            *lock(&self.enquiry) = enquiry.clone();
            match enquiry.activity.error() {
                Some(_) => sleep(pause.min(ENQUIRY_RETRY_INTERVAL)).await,
                None => sleep(pause).await,
            }
        }
    }
}

impl Subject for Monitor {
    fn problems(&self) -> Vec<String> {
        self.health().problems
    }

    fn measure(&self, metrics: &mut Metrics) {
        metrics::measure(&self.health(), metrics.of_connector(&self.name));
    }

    fn page(&self) -> Option<String> {
        let health = self.health();
        Some(page::render(&self.name, &health, &lock(&self.progress)))
    }
}
