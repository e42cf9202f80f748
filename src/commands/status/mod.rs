//! `rowtide status`, which asks the servers and so works whether or not the connector runs.

mod report;

use std::time::Duration;

use chrono::{DateTime, Utc};
use rowtide_core::{Checkpoint, Error, Load, Outcome, Point, Result, Source, TableName, Watch};
use rowtide_sqlserver::SqlServer;
use tokio::time::sleep;

use super::check::look::{Downstream, Look};
use super::{print, print_verbatim};
use crate::cli::StatusArgs;
use crate::config::Config;
use crate::connect;
use crate::monitor::vitals::Vitals;
use crate::pipeline::plan::Step;
use crate::pipeline::{feeds, roster};
use crate::terminal::brief;
use report::{Phase, Report, TableReport};

/// For a running connector to see a change, publish it and save.
const SECOND_LOOK_AFTER: Duration = Duration::from_secs(2);

pub async fn status(config: &Config, StatusArgs { json }: StatusArgs) -> Result<()> {
    let mut report = look(config).await?;
    if report.may_be_hasty() {
        sleep(SECOND_LOOK_AFTER).await;
        report = look(config).await?;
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

async fn look(config: &Config) -> Result<Report> {
    let feeds = feeds(&config.required_tables()?);
    let source = connect::source(config)?;
    let as_of = Utc::now();
    let downstream = Downstream::reach(config).await?;
    let upstream = async {
        let look = Look::take(config, &source, &downstream, &feeds).await?;
        let vitals = Vitals::take(&source, &look.survey.database, &feeds, &config.health).await?;
        Ok::<_, Error>((look, vitals))
    };
    let upstream = upstream.await;

    let mut report = Report::new(config, &downstream, upstream.as_ref().map(|(_, v)| v));
    if let Ok((look, _)) = &upstream {
        report.warnings.clone_from(&look.omissions);
    }
    let tables: Vec<_> = match (&upstream, &downstream.state) {
        (Ok((look, _)), _) => look.roster.keys().cloned().collect(),
        (Err(_), Ok(state)) => roster::started_tables(&state.checkpoints),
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
                if let Ok((look, vitals)) = &upstream {
                    let judge = Judge {
                        source: &source,
                        stall_after: config.health.unsaved_stall_after(),
                        as_of,
                        look,
                        vitals,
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
    look: &'a Look<'a>,
    vitals: &'a Vitals,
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
        let step = self.look.step(table, checkpoint).await?;
        let Some(stream) = &checkpoint.stream else {
            // What would stop it now comes before what stopped it last.
            if let Some(columns) = self.look.describe(table).await {
                let forecast = self.look.forecast(columns?).await;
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
        let (lag, age) = match (&step, self.look.survey.heads.of(feed)) {
            (Step::Restart { gap, .. }, _) => {
                row.warnings.push(format!("{gap}. It will be loaded again"));
                (behind_for, Duration::MAX)
            }
            (_, Some(head)) if stream.position < head => {
                let span = Watch {
                    table: table.clone(),
                    capture: stream.origin.capture.clone(),
                    after: stream.position,
                    to: head,
                };
                self.ages(span, behind_for).await?
            }
            _ => Default::default(),
        };
        row.lag_seconds = Some(lag.as_secs());
        row.retention_left_seconds = self.vitals.time_left(feed, age).map(|left| left.as_secs());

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
            _ if self.vitals.is_stalled(feed) => row.phase = Phase::Stalled,
            Some(Outcome::Succeeded | Outcome::Interrupted) => row.phase = Phase::Idle,
            _ if stream.load.is_some() => row.phase = Phase::Loading,
            _ => row.phase = Phase::Streaming,
        }
        if let Some(Load::Copying { rows, .. }) = stream.load {
            row.loaded_rows = Some(rows);
        }
        Ok(())
    }

    /// The ages of the table's first change in a span, and of the span's start.
    async fn ages(&self, mut span: Watch, behind_for: Duration) -> Result<(Duration, Duration)> {
        let Point::Lsn(position) = span.after else {
            // Change Tracking shows no times, so the last save is the nearest that is known.
            let is_quiet = self.source.probe(&[span]).await? == [true];
            return Ok((
                if is_quiet { Duration::ZERO } else { behind_for },
                behind_for,
            ));
        };
        // The saved instance may have been dropped since another took over.
        let facts = self.look.survey.facts(span.after.feed(), &span.table);
        let captures = facts.map_or(&[][..], |facts| &facts.table.captures);
        if let [only] = captures {
            span.capture = only.id.clone();
        }
        let lag = self.source.age_of_first_change(&span).await?;
        let age = self.source.age_after(position).await?;
        let spent = (Utc::now() - self.as_of).to_std().unwrap_or_default();
        Ok((
            lag.unwrap_or_default().saturating_sub(spent),
            age.unwrap_or_default(),
        ))
    }
}
