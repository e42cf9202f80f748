//! The page at `/`: plain HTML that reloads itself, with no script and no outside asset.
//!
//! Invariant: text reaches the page only through maud, which escapes it.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::health::{Health, Phase, TableHealth};
use super::throughput::{Rates, SAMPLE_INTERVAL, SAMPLES, Throughput};
use crate::terminal::format_duration;

const STYLE: &str = include_str!("page.css");

pub fn render(name: &str, health: &Health, throughput: &Throughput) -> String {
    let mut tables: Vec<_> = health
        .tables
        .iter()
        .map(|t| (t, throughput.rates(&t.name)))
        .collect();
    // Stalled and stopped tables come first, so that they are easy to find in a long list.
    tables.sort_by_key(|(table, _)| !matches!(table.phase, Phase::Stalled | Phase::Stopped));
    let total: Rates = std::array::from_fn(|i| tables.iter().map(|(_, r)| r[i]).sum());
    let (readiness, class) = match health.problems.is_empty() {
        true => ("ready", "streaming"),
        false => ("not ready", "stopped"),
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content="5";
                link rel="icon" href="data:,";
                title { (name) ": " (readiness) " · rowtide" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    h1 { (name) }
                    span #verdict class={ "badge " (class) } { (readiness) }
                    @if let Some(job) = health.capture {
                        span .quiet { "capture health: " (job.health) }
                    }
                }
                @if !health.problems.is_empty() {
                    ul #problems { @for problem in &health.problems { li { (problem) } } }
                }
                figure {
                    figcaption {
                        span { strong { (count(total[SAMPLES - 1])) } " events a second" }
                        span .quiet {
                            "last " (format_duration(SAMPLE_INTERVAL * SAMPLES as u32))
                            ", peak " (count(peak(&total)))
                        }
                    }
                    (plot(&total))
                }
                table {
                    thead { tr {
                        th { "Table" } th { "Mode" } th { "Phase" }
                        @for heading in ["Lag", "Retention left", "Events", "Events/s"] {
                            th .number { (heading) }
                        }
                        th { "Throughput" }
                    } }
                    tbody { @for (table, rates) in &tables { (row(table, rates)) } }
                }
                footer .quiet {
                    "rowtide " (env!("CARGO_PKG_VERSION")) " · "
                    a href="metrics" { "metrics" } " · " a href="readyz" { "readiness" }
                }
            }
        }
    };
    page.into_string()
}

fn row(table: &TableHealth, rates: &Rates) -> Markup {
    let phase: &str = table.phase.into();
    html! {
        tr {
            th scope="row" { (table.name) }
            td { (table.status.mode) }
            td {
                span class={ "badge " (phase) } { (phase) }
                @if let Some((rows, estimate)) = table.status.load {
                    " " progress value=(rows) max=(estimate.max(rows).max(1)) {}
                }
            }
            td .number { (format_duration(table.lag)) }
            td .number { (table.retention_left.map_or("unknown".into(), format_duration)) }
            td .number { (count(table.status.events as f64)) }
            td .number { (count(rates[SAMPLES - 1])) }
            td { (plot(rates)) }
        }
    }
}

fn count(number: f64) -> String {
    indicatif::HumanCount(number.ceil() as u64).to_string()
}

fn peak(rates: &[f64]) -> f64 {
    rates.iter().copied().fold(0.0, f64::max)
}

/// Draws a line chart that is scaled to its own peak.
fn plot(rates: &Rates) -> Markup {
    let (top, last) = (peak(rates).max(1.0), SAMPLES - 1);
    let point = |(x, rate): (usize, &f64)| format!("{x},{:.0} ", 100.0 - 96.0 * rate / top);
    let line: String = rates.iter().enumerate().map(point).collect();
    let label = format!("events a second, with a peak of {}", count(peak(rates)));
    html! {
        svg role="img" aria-label=(label) viewBox={ "0 0 " (last) " 101" } preserveAspectRatio="none" {
            polygon points={ "0,100 " (line) (last) ",100" } {}
            polyline points=(line) {}
        }
    }
}
