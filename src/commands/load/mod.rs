//! `rowtide load`

mod board;
mod continuity;
pub mod directory;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use rowtide_core::topic::TopicReader;
use rowtide_core::warehouse::Warehouse;
use rowtide_core::{Error, Result, TablePattern};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, error_span, warn};

use self::board::Board;
use self::directory::Directory;
use self::table::TableLoader;
use crate::config::Config;
use crate::config::warehouse::WarehouseTable;
use crate::connect;
use crate::http::Server;
use crate::pipeline::ONCE_TIMEOUT;
use crate::task::permits::Permits;
use crate::task::probe::keep_probing;
use crate::task::retry::Retry;

#[derive(Args)]
pub struct LoadArgs {
    /// Apply what the topics hold now, and exit
    #[arg(long)]
    pub once: bool,

    /// Load only the entries with this source or target, or pattern; may be repeated
    #[arg(long, value_name = "TABLE")]
    pub table: Vec<TablePattern>,
}

/// What every table's loader uses.
struct Shared {
    events: Box<dyn TopicReader>,
    directory: Directory,
    warehouse: Arc<dyn Warehouse>,
    /// Turns bound the consumers, and the batches in memory.
    turns: Permits,
    once: bool,
    poll_interval: Duration,
    batch_bytes: usize,
}

impl Shared {
    fn retry(&self) -> Retry {
        Retry::new(self.once.then_some(ONCE_TIMEOUT))
    }
}

pub async fn load(config: &Config, arguments: LoadArgs, shutdown: CancellationToken) -> Result<()> {
    let options = config.warehouse.options()?;
    let tables = select(
        config.warehouse.required_tables(options.engine)?,
        &arguments.table,
    )?;
    let kafka = connect::kafka(config)?;
    for exposure in config.loader_exposures() {
        warn!("{exposure}");
    }
    let shared = Arc::new(Shared {
        events: kafka.topic_reader()?,
        directory: Directory::new(config.name.clone(), kafka.state_topic()),
        warehouse: rowtide_warehouse::open(options)?,
        turns: Permits::new(config.warehouse.connections),
        once: arguments.once,
        poll_interval: config.warehouse.poll_interval,
        batch_bytes: config.warehouse.batch_bytes,
    });
    let board = Arc::new(Board::new(config, &tables));
    let mut services = JoinSet::new();
    if let Some(address) = config.http.listen {
        services.spawn(Server::bind(address).await?.serve(board.clone()));
    }

    let reached = async {
        let (mut first, mut second, mut third) = (shared.retry(), shared.retry(), shared.retry());
        tokio::try_join!(
            first.first_contact(|| shared.warehouse.check()),
            second.first_contact(|| kafka.check_registry()),
            third.first_contact(|| shared.directory.refresh(Duration::ZERO)),
        )
    };
    if shutdown
        .run_until_cancelled(reached)
        .await
        .transpose()?
        .is_none()
    {
        return ended_early(arguments.once);
    }

    if config.http.listen.is_some() {
        let (activity, warehouse) = (board.warehouse.clone(), shared.warehouse.clone());
        services.spawn(async move { keep_probing(activity, || warehouse.check()).await });
    }

    let (all, mut loaders) = (tables.len(), JoinSet::new());
    for (table, (_, tile)) in tables.into_iter().zip(&board.tiles) {
        let span = error_span!("table", name = %table.destination.target);
        let loader = TableLoader::new(shared.clone(), table, tile.clone());
        loaders.spawn(loader.run(shutdown.clone()).instrument(span));
    }
    let mut stopped = 0;
    while let Some(ended) = loaders.join_next().await {
        stopped += usize::from(!matches!(ended, Ok(Ok(()))));
    }
    // Closing a consumer takes a tenth of a second, which nobody needs to wait for.
    std::thread::spawn(move || drop((shared, kafka)));
    match stopped {
        0 if shutdown.is_cancelled() => ended_early(arguments.once),
        0 => Ok(()),
        _ => Err(Error::permanent(format!(
            "{stopped} of {all} tables stopped"
        ))),
    }
}

/// A scheduler must not take a single run that was cut short for one that finished.
fn ended_early(once: bool) -> Result<()> {
    match once {
        true => Err(Error::permanent("interrupted")),
        false => Ok(()),
    }
}

fn select(mut tables: Vec<WarehouseTable>, only: &[TablePattern]) -> Result<Vec<WarehouseTable>> {
    let fits = |pattern: &TablePattern, WarehouseTable { destination, .. }: &WarehouseTable| {
        pattern.matches(&destination.source) || pattern.matches(&destination.target)
    };
    if let Some(pattern) = only
        .iter()
        .find(|p| !tables.iter().any(|table| fits(p, table)))
    {
        return Err(Error::config(format!(
            "--table {pattern} is neither the source nor the target of a [[warehouse.tables]] entry"
        )));
    }
    tables.retain(|table| only.is_empty() || only.iter().any(|pattern| fits(pattern, table)));
    Ok(tables)
}
