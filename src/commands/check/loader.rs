//! What `load` would run into.

use std::time::Duration;

use rowtide_core::topic::TopicReader;
use rowtide_core::warehouse::Warehouse;
use rowtide_core::{Error, ErrorKind, Result};

use super::findings::{Findings, Level};
use crate::commands::load::directory::Directory;
use crate::config::Config;
use crate::config::warehouse::WarehouseTable;
use crate::connect;

pub fn check_config(config: &Config, findings: &mut Findings) {
    if let Some(options) = findings.take("config", config.warehouse.options()) {
        findings.take("config", config.warehouse.required_tables(options.engine));
    }
    for exposure in config.loader_exposures() {
        findings.add(Level::Warning, "config", exposure);
    }
}

pub async fn check(config: &Config, findings: &mut Findings) -> Result<()> {
    let options = config.warehouse.options()?;
    let tables = config.warehouse.required_tables(options.engine)?;
    let who = format!("database {}, user {}", options.database, options.user);
    let (kafka, warehouse) = (connect::kafka(config)?, rowtide_warehouse::open(options)?);
    let (brokers, registry, login) = tokio::join!(
        kafka.check_brokers(),
        kafka.check_registry(),
        warehouse.check()
    );
    super::note_kafka(config, &brokers, &registry, findings);
    let warehouse = findings.take("warehouse", login).map(|()| &*warehouse);
    if warehouse.is_some() {
        findings.add(Level::Ok, "warehouse", who);
    }
    let directory = Directory::new(config.name.clone(), kafka.state_topic());
    if brokers.and(registry).is_err()
        || findings
            .take("state", directory.refresh(Duration::ZERO).await)
            .is_none()
    {
        return Ok(());
    }
    let events = kafka.topic_reader()?;
    for table in &tables {
        let place = &table.destination;
        match check_table(table, &directory, &*events, warehouse).await {
            Ok(()) if warehouse.is_none() => {}
            Ok(()) => {
                let text = format_args!("{} of {}", place.apply, place.source);
                findings.add(Level::Ok, &place.target, text);
            }
            // The loader waits for a topic that the connector has yet to make.
            Err(error) if error.kind == ErrorKind::Transient => {
                findings.add(Level::Warning, &place.target, error);
            }
            Err(error) => findings.add(Level::Error, &place.target, error),
        }
    }
    Ok(())
}

async fn check_table(
    table: &WarehouseTable,
    directory: &Directory,
    events: &dyn TopicReader,
    warehouse: Option<&dyn Warehouse>,
) -> Result<()> {
    let topic = directory.topic(table, events).await?;
    let missing = || Error::transient(format!("topic {topic} does not exist"));
    events.describe(&topic).await?.ok_or_else(missing)?;
    let schema = events.schema(&topic).await?;
    match warehouse {
        Some(warehouse) => warehouse.check_table(&table.destination, &schema).await,
        None => Ok(()),
    }
}
