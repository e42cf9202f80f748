//! `rowtide resync`

use clap::Args;
use rowtide_core::{Result, TableName};
use rowtide_kafka::Contents;

use super::output::print;
use super::state::submit;
use crate::config::Config;
use crate::connector_view::ConnectorView;
use crate::requests;

#[derive(Args)]
pub struct ResyncArgs {
    table: TableName,

    /// Take over a topic that has records which no checkpoint of this connector accounts for. It
    /// only shows whose they are, unless it gets --apply
    #[arg(long)]
    adopt: bool,

    /// Carry out --adopt
    #[arg(long, requires = "adopt")]
    apply: bool,
}

pub async fn resync(config: &Config, arguments: ResyncArgs) -> Result<()> {
    let (table, adopt) = (&arguments.table, arguments.adopt);
    let view = ConnectorView::read(config).await?;
    let database = &view.source_state.database.name;
    let show = |table: &TableName, contents: &Contents| {
        print_contents(contents, &format!("{database}.{table}"))
    };
    let draft = requests::resync::resync(config, &view, table, adopt, show).await?;
    submit(&view, &[draft], arguments.apply || !adopt).await
}

/// Prints which tables a topic's events come from. `own` is the table that would adopt the topic.
fn print_contents(contents: &Contents, own: &str) -> Result<()> {
    let (topic, total) = (&contents.topic, contents.events.values().sum::<u64>());
    print(format_args!("topic {topic}, its newest {total} events:"))?;
    for (source, count) in &contents.events {
        print(match source {
            Some(source) if source == own => format!("  {count} from {source}, this table"),
            Some(source) => format!("  {count} from {source}, which is ANOTHER TABLE"),
            None => format!("  {count} that do not name their table"),
        })?;
    }
    Ok(())
}
