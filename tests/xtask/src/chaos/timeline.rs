//! Compares the times at which tables made progress with what `/readyz` said and what the brokers
//! did.
//!
//! A table stands still from the first work that it was given after its last move, until its next
//! move. Work from before a move never counts, because that move may have covered it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

/// How long `/readyz` may say 200 while a table stands still.
pub const READY_MAX: Duration = Duration::from_secs(20);
/// How long a broker may hold a table up while every partition has a leader.
pub const PAUSE_MAX: Duration = Duration::from_secs(30);
/// What a short campaign allows for a broker that hangs, so that CI does not fail by chance. A
/// coordinator that has sent that broker a transaction's end marker waits for the brokers'
/// `request.timeout.ms` of 30 s, and no client can shorten that. The marker may be sent until the
/// broker's session of 9 s has ended, and the connector then needs another attempt.
pub const HANG_PAUSE_MAX: Duration = Duration::from_secs(45);

/// Counted from the Unix epoch, like the timestamps of Kafka's records.
pub type Time = Duration;

pub fn now() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().expect("a time after 1970")
}

/// The time of day in UTC, for finding a moment in the connectors' logs.
pub fn clock(time: Time) -> String {
    let [hour, minute, second] =
        [(3600, 24), (60, 60), (1, 60)].map(|(s, n)| time.as_secs() / s % n);
    format!("{hour:02}:{minute:02}:{second:02}")
}

/// Something for a table to publish or apply.
#[derive(Clone, Copy)]
pub struct Work {
    /// It did not exist before this.
    pub begun: Time,
    /// It could be read by this time.
    pub visible: Time,
}

/// One table's work and moves, each in the order of time.
#[derive(Default)]
pub struct Track {
    pub work: Vec<Work>,
    pub moves: Vec<Time>,
}

#[derive(Clone, Copy)]
pub struct Probe {
    pub at: Time,
    /// If every process answered 200, when the newest of them started.
    pub ready_processes: Option<Time>,
}

/// From a fault on a broker until the tables had all moved again, or were given up on.
pub struct Window {
    pub fault: &'static str,
    pub pause_max: Duration,
    pub time: Range<Time>,
    /// When a partition was seen without a leader, in order.
    pub leaderless: Vec<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pause {
    pub length: Duration,
    pub start: Time,
    pub table: String,
    pub fault: &'static str,
    limit: Duration,
}

/// What was seen of one connector, or of the loader.
#[derive(Default)]
pub struct Timeline {
    pub tables: BTreeMap<String, Track>,
    pub probes: Vec<Probe>,
}

impl Track {
    fn standstills(&self, end: Time) -> impl Iterator<Item = Range<Time>> {
        let starts = [Time::ZERO].into_iter().chain(self.moves.iter().copied());
        let ends = self.moves.iter().copied().chain([end]);
        starts.zip(ends).filter_map(|(moved, next)| {
            let first = self.work.partition_point(|work| work.begun <= moved);
            Some(self.work.get(first)?.visible..next).filter(|time| !time.is_empty())
        })
    }
}

impl Timeline {
    pub fn has_moved_since(&self, time: Time) -> bool {
        let mut tracks = self.tables.values();
        tracks.all(|track| track.moves.last() > Some(&time))
    }

    fn standstills(&self) -> impl Iterator<Item = (&String, Range<Time>)> {
        let end = self.probes.last().map_or(Time::ZERO, |probe| probe.at);
        (self.tables.iter())
            .flat_map(move |(name, track)| track.standstills(end).map(move |time| (name, time)))
    }

    /// The longest that the same processes said that they were ready, in all, during `time`. A
    /// process cannot know how long a table stood still before it started.
    fn ready_during(&self, time: &Range<Time>) -> Duration {
        let index = |at| self.probes.partition_point(|probe| probe.at < at);
        let mut totals = BTreeMap::<_, Duration>::new();
        for pair in self.probes[index(time.start)..index(time.end)].windows(2) {
            if let Some(processes) = pair[0].ready_processes
                && pair[1].ready_processes == Some(processes)
            {
                *totals.entry(processes).or_default() += pair[1].at.saturating_sub(pair[0].at);
            }
        }
        totals.into_values().max().unwrap_or_default()
    }

    /// The longest that any table stood still under a 200 from `/readyz`.
    pub fn longest_ready(&self) -> Duration {
        let times = self.standstills().map(|(_, time)| self.ready_during(&time));
        times.max().unwrap_or_default()
    }

    /// The longest pause in each window, while every partition had a leader.
    pub fn pauses(&self, windows: &[Window]) -> Vec<Pause> {
        let standstills = Vec::from_iter(self.standstills());
        let longest_in = |window: &Window| {
            let overlaps = standstills.iter().filter_map(|(table, time)| {
                let time = time.start.max(window.time.start)..time.end.min(window.time.end);
                (!time.is_empty()).then(|| window.longest_with_leaders(table, time))
            });
            overlaps.max()
        };
        windows.iter().filter_map(longest_in).collect()
    }

