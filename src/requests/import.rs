//! The requests of `state import`, which takes positions over from another tool.

use rowtide_core::{Action, Error, Feed, Point, Result, TableName, TablePattern, find_by_name};
use rowtide_sqlserver::{SqlServer, inspect};

use super::debezium::Offset;
use super::history::History;
use super::ssis;
use super::submit::Draft;
use crate::config::Config;
use crate::connector_view::ConnectorView;
use crate::pipeline::checkpoint::transitions::replay_through;

const NAMES_SHOWN: usize = 10;

/// Another tool's table, with a name and a position in each row. The positions are SSIS states for
/// [`Feed::Cdc`], and version numbers for [`Feed::Tracking`].
pub struct PositionTable {
    pub name: TableName,
    pub feed: Feed,
    pub database: Option<String>,
    pub name_column: Option<String>,
    pub value_column: Option<String>,
    /// The name of the row to use for every table.
    pub row: Option<String>,
}

/// The positions that another tool has stored.
pub enum Positions {
    Debezium(Offset),
    Table(PositionRows),
}

pub struct PositionRows {
    table: PositionTable,
    rows: Vec<(String, Option<String>)>,
}

/// Drafts a request for each table that matches `pattern` and is read with the positions' feed.
pub async fn import(
    view: &ConnectorView,
    positions: Positions,
    pattern: Option<TablePattern>,
) -> Result<Vec<Draft>> {
    let feed = match &positions {
        Positions::Debezium(_) => Feed::Cdc,
        Positions::Table(rows) => rows.table.feed,
    };
    let mut tables = match &pattern {
        Some(pattern) => view.select(pattern)?,
        None => view.selection.keys().collect(),
    };
    tables.retain(|table| view.selection[*table].mode.feed() == feed);
    if tables.is_empty() {
        let among = pattern
            .map(|pattern| format!(" matches {pattern} and"))
            .unwrap_or_default();
        return Err(Error::config(format!(
            "no configured table{among} is read with {feed}"
        )));
    }

    let mut drafts = Vec::new();
    for table in tables {
        let draft = match &positions {
            Positions::Debezium(offset) => offset.draft(view, table).await,
            Positions::Table(rows) => rows.draft(view, table).await,
        };
        drafts.push(draft.map_err(|error| error.context(format_args!("table {table}")))?);
    }
    Ok(drafts)
}

impl PositionRows {
    pub async fn read(config: &Config, table: PositionTable) -> Result<Self> {
        let (name_column, value_column) = match table.feed {
            Feed::Cdc => ("name", "state"),
            Feed::Tracking => ("table_name", "version"),
        };
        let name_column = table.name_column.as_deref().unwrap_or(name_column);
        let value_column = table.value_column.as_deref().unwrap_or(value_column);
        let mut options = config.source.connect_options()?;
        options.database = table.database.clone().unwrap_or(options.database);
        let server = SqlServer::new(options);
        let rows = inspect::read_pairs(&server, &table.name, name_column, value_column).await;
        let rows = rows.map_err(|error| {
            Error::permanent(format!(
                "cannot read {name_column} and {value_column} from {} ({error}). Check its \
                 name, --database, --name-column and --value-column",
                table.name
            ))
        })?;
        Ok(Self { table, rows })
    }

    async fn draft(&self, view: &ConnectorView, table: &TableName) -> Result<Draft> {
        let (name, value) = self.row_for(table)?;
        let origin = format!("row {name} of {}", self.table.name);
        let position = self
            .position(value.as_deref())
            .map_err(|error| error.context(&origin))?;
        let Some(position) = position else {
            let summary = format!("state import: {origin} has no finished load, so load the table");
            return Ok(Draft::new(table, summary, Action::Resync));
        };
        let history = History::of(view, table).await?;
        let mut stream = history.stream_after(position)?;
        // The other tool may have published some of the changes after its position.
        replay_through(&mut stream, history.newest);
        let to = format!("{position}, as {origin} has it");
        Ok(history.draft_move("state import", to, stream))
    }

    fn position(&self, value: Option<&str>) -> Result<Option<Point>> {
        let Some(value) = value else { return Ok(None) };
        match self.table.feed {
            Feed::Cdc => Ok(ssis::position(value)?.map(Point::Lsn)),
            Feed::Tracking => match value.trim().parse() {
                Ok(version) => Ok(Some(Point::Version(version))),
                Err(_) => Err(Error::permanent(format!(
                    "`{value}` is not a version number"
                ))),
            },
        }
    }

    fn row_for(&self, table: &TableName) -> Result<&(String, Option<String>)> {
        let names = || self.rows.iter().map(|(name, _)| name.as_str());
        let mut matching = Vec::from_iter(&self.rows);
        match &self.table.row {
            Some(chosen) => {
                let name = find_by_name(chosen, names())?.map(|index| &self.rows[index].0);
                matching.retain(|row| Some(&row.0) == name);
            }
            // One SSIS state usually serves every table of a package.
            None if self.table.feed == Feed::Cdc && self.rows.len() == 1 => {}
            None => matching.retain(|(name, _)| {
                let pattern = name.parse::<TablePattern>();
                pattern.is_ok_and(|pattern| pattern.exact().is_some() && pattern.matches(table))
            }),
        }
        match matching[..] {
            [row] => Ok(row),
            _ => Err(Error::permanent(format!(
                "{} has {} rows for it, among: {}. Name one with --row",
                self.table.name,
                matching.len(),
                names().take(NAMES_SHOWN).collect::<Vec<_>>().join(", ")
            ))),
        }
    }
}
