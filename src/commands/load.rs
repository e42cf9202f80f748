//! `rowtide load`

use clap::Args;
use rowtide_core::{Error, Result, TablePattern};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::config::Config;
use crate::config::warehouse::WarehouseTable;
use crate::connect;
use crate::http::Server;
use crate::loader::Loader;

#[derive(Args)]
pub struct LoadArgs {
    /// Apply what the topics hold now, and exit
    #[arg(long)]
    once: bool,

    /// Load only the entries with this source or target, or pattern; may be repeated
    #[arg(long, value_name = "TABLE")]
    table: Vec<TablePattern>,
}

pub async fn load(config: &Config, arguments: LoadArgs, shutdown: CancellationToken) -> Result<()> {
    let options = config.warehouse.options()?;
    let tables = config.warehouse.required_tables(options.engine)?;
    let tables = select(tables, &arguments.table)?;
    let kafka = connect::kafka(config)?;
    for warning in config.loader_security_warnings() {
        warn!("{warning}");
    }
    let (reader, store) = (kafka.topic_reader(), kafka.state_topic());
    let warehouse = rowtide_warehouse::open(options)?;
    let mut loader = Loader::new(config, tables, reader, store, warehouse, arguments.once);
    let mut server = JoinSet::new();
    if let Some(address) = config.http.listen {
        server.spawn(Server::bind(address).await?.serve(loader.status.clone()));
    }
    let result = loader.run(|| kafka.check_registry(), shutdown).await;
    // Closing a consumer takes a tenth of a second, and the process need not wait for that.
    std::thread::spawn(move || drop((loader, kafka)));
    result
}

fn select(mut tables: Vec<WarehouseTable>, only: &[TablePattern]) -> Result<Vec<WarehouseTable>> {
    let matches = |pattern: &TablePattern, WarehouseTable { destination, .. }: &WarehouseTable| {
        pattern.matches(&destination.source) || pattern.matches(&destination.target)
    };
    if let Some(pattern) = only
        .iter()
        .find(|p| !tables.iter().any(|table| matches(p, table)))
    {
        return Err(Error::config(format!(
            "--table {pattern} is neither the source nor the target of a [[warehouse.tables]] entry"
        )));
    }
    tables.retain(|table| only.is_empty() || only.iter().any(|pattern| matches(pattern, table)));
    Ok(tables)
}
