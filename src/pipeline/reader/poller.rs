//! Polls the server on behalf of every table.
//!
//! Invariant: a survey asks for the heads, then which tables changed, then the catalog. So the
//! catalog's floors vouch that cleanup had removed nothing that the probe looked for.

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

use crate::pipeline::bulletin::{Bulletin, Follower};
use crate::pipeline::reader::plan::Facts;
use crate::pipeline::status::StatusRegistry;
use crate::task::retry::Retry;

/// How soon an idle source shows what moves no head: a truncation, a dropped instance.
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);

pub type Catalog = BTreeMap<Feed, BTreeMap<TableName, TableFacts>>;
type QuietSince = BTreeMap<TableName, Vec<(CaptureId, Point)>>;

#[derive(Clone, Debug)]
pub struct SourceState {
    /// How many refreshes had been asked for when this survey began.
    refreshes: u64,
    /// When it began.
    pub at: DateTime<Utc>,
    pub database: Arc<Database>,
    pub max_positions: MaxPositions,
    /// The same allocation for as long as nothing in it changes.
    pub catalog: Arc<Catalog>,
    quiet_since: QuietSince,
}

impl SourceState {
    /// A survey of the feeds that are on, which knows of no quiet span.
    pub async fn take(source: &dyn Source, feeds: &[Feed]) -> Result<Self> {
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

/// A worker's view of the surveys.
#[derive(Clone)]
pub struct SourceStates {
    bulletin: Follower<SourceState>,
    refreshes: watch::Sender<u64>,
}

impl SourceStates {
    pub fn latest(&mut self) -> Arc<SourceState> {
        self.bulletin.latest()
    }

    pub async fn changed(&self) {
        self.bulletin.changed().await;
    }

    /// Waits for a whole survey that began after this call.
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
    status: StatusRegistry,
    bulletin: Bulletin<SourceState>,
    refreshes: watch::Receiver<u64>,
}

impl SourcePoller {
    pub fn new(
        source: Arc<dyn Source>,
        feeds: Vec<Feed>,
        status: StatusRegistry,
        first: SourceState,
    ) -> (Self, SourceStates) {
        let bulletin = Bulletin::new(first);
        let (refreshes, refreshes_receiver) = watch::channel(0);
        let source_states = SourceStates {
            bulletin: bulletin.follow(),
            refreshes,
        };
        let poller = Self {
            source,
            feeds,
            status,
            bulletin,
            refreshes: refreshes_receiver,
        };
        (poller, source_states)
    }

    /// Ends only with an error that retries cannot mend.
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
            let previous = self.bulletin.latest();
            let is_whole = refreshes > previous.refreshes || Instant::now() >= refresh_at;
            match retry.activity().watch(self.poll(&previous, is_whole)).await {
                Ok(source_state) => {
                    retry.succeeded();
                    if is_whole {
                        refresh_at = Instant::now() + REFRESH_INTERVAL;
                    }
                    if let Some(source_state) = source_state {
                        self.bulletin.publish(SourceState {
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

    /// `None` if no head has moved.
    async fn poll(&self, previous: &SourceState, is_whole: bool) -> Result<Option<SourceState>> {
        let database = match is_whole {
            true => Arc::new(self.source.database().await?),
            false => previous.database.clone(),
        };
        let feeds = available(&self.feeds, &database);
        let at = Utc::now();
        let max_positions = self.source.max_positions(&feeds).await?;
        if max_positions == previous.max_positions && !is_whole {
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

    /// Looks between the previous heads and the new ones, and extends the quiet spans.
    async fn probe(
        &self,
        previous: &SourceState,
        max_positions: MaxPositions,
    ) -> Result<QuietSince> {
        let mut quiet_since = QuietSince::new();
        for &feed in &self.feeds {
            let span = previous.max_positions.of(feed).zip(max_positions.of(feed));
            let Some((after, to)) = span.filter(|(after, to)| after <= to) else {
                continue;
            };
            let watches = self.watches(previous, feed, after, to);
            let quiet = match after == to {
                true => vec![true; watches.len()],
                false => self.source.probe(&watches).await?,
            };
            for (watch, is_quiet) in watches.into_iter().zip(quiet) {
                let mut known = previous.quiet_since.get(&watch.table).into_iter().flatten();
                let known = known.find(|(capture, _)| *capture == watch.capture);
                let since = if is_quiet {
                    known.map_or(after, |(_, since)| *since)
                } else {
                    to
                };
                quiet_since
                    .entry(watch.table)
                    .or_default()
                    .push((watch.capture, since));
            }
        }
        Ok(quiet_since)
    }

    /// Every capture of every live table, busy or not, so that the probe's text stays the same.
    fn watches(
        &self,
        source_state: &SourceState,
        feed: Feed,
        after: Point,
        to: Point,
    ) -> Vec<ChangeRange> {
        let status = self.status.read();
        let is_live = |table: &&TableFacts| {
            let state = status.tables.get(&table.name);
            state.is_some_and(|state| state.mode.feed() == feed && state.phase.is_running())
        };
        let tables = source_state
            .catalog
            .get(&feed)
            .into_iter()
            .flat_map(BTreeMap::values);
        let watches = tables.filter(is_live).flat_map(|table| {
            table.captures.iter().map(|capture| ChangeRange {
                table: table.name.clone(),
                capture: capture.id.clone(),
                after,
                to,
            })
        });
        watches.collect()
    }
}
