//! The report of `status`, as JSON and as a table.

use std::fmt;
use std::time::Duration;

use chrono::{SecondsFormat, TimeDelta, Utc};
use rowtide_core::{Checkpoint, Error, Feed, Outcome, Point, TableName};
use serde::Serialize;

use super::last_run::RunReport;
use crate::config::Config;
use crate::dry_run::SinkStatus;
use crate::monitor::capture_status::{CaptureHealth, CaptureStatus};
use crate::terminal::{format_duration, one_line};

#[derive(Serialize)]
pub struct Report {
    name: String,
    pub healthy: bool,
    /// The problems of the servers. A table's error is in its own report.
    problems: Vec<String>,
    /// Warnings about the tables that patterns leave out.
    pub warnings: Vec<String>,
    capture: Option<CaptureReport>,
    tables: Vec<TableReport>,
}

#[derive(Serialize)]
struct CaptureReport {
    health: CaptureHealth,
    staleness_seconds: Option<u64>,
    retention_seconds: Option<u64>,
    retention_assumed: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    /// The source or the state store does not answer.
    #[default]
    Unknown,
    New,
    Waiting,
    Loading,
    Backfilling,
    Streaming,
    /// The table's last run ended without an error.
    Idle,
    Stalled,
    Stopped,
}

#[derive(Default, Serialize)]
pub struct TableReport {
    table: String,
    pub phase: Phase,
    mode: Option<String>,
    lsn: Option<String>,
    version: Option<i64>,
    pub lag_seconds: Option<u64>,
    pub retention_left_seconds: Option<u64>,
    pub loaded_rows: Option<u64>,
    last_run: Option<RunReport>,
    pub error: Option<String>,
    pub warnings: Vec<String>,
    /// The notes of the last day. `state show` also lists older ones.
    pub notes: Vec<String>,
}

impl Report {
    pub fn new(
        config: &Config,
        sink: &SinkStatus,
        capture_status: Result<&CaptureStatus, &Error>,
        tables: Vec<TableReport>,
    ) -> Self {
        let errors = [
            capture_status.err(),
            sink.brokers.as_ref().err(),
            sink.state.as_ref().err(),
            sink.registry.as_ref().err(),
        ];
        let mut problems: Vec<_> = errors.into_iter().flatten().map(Error::to_string).collect();
        problems.dedup();
        let capture_status = capture_status.ok();
        let job = capture_status.and_then(|status| status.capture);
        problems.extend(job.and_then(|job| job.stall_message()));
        let retention = capture_status.and_then(|status| status.retention(Feed::Cdc));
        let unhealthy = [Phase::Unknown, Phase::Stalled, Phase::Stopped];
        let is_healthy = |table: &TableReport| !unhealthy.contains(&table.phase);
        Self {
            name: config.name.clone(),
            // A connector with no table is not healthy.
            healthy: problems.is_empty() && !tables.is_empty() && tables.iter().all(is_healthy),
            capture: job.map(|job| CaptureReport {
                health: job.health,
                staleness_seconds: job.ages.commit.map(|age| age.as_secs()),
                retention_seconds: retention.map(|retention| retention.period.as_secs()),
                retention_assumed: retention.is_some_and(|retention| retention.is_assumed),
            }),
            problems,
            warnings: Vec::new(),
            tables,
        }
    }

    /// Whether a table may only seem stalled. With Change Tracking, nothing is saved while the
    /// database is idle, so the first change after an idle hour seems to have waited for that hour.
    pub fn may_be_false_stall(&self) -> bool {
        self.tables.iter().any(|table| {
            let runs = matches!(&table.last_run, Some(run) if run.outcome == "running");
            table.phase == Phase::Stalled && table.version.is_some() && runs
        })
    }
}

impl TableReport {
    pub fn new(table: &TableName) -> Self {
        Self {
            table: table.to_string(),
            ..Self::default()
        }
    }

    pub fn stop(&mut self, cause: String) {
        (self.phase, self.error) = (Phase::Stopped, Some(cause));
    }

    /// Fills in what the checkpoint alone shows.
    pub fn fill_from(&mut self, checkpoint: &Checkpoint) {
        self.warnings = checkpoint.warnings.clone();
        let since = Utc::now() - TimeDelta::days(1);
        let recent = checkpoint.notes.iter().filter(|note| note.at > since);
        self.notes = recent.map(|note| note.text.clone()).collect();
        if let Some(stream) = &checkpoint.stream {
            self.mode = Some(stream.mode.to_string());
            match stream.position {
                Point::Lsn(lsn) => self.lsn = Some(lsn.to_string()),
                Point::Version(version) => self.version = Some(version),
            }
        }
        let Some(run) = &checkpoint.last_run else {
            return;
        };
        if let Outcome::Stopped(cause) = &run.outcome {
            self.stop(cause.clone());
        }
        self.last_run = Some(run.into());
    }

    fn cells(&self) -> [String; 7] {
        let age = |seconds: Option<u64>| seconds.map(|s| format_duration(Duration::from_secs(s)));
        let run = self.last_run.as_ref();
        let cells = [
            Some(one_line(&self.table)),
            Some(match self.loaded_rows {
                Some(rows) => format!("{} ({rows} rows)", self.phase),
                None => self.phase.to_string(),
            }),
            (self.lsn.clone()).or(self.version.map(|version| format!("version {version}"))),
            age(self.lag_seconds),
            age(self.retention_left_seconds),
            run.map(|run| run.updated.to_rfc3339_opts(SecondsFormat::Secs, true)),
            run.map(|run| format!("{}, {} events", run.outcome, run.events)),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| "-".into()))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headers = [
            "TABLE",
            "PHASE",
            "POSITION",
            "LAG",
            "RETENTION LEFT",
            "SAVED",
            "LAST RUN",
        ];
        let mut rows = vec![headers.map(String::from)];
        rows.extend(self.tables.iter().map(TableReport::cells));
        let width = |i: usize| rows.iter().map(|row| row[i].chars().count()).max();
        let widths: Vec<_> = (0..headers.len()).filter_map(width).collect();
        let mut lines = Vec::new();
        for row in &rows {
            let cells = row
                .iter()
                .zip(&widths)
                .map(|(cell, width)| format!("{cell:width$}  "));
            lines.push(cells.collect::<String>().trim_end().to_owned());
        }
        lines.push(String::new());
        if let Some(capture) = &self.capture {
            let hint = match capture.health {
                CaptureHealth::Unknown => "; `rowtide check` says why",
                _ => "",
            };
            lines.push(format!("capture health: {}{hint}", capture.health));
        }
        if self.tables.is_empty() && self.problems.is_empty() {
            lines.push("error: no captured table fits the config".into());
        }
        let error = |text| one_line(format_args!("error: {text}"));
        lines.extend(self.problems.iter().map(error));
        let warning = |text| one_line(format_args!("warning: {text}"));
        lines.extend(self.warnings.iter().map(warning));
        for report in &self.tables {
            let remarks = [
                ("error", report.error.as_slice()),
                ("warning", &report.warnings),
                ("note", &report.notes),
            ];
            for (kind, texts) in remarks {
                let line = |text| one_line(format_args!("{kind}: {}: {text}", report.table));
                lines.extend(texts.iter().map(line));
            }
        }
        f.write_str(lines.join("\n").trim_end())
    }
}
