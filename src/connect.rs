//! Makes the connectors that a config describes. None connects before its first use.

use std::sync::Arc;

use rowtide_core::{Result, StateStore};
use rowtide_kafka::Kafka;
use rowtide_sqlserver::{ControlTable, SqlServer};

use crate::config::{Config, Store};

pub fn source(config: &Config) -> Result<Arc<SqlServer>> {
    Ok(Arc::new(SqlServer::new(config.source.connect_options()?)))
}

pub fn kafka(config: &Config) -> Result<Arc<Kafka>> {
    Kafka::new(config.kafka.options(&config.name)?).map(Arc::new)
}

pub fn store(config: &Config, kafka: &Kafka) -> Result<Arc<dyn StateStore>> {
    if config.state.store == Store::Kafka {
        return Ok(kafka.state_topic());
    }
    Ok(Arc::new(control_table(config)?))
}

pub fn control_table(config: &Config) -> Result<ControlTable> {
    let mut options = config.source.connect_options()?;
    options.database = config.state.database.clone().unwrap_or(options.database);
    Ok(ControlTable::new(
        options,
        config.state.table.clone(),
        config.name.clone(),
    ))
}
