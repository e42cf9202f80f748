//! `rowtide state` and `rowtide resync`.

mod debezium;
mod import;
mod resync;
mod set;
mod show;
mod ssis;

pub use resync::resync;
use rowtide_core::{Action, Result};

use crate::cli::{ResetArgs, StateCommand};
use crate::config::Config;
use crate::connector::{Connector, Order};

pub async fn dispatch(config: &Config, command: StateCommand) -> Result<()> {
    match command {
        StateCommand::Show(arguments) => show::show(config, arguments).await,
        StateCommand::Set(arguments) => set::set(config, arguments).await,
        StateCommand::Reset(arguments) => reset(config, arguments).await,
        StateCommand::Import(arguments) => import::import(config, *arguments).await,
    }
}

async fn reset(config: &Config, ResetArgs { table, apply }: ResetArgs) -> Result<()> {
    let connector = Connector::look_at(config).await?;
    let (table, entry) = connector.find(&table)?;
    let then = match entry.initial_load {
        true => "load the table again",
        false => "skip to the newest change without a load",
    };
    let summary = format!(
        "reset: forget {}, and {then}",
        connector.position_text(&table)
    );
    connector
        .order(
            vec![Order {
                table,
                summary,
                action: Action::Reset,
            }],
            apply.apply,
        )
        .await
}
