//! The one verdict that `/readyz`, the metrics and the page all show.

use std::time::Duration;

use chrono::{DateTime, Utc};
use rowtide_core::{Feed, TableName};

use super::enquiry::Enquiry;
use super::progress::Progress;
use super::vitals::{CaptureJob, Retention};
use crate::pipeline::board::{self, Service, State, TableState};
use crate::terminal::brief;

/// A fault that a retry or two mends is only counted.
const TROUBLE_GRACE: Duration = Duration::from_secs(5);
const SERVICES: [(Service, &str); 3] = [
    (Service::Source, "source"),
    (Service::Producer, "producer"),
    (Service::StateStore, "state"),
];

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    Starting,
    Waiting,
    Loading,
    Streaming,
    Stalled,
    Stopped,
    Finished,
}

pub struct Health {
    /// Why the connector is not ready.
    pub problems: Vec<String>,
    pub capture: Option<CaptureJob>,
    pub cdc_retention: Option<Retention>,
    pub services: Vec<ServiceHealth>,
    pub tables: Vec<TableHealth>,
}

pub struct ServiceHealth {
    pub name: &'static str,
    pub is_up: bool,
    pub errors: u64,
}

pub struct TableHealth {
    pub name: TableName,
    pub phase: Phase,
    pub lag: Duration,
    pub retention_left: Option<Duration>,
    pub state: TableState,
}

impl Health {
    pub(super) fn judge(
        state: State,
        progress: &Progress,
        enquiry: &Enquiry,
        stall_after: Duration,
        now: DateTime<Utc>,
    ) -> Self {
        let since = |time: DateTime<Utc>| (now - time).to_std().unwrap_or_default();
        let lasting = |health: &board::Health| {
            let (text, began) = health.trouble.clone()?;
            (since(began) >= TROUBLE_GRACE.min(stall_after)).then_some(text)
        };
        let capture = enquiry.vitals.capture;
        let mut problems = Vec::from_iter(capture.and_then(|job| job.trouble()));
        let services = SERVICES.map(|(service, name)| {
            let health = state.services.get(&service).cloned().unwrap_or_default();
            let trouble = lasting(&health);
            let is_up = trouble.is_none();
            problems.extend(trouble.map(|text| format!("{name}: {text}")));
            ServiceHealth {
                name,
                is_up,
                errors: health.errors,
            }
        });
        let is_served = services.iter().all(|service| service.is_up);
        let troubles = state.services.values().filter_map(|s| s.trouble.as_ref());
        let away_for = troubles.map(|(_, began)| since(*began)).max();
        if let Some((error, began)) = &enquiry.health.trouble
            && is_served
            && since(*began) > stall_after
        {
            problems.push(blind(error));
        }
        let has_started = state.has_started && enquiry.is_made;

        let tables = state.tables.into_iter().map(|(name, state)| {
            let feed = state.mode.feed();
            let unread_since = enquiry.unread_since(&name, &state);
            let lag = state.behind_since.map(since).unwrap_or_default();
            let still_for = progress.moved_at(&name).map(since).unwrap_or_default();
            let usual = phase(state.phase);
            let has_work = lag > stall_after || matches!(usual, Phase::Starting | Phase::Loading);
            let (phase, trouble) = match (usual, lasting(&state.health)) {
                (Phase::Finished, _) => (usual, None),
                (Phase::Stopped, _) => (usual, state.health.trouble.clone().map(|(text, _)| text)),
                (_, Some(trouble)) => (Phase::Stalled, Some(trouble)),
                // The cause is listed once, and not for each table.
                _ if !is_served || enquiry.vitals.is_stalled(feed) => (Phase::Stalled, None),
                (Phase::Waiting, _) if still_for > stall_after => {
                    let text = format!("capture has not reached it in {}", brief(still_for));
                    (Phase::Stalled, Some(text))
                }
                _ if has_work && still_for > stall_after => {
                    let text = format!("it has work, and has not moved for {}", brief(still_for));
                    (Phase::Stalled, Some(text))
                }
                _ => (usual, None),
            };
            let word: &str = phase.into();
            problems.extend(trouble.map(|text| format!("{name} is {word}: {text}")));
            // While a server is away the position ages, whether or not a change is known to wait.
            let age = lag.max(away_for.unwrap_or_default());
            TableHealth {
                retention_left: enquiry
                    .vitals
                    .time_left(feed, unread_since.map_or(age, since)),
                name,
                phase,
                lag,
                state,
            }
        });
        let tables: Vec<_> = tables.collect();
        if !has_started || tables.iter().any(|table| table.phase == Phase::Starting) {
            problems.push("the connector is starting".into());
        }
        Self {
            tables,
            cdc_retention: enquiry.vitals.retention(Feed::Cdc),
            services: services.into(),
            capture,
            problems,
        }
    }
}

