//! Makes the connectors that a config describes. None connects before its first use.

use std::sync::Arc;

use rowtide_core::{Error, Result, StateStore};
use rowtide_kafka::Kafka;
use rowtide_sqlserver::{ControlTable, SqlServer};

use crate::config::{Config, Store};

/// Each Kafka client has a socket and a pipe for every broker, and a sort opens many files.
const OPEN_FILES_MIN: u64 = 256;

pub fn source(config: &Config) -> Result<Arc<SqlServer>> {
    let (options, zone) = (config.source.connect_options()?, &config.source.time_zone);
    let source = SqlServer::in_time_zone(options, zone.clone());
    Ok(Arc::new(match config.state.store {
        Store::Kafka => source,
        Store::SqlServer => source.without_fork_point(),
    }))
}

pub fn kafka(config: &Config) -> Result<Arc<Kafka>> {
    check_open_files()?;
    Kafka::new(config.kafka.options(&config.name)?).map(Arc::new)
}

/// librdkafka reports a lack of file descriptors as brokers that cannot be reached.
fn check_open_files() -> Result<()> {
    match rlimit::increase_nofile_limit(u64::MAX) {
        Ok(limit) if limit < OPEN_FILES_MIN => Err(Error::config(format!(
            "this process may open only {limit} files, and rowtide needs at least \
             {OPEN_FILES_MIN}. Raise the limit with `ulimit -n`, or the container's `nofile`"
        ))),
        _ => Ok(()),
    }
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
