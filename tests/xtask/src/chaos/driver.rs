//! Runs one lane: it writes, injects the faults, lets the connector catch up, and checks the topics.

use std::sync::atomic::Ordering;
use std::thread;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::campaign::{Campaign, FailTogether};
use super::check::{self, Verdict};
use super::delivery::Delivery;
use super::faults::{FAULTS, Fault};
use super::lane::{Lane, MISSES_MAX};
use super::loader::Loader;
use super::servers::Servers;
use super::tables::TABLES;
use super::timeline::{clock, now};
use super::workload::{History, Pace, Writer};

pub fn run(campaign: &Campaign, servers: &Servers, mut random: StdRng) -> Vec<Verdict> {
    let _together = FailTogether;
    let (rig, observer, delivery) = (&servers.rig, &servers.observer, servers.delivery);
    // Change Tracking is read in another way where it can have a snapshot.
    if delivery == Delivery::ExactlyOnce {
        rig.sql
            .exec("ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON");
    }
    let writer = Writer::new(rig.sql.session(), StdRng::seed_from_u64(random.random()));
    let mut lane = Lane::start(campaign, servers, random);
    let (histories, loader) = thread::scope(|scope| {
        let _together = FailTogether;
        scope.spawn(|| {
            let _together = FailTogether;
            observer.follow_checkpoints(rig, &campaign.cluster);
        });
        scope.spawn(|| {
            let _together = FailTogether;
            observer.probe();
        });
        let outcome = write_under_attack(&mut lane, writer);
        lane.catch_up();
        observer.stop();
        outcome
    });
    let tables = TABLES.iter().zip(&histories);
    let verdicts = tables.map(|(table, history)| check::judge(rig, delivery, table, history));
    let verdicts = Vec::from_iter(verdicts.chain(loader.map(Loader::judge)));
    let has_reloaded = verdicts.iter().any(|table| table.reloads > 0);
    assert!(has_reloaded, "no cleanup led to a reload");
    verdicts
}

fn write_under_attack<'a>(
    lane: &mut Lane<'a>,
    writer: Writer,
) -> ([History; TABLES.len()], Option<Loader<'a>>) {
    // Every change is owed from here on.
    lane.wait_until("every table to start", |lane| {
        TABLES.iter().all(|table| lane.checkpoint(table).is_some())
    });
    let (pace, connector) = (Pace::default(), &lane.servers.observer.connector);
    let mut loader = Loader::start(lane);
    let histories = thread::scope(|scope| {
        let _together = FailTogether;
        let writer = scope.spawn(|| {
            let _together = FailTogether;
            writer.run(&pace, connector)
        });
        let loader = loader
            .as_mut()
            .map(|loader| scope.spawn(|| loader.attack()));
        attack(lane, &pace);
        // The loader's faults need events to strike.
        while loader.as_ref().is_some_and(|loader| !loader.is_finished()) {
            lane.rest();
        }
        pace.is_over.store(true, Ordering::Relaxed);
        writer.join().expect("the writer")
    });
    (histories, loader)
}

fn attack(lane: &mut Lane, pace: &Pace) {
    let Campaign {
        schedule,
        size,
        lanes,
        ..
    } = lane.campaign;
    let (faults, changes) = (
        size.faults.max(1),
        size.changes.div_ceil(lanes.len() as u64),
    );
    let applies = |fault: &&Fault| (fault.applies)(lane.servers.delivery);
    let kinds: Vec<_> = FAULTS.iter().filter(applies).collect();
    let mut untried = kinds.clone();
    untried.shuffle(&mut lane.random);
    let mut misses = 0;
    while !lane.campaign.has_enough_faults()
        || pace.written.load(Ordering::Relaxed) < changes
        || !untried.is_empty()
    {
        let wanted = changes * faults.min(schedule.total() + 1) / faults;
        pace.wanted.store(wanted, Ordering::Relaxed);
        let turn = schedule.take_turn();
        if turn.is_none() && !schedule.take_brief_turn() {
            lane.rest();
            continue;
        }
        let is_allowed = |fault: &&Fault| fault.is_brief || turn.is_some();
        let weight = |fault: &&Fault| fault.weight * u32::from(is_allowed(fault));
        let any = *kinds
            .choose_weighted(&mut lane.random, weight)
            .expect("a fault");
        let fault = untried.iter().copied().find(is_allowed).unwrap_or(any);
        lane.turn_to_next_worker();
        let (name, started) = (fault.name, now());
        let has_struck = (fault.strike)(lane);
        let (at, took) = (clock(started), now().saturating_sub(started));
        lane.note(&format!("==== {at} {name}: {has_struck} in {took:.1?}\n"));
        if has_struck {
            untried.retain(|other| other.name != name);
            schedule.count(lane.servers.delivery.name(), name);
        }
        misses = if has_struck { 0 } else { misses + 1 };
        assert!(misses < MISSES_MAX, "the connector has hung");
    }
}
