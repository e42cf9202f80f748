//! Prints what a campaign did and found.

use super::brokers::BROKERS;
use super::campaign::Campaign;
use super::check::Verdict;
use super::servers::Servers;
use super::timeline::{Pause, Window};

const FLAWS_SHOWN: usize = 3;

/// Takes each lane's verdicts, and returns the number of flaws.
pub fn print(campaign: &Campaign, verdicts: &[Vec<Verdict>], windows: &[Window]) -> usize {
    let (mut flaws, mut pauses, mut rows) = (0, Vec::new(), Vec::new());
    for (lane, tables) in campaign.lanes.iter().zip(verdicts) {
        let name = lane.delivery.name();
        let faults = print_faults(campaign, name);
        flaws += print_tables(tables) + print_timelines(lane, windows, &mut pauses);
        let sum = |figure: fn(&Verdict) -> usize| tables.iter().map(figure).sum::<usize>() as u64;
        let figures = [
            faults,
            sum(|t| t.changes),
            sum(|t| t.lost),
            sum(|t| t.repeats),
        ];
        rows.push((name, figures));
    }
    rows.push((BROKERS, [print_faults(campaign, BROKERS), 0, 0, 0]));
    println!("  longest pause of a table, while every partition had a leader");
    for fault in campaign.schedule.counts(BROKERS).into_keys() {
        if let Some(pause) = pauses.iter().filter(|pause| pause.fault == fault).max() {
            println!("  {:>5.1} s  {fault}", pause.length.as_secs_f64());
        }
    }

    let totals = std::array::from_fn(|column| rows.iter().map(|(_, row)| row[column]).sum());
    rows.push(("in all", totals));
    println!("\n                   faults  changes     lost repeated");
    for (name, figures) in rows {
        let figures = figures.map(|figure| format!("{figure:>9}")).concat();
        println!("{name:<16}{figures}");
    }
    if let Some(Pause {
        length,
        table,
        fault,
        ..
    }) = pauses.iter().max()
    {
        println!("Longest pause: {length:.1?}, of {table}, after \"{fault}\"");
    }
    flaws
}

fn print_faults(campaign: &Campaign, target: &str) -> u64 {
    println!("\n{target}");
    let counts = campaign.schedule.counts(target);
    for (fault, count) in &counts {
        println!("  {count:>5}  {fault}");
    }
    counts.values().sum()
}

fn print_tables(tables: &[Verdict]) -> usize {
    println!("  table            changes   events  aborted     lost  repeats  reloads    flaws");
    for table in tables {
        let figures = [
            table.changes,
            table.events,
            table.aborted,
            table.lost,
            table.repeats,
            table.reloads,
            table.flaws.len(),
        ];
        let figures = figures.map(|figure| format!("{figure:>9}")).concat();
        println!("  {:<15}{figures}", table.name);
        print_flaws(&table.flaws);
    }
    tables.iter().map(|table| table.flaws.len()).sum()
}

fn print_timelines(lane: &Servers, windows: &[Window], pauses: &mut Vec<Pause>) -> usize {
    let loader = lane.observer.loader.iter().map(|loader| ("load", loader));
    let mut count = 0;
    for (command, observed) in [("run", &lane.observer.connector)]
        .into_iter()
        .chain(loader)
    {
        let timeline = observed.timeline();
        let (own, flaws) = (timeline.pauses(windows), timeline.flaws(windows));
        println!(
            "  {command}: longest pause for a broker {:.1?}, longest standstill while ready {:.1?}, {} flaws",
            own.iter()
                .map(|pause| pause.length)
                .max()
                .unwrap_or_default(),
            timeline.longest_ready(),
            flaws.len()
        );
        print_flaws(&flaws);
        pauses.extend(own);
        count += flaws.len();
    }
    count
}

fn print_flaws(flaws: &[String]) {
    for flaw in flaws.iter().take(FLAWS_SHOWN) {
        println!("    {flaw}");
    }
}
