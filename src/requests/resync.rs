//! The request of `resync`, which repeats a table's initial load.

use rowtide_core::{Action, Error, Result, TableName};
use rowtide_kafka::Contents;

use super::submit::{Draft, check_no_pending_move};
use crate::config::Config;
use crate::connector_view::ConnectorView;
use crate::dry_run::{DryRun, SinkStatus};

/// Drafts the request, and fails if a dry run shows that it would stop the table. With `adopt`,
/// `show_contents` first gets a sample of each topic that would be taken over.
pub async fn resync(
    config: &Config,
    view: &ConnectorView,
    table: &TableName,
    adopt: bool,
    show_contents: impl Fn(&TableName, &Contents) -> Result<()>,
) -> Result<Draft> {
    let table = view.find(table)?;
    check_no_pending_move(view, &view.store.messages().await?, table)?;
    let (action, summary) = match adopt {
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
    let draft = Draft::new(table, summary, action);

    // The table's task checks this again. Refusing here keeps a running table from being stopped.
    let request = draft.to_request(view)?;
    let sink = SinkStatus::with_request(view, table, &request);
    let feeds = [view.selection[table].mode.feed()];
    let dry_run = DryRun::new(config, &view.source, &sink, &feeds).await?;
    if adopt {
        let target = dry_run.target(table);
        for contents in view.kafka.contents(table, &target).await? {
            show_contents(table, &contents)?;
        }
    }
    if let Some(Ok(columns)) = dry_run.describe(table).await {
        let mut errors = dry_run.inspect(table, columns).await.errors.into_iter();
        if let Some(refusal) = errors.find(|error| !error.is_retriable()) {
            return Err(Error::permanent(refusal.message).context(format_args!("table {table}")));
        }
    }
    Ok(draft)
}
