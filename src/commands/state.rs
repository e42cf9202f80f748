//! `rowtide state`

use std::path::PathBuf;

use chrono::NaiveDateTime;
use clap::{Args, Subcommand};
use rowtide_core::{Error, Feed, Lsn, Result, TableName, TablePattern};

use super::output::{print, print_verbatim};
use crate::config::Config;
use crate::connector_view::ConnectorView;
use crate::reports;
use crate::requests::debezium::Offset;
use crate::requests::import::{self, PositionRows, PositionTable, Positions};
use crate::requests::set::{self, NewPosition};
use crate::requests::submit::{Draft, RequestBatch};

#[derive(Subcommand)]
pub enum StateCommand {
    /// Print each table's position and last run
    Show(ShowArgs),
    /// Move a table's position, or accept a gap
    Set(SetArgs),
    /// Forget a table's position, so that it starts as a new table does
    Reset(ResetArgs),
    /// Take positions over from Debezium, SSIS or a Change Tracking job
    Import(Box<ImportArgs>),
}

#[derive(Args)]
pub struct ShowArgs {
    /// A table or a pattern; every table by default
    table: Option<TablePattern>,

    /// Print one JSON line for each table
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct SetArgs {
    table: TableName,

    #[command(flatten)]
    to: PositionArgs,

    #[command(flatten)]
    apply: Apply,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct PositionArgs {
    /// Continue after this LSN
    #[arg(long)]
    lsn: Option<Lsn>,

    /// Continue after this Change Tracking version
    #[arg(long, value_parser = clap::value_parser!(i64).range(0..))]
    version: Option<i64>,

    /// Continue with the first commit at or after this time on the server's clock, as in
    /// 2026-01-31T18:00:00
    #[arg(long, value_parser = server_time)]
    time: Option<NaiveDateTime>,

    /// Continue with the oldest change that the server still has
    #[arg(long)]
    earliest: bool,

    /// Continue with the next change
    #[arg(long)]
    latest: bool,
}

impl PositionArgs {
    fn position(&self) -> NewPosition {
        match (self.lsn, self.version, self.time) {
            (Some(lsn), ..) => NewPosition::Lsn(lsn),
            (_, Some(version), _) => NewPosition::Version(version),
            (.., Some(time)) => NewPosition::Time(time),
            _ if self.earliest => NewPosition::Earliest,
            _ => NewPosition::Latest,
        }
    }
}

fn server_time(text: &str) -> Result<NaiveDateTime, &'static str> {
    let text = text.trim().replace([' ', 't'], "T");
    let mut forms = ["", ":00", "T00:00:00"].into_iter();
    let time = forms.find_map(|rest| format!("{text}{rest}").parse().ok());
    time.ok_or("write the server's local time without a zone, as in 2026-01-31T18:00:00")
}

#[derive(Args)]
pub struct Apply {
    /// Carry it out. Without this, the command only shows what it would do
    #[arg(long)]
    apply: bool,
}

#[derive(Args)]
pub struct ResetArgs {
    table: TableName,

    #[command(flatten)]
    apply: Apply,
}

#[derive(Args)]
pub struct ImportArgs {
    /// The tables to move; every configured table of the matching mode by default
    table: Option<TablePattern>,

    #[command(flatten)]
    from: ImportFrom,

    /// The connector whose offset to take, if the topic has several for this source
    #[arg(long, value_name = "NAME", conflicts_with_all = ["ssis", "versions", "debezium_offset"])]
    debezium_connector: Option<String>,

    /// The database that holds the table of --ssis or --versions, if it is not the source's
    #[arg(long)]
    database: Option<String>,

    /// The row to use for every table. By default a table takes the row named after it, or the
    /// only row of an SSIS table
    #[arg(long, value_name = "NAME")]
    row: Option<String>,

    /// The column that names the rows [default: name for --ssis, table_name for --versions]
    #[arg(long, value_name = "COLUMN")]
    name_column: Option<String>,

    /// The column that holds the positions [default: state for --ssis, version for --versions]
    #[arg(long, value_name = "COLUMN")]
    value_column: Option<String>,