    pub fn flaws(&self, windows: &[Window]) -> Vec<String> {
        let mut flaws = Vec::new();
        // With no data, the two checks below could not fail.
        if self.probes.iter().all(|p| p.ready_processes.is_none()) {
            flaws.push("/readyz never said 200".into());
        }
        let idle = self.tables.iter().filter(|(_, t)| t.work.is_empty());
        flaws.extend(idle.map(|(table, _)| format!("{table} was never seen to have work")));

        for (table, time) in self.standstills() {
            let (ready, start) = (self.ready_during(&time), clock(time.start));
            if ready > READY_MAX {
                flaws.push(format!(
                    "{table} stood still from {start}, and /readyz said 200 for {ready:.1?}"
                ));
            }
        }
        for pause in self.pauses(windows) {
            let (table, start, fault) = (pause.table, clock(pause.start), pause.fault);
            if pause.length > pause.limit {
                flaws.push(format!(
                    "{table} paused from {start} for {:.1?}, after \"{fault}\"",
                    pause.length
                ));
            }
        }
        flaws
    }
}

impl Window {
    fn longest_with_leaders(&self, table: &str, time: Range<Time>) -> Pause {
        let inside = self.leaderless.iter().filter(|at| time.contains(at));
        let bounds = Vec::from_iter([&time.start].into_iter().chain(inside).chain([&time.end]));
        let stretches = bounds
            .windows(2)
            .map(|pair| (*pair[1] - *pair[0], *pair[0]));
        let (length, start) = stretches.max().expect("a start and an end");
        Pause {
            length,
            start,
            table: table.into(),
            fault: self.fault,
            limit: self.pause_max,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> Time {
        Time::from_secs(second)
    }

    /// 100 s of one table. It gets work in every second, and moves in each but those of `still`.
    fn timeline(still: Range<u64>, ready_processes: fn(u64) -> Option<u64>) -> Timeline {
        let work = (0..100).map(|second| Work {
            begun: at(second) + Duration::from_millis(1),
            visible: at(second + 1),
        });
        let track = Track {
            work: work.collect(),
            moves: (0..100).filter(|s| !still.contains(s)).map(at).collect(),
        };
        let probes = (0..100).map(|second| Probe {
            at: at(second),
            ready_processes: ready_processes(second).map(at),
        });
        Timeline {
            tables: [("t".into(), track)].into(),
            probes: probes.collect(),
        }
    }

    fn window(time: Range<u64>, leaderless: Range<u64>) -> [Window; 1] {
        [Window {
            fault: "broker killed",
            pause_max: PAUSE_MAX,
            time: at(time.start)..at(time.end),
            leaderless: leaderless.map(at).collect(),
        }]
    }

    const ALWAYS: fn(u64) -> Option<u64> = |_| Some(0);
    const AT_FIRST: fn(u64) -> Option<u64> = |second| (second < 15).then_some(0);

    #[test]
    fn a_table_that_stands_still_while_ready_is_a_flaw() {
        assert!(timeline(10..31, ALWAYS).flaws(&[]).is_empty());
        assert_eq!(
            timeline(10..32, ALWAYS).flaws(&[]),
            ["t stood still from 00:00:10, and /readyz said 200 for 21.0s"]
        );
    }

    #[test]
    fn so_is_one_that_never_moves_again() {
        assert_eq!(timeline(70..100, ALWAYS).flaws(&[]).len(), 1);
    }

    #[test]
    fn an_alarm_excuses_a_standstill_only_for_as_long_as_it_lasts() {
        assert!(timeline(10..90, AT_FIRST).flaws(&[]).is_empty());
        let flapping = timeline(10..90, |second| (second % 10 != 0).then_some(0));
        assert_eq!(flapping.flaws(&[]).len(), 1);
    }

    #[test]
    fn each_new_process_is_judged_by_its_own_time() {
        let restarted = timeline(10..90, |second| Some(second / 15 * 15));
        assert_eq!(restarted.longest_ready(), at(14));
    }

    #[test]
    fn a_table_without_work_may_rest() {
        let mut resting = timeline(10..90, ALWAYS);
        let track = resting.tables.get_mut("t").unwrap();
        track.work.drain(9..85);
        assert!(resting.flaws(&window(0..100, 0..0)).is_empty());
    }

    #[test]
    fn a_long_pause_after_a_fault_on_a_broker_is_a_flaw_even_with_an_alarm() {
        let outage = window(10..60, 0..0);
        assert!(timeline(10..40, AT_FIRST).flaws(&outage).is_empty());
        assert_eq!(
            timeline(10..41, AT_FIRST).flaws(&outage),
            ["t paused from 00:00:10 for 31.0s, after \"broker killed\""]
        );
    }

    #[test]
    fn a_broker_that_hangs_has_a_limit_of_its_own() {
        let mut hang = window(10..60, 0..0);
        hang[0].pause_max = HANG_PAUSE_MAX;
        assert!(timeline(10..55, AT_FIRST).flaws(&hang).is_empty());
        assert_eq!(timeline(10..56, AT_FIRST).flaws(&hang).len(), 1);
    }

    #[test]
    fn a_pause_counts_only_in_a_window_and_while_every_partition_has_a_leader() {
        let length = |window: [Window; 1]| timeline(10..90, AT_FIRST).pauses(&window)[0].length;
        assert_eq!(length(window(70..95, 0..0)), at(20));
        assert_eq!(length(window(10..95, 15..66)), at(25));
    }

    #[test]
    fn a_run_that_saw_no_work_or_no_readiness_proves_nothing() {
        let mut blind = timeline(0..0, |_| None);
        blind.tables.get_mut("t").unwrap().work.clear();
        assert_eq!(blind.flaws(&[]).len(), 2);
    }
}
