//! `rowtide verify`

mod compare;
mod follow;
mod report;

use std::time::{Duration, Instant};

use rowtide_core::topic::Audit;
use rowtide_core::{Action, Checkpoint, Error, Result, TableName, TablePattern};
use tracing::{Instrument, error_span};

use crate::config::Config;
use crate::connector::{Connector, Order, checkpoint_in};
use crate::pipeline::checkpoint::requests::key_digest;
use crate::verify::differences::Mismatch;
use compare::Comparison;
use follow::Follower;
use report::{Report, Verdict};

/// A request must fit one Kafka record. With more differences than this, the table is reloaded.
const REPAIR_KEYS_MAX: usize = 20_000;
/// The checkpoints and the catalog are read for all tables at once, so small tables share a read.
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
    let mut connector = Connector::look_at(config).await?;
    let tables = match &arguments.table {
        Some(pattern) => pattern.select(connector.selection.keys())?,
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
        let mut report = Report::new(table, arguments.json, arguments.limit);
        let verified = async {
            if read_at.elapsed() > READ_AGE_MAX {
                connector.look_again(config).await?;
                read_at = Instant::now();
            }
            verify_table(config, &connector, table, arguments.repair, &mut report).await
        };
        if let Err(error) = verified
            .instrument(error_span!("table", name = %table))
            .await
        {
            report.conclude(Verdict::Failed, Some(error.message));
        }
        verdicts.push(report.print()?);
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

async fn verify_table(
    config: &Config,
    connector: &Connector,
    table: &TableName,
    repair: bool,
    report: &mut Report,
) -> Result<()> {
    let follower = Follower::new(config, connector, table);
    let checkpoint = checkpoint_in(&connector.stored, table).transpose()?;
    let checkpoint = checkpoint.unwrap_or_default();
    let Checkpoint {
        stream: Some(stream),
        layout,
        ..
    } = &checkpoint
    else {
        return Err(Error::permanent(
            "it has no position yet. Start `rowtide run` first",
        ));
    };
    let layout = layout.as_ref().filter(|_| stream.load.is_none());
    let layout = layout
        .ok_or_else(|| Error::permanent("it is being loaded. Verify it when that is done"))?;
    if let Some(reason) = connector.kafka.auditor().why_unverifiable(layout).await? {
        report.conclude(Verdict::Unverifiable, Some(reason));
        return Ok(());
    }

    let mut comparison = Comparison::begin(config, connector, table, stream, layout).await?;
    report.rows = comparison.read_table().await?;
    let is_stuck = comparison
        .confirm_suspects(&follower, checkpoint.epoch)
        .await?;
    let mut keys = Vec::new();
    let audit = comparison.audit.finish(|mismatch, key, audit| {
        if mismatch != Mismatch::Changing && keys.len() <= REPAIR_KEYS_MAX {
            keys.push(key_digest(key));
        }
        report.add(mismatch, &|| Ok(audit.key_as_json(key)))
    })?;

    if keys.is_empty() {
        report.conclude(Verdict::Equal, None);
    } else if !repair {
        let hint = "the table is stopped or has a gap, so its changes are not published. See `rowtide status`";
        report.conclude(Verdict::Different, is_stuck.then(|| hint.into()));
    } else if request_repair(connector, &follower, table, audit, keys).await? {
        report.conclude(Verdict::Repaired, None);
    } else {
        let hint =
            "the repair is requested, and the connector carries it out when the table next runs";
        report.conclude(Verdict::Different, Some(hint.into()));
    }
    Ok(())
}

/// Whether the table's owner carried the repair out while we watched.
async fn request_repair(
    connector: &Connector,
    follower: &Follower<'_>,
    table: &TableName,
    audit: Box<dyn Audit>,
    mut keys: Vec<u64>,
) -> Result<bool> {
    keys.sort_unstable();
    let repaired = keys.clone();
    let is_repaired = move |key: &[u8]| repaired.binary_search(&key_digest(key)).is_ok();
    audit.check_repair(Box::new(is_repaired)).await?;
    let (summary, action) = match keys.len() {
        count @ ..=REPAIR_KEYS_MAX => (
            format!("repair: publish {count} keys again"),
            Action::Repair(keys),
        ),
        _ => (
            format!("repair: over {REPAIR_KEYS_MAX} keys differ, so load the table again"),
            Action::Resync,
        ),
    };
    let id = connector
        .post(Order {
            table: table.clone(),
            summary,
            action,
        })
        .await?;
    let is_done = async |checkpoint: &Checkpoint| {
        let is_loaded = checkpoint
            .stream
            .as_ref()
            .is_some_and(|stream| stream.load.is_none());
        Ok(checkpoint.last_request.as_ref() == Some(&id) && is_loaded)
    };
    Ok(follower.until(is_done).await?.1)
}
