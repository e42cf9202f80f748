//! `rowtide resync`

use rowtide_core::{Action, Error, Result, TableName};

use super::{Connector, Order};
use crate::cli::ResyncArgs;
use crate::commands::print;
use crate::config::Config;
use crate::dry_run::{Downstream, DryRun};

pub async fn resync(config: &Config, arguments: ResyncArgs) -> Result<()> {
    let connector = Connector::look_at(config).await?;
    let (table, entry) = connector.find(&arguments.table)?;
    let in_table = |error: Error| error.context(format_args!("table {table}"));
    connector.check_no_move_waits(&connector.store.messages().await?, &table)?;
    let (action, summary) = match arguments.adopt {
        false => (
            Action::Resync,
            "resync: load the table again, and delete the keys that it no longer has",
        ),
        true => (
            Action::Adopt,
            "resync --adopt: take the topic over, load the table, and delete every key that the \
             table does not have",
        ),
    };
    let order = Order {
        table: table.clone(),
        summary: summary.into(),
        action,
    };

    // The table's owner decides again. Refusing here spares a running table the stop.
    let (_, request) = connector.request(order.clone())?;
    let downstream = Downstream::supposing(&connector, &table, &request);
    let feeds = [entry.mode.feed()];
    let dry_run = DryRun::take(config, &connector.source, &downstream, &feeds).await?;
    if arguments.adopt {
        show_contents(&connector, &dry_run, &table).await?;
    }
    if let Some(Ok(columns)) = dry_run.describe(&table).await {
        let mut errors = dry_run.forecast(columns).await.errors.into_iter();
        if let Some(refusal) = errors.find(|error| !error.is_retriable()) {
            return Err(in_table(Error::permanent(refusal.message)));
        }
    }
    let apply = arguments.apply || !arguments.adopt;
    connector.order(vec![order], apply).await
}

async fn show_contents(
    connector: &Connector,
    dry_run: &DryRun<'_>,
    table: &TableName,
) -> Result<()> {
    let own = format!("{}.{table}", connector.source_state.database.name);
    for contents in connector
        .kafka
        .contents(table, &dry_run.target(table))
        .await?
    {
        let (topic, total) = (&contents.topic, contents.events.values().sum::<u64>());
        print(format_args!("topic {topic}, its newest {total} events:"))?;
        for (source, count) in &contents.events {
            print(match source {
                Some(source) if *source == own => format!("  {count} from {source}, this table"),
                Some(source) => format!("  {count} from {source}, which is ANOTHER TABLE"),
                None => format!("  {count} that do not name their table"),
            })?;
        }
    }
    Ok(())
}
