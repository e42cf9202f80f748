//! `rowtide state` and `rowtide resync`.

mod debezium;
mod import;
mod set;
mod show;
mod ssis;

use rowtide_core::{Action, Error, Result, TableName};

use super::connector::{Connector, Order};
use crate::cli::{ResetArgs, StateCommand};
use crate::config::Config;

pub async fn dispatch(config: &Config, command: StateCommand) -> Result<()> {
    match command {
        StateCommand::Show(arguments) => show::show(config, arguments).await,
        StateCommand::Set(arguments) => set::set(config, arguments).await,
        StateCommand::Reset(arguments) => reset(config, arguments).await,
        StateCommand::Import(arguments) => import::import(config, *arguments).await,
    }
}

pub async fn resync(config: &Config, table: TableName) -> Result<()> {
    let connector = Connector::look_at(config).await?;
    let (table, _) = connector.find(&table)?;
    let waiting = connector.waiting_request(&connector.store.messages().await?, &table);
    if let Some(waiting) = waiting.filter(|waiting| matches!(waiting.action, Action::Move(_))) {
        return Err(Error::permanent(format!(
            "table {table}: a resync would undo a request that still waits ({}). Let `rowtide run` \
             carry that out first, or use `rowtide state reset`",
            waiting.summary
        )));
    }
    let summary = "resync: load the table again, and delete the keys that it no longer has".into();
    connector
        .order(
            vec![Order {
                table,
                summary,
                action: Action::Resync,
            }],
            true,
        )
        .await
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