/// What to say while the monitor's own questions fail.
pub(super) fn blind(error: &str) -> String {
    format!("capture health is unknown, and retention may be out of date: {error}")
}

fn phase(on_board: board::Phase) -> Phase {
    match on_board {
        board::Phase::Starting => Phase::Starting,
        board::Phase::Waiting => Phase::Waiting,
        board::Phase::Loading => Phase::Loading,
        board::Phase::Streaming => Phase::Streaming,
        board::Phase::Stopped => Phase::Stopped,
        board::Phase::Finished => Phase::Finished,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);
    const START: DateTime<Utc> = DateTime::UNIX_EPOCH;

    /// Judges a table that was `before` at the start and is `after` once `elapsed` has passed.
    fn judge(before: &TableState, after: &TableState, elapsed: Duration) -> (Phase, bool) {
        let state = |table: &TableState| State {
            has_started: true,
            tables: [(TableName::new("dbo", "t"), table.clone())].into(),
            ..State::default()
        };
        let (mut progress, now) = (Progress::default(), START + elapsed);
        progress.note(&state(before), START);
        progress.note(&state(after), now);
        let enquiry = Enquiry {
            is_made: true,
            ..Enquiry::default()
        };
        let health = Health::judge(state(after), &progress, &enquiry, 2 * MINUTE, now);
        (health.tables[0].phase, health.problems.is_empty())
    }

    fn streaming() -> TableState {
        TableState {
            phase: board::Phase::Streaming,
            ..TableState::default()
        }
    }

    #[test]
    fn a_table_is_stalled_only_if_it_has_work_and_does_not_move() {
        let behind = TableState {
            behind_since: Some(START),
            ..streaming()
        };
        let moved = TableState {
            events: 1,
            ..behind.clone()
        };
        assert_eq!(
            judge(&streaming(), &streaming(), 9 * MINUTE),
            (Phase::Streaming, true)
        );
        assert_eq!(judge(&behind, &moved, 9 * MINUTE), (Phase::Streaming, true));
        assert_eq!(judge(&behind, &behind, MINUTE), (Phase::Streaming, true));
        assert_eq!(judge(&behind, &behind, 3 * MINUTE), (Phase::Stalled, false));
    }

    #[test]
    fn a_table_that_starts_or_waits_too_long_is_not_ready() {
        let starting = TableState::default();
        let waiting = TableState {
            phase: board::Phase::Waiting,
            ..streaming()
        };
        assert_eq!(
            judge(&starting, &starting, MINUTE),
            (Phase::Starting, false)
        );
        assert_eq!(judge(&waiting, &waiting, MINUTE), (Phase::Waiting, true));
        assert_eq!(
            judge(&waiting, &waiting, 3 * MINUTE),
            (Phase::Stalled, false)
        );
    }

    #[test]
    fn a_fault_counts_once_it_outlasts_a_few_retries() {
        let mut failing = streaming();
        failing.health.trouble = Some(("deadlock".into(), START));
        assert_eq!(
            judge(&failing, &failing, Duration::from_secs(1)),
            (Phase::Streaming, true)
        );
        assert_eq!(judge(&failing, &failing, MINUTE), (Phase::Stalled, false));
    }
}
