//! `rowtide verify`

mod report;
mod targets;

use std::time::{Duration, Instant};

use rowtide_core::{Error, Result, TableName, TablePattern};
use tracing::{Instrument, error_span};

use crate::config::Config;
use crate::connector_view::ConnectorView;
use crate::requests::submit::{Draft, post_repair};
use crate::verify::{Inputs, Summary, Verdict, verify_table};
use report::Report;
use targets::Targets;

/// The checkpoints and the catalog are read for all tables at once, and are reused for this long.
const READ_AGE_MAX: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// A table or a pattern; every configured table by default
    table: Option<TablePattern>,

    /// Also compare each warehouse table with its topic
    #[arg(long)]
    warehouse: bool,

    /// Have the connector publish the keys that differ, and the loader mend the rows that do
    #[arg(long)]
    repair: bool,

    /// Print one JSON line for each difference, and one for each table
    #[arg(long)]
    json: bool,

    /// List at most this many keys for each table. All are counted and repaired
    #[arg(long, value_name = "KEYS", default_value_t = 1000)]
    limit: u64,
}

pub async fn verify(config: &Config, arguments: VerifyArgs) -> Result<()> {
    let targets = match arguments.warehouse {
        true => Some(Targets::select(config, arguments.table.as_ref()).await?),
        false => None,
    };
    let mut verdicts = Vec::new();
    if targets.is_none() || !config.tables.is_empty() {
        let mut connector = ConnectorView::read(config).await?;
        let tables = select_sources(&connector, arguments.table.as_ref(), targets.as_ref())?;
        verdicts = verify_sources(config, &mut connector, &tables, &arguments).await?;
    }
    if let Some(targets) = targets {
        let VerifyArgs {
            repair,
            json,
            limit,
            ..
        } = arguments;
        verdicts.extend(targets.verify(config, repair, json, limit).await?);
        if let Some(error) = targets.unmatched.into_iter().next() {
            return Err(error);
        }
    }
    let count = |wanted: &[Verdict]| verdicts.iter().filter(|v| wanted.contains(v)).count();
    match (
        count(&[Verdict::Different, Verdict::Failed]),
        count(&[Verdict::Equal, Verdict::Repaired]),
    ) {
        (0, 0) => Err(Error::permanent("no table could be verified")),
        (0, _) => Ok(()),
        (bad, _) => Err(Error::permanent(format!(
            "{bad} of {} tables differ or could not be compared",
            verdicts.len()
        ))),
    }
}

/// A target's source must be among them, or its topic could be out of date unseen.
fn select_sources(
    connector: &ConnectorView,
    pattern: Option<&TablePattern>,
    targets: Option<&Targets>,
) -> Result<Vec<TableName>> {
    let mut tables = match pattern {
        Some(pattern) => connector.select(pattern)?,
        None => connector.selection.keys().collect(),
    };
    let targets = targets.iter().flat_map(|targets| &targets.tables);
    for table in targets
        .map(|selected| &selected.table)
        .filter(|table| table.topic.is_none())
    {
        let (source, target) = (&table.destination.source, &table.destination.target);
        let unfed = |error: Error| Error::permanent(format!("nothing feeds {target}: {error}"));
        tables.push(connector.find(source).map_err(unfed)?);
    }
    tables.sort_unstable();
    tables.dedup();
    match pattern.filter(|_| tables.is_empty()) {
        Some(pattern) => Err(Error::config(format!(
            "{pattern} is none of the config's tables"
        ))),
        None => Ok(tables.into_iter().cloned().collect()),
    }
}

async fn verify_sources(
    config: &Config,
    connector: &mut ConnectorView,
    tables: &[TableName],
    arguments: &VerifyArgs,
) -> Result<Vec<Verdict>> {
    let (mut verdicts, mut read_at) = (Vec::new(), Instant::now());
    for table in tables {
        let mut summary = Summary::new(table);
        let mut report = Report {
            table,
            json: arguments.json,
            keys_left: arguments.limit,
        };
        let verified = async {
            if read_at.elapsed() > READ_AGE_MAX {
                connector.refresh(config).await?;
                read_at = Instant::now();
            }
            let inputs = Inputs {
                config,
                source: &*connector.source,
                store: &*connector.store,
                topics: &*connector.kafka.topic_reader(),
                stored: &connector.stored,
                source_state: &connector.source_state,
                table,
                entry: &connector.selection[table],
            };
            let post_request = arguments.repair.then_some(async |summary, action| {
                post_repair(connector, Draft::new(table, summary, action)).await
            });
            let print = |mismatch, key: &dyn Fn() -> _| report.print_mismatch(mismatch, key);
            verify_table(&inputs, &mut summary, print, post_request).await
        };
        if let Err(error) = verified
            .instrument(error_span!("table", name = %table))
            .await
        {
            summary.conclude(Verdict::Failed, Some(error.message));
        }
        report.print_summary(&summary)?;
        verdicts.push(summary.result);
    }
    Ok(verdicts)
}
