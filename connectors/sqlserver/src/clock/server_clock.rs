//! What is known about the server's clock, and the conversions that use it.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_stream::try_stream;
use futures_util::TryStreamExt;
use rowtide_core::{ChangeRow, Lsn, Point, Result, RowStream};
use tokio::sync::{Mutex, MutexGuard};

use super::MINUTE_MS;
use super::offsets::{Instants, Offsets};
use super::repeated_hour::{SecondPass, find_second_pass};
use super::zone::{self, UTC};
use crate::decode::ServerTime;
use crate::pool::Pool;

/// Each method takes the server's present offset from UTC, in minutes. It serves for every time if
/// the zone is not known. When it changes the zone is looked up again, as the server may have moved.
#[derive(Default)]
pub struct Clock {
    configured_zone: Option<String>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// The server's offset when `zone` was looked up.
    offset_minutes: Option<i32>,
    zone: Option<String>,
    offsets: Offsets,
    /// By the instant at which the clocks went back.
    second_passes: BTreeMap<i64, SecondPass>,
}

impl Clock {
    pub fn new(configured_zone: Option<String>) -> Self {
        Self {
            configured_zone,
            known: Mutex::default(),
        }
    }

    pub async fn zone(&self, pool: &Pool, offset_minutes: i32) -> Result<Option<String>> {
        Ok(self.known(pool, offset_minutes).await?.zone.clone())
    }

    /// Fails if a zone is configured that the server cannot be in.
    pub async fn check_configured(&self, pool: &Pool, offset_minutes: i32) -> Result<()> {
        match self.configured_zone {
            Some(_) => self.known(pool, offset_minutes).await.map(drop),
            None => Ok(()),
        }
    }

    /// Returns the milliseconds from a local time until `now`, which is in UTC. If the time has two
    /// meanings and no commit tells which, it is the later one that has passed.
    pub async fn elapsed(
        &self,
        pool: &Pool,
        offset_minutes: i32,
        (local, commit): (i64, Option<Lsn>),
        now: i64,
    ) -> Result<i64> {
        let mut known = self.known(pool, offset_minutes).await?;
        let mut instant = None;
        if let Some(commit) = commit {
            let now = &mut Some(now);
            instant = known.commit_instant(pool, local, commit, now).await?;
        }
        let likeliest = match known.instants(pool, local).await? {
            Instants::Two { second, .. } if second <= now => second,
            Instants::One(first) | Instants::Two { first, .. } => first,
        };
        Ok(now - instant.unwrap_or(likeliest))
    }

    async fn convert(&self, pool: &Pool, offset: i32, rows: &mut [ChangeRow]) -> Result<()> {
        let (mut known, mut now) = (self.known(pool, offset).await?, None);
        if known.zone.as_deref() == Some(UTC) {
            return Ok(());
        }
        for rows in rows.chunk_by_mut(|a, b| a.commit == b.commit) {
            if let (Some(local), Some(Point::Lsn(commit))) = (rows[0].commit_ms, rows[0].commit) {
                let instant = known.commit_instant(pool, local, commit, &mut now).await?;
                rows.iter_mut().for_each(|row| row.commit_ms = instant);
            }
        }
        Ok(())
    }

    async fn known(&self, pool: &Pool, offset_minutes: i32) -> Result<MutexGuard<'_, Known>> {
        let mut known = self.known.lock().await;
        if known.offset_minutes != Some(offset_minutes) {
            let zone = zone::find(pool, self.configured_zone.as_deref()).await?;
            if zone != known.zone {
                *known = Known {
                    zone,
                    ..Known::default()
                };
            }
            known.offset_minutes = Some(offset_minutes);
        }
        Ok(known)
    }
}

impl Known {
    async fn instants(&mut self, pool: &Pool, local: i64) -> Result<Instants> {
        let Some(zone) = self.zone.as_deref().filter(|zone| *zone != UTC) else {
            let minutes = self.offset_minutes.filter(|_| self.zone.is_none());
            let offset = i64::from(minutes.unwrap_or(0)) * MINUTE_MS;
            return Ok(Instants::One(local - offset));
        };
        self.offsets.cover(pool, zone, local).await?;
        Ok(self.offsets.instants(local))
    }

    /// Returns `None` for a commit in a repeated hour if nothing shows which pass it belongs to.
    /// `now` is the server's time in UTC, which is read if it is needed and missing.
    async fn commit_instant(
        &mut self,
        pool: &Pool,
        local: i64,
        commit: Lsn,
        now: &mut Option<i64>,
    ) -> Result<Option<i64>> {
        let (first, second, change) = match self.instants(pool, local).await? {
            Instants::One(instant) => return Ok(Some(instant)),
            Instants::Two {
                first,
                second,
                change,
            } => (first, second, change),
        };
        let mut pass = self.second_passes.get(&change).copied();
        if !matches!(pass, Some(SecondPass::BeginsAt(_))) {
            if now.is_none() {
                let mut row = pool.query_one("SELECT SYSUTCDATETIME()").await?;
                *now = Some(row.get::<ServerTime>()?.ms());
            }
            // The minute allows for the coarser clock that stamps commits.
            if *now < Some(second - MINUTE_MS) {
                return Ok(Some(first));
            }
            if !matches!(pass, Some(SecondPass::UnseenThrough(seen)) if commit <= seen) {
                let hour = local + change - second..local + change - first;
                let found = find_second_pass(pool, hour).await?;
                self.second_passes.insert(change, found);
                pass = Some(found);
            }
        }
        Ok(match pass {
            Some(SecondPass::BeginsAt(lsn)) => Some(if commit < lsn { first } else { second }),
            _ => None,
        })
    }
}

/// The server's present local time, as text that it reads back exactly.
pub async fn local_time(pool: &Pool) -> Result<String> {
    let mut row = pool.query_one("SELECT GETDATE()").await?;
    Ok(row.get::<ServerTime>()?.text())
}

/// `batches` must have the server's local time in `commit_ms`.
pub fn commit_times_in_utc(
    mut batches: RowStream,
    clock: Arc<Clock>,
    pool: Pool,
    offset_minutes: i32,
) -> RowStream {
    Box::pin(try_stream! {
        while let Some(mut batch) = batches.try_next().await? {
            clock.convert(&pool, offset_minutes, &mut batch.rows).await?;
            yield batch;
        }
    })
}
