//! `rowtide migrate`

use std::path::PathBuf;

use clap::Args;
use rowtide_core::Result;
use tracing::warn;

use super::output::print_verbatim;
use crate::input::Input;
use crate::migrate::{Overrides, translate};

#[derive(Args)]
pub struct MigrateArgs {
    /// The connector's JSON config, or - for standard input
    file: PathBuf,

    /// The brokers, if the config does not name them for its schema history
    #[arg(long)]
    brokers: Option<String>,

    /// The Schema Registry, if the config's converters do not name it
    #[arg(long, value_name = "URL")]
    schema_registry: Option<String>,

    /// One of the connector's databases, if it has several
    #[arg(long)]
    database: Option<String>,
}

pub fn migrate(arguments: MigrateArgs) -> Result<()> {
    let json = Input::DEBEZIUM_CONFIG.read(&arguments.file)?;
    let overrides = Overrides {
        brokers: arguments.brokers,
        schema_registry: arguments.schema_registry,
        database: arguments.database,
    };
    let in_file = arguments.file.display();
    let migration = translate(&json, &overrides).map_err(|error| error.context(in_file))?;
    migration.warnings.iter().for_each(|note| warn!("{note}"));
    print_verbatim(migration.config.trim_end())?;
    migration.outcome
}
