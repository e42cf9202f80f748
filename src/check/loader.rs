//! The part of `rowtide check` that reports what would stop `rowtide load`.

use std::time::Duration;

use rowtide_core::{ErrorKind, Result};

use super::findings::{Findings, Level};
use crate::config::Config;
use crate::connect;
use crate::loader::{TopicFinder, inspect_table};

pub fn check_config(config: &Config, findings: &mut Findings) {
    if let Some(options) = findings.record("config", config.warehouse.options()) {
        findings.record("config", config.warehouse.required_tables(options.engine));
    }
    for warning in config.loader_security_warnings() {
        findings.add(Level::Warning, "config", warning);
    }
}

pub async fn check(config: &Config, findings: &mut Findings) -> Result<()> {
    let options = config.warehouse.options()?;
    let tables = config.warehouse.required_tables(options.engine)?;
    let login_text = format!("database {}, user {}", options.database, options.user);
    let (kafka, warehouse) = (connect::kafka(config)?, rowtide_warehouse::open(options)?);
    let (brokers, registry, login) = tokio::join!(
        kafka.check_brokers(),
        kafka.check_registry(),
        warehouse.check()
    );
    super::connector::note_kafka(config, &brokers, &registry, findings);
    let warehouse = findings.record("warehouse", login).map(|()| &*warehouse);
    if warehouse.is_some() {
        findings.add(Level::Ok, "warehouse", login_text);
    }
    let finder = TopicFinder::new(config.name.clone(), kafka.state_topic());
    if brokers.and(registry).is_err()
        || findings
            .record("state", finder.refresh(Duration::ZERO).await)
            .is_none()
    {
        return Ok(());
    }
    let reader = kafka.topic_reader();
    for table in &tables {
        let destination = &table.destination;
        match inspect_table(table, &finder, &*reader, warehouse).await {
            Ok(_) if warehouse.is_none() => {}
            Ok(warnings) => {
                let text = format_args!("{} of {}", destination.apply, destination.source);
                findings.add(Level::Ok, &destination.target, text);
                for warning in warnings {
                    findings.add(Level::Warning, &destination.target, warning);
                }
            }
            // The loader waits for a topic that the connector has yet to create.
            Err(error) if error.kind == ErrorKind::Transient => {
                findings.add(Level::Warning, &destination.target, error);
            }
            Err(error) => findings.add(Level::Error, &destination.target, error),
        }
    }
    Ok(())
}
