//! Polls the server once for all tables.
//!
//! Invariant: a poll reads the max positions, then probes which tables changed, then reads the
//! catalog. The catalog's min positions are therefore newer than the probe, and show whether
//! cleanup had removed any change that the probe looked for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use rowtide_core::{
    CaptureId, ChangeRange, Database, Feed, MaxPositions, Point, Result, Source, TableFacts,
    TableName,
};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::plan::Facts;
use crate::pipeline::ordered_watch::{OrderedWatch, Subscriber};
use crate::pipeline::task_states::TaskStates;
use crate::task::retry::Retry;

/// How often the catalog is read although no max position has moved. A truncation and a dropped
/// capture instance move none.
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);

pub type Catalog = BTreeMap<Feed, BTreeMap<TableName, TableFacts>>;
/// For each capture of a table, a position after which it has no change up to the max position.
type QuietSince = BTreeMap<TableName, Vec<(CaptureId, Point)>>;

/// What one poll found.
#[derive(Clone, Debug)]
pub struct SourceState {
    /// How many refreshes had been asked for when the poll began.
    refreshes: u64,
    /// When the poll began.
    pub at: DateTime<Utc>,
    pub database: Arc<Database>,
    pub max_positions: MaxPositions,
    /// It stays the same allocation while nothing in it changes, so a change is cheap to detect.
    pub catalog: Arc<Catalog>,
    quiet_since: QuietSince,
}

impl SourceState {
    /// Polls the feeds that are turned on. It does not probe which tables have changed.
    pub async fn read(source: &dyn Source, feeds: &[Feed]) -> Result<Self> {
        let database = Arc::new(source.database().await?);
        let feeds = available(feeds, &database);
        Ok(Self {
            refreshes: 0,
            at: Utc::now(),
            max_positions: source.max_positions(&feeds).await?,
            catalog: Arc::new(read_catalog(source, &feeds).await?),
            quiet_since: QuietSince::new(),
            database,
        })
    }

    pub fn facts(&self, feed: Feed, table: &TableName) -> Option<Facts<'_>> {
        Some(Facts {
            database: &self.database,
            max_position: self.max_positions.of(feed),
            table: self.catalog.get(&feed)?.get(table)?,
            quiet_since: self.quiet_since.get(table).map_or(&[], Vec::as_slice),
        })
    }
}

fn available(feeds: &[Feed], database: &Database) -> Vec<Feed> {
    let is_on = |feed: &Feed| match feed {
        Feed::Cdc => database.cdc_enabled,
        Feed::Tracking => !database.read_only,
    };
    feeds.iter().copied().filter(is_on).collect()
}

async fn read_catalog(source: &dyn Source, feeds: &[Feed]) -> Result<Catalog> {
    let mut catalog = Catalog::new();
    for &feed in feeds {
        let tables = source.catalog(feed, None).await?;
        catalog.insert(
            feed,
            tables
                .into_iter()
                .map(|table| (table.name.clone(), table))
                .collect(),
        );
    }
    Ok(catalog)
}

/// A table's subscription to the poller.
#[derive(Clone)]
pub struct SourceStates {
    states: Subscriber<SourceState>,
    refreshes: watch::Sender<u64>,
}

impl SourceStates {
    pub fn latest(&mut self) -> Arc<SourceState> {
        self.states.latest()
    }

    pub async fn changed(&self) {
        self.states.changed().await;
    }

    /// Asks for a poll that reads everything, and waits for one that began after this call.
    pub async fn refresh(&mut self) {
        self.refreshes.send_modify(|asked| *asked += 1);
        let asked = *self.refreshes.borrow();
        while self.latest().refreshes < asked {
            self.changed().await;
        }
    }
}

pub struct SourcePoller {
    source: Arc<dyn Source>,
    feeds: Vec<Feed>,
    tasks: TaskStates,
    states: OrderedWatch<SourceState>,
    refreshes: watch::Receiver<u64>,
}

impl SourcePoller {
    pub(in crate::pipeline) fn new(
        source: Arc<dyn Source>,
        feeds: Vec<Feed>,
        tasks: TaskStates,
        first: SourceState,
    ) -> (Self, SourceStates) {
        let states = OrderedWatch::new(first);
        let (refreshes, refreshes_receiver) = watch::channel(0);
        let source_states = SourceStates {
            states: states.subscribe(),
            refreshes,
        };
        let poller = Self {
            source,
            feeds,
            tasks,
            states,
            refreshes: refreshes_receiver,
        };
        (poller, source_states)
    }