    #[command(flatten)]
    apply: Apply,
}

/// The flags that describe another tool's table.
const POSITION_TABLE_FLAGS: [&str; 4] = ["database", "row", "name_column", "value_column"];

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct ImportFrom {
    /// The state table of the SSIS CDC Control Task, usually dbo.cdc_states
    #[arg(long, value_name = "TABLE")]
    ssis: Option<TableName>,

    /// A table with the last Change Tracking version that was read for each table
    #[arg(long, value_name = "TABLE")]
    versions: Option<TableName>,

    /// Kafka Connect's offsets topic, which holds Debezium's offset
    #[arg(long, value_name = "TOPIC", conflicts_with_all = POSITION_TABLE_FLAGS)]
    debezium_topic: Option<String>,

    /// Debezium's offset as JSON, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = POSITION_TABLE_FLAGS)]
    debezium_offset: Option<PathBuf>,
}

impl ImportArgs {
    async fn positions(&self, config: &Config, view: &ConnectorView) -> Result<Positions> {
        let from = &self.from;
        if let Some(path) = &from.debezium_offset {
            return Offset::from_file(config, path).map(Positions::Debezium);
        }
        if let Some(topic) = &from.debezium_topic {
            let offset = Offset::from_topic(config, view, topic, self.debezium_connector.clone());
            return offset.await.map(Positions::Debezium);
        }
        let (name, feed) = match (&from.ssis, &from.versions) {
            (Some(table), _) => (table.clone(), Feed::Cdc),
            (_, Some(table)) => (table.clone(), Feed::Tracking),
            _ => return Err(Error::config("give --ssis or --versions")),
        };
        let table = PositionTable {
            name,
            feed,
            database: self.database.clone(),
            name_column: self.name_column.clone(),
            value_column: self.value_column.clone(),
            row: self.row.clone(),
        };
        Ok(Positions::Table(PositionRows::read(config, table).await?))
    }
}

pub async fn dispatch(config: &Config, command: StateCommand) -> Result<()> {
    match command {
        StateCommand::Show(ShowArgs { table, json }) => {
            for report in reports::state::read(config, table).await? {
                match json {
                    true => print(serde_json::json!(report))?,
                    false => print_verbatim(report)?,
                };
            }
            Ok(())
        }
        StateCommand::Set(SetArgs { table, to, apply }) => {
            let view = ConnectorView::read(config).await?;
            let draft = set::set(&view, &table, to.position()).await?;
            submit(&view, &[draft], apply.apply).await
        }
        StateCommand::Reset(ResetArgs { table, apply }) => {
            let view = ConnectorView::read(config).await?;
            submit(&view, &[set::reset(&view, &table)?], apply.apply).await
        }
        StateCommand::Import(arguments) => {
            let view = ConnectorView::read(config).await?;
            let positions = arguments.positions(config, &view).await?;
            let drafts = import::import(&view, positions, arguments.table).await?;
            submit(&view, &drafts, arguments.apply.apply).await
        }
    }
}

/// Prints what each request would do. With `apply`, it also posts them and prints the result.
pub async fn submit(view: &ConnectorView, drafts: &[Draft], apply: bool) -> Result<()> {
    let submission = RequestBatch::prepare(view, drafts).await?;
    for (table, request) in &submission.requests {
        let pending = submission.would_replace(table, request)?;
        print(format_args!("{table}: {}", request.summary))?;
        if let Some(pending) = pending {
            print(format_args!(
                "{table}: this replaces a request that still waits ({})",
                pending.summary
            ))?;
        }
    }
    if !apply {
        return print("This is a preview. Add --apply to carry it out.").map(drop);
    }
    let receipt = submission.post().await?;
    for (table, other) in &receipt.replaced {
        print(format_args!(
            "{table}: this replaced a request that came at the same moment ({})",
            other.summary
        ))?;
    }
    print(match receipt.is_accepted? {
        true => "The running connector has taken it up.",
        false => {
            "Requested. The connector takes it up now if it runs, or else when it next starts."
        }
    })
    .map(drop)
}
