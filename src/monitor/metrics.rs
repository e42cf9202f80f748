//! A connector's metrics. Alerts and dashboards depend on every name and label here.

use std::time::Duration;

use strum::VariantArray;

use super::capture_status::CaptureHealth;
use super::health::{Health, Phase, TableHealth};
use crate::http::Metrics;

fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}

fn flag(is_set: bool) -> Option<u8> {
    Some(is_set.into())
}

pub fn measure(health: &Health, metrics: &mut Metrics) {
    measure_connector(health, metrics);
    measure_tables(&health.tables, metrics);
}

fn measure_connector(health: &Health, metrics: &mut Metrics) {
    let mut build = metrics.family("build_info", "Always 1.");
    build.sample(&[("version", env!("CARGO_PKG_VERSION"))], Some(1));
    let is_ready = health.problems.is_empty();
    metrics.single("ready", "1 if /readyz answers 200.", flag(is_ready));

    // The label is not called `service`, because the Prometheus Operator would rename that one.
    let help = "0 while calls to a server keep failing, or get no answer.";
    let mut up = metrics.family("dependency_up", help);
    for service in &health.services {
        up.sample(&[("dependency", service.name)], flag(service.is_up));
    }
    let help = "Failed calls that all tables share.";
    let mut errors = metrics.family("dependency_errors_total", help);
    for service in &health.services {
        errors.sample(&[("dependency", service.name)], Some(service.errors));
    }

    if let Some(job) = health.capture {
        let mut states = metrics.family("capture_health", "1 for the state of the capture job.");
        for state in CaptureHealth::VARIANTS {
            states.sample(&[("state", &state.to_string())], flag(*state == job.health));
        }
        let (commit_age, scan_age) = (job.ages.commit.map(seconds), job.ages.scan.map(seconds));
        let help = "The age of the newest captured commit.";
        metrics.single("capture_staleness_seconds", help, commit_age);
        let help = "Time since the capture job scanned the log.";
        metrics.single("capture_scan_age_seconds", help, scan_age);
    }

    let is_assumed = health.cdc_retention.map(|retention| retention.is_assumed);
    let help = "1 if CDC's retention is not read from the server.";
    metrics.single("retention_assumed", help, is_assumed.and_then(flag));
}

fn measure_tables(tables: &[TableHealth], metrics: &mut Metrics) {
    let tables: Vec<_> = tables.iter().map(|t| (t.name.to_string(), t)).collect();
    let mut phases = metrics.family("table_phase", "1 for the phase that the table is in.");
    for (name, table) in &tables {
        for phase in Phase::VARIANTS {
            let labels = [("table", name.as_str()), ("phase", phase.into())];
            phases.sample(&labels, flag(*phase == table.phase));
        }
    }
    let mut waits = metrics.family("table_waits_for", "1 for what a stalled table waits for.");
    for (name, table) in &tables {
        if let Some(stall) = &table.stall {
            let dependency = stall.waits_for.into();
            waits.sample(&[("table", name), ("dependency", dependency)], Some(1));
        }
    }

    let mut per_table = |metric, help, value: fn(&TableHealth) -> Option<f64>| {
        let mut family = metrics.family(metric, help);
        for (name, table) in &tables {
            family.sample(&[("table", name)], value(table));
        }
    };
    let help = "Committed events, tombstones aside.";
    per_table("events_total", help, |t| Some(t.status.events as f64));
    let help = "Committed keys and values, before compression.";
    per_table("bytes_total", help, |t| Some(t.status.bytes as f64));
    let help = "Faults of one table, retried or not.";
    per_table("errors_total", help, |t| {
        Some(t.status.activity.errors() as f64)
    });
    let help = "Text values that hold U+FFFD.";
    per_table("replaced_values_total", help, |t| {
        Some(t.status.replaced_values as f64)
    });
    let help = "How long the oldest unpublished change has waited.";
    per_table("lag_seconds", help, |t| Some(seconds(t.lag)));
    let help = "Time until cleanup may overtake the table.";
    per_table("retention_left_seconds", help, |t| {
        t.retention_left.map(seconds)
    });
    let help = "Rows that the current load has published.";
    per_table("initial_load_rows", help, |t| Some(t.status.load?.0 as f64));
    let help = "The server's estimate of the rows to load.";
    per_table("initial_load_estimated_rows", help, |t| {
        let (rows, estimate) = t.status.load?;
        Some(estimate.max(rows) as f64)
    });
}
