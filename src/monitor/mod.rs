//! Watches a running connector, for its health, its metrics and its page.
//!
//! Invariant: watching never holds the pipeline up. It copies the board, and asks the source its
//! own few questions, rarely, on a connection of its own.

mod health;
mod metrics;
mod page;
mod progress;
pub mod vitals;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use chrono::{DateTime, Utc};
use rowtide_core::{Feed, Point, Result, Source, TableName};
use rowtide_sqlserver::SqlServer;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::config::{Config, HealthConfig};
use crate::http::{Metrics, Server, Subject};
use crate::pipeline::board::{self, Board, Phase};
use crate::pipeline::feeds;
use health::Health;
use progress::Progress;
use vitals::{CaptureHealth, Vitals};

const ENQUIRY_INTERVAL: Duration = Duration::from_secs(15);
/// Bounds an enquiry's statements. Further tables go by their lag.
const POSITIONS_PER_ENQUIRY: usize = 20;

pub struct Monitor {
    name: String,
    config: HealthConfig,
    board: Board,
    progress: Mutex<Progress>,
    enquiry: Mutex<Enquiry>,
}

/// What the source said last.
#[derive(Clone, Default)]
struct Enquiry {
    vitals: Vitals,
    /// For stopped tables, when the first commit after their position was made.
    unread_since: BTreeMap<TableName, DateTime<Utc>>,
}

/// Serves `[http]`, if it is configured, until the tasks are dropped.
pub async fn start(config: &Config, board: &Board) -> Result<JoinSet<Infallible>> {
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
    }
    Ok(tasks)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Monitor {
    fn state(&self) -> board::State {
        self.board.read().clone()
    }

    fn health(&self) -> Health {
        let (state, enquiry) = (self.state(), lock(&self.enquiry).clone());
        let mut progress = lock(&self.progress);
        progress.note(&state, Utc::now());
        Health::judge(
            state,
            &progress,
            &enquiry,
            self.config.stall_after,
            Utc::now(),
        )
    }

    async fn follow_progress(self: Arc<Self>) -> Infallible {
        let mut ticks = tokio::time::interval(progress::SAMPLE_INTERVAL);
        loop {
            ticks.tick().await;
            let state = self.state();
            lock(&self.progress).sample(&state, Utc::now());
        }
    }

    async fn follow_source(
        self: Arc<Self>,
        source: Arc<SqlServer>,
        feeds: Vec<Feed>,
    ) -> Infallible {
        let mut said = None;
        loop {
            let (enquiry, complaint) = match self.enquire(&source, &feeds).await {
                Ok(enquiry) => {
                    let trouble = enquiry.vitals.capture.and_then(|job| job.trouble());
                    (enquiry, trouble.map(|text| (CaptureHealth::Stalled, text)))
                }
                // Old news must not pass for new.
                Err(error) => {
                    let enquiry = Enquiry {
                        vitals: Vitals::unknown(&feeds),
                        ..Enquiry::default()
                    };
                    let text = format!("capture health and retention are unknown: {error}");
                    (enquiry, Some((CaptureHealth::Unknown, text)))
                }
            };
            let (kind, text) = complaint.unzip();
            if std::mem::replace(&mut said, kind) != kind {
                match text {
                    Some(text) => warn!("{text}"),
                    None => info!("no fault shows in capture any more"),
                }
            }
            *lock(&self.enquiry) = enquiry;
            sleep(ENQUIRY_INTERVAL.min(self.config.stall_after / 2)).await;
        }
    }

    async fn enquire(&self, source: &SqlServer, feeds: &[Feed]) -> Result<Enquiry> {
        let database = source.database().await?;
        let mut enquiry = Enquiry {
            vitals: Vitals::take(source, &database, feeds, &self.config).await?,
            ..Enquiry::default()
        };
        let stopped = self
            .state()
            .tables
            .into_iter()
            .filter_map(|(table, state)| {
                Some((
                    table,
                    state.position.filter(|_| state.phase == Phase::Stopped)?,
                ))
            });
        let stopped: Vec<_> = stopped.collect();
        let mut allowance = 0..POSITIONS_PER_ENQUIRY;
        for &feed in feeds {
            let of_feed: Vec<_> = stopped.iter().filter(|(_, at)| at.feed() == feed).collect();
            if of_feed.is_empty() || (feed == Feed::Cdc && !database.cdc_enabled) {
                continue;
            }
            let catalog = source.catalog(feed, None).await?;
            for (table, position) in of_feed {
                let captures = catalog
                    .iter()
                    .filter(|t| t.name == *table)
                    .flat_map(|t| &t.captures);
                let is_kept = captures
                    .filter_map(|c| c.floor)
                    .any(|floor| floor <= *position);
                let since = match position {
                    _ if !is_kept => Some(DateTime::UNIX_EPOCH),
                    Point::Lsn(lsn) if allowance.next().is_some() => {
                        source.age_after(*lsn).await?.map(|age| Utc::now() - age)
                    }
                    _ => None,
                };
                enquiry
                    .unread_since
                    .extend(since.map(|since| (table.clone(), since)));
            }
        }
        Ok(enquiry)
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
