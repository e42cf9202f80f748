//! `rowtide verify`

mod report;

use std::time::{Duration, Instant};

use rowtide_core::{Error, Result, TablePattern};
use tracing::{Instrument, error_span};

use crate::config::Config;
use crate::connector_view::ConnectorView;
use crate::requests::submit::{Draft, post_repair};
use crate::verify::{Inputs, Summary, Verdict, verify_table};
use report::Report;

/// The checkpoints and the catalog are read for all tables at once, and are reused for this long.
const READ_AGE_MAX: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// A table or a pattern; every configured table by default
    table: Option<TablePattern>,

    /// Have the connector publish the keys that differ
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
    let mut connector = ConnectorView::read(config).await?;
    let tables = match &arguments.table {
        Some(pattern) => connector.select(pattern)?,
        None => connector.selection.keys().collect(),
    };
    if let Some(pattern) = arguments.table.as_ref().filter(|_| tables.is_empty()) {
        return Err(Error::config(format!(
            "{pattern} is none of the config's tables"
        )));
    }

    let tables = Vec::from_iter(tables.into_iter().cloned());
    let (mut verdicts, mut read_at) = (Vec::new(), Instant::now());
    for table in &tables {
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
                post_repair(&connector, Draft::new(table, summary, action)).await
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
