//! A connector's metrics. Alerts and dashboards depend on every name and label here.

use std::time::Duration;

use strum::VariantArray;

use super::capture_status::CaptureHealth;
use super::health::{Health, Phase, TableHealth};
use crate::http::Metrics;

type TableValue = fn(&TableHealth) -> Option<f64>;

const TABLE_METRICS: [(&str, &str, TableValue); 8] = [
    ("events_total", "Committed events, tombstones aside.", |t| {
        Some(t.status.events as f64)
    }),
    (
        "bytes_total",
        "Committed keys and values, before compression.",
        |t| Some(t.status.bytes as f64),
    ),
    (
        "errors_total",
        "Faults of one table, retried or not.",
        |t| Some(t.status.activity.errors() as f64),
    ),
    (
        "replaced_values_total",
        "Text values that hold U+FFFD.",
        |t| Some(t.status.replaced_values as f64),
    ),
    (
        "lag_seconds",
        "How long the oldest unpublished change has waited.",
        |t| Some(seconds(t.lag)),
    ),
    (
        "retention_left_seconds",
        "Time until cleanup may overtake the table.",
        |t| t.retention_left.map(seconds),
    ),
    (
        "initial_load_rows",
        "Rows that the current load has published.",
        |t| t.status.load.map(|(rows, _)| rows as f64),
    ),
    (
        "initial_load_estimated_rows",
        "The server's estimate of the rows to load.",
        |t| {
            t.status
                .load
                .map(|(rows, estimate)| estimate.max(rows) as f64)
        },
    ),
];

fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}

fn flag(is_set: bool) -> Option<u8> {
    Some(is_set.into())
}

pub fn measure(health: &Health, metrics: &mut Metrics) {
    let version = [("version", env!("CARGO_PKG_VERSION"))];
    metrics
        .family("build_info", "Always 1.")
        .sample(&version, Some(1));
    let mut ready = metrics.family("ready", "1 if /readyz answers 200.");
    ready.sample(&[], flag(health.problems.is_empty()));

    // The Prometheus Operator has a label `service` of its own, and would rename ours.
    let mut up = metrics.family(
        "dependency_up",
        "0 while calls to a server keep failing, or get no answer.",
    );
    for service in &health.services {
        up.sample(&[("dependency", service.name)], flag(service.is_up));
    }
    let mut errors = metrics.family(
        "dependency_errors_total",
        "Failed calls that all tables share.",
    );
    for service in &health.services {
        errors.sample(&[("dependency", service.name)], Some(service.errors));
    }

    if let Some(job) = health.capture {
        let mut states = metrics.family("capture_health", "1 for the state of the capture job.");
        for state in CaptureHealth::VARIANTS {
            states.sample(&[("state", &state.to_string())], flag(*state == job.health));
        }
        metrics
            .family(
                "capture_staleness_seconds",
                "The age of the newest captured commit.",
            )
            .sample(&[], job.ages.commit.map(seconds));
        metrics
            .family(
                "capture_scan_age_seconds",
                "Time since the capture job scanned the log.",
            )
            .sample(&[], job.ages.scan.map(seconds));
    }

    metrics
        .family(
            "retention_assumed",
            "1 if CDC's retention is not read from the server.",
        )
        .sample(&[], health.cdc_retention.and_then(|r| flag(r.is_assumed)));

    let tables: Vec<_> = health
        .tables
        .iter()
        .map(|t| (t.name.to_string(), t))
        .collect();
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
            waits.sample(
                &[("table", name), ("dependency", stall.waits_for.into())],
                Some(1),
            );
        }
    }
    for (metric, help, read) in TABLE_METRICS {
        let mut family = metrics.family(metric, help);
        for (name, table) in &tables {
            family.sample(&[("table", name)], read(table));
        }
    }
}
