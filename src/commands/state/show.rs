//! `rowtide state show`, which needs no login to the source unless the state is kept there.

use std::collections::BTreeSet;
use std::fmt;

use chrono::{DateTime, SecondsFormat, Utc};
use rowtide_core::{
    Checkpoint, Error, InitialLoad, Note, Outcome, Point, ReadMode, Request, Result, StateKey,
    TableName, decode_state,
};
use serde::Serialize;

use crate::cli::ShowArgs;
use crate::commands::last_run::RunReport;
use crate::commands::{print, print_verbatim};
use crate::config::Config;
use crate::connect;
use crate::connector::checkpoint_in;
use crate::terminal::one_line;

/// The `--json` output. Scripts depend on it, so it is kept apart from the stored format.
#[derive(Default, Serialize)]
struct Report {
    table: String,
    phase: &'static str,
    mode: Option<String>,
    capture_instance: Option<String>,
    epoch: u32,
    lsn: Option<String>,
    version: Option<i64>,
    loaded_rows: Option<u64>,
    topics: Vec<String>,
    last_run: Option<RunReport>,
    error: Option<String>,
    pending_request: Option<String>,
    warnings: Vec<String>,
    notes: Vec<Note>,
}

pub async fn show(config: &Config, ShowArgs { table, json }: ShowArgs) -> Result<()> {
    let store = connect::store(config, &*connect::kafka(config)?)?;
    let (stored, messages) = (
        store.checkpoints(ReadMode::NoWait).await?,
        store.messages().await?,
    );
    let known: BTreeSet<_> = stored
        .keys()
        .chain(messages.keys())
        .filter_map(StateKey::table)
        .collect();
    let tables = match &table {
        Some(pattern) => pattern.select(known)?,
        None => known.into_iter().collect(),
    };
    if let Some(pattern) = table.filter(|_| tables.is_empty()) {
        return Err(Error::permanent(format!(
            "connector {} has no state for {pattern}",
            config.name
        )));
    }
    if tables.is_empty() {
        tracing::info!("connector {} has no state yet", config.name);
    }
    for table in tables {
        let request = messages.get(&StateKey::Request(table.clone()));
        let request = request.and_then(|bytes| decode_state(bytes).ok());
        let report = match checkpoint_in(&stored, table).transpose() {
            Ok(checkpoint) => Report::new(table, checkpoint.unwrap_or_default(), request),
            Err(error) => Report {
                table: table.to_string(),
                phase: "unreadable",
                error: Some(error.message),
                ..Report::default()
            },
        };
        match json {
            true => print(serde_json::json!(report))?,
            false => print_verbatim(report)?,
        };
    }
    Ok(())
}

impl Report {
    fn new(table: &TableName, checkpoint: Checkpoint, request: Option<Request>) -> Self {
        let Checkpoint {
            epoch,
            stream,
            layout,
            last_request,
            last_run,
            warnings,
            notes,
            ..
        } = checkpoint;
        let mut report = Self {
            table: table.to_string(),
            phase: "new",
            epoch,
            topics: layout.map(|layout| layout.topics).unwrap_or_default(),
            pending_request: request
                .filter(|r| Some(&r.id) != last_request.as_ref())
                .map(|r| r.summary),
            warnings,
            notes,
            ..Self::default()
        };
        if let Some(stream) = stream {
            report.mode = Some(stream.mode.to_string());
            report.capture_instance = stream.origin.capture.instance_name().map(str::to_owned);
            match stream.position {
                Point::Lsn(lsn) => report.lsn = Some(lsn.to_string()),
                Point::Version(version) => report.version = Some(version),
            }
            (report.phase, report.loaded_rows) = match stream.load {
                None => ("streaming", None),
                Some(_) if stream.repair.is_some() => ("repairing", None),
                Some(InitialLoad::Requested) => ("loading", Some(0)),
                Some(InitialLoad::Copying { rows, .. }) => ("loading", Some(rows)),
                Some(InitialLoad::Sweeping { .. }) => ("sweeping", None),
            };
        }
        if let Some(run) = last_run {
            report.last_run = Some(RunReport::from(&run));
            if let Outcome::Stopped(cause) = run.outcome {
                (report.phase, report.error) = ("stopped", Some(cause));
            }
        }
        report
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |at: DateTime<Utc>| at.to_rfc3339_opts(SecondsFormat::Secs, true);
        let position = self
            .lsn
            .clone()
            .or(self.version.map(|version| format!("version {version}")));
        let run = self.last_run.as_ref().map(
            |RunReport {
                 started,
                 updated,
                 events,
                 outcome,
             }| {
                format!(
                    "{outcome}, {events} events, {} to {}",
                    time(*started),
                    time(*updated)
                )
            },
        );
        let single = [
            ("mode", self.mode.clone()),
            ("instance", self.capture_instance.clone()),
            (
                "position",
                position.map(|position| format!("{position}, epoch {}", self.epoch)),
            ),
            (
                "loaded",
                self.loaded_rows.map(|rows| format!("{rows} rows")),
            ),
            ("last run", run),
            ("error", self.error.clone()),
            ("requested", self.pending_request.clone()),
        ];
        let lines = (single
            .into_iter()
            .filter_map(|(label, text)| Some((label, text?))))
        .chain(self.topics.iter().map(|topic| ("topic", topic.clone())))
        .chain(
            self.warnings
                .iter()
                .map(|warning| ("warning", warning.clone())),
        )
        .chain(
            self.notes
                .iter()
                .map(|note| ("note", format!("{} {}", time(note.at), note.text))),
        );
        write!(f, "{}: {}", one_line(&self.table), self.phase)?;
        lines
            .into_iter()
            .try_for_each(|(label, text)| write!(f, "\n  {label:<10} {}", one_line(text)))
    }
}
