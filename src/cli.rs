//! The command line.

use std::path::PathBuf;

use chrono::NaiveDateTime;
use clap::{Args, Parser, Subcommand};
use rowtide_core::{Lsn, TableName, TablePattern};

/// Publishes the changes of SQL Server tables as Avro events on Kafka topics.
///
/// Exit codes: 0 done, 1 failed or a table stopped, 2 wrong usage or config.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Examples:
  export ROWTIDE_CONFIG=rowtide.toml
  rowtide enable        # print the T-SQL that turns capture on
  rowtide check         # list whatever is still missing
  rowtide run           # load the tables, then stream their changes
  rowtide status        # see how far each table is
  rowtide tail dbo.Emp  # read its events"
)]
pub struct Cli {
    /// The config file. Any key can also come from the environment, as in ROWTIDE_SOURCE__PASSWORD
    #[arg(
        long,
        short,
        global = true,
        value_name = "FILE",
        env = "ROWTIDE_CONFIG"
    )]
    pub config: Option<PathBuf>,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Load the configured tables, and stream their changes until stopped
    #[command(after_help = "\
Examples:
  rowtide run --config rowtide.toml
  rowtide run --once --table 'sales.*'")]
    Run(RunArgs),
    /// List every unmet prerequisite with its fix, changing nothing
    #[command(after_help = "\
Examples:
  rowtide check
  rowtide check --offline --config new.toml")]
    Check(CheckArgs),
    /// Print or run the T-SQL that turns capture on, with the least grants
    #[command(after_help = "\
Examples:
  rowtide enable > enable.sql
  ROWTIDE_ADMIN_PASSWORD=... rowtide enable --admin-user sa --apply")]
    Enable(EnableArgs),
    /// Show each table's phase, lag and retention left; exit 1 if data is stuck
    #[command(after_help = "\
Examples:
  rowtide status
  rowtide status --json | jq '.tables[] | {table, lag_seconds}'")]
    Status(StatusArgs),
    /// Print a table's events as JSON lines
    #[command(after_help = "\
Examples:
  rowtide tail dbo.Emp --follow")]
    Tail(TailArgs),
    /// Compare tables with what replaying their topics gives, key by key
    #[command(after_help = "\
Examples:
  rowtide verify
  rowtide verify dbo.Emp --repair")]
    Verify(crate::commands::verify::VerifyArgs),
    /// Load one table again, and delete the keys that it no longer has
    #[command(after_help = "\
Examples:
  rowtide resync dbo.Emp
  rowtide resync dbo.Emp --adopt --apply")]
    Resync(ResyncArgs),
    /// Read and move positions
    #[command(
        subcommand,
        after_help = "\
Examples:
  rowtide state show --json
  rowtide state set dbo.Emp --time 2026-01-31T18:00:00 --apply
  rowtide state import --ssis dbo.cdc_states
  rowtide state import --debezium-topic connect-offsets"
    )]
    State(StateCommand),
    /// Merge topics into warehouse tables
    #[command(after_help = "\
Examples:
  rowtide load --config warehouse.toml
  rowtide load --once --table dw.dim_emp")]
    Load(crate::commands::load::LoadArgs),
    /// Print the config that replaces a Debezium connector, and list what it cannot carry over
    #[command(after_help = "\
Examples:
  rowtide migrate connector.json > rowtide.toml
  rowtide migrate connector.json --brokers kafka:9092 --database HR")]
    Migrate(MigrateArgs),
    /// Ask the running connector's HTTP server whether it is alive
    #[command(after_help = "\
Examples:
  rowtide health
  rowtide health --ready")]
    Health {
        /// Ask whether every table is moving, as /readyz does
        #[arg(long)]
        ready: bool,
    },
    /// Print a shell's completion script
    #[command(after_help = "\
Examples:
  source <(rowtide completions bash)
  rowtide completions fish > ~/.config/fish/completions/rowtide.fish")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct RunArgs {
    /// Finish loads, catch up to the position that is current now, and exit
    #[arg(long)]
    pub once: bool,

    /// Run only this table or pattern of the config; may be repeated
    #[arg(long, value_name = "TABLE")]
    pub table: Vec<TablePattern>,
}

#[derive(Args)]
pub struct CheckArgs {
    /// Check the config alone, and reach no server
    #[arg(long)]
    pub offline: bool,
}

