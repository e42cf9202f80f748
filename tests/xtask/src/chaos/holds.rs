//! Spreads over the campaign the faults that hold every lane: those on [`brokers`], and silences
//! that outlast the limit on readiness. The lanes meet each silence together, to save time.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rowtide_rig::Relay;
use rowtide_rig::standin::FaultHandle;
use rowtide_rig::wait::{poll, wait_until};

use super::brokers::{self, FAULTS};
use super::campaign::{Campaign, InterruptOnPanic};
use super::schedule::Hold;
use super::servers::Servers;
use super::timeline::{READY_MAX, Window, clock, now};

const BROKER_FAULTS_PER_SILENCE: usize = 25;
const SILENCE: Duration = READY_MAX.saturating_add(Duration::from_secs(5));
/// A campaign that misses this many faults in a row has hung.
const MISSES_MAX: u32 = 10;

#[derive(Clone, Copy, PartialEq)]
enum Silent {
    Source,
    Registry,
    Warehouse,
}

/// The server that each lane loses, silence after silence. Only the first lane has a warehouse.
const SILENCES: [[Silent; 3]; 3] = [
    [Silent::Warehouse, Silent::Source, Silent::Registry],
    [Silent::Registry, Silent::Registry, Silent::Source],
    [Silent::Source, Silent::Source, Silent::Registry],
];

impl Silent {
    fn name(self) -> &'static str {
        match self {
            Self::Source => "long silence of SQL Server",
            Self::Registry => "long silence of the registry",
            Self::Warehouse => "long silence of PostgreSQL",
        }
    }

    fn relay(self, servers: &Servers) -> &Relay {
        match self {
            Self::Source => &servers.source,
            Self::Registry => servers.rig.registry.relay(),
            Self::Warehouse => &servers.warehouse.as_ref().expect("a warehouse").relay,
        }
    }
}

/// Returns the windows in which a table's pause is caused by a broker.
pub fn run(campaign: &Campaign, mut random: StdRng) -> Vec<Window> {
    let _interrupt = InterruptOnPanic;
    let mut log = File::create(campaign.logs.join("brokers.log")).expect("a log file");
    let mut note = |text: &str| writeln!(log, "{} {text}", clock(now())).expect("a log file");
    let wanted = FAULTS.len().max(campaign.size.broker_faults as usize);
    let mut untried = Vec::from_iter(FAULTS);
    untried.shuffle(&mut random);
    let (mut windows, mut silences, mut misses) = (Vec::new(), 0, 0);
    while windows.len() < wanted {
        wait_for_share(campaign, windows.len() + 1, wanted + 1);
        note("holding the lanes");
        let hold = hold_lanes(campaign);
        if silences * BROKER_FAULTS_PER_SILENCE <= windows.len() {
            note("silence");
            silence(campaign, SILENCES[silences % SILENCES.len()], &mut random);
            silences += 1;
            wait_for_moves(campaign);
        }
        // Holding the lanes takes seconds, so faults follow each other until a node is away.
        let mut absent = None;
        while absent.is_none() && windows.len() < wanted {
            let any = FAULTS.choose_weighted(&mut random, |fault| fault.weight);
            let fault = *untried.last().unwrap_or(&any.expect("a fault"));
            note(fault.name);
            let Some((node, window)) = brokers::inject(campaign, &hold, fault, &mut random) else {
                misses += 1;
                assert!(misses < MISSES_MAX, "the connectors have hung");
                continue;
            };
            note(&format!(
                "the wait for the tables is over; it was node {node}"
            ));
            untried.pop();
            windows.push(window);
            misses = 0;
            absent = fault.restore.map(|restore| (restore, node));
        }
        drop(hold);
        if let Some((restore, node)) = absent {
            restore(&campaign.cluster, node);
            note(&format!("node {node} is in sync"));
        }
    }
    (campaign.schedule.has_no_more_holds).store(true, Ordering::SeqCst);
    windows
}

/// Waits until `part` in `whole` of the campaign's faults are injected. If a lane hangs, it panics
/// and interrupts this wait.
fn wait_for_share(campaign: &Campaign, part: usize, whole: usize) {
    let share = campaign.size.faults * part as u64 / whole as u64;
    let is_reached = || campaign.schedule.total() >= share;
    while !poll(
        Duration::from_secs(1),
        Duration::from_millis(50),
        is_reached,
    ) {}
}

/// Returns once every table has recovered from the lanes' own faults.
fn hold_lanes(campaign: &Campaign) -> Hold<'_> {
    let hold = campaign.schedule.hold_lanes();
    wait_for_moves(campaign);
    hold
}

fn wait_for_moves(campaign: &Campaign) {
    let since = now();
    wait_until("every table to move", || campaign.has_moved_since(since));
}

fn silence(campaign: &Campaign, servers: [Silent; 3], random: &mut StdRng) {
    let silenced = campaign.lanes.iter().zip(servers).map(|(lane, silent)| {
        let before = silent.relay(lane).unanswered();
        silent.relay(lane).silence();
        (lane, silent, before, None)
    });
    let mut silenced = Vec::from_iter(silenced);
    poll(SILENCE, Duration::from_millis(500), || {
        for (lane, silent, before, failure) in &mut silenced {
            // A table asks the registry again after an error. The source poller can get that error
            // in its place, so errors follow each other until the registry is asked.
            let is_asked = silent.relay(lane).unanswered() > *before;
            let is_spent = failure.as_ref().is_none_or(|f: &FaultHandle| f.hits() > 0);
            if *silent == Silent::Registry && !is_asked && is_spent {
                *failure = Some(lane.fail_a_read(random));
            }
        }
        false
    });
    for (lane, silent, before, _) in silenced {
        let (relay, name) = (silent.relay(lane), silent.name());
        assert!(relay.unanswered() > before, "nobody met the {name}");
        relay.resume();
        campaign.schedule.count(lane.delivery.name(), name);
    }
}
