//! The monitor's own questions to the source.
//!
//! Invariant: a question that fails takes no bad news away, and no retention.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use rowtide_core::{Feed, Point, Result, Source, TableName};
use rowtide_sqlserver::SqlServer;

use super::capture_status::CaptureStatus;
use crate::config::HealthConfig;
use crate::pipeline::status::{Phase, PipelineStatus, TableStatus};
use crate::task::activity::{Activity, Progress};

/// Bounds an enquiry's statements. Tables with later positions go by their lag.
const POSITIONS_PER_ENQUIRY: usize = 20;

/// What the source said last.
#[derive(Clone, Default)]
pub struct Enquiry {
    /// The source has been asked at least once.
    pub is_made: bool,
    pub activity: Activity,
    pub capture_status: CaptureStatus,
    /// For tables that are held up: a position, and when the first commit after it was made.
    pub(super) unread: BTreeMap<TableName, (Point, DateTime<Utc>)>,
}

impl Enquiry {
    pub async fn renew(
        &mut self,
        source: &SqlServer,
        feeds: &[Feed],
        config: &HealthConfig,
        state: &PipelineStatus,
    ) {
        let activity = self.activity.clone();
        match activity.watch(self.ask(source, feeds, config, state)).await {
            Ok(()) => activity.note(Progress::Lasting),
            Err(error) => {
                self.capture_status.doubt(feeds);
                activity.fail(&error);
            }
        }
        self.is_made = true;
    }

    /// When the first commit that the table has yet to read was made, if the source has said.
    pub fn unread_since(&self, name: &TableName, table: &TableStatus) -> Option<DateTime<Utc>> {
        let (position, since) = self.unread.get(name)?;
        (Some(*position) == table.position).then_some(*since)
    }

    async fn ask(
        &mut self,
        source: &SqlServer,
        feeds: &[Feed],
        config: &HealthConfig,
        state: &PipelineStatus,
    ) -> Result<()> {
        let database = source.database().await?;
        self.capture_status
            .renew(source, &database, feeds, config)
            .await?;

        let is_late = |since| since + config.unsaved_stall_after() < Utc::now();
        let mut held_up = Vec::new();
        for (name, table) in &state.tables {
            let is_stopped = table.phase == Phase::Stopped;
            if let Some(position) = table.position
                && (position.feed() == Feed::Tracking || database.cdc_enabled)
                && (is_stopped || table.behind_since.is_some_and(is_late))
            {
                held_up.push((position, name, is_stopped));
            }
        }
        held_up.sort();

        let (mut unread, mut allowance) = (BTreeMap::new(), 0..POSITIONS_PER_ENQUIRY);
        for &feed in feeds {
            let of_feed = || held_up.iter().filter(|(at, ..)| at.feed() == feed);
            let catalog = match of_feed().any(|(.., is_stopped)| *is_stopped) {
                true => source.catalog(feed, None).await?,
                false => Vec::new(),
            };
            for &(position, name, is_stopped) in of_feed() {
                let captures = catalog.iter().filter(|t| t.name == *name);
                let mut floors = captures
                    .flat_map(|t| &t.captures)
                    .filter_map(|c| c.min_position);
                let has_gap = is_stopped && floors.all(|min_position| min_position > position);
                let since = match position {
                    _ if has_gap => Some(DateTime::UNIX_EPOCH),
                    Point::Lsn(lsn) if allowance.next().is_some() => {
                        source.age_after(lsn).await?.map(|age| Utc::now() - age)
                    }
                    _ => None,
                };
                unread.extend(since.map(|since| (name.clone(), (position, since))));
            }
        }
        self.unread = unread;
        Ok(())
    }
}
