//! `rowtide status`, which asks the servers and so works whether or not the connector runs.

mod report;

use std::time::Duration;

use chrono::{DateTime, Utc};
use rowtide_core::{
    ChangeRange, Checkpoint, Error, InitialLoad, Outcome, Point, Result, Source, TableName,
};
use rowtide_sqlserver::{SqlServer, inspect};
use tokio::time::sleep;

use super::{print, print_verbatim};
use crate::cli::StatusArgs;
use crate::config::Config;
use crate::connect;
use crate::dry_run::{Downstream, DryRun};
use crate::monitor::capture_status::CaptureStatus;
use crate::pipeline::reader::plan::Step;
use crate::pipeline::{feeds, selection};
use crate::terminal::brief;
use report::{Phase, Report, TableReport};

/// For a running connector to see a change, publish it and save.
const SECOND_LOOK_AFTER: Duration = Duration::from_secs(2);

pub async fn status(config: &Config, StatusArgs { json }: StatusArgs) -> Result<()> {
    let mut report = dry_run(config).await?;
    if report.may_be_hasty() {
        sleep(SECOND_LOOK_AFTER).await;
        report = dry_run(config).await?;
    }
    match json {
        true => print(serde_json::json!(report))?,
        false => print_verbatim(&report)?,
    };
    match report.is_healthy() {
        true => Ok(()),
        false => Err(Error::permanent(format!(
            "connector {} is not healthy",
            config.name
        ))),
    }
}

async fn dry_run(config: &Config) -> Result<Report> {
    let feeds = feeds(&config.required_tables()?);
    let source = connect::source(config)?;
    let as_of = Utc::now();
    let downstream = Downstream::reach(config).await?;
    let upstream = async {
        let dry_run = DryRun::take(config, &source, &downstream, &feeds).await?;
        let capture_status = CaptureStatus::take(
            &source,
            &dry_run.source_state.database,
            &feeds,
            &config.health,
        )
        .await?;
        Ok::<_, Error>((dry_run, capture_status))
    };
    let upstream = upstream.await;

    let mut report = Report::new(config, &downstream, upstream.as_ref().map(|(_, v)| v));
    if let Ok((dry_run, _)) = &upstream {
        report.warnings.clone_from(&dry_run.omissions);
    }
    let tables: Vec<_> = match (&upstream, &downstream.state) {
        (Ok((dry_run, _)), _) => dry_run.selection.keys().cloned().collect(),
        (Err(_), Ok(state)) => selection::started_tables(&state.checkpoints),
        (Err(_), Err(_)) => Vec::new(),
    };
    for table in tables {
        let mut row = TableReport::new(&table);
        match downstream
            .state
            .as_ref()
            .map(|state| state.checkpoint(&table))
        {
            Err(_) => {}
            Ok(Err(damage)) => row.stop(damage.message),
            Ok(Ok(checkpoint)) => {
                row.show(&checkpoint);
                if let Ok((dry_run, capture_status)) = &upstream {
                    let judge = Judge {
                        source: &source,
                        stall_after: config.health.unsaved_stall_after(),
                        as_of,
                        dry_run,
                        capture_status,
                    };
                    match judge.table(&table, &checkpoint, &mut row).await {
                        Ok(()) => {}
                        // Our own question failed, which says nothing of the table.
                        Err(error) if error.is_retriable() => {
                            row.error.get_or_insert(error.message);
                        }
                        Err(error) => row.stop(error.message),
                    }
                }
            }
        }
        report.add(row);
    }
    Ok(report)
}

struct Judge<'a> {
    source: &'a SqlServer,
    dry_run: &'a DryRun<'a>,
    capture_status: &'a CaptureStatus,
    stall_after: Duration,
    /// Before the checkpoints were read. The time since then is no lag of the connector's.
    as_of: DateTime<Utc>,
}

