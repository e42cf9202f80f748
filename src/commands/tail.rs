//! `rowtide tail`

use clap::Args;
use futures_util::TryStreamExt;
use rowtide_core::{Checkpoint, Error, ReadMode, Result, StateKey, TablePattern, decode_state};

use super::output::print;
use crate::config::Config;
use crate::connect;

#[derive(Args)]
pub struct TailArgs {
    table: TablePattern,

    /// Keep printing new events until stopped
    #[arg(long, short)]
    follow: bool,
}

pub async fn tail(config: &Config, TailArgs { table, follow }: TailArgs) -> Result<()> {
    let kafka = connect::kafka(config)?;
    let stored = connect::store(config, &kafka)?
        .checkpoints(ReadMode::NoWait)
        .await?;
    let tables = stored.keys().filter_map(StateKey::table);
    let mut topics = Vec::new();
    for name in table.select(tables)? {
        let checkpoint = decode_state::<Checkpoint>(&stored[&StateKey::Checkpoint(name.clone())]);
        let layout = checkpoint
            .map_err(|error| error.context(format_args!("table {name}")))?
            .layout;
        topics.extend(layout.into_iter().flat_map(|layout| layout.topics));
    }
    if topics.is_empty() {
        return Err(Error::permanent(format!(
            "connector {} has no topic for {table}. Check the name, and start `rowtide run` first",
            config.name
        )));
    }
    let mut events = kafka.tail(topics, follow);
    while let Some(event) = events.try_next().await? {
        if !print(event)? {
            break;
        }
    }
    Ok(())
}