#[derive(Args)]
pub struct EnableArgs {
    /// Look and apply as this login, whose password is in ROWTIDE_ADMIN_PASSWORD. The grants still
    /// go to source.user
    #[arg(long, value_name = "LOGIN")]
    pub admin_user: Option<String>,

    #[command(flatten)]
    pub apply: Apply,
}

#[derive(Args)]
pub struct StatusArgs {
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct TailArgs {
    pub table: TablePattern,

    /// Keep printing new events until stopped
    #[arg(long, short)]
    pub follow: bool,
}

#[derive(Args)]
pub struct ResyncArgs {
    pub table: TableName,

    /// Take over a topic that has records which no checkpoint of this connector accounts for. It
    /// only shows whose they are, unless it gets --apply
    #[arg(long)]
    pub adopt: bool,

    /// Carry out --adopt
    #[arg(long, requires = "adopt")]
    pub apply: bool,
}

#[derive(Args)]
pub struct MigrateArgs {
    /// The connector's JSON config, or - for standard input
    pub file: PathBuf,

    /// The brokers, if the config does not name them for its schema history
    #[arg(long)]
    pub brokers: Option<String>,

    /// The Schema Registry, if the config's converters do not name it
    #[arg(long, value_name = "URL")]
    pub schema_registry: Option<String>,

    /// One of the connector's databases, if it has several
    #[arg(long)]
    pub database: Option<String>,
}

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
    pub table: Option<TablePattern>,

    /// Print one JSON line for each table
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct SetArgs {
    pub table: TableName,

    #[command(flatten)]
    pub place: Place,

    #[command(flatten)]
    pub apply: Apply,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Place {
    /// Continue after this LSN
    #[arg(long)]
    pub lsn: Option<Lsn>,

    /// Continue after this Change Tracking version
    #[arg(long, value_parser = clap::value_parser!(i64).range(0..))]
    pub version: Option<i64>,

    /// Continue with the first commit at or after this time on the server's clock, as in
    /// 2026-01-31T18:00:00
    #[arg(long, value_parser = server_time)]
    pub time: Option<NaiveDateTime>,

    /// Continue with the oldest change that the server still has
    #[arg(long)]
    pub earliest: bool,

    /// Continue with the next change
    #[arg(long)]
    pub latest: bool,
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
    pub apply: bool,
}

#[derive(Args)]
pub struct ResetArgs {
    pub table: TableName,

    #[command(flatten)]
    pub apply: Apply,
}

#[derive(Args)]
pub struct ImportArgs {
    /// The tables to move; every configured table of the matching mode by default
    pub table: Option<TablePattern>,

    #[command(flatten)]
    pub from: ImportFrom,

    /// The connector whose offset to take, if the topic has several for this source
    #[arg(long, value_name = "NAME", conflicts_with_all = ["ssis", "versions", "debezium_offset"])]
    pub debezium_connector: Option<String>,

    /// The database that holds the table of --ssis or --versions, if it is not the source's
    #[arg(long)]
    pub database: Option<String>,

    /// The row to use for every table. By default a table takes the row named after it, or the
    /// only row of an SSIS table
    #[arg(long, value_name = "NAME")]
    pub row: Option<String>,

    /// The column that names the rows [default: name for --ssis, table_name for --versions]
    #[arg(long, value_name = "COLUMN")]
    pub name_column: Option<String>,

    /// The column that holds the positions [default: state for --ssis, version for --versions]
    #[arg(long, value_name = "COLUMN")]
    pub value_column: Option<String>,

    #[command(flatten)]
    pub apply: Apply,
}

/// The flags that describe another tool's table.
const OF_TABLES: [&str; 4] = ["database", "row", "name_column", "value_column"];

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct ImportFrom {
    /// The state table of the SSIS CDC Control Task, usually dbo.cdc_states
    #[arg(long, value_name = "TABLE")]
    pub ssis: Option<TableName>,

    /// A table with the last Change Tracking version that was read for each table
    #[arg(long, value_name = "TABLE")]
    pub versions: Option<TableName>,

    /// Kafka Connect's offsets topic, which holds Debezium's offset
    #[arg(long, value_name = "TOPIC", conflicts_with_all = OF_TABLES)]
    pub debezium_topic: Option<String>,

    /// Debezium's offset as JSON, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = OF_TABLES)]
    pub debezium_offset: Option<PathBuf>,
}