    /// Ends only with an error that retrying does not fix.
    pub async fn run(mut self, poll_interval: Duration, mut retry: Retry) -> Result<()> {
        let mut ticks = interval(poll_interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut refresh_at = Instant::now() + REFRESH_INTERVAL;
        loop {
            tokio::select! {
                biased;
                Ok(()) = self.refreshes.changed() => {}
                _ = ticks.tick() => {}
            }
            let refreshes = *self.refreshes.borrow_and_update();
            let previous = self.states.latest();
            let is_refresh = refreshes > previous.refreshes || Instant::now() >= refresh_at;
            match retry
                .activity()
                .track(self.poll(&previous, is_refresh))
                .await
            {
                Ok(source_state) => {
                    retry.succeeded();
                    if is_refresh {
                        refresh_at = Instant::now() + REFRESH_INTERVAL;
                    }
                    if let Some(source_state) = source_state {
                        self.states.publish(SourceState {
                            refreshes,
                            ..source_state
                        });
                    }
                }
                Err(error) => {
                    retry.pause(error).await?;
                    refresh_at = Instant::now();
                    ticks.reset_immediately();
                }
            }
        }
    }

    /// `None` if no max position has moved, unless this is a refresh.
    async fn poll(&self, previous: &SourceState, is_refresh: bool) -> Result<Option<SourceState>> {
        let database = match is_refresh {
            true => Arc::new(self.source.database().await?),
            false => previous.database.clone(),
        };
        let feeds = available(&self.feeds, &database);
        let at = Utc::now();
        let max_positions = self.source.max_positions(&feeds).await?;
        if max_positions == previous.max_positions && !is_refresh {
            return Ok(None);
        }
        let quiet_since = match database.fork == previous.database.fork {
            true => self.probe(previous, max_positions).await?,
            false => QuietSince::new(),
        };
        let catalog = read_catalog(&*self.source, &feeds).await?;
        Ok(Some(SourceState {
            refreshes: previous.refreshes,
            at,
            catalog: match catalog == *previous.catalog {
                true => previous.catalog.clone(),
                false => Arc::new(catalog),
            },
            database,
            max_positions,
            quiet_since,
        }))
    }

    /// Asks which tables changed between the previous max positions and the new ones.
    async fn probe(
        &self,
        previous: &SourceState,
        max_positions: MaxPositions,
    ) -> Result<QuietSince> {
        let mut quiet_since = QuietSince::new();
        for &feed in &self.feeds {
            let ends = previous.max_positions.of(feed).zip(max_positions.of(feed));
            let Some((after, to)) = ends.filter(|(after, to)| after <= to) else {
                continue;
            };
            let ranges = self.ranges(previous, feed, after, to);
            let quiet = match after == to {
                true => vec![true; ranges.len()],
                false => self.source.probe(&ranges).await?,
            };
            for (range, is_quiet) in ranges.into_iter().zip(quiet) {
                let mut known = previous.quiet_since.get(&range.table).into_iter().flatten();
                let known = known.find(|(capture, _)| *capture == range.capture);
                let since = if is_quiet {
                    known.map_or(after, |(_, since)| *since)
                } else {
                    to
                };
                quiet_since
                    .entry(range.table)
                    .or_default()
                    .push((range.capture, since));
            }
        }
        Ok(quiet_since)
    }

    /// One range for each capture of every running table. Busy tables are included too, so that
    /// the probe's SQL text stays the same and the server reuses its plan.
    fn ranges(
        &self,
        source_state: &SourceState,
        feed: Feed,
        after: Point,
        to: Point,
    ) -> Vec<ChangeRange> {
        let is_running = |table: &&TableFacts| self.tasks.is_running(&table.name, feed);
        let tables = source_state
            .catalog
            .get(&feed)
            .into_iter()
            .flat_map(BTreeMap::values);
        let ranges = tables.filter(is_running).flat_map(|table| {
            table.captures.iter().map(|capture| ChangeRange {
                table: table.name.clone(),
                capture: capture.id.clone(),
                after,
                to,
            })
        });
        ranges.collect()
    }
}