impl Judge<'_> {
    /// Fills in what only the source knows. It fails with what stops the table.
    async fn table(
        &self,
        table: &TableName,
        checkpoint: &Checkpoint,
        row: &mut TableReport,
    ) -> Result<()> {
        let step = self.dry_run.step(table, checkpoint).await?;
        let Some(stream) = &checkpoint.stream else {
            // What would stop it now comes before what stopped it last.
            if let Some(columns) = self.dry_run.describe(table).await {
                let forecast = self.dry_run.forecast(columns?).await;
                forecast.errors.into_iter().next().map_or(Ok(()), Err)?;
            }
            if step == Step::Wait {
                (row.phase, row.error) = (Phase::Waiting, None);
            } else if row.phase != Phase::Stopped {
                row.phase = Phase::New;
            }
            return Ok(());
        };
        let (feed, run) = (stream.position.feed(), checkpoint.last_run.as_ref());
        let since = |time: DateTime<Utc>| (self.as_of - time).to_std().unwrap_or_default();
        let unsaved_for = run.map(|run| since(run.updated)).unwrap_or_default();
        let behind_for = run.map(|run| since(run.caught_up_at())).unwrap_or_default();
        let (lag, age) = match (&step, self.dry_run.source_state.max_positions.of(feed)) {
            (Step::Restart { gap, .. }, _) => {
                row.warnings.push(format!("{gap}. It will be loaded again"));
                (behind_for, Duration::MAX)
            }
            (_, Some(max_position)) if stream.position < max_position => {
                let span = ChangeRange {
                    table: table.clone(),
                    capture: stream.origin.capture.clone(),
                    after: stream.position,
                    to: max_position,
                };
                self.ages(span, behind_for).await?
            }
            _ => Default::default(),
        };
        row.lag_seconds = Some(lag.as_secs());
        row.retention_left_seconds = self
            .capture_status
            .time_left(feed, age)
            .map(|left| left.as_secs());

        let has_work = lag > self.stall_after || stream.load.is_some();
        match run.map(|run| &run.outcome) {
            Some(Outcome::Stopped(_)) => {}
            _ if has_work && unsaved_for > self.stall_after => {
                row.phase = Phase::Stalled;
                row.error = Some(format!(
                    "work is waiting, and nothing has been saved for {}. Check that `rowtide run` \
                     is running, and read its log",
                    brief(unsaved_for)
                ));
            }
            _ if self.capture_status.is_stalled(feed) => row.phase = Phase::Stalled,
            Some(Outcome::Succeeded | Outcome::Interrupted) => row.phase = Phase::Idle,
            _ if stream.load.is_some() => row.phase = Phase::Loading,
            _ => row.phase = Phase::Streaming,
        }
        if let Some(InitialLoad::Copying { rows, .. }) = stream.load {
            row.loaded_rows = Some(rows);
        }
        Ok(())
    }

    /// The ages of the table's first change in a span, and of the span's start.
    async fn ages(
        &self,
        mut span: ChangeRange,
        behind_for: Duration,
    ) -> Result<(Duration, Duration)> {
        let Point::Lsn(position) = span.after else {
            // Change Tracking shows no times, so the last save is the nearest that is known.
            let is_quiet = self.source.probe(&[span]).await? == [true];
            return Ok((
                if is_quiet { Duration::ZERO } else { behind_for },
                behind_for,
            ));
        };
        // The saved instance may have been dropped since another took over.
        let facts = self
            .dry_run
            .source_state
            .facts(span.after.feed(), &span.table);
        let captures = facts.map_or(&[][..], |facts| &facts.table.captures);
        if let [only] = captures {
            span.capture = only.id.clone();
        }
        let lag = inspect::age_of_first_change(self.source, &span).await?;
        let age = inspect::age_after(self.source, position).await?;
        let spent = (Utc::now() - self.as_of).to_std().unwrap_or_default();
        Ok((
            lag.unwrap_or_default().saturating_sub(spent),
            age.unwrap_or_default(),
        ))
    }
}
