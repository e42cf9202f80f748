//! `rowtide state import`

use rowtide_core::{Action, Error, Feed, Point, Result, TableName, TablePattern, find_by_name};
use rowtide_sqlserver::{SqlServer, inspect};

use super::debezium::Offset;
use super::set::{History, effect};
use super::{Connector, Order, ssis};
use crate::cli::{ImportArgs, ImportFrom};
use crate::config::{Config, TableConfig};

const NAMES_SHOWN: usize = 10;

enum Predecessor {
    Debezium(Offset),
    Table(Foreign),
}

/// Another tool's table of names and positions.
struct Foreign {
    table: TableName,
    feed: Feed,
    rows: Vec<(String, Option<String>)>,
}

pub async fn import(config: &Config, arguments: ImportArgs) -> Result<()> {
    let connector = Connector::look_at(config).await?;
    let ImportFrom {
        debezium_offset,
        debezium_topic,
        ..
    } = &arguments.from;
    let from = match (debezium_offset, debezium_topic) {
        (Some(file), _) => Predecessor::Debezium(Offset::from_file(config, file)?),
        (_, Some(topic)) => {
            let chosen = arguments.debezium_connector.clone();
            Predecessor::Debezium(Offset::from_topic(config, &connector, topic, chosen).await?)
        }
        _ => Predecessor::Table(Foreign::read(config, &arguments).await?),
    };
    let feed = match &from {
        Predecessor::Debezium(_) => Feed::Cdc,
        Predecessor::Table(foreign) => foreign.feed,
    };
    let mut tables: Vec<_> = connector.selection.keys().collect();
    tables.retain(|table| connector.selection[*table].mode.feed() == feed);
    if let Some(pattern) = &arguments.table {
        tables = pattern.select(tables)?;
    }
    if tables.is_empty() {
        let among = arguments
            .table
            .map(|pattern| format!(" matches {pattern} and"))
            .unwrap_or_default();
        return Err(Error::config(format!(
            "no configured table{among} is read with {feed}"
        )));
    }

    let mut orders = Vec::new();
    for table in tables {
        let (entry, row) = (&connector.selection[table], arguments.row.as_deref());
        let order = match &from {
            Predecessor::Debezium(offset) => offset.order(&connector, table, entry).await,
            Predecessor::Table(foreign) => foreign.order(&connector, table, entry, row).await,
        };
        orders.push(order.map_err(|error| error.context(format_args!("table {table}")))?);
    }
    connector.order(orders, arguments.apply.apply).await
}

impl Foreign {
    async fn read(config: &Config, arguments: &ImportArgs) -> Result<Self> {
        let (table, feed, name_column, value_column) = match &arguments.from {
            ImportFrom {
                ssis: Some(table), ..
            } => (table, Feed::Cdc, "name", "state"),
            ImportFrom {
                versions: Some(table),
                ..
            } => (table, Feed::Tracking, "table_name", "version"),
            _ => return Err(Error::config("give --ssis or --versions")),
        };
        let name_column = arguments.name_column.as_deref().unwrap_or(name_column);
        let value_column = arguments.value_column.as_deref().unwrap_or(value_column);
        let mut options = config.source.connect_options()?;
        options.database = arguments.database.clone().unwrap_or(options.database);
        let server = SqlServer::new(options);
        let rows = inspect::read_pairs(&server, table, name_column, value_column).await;
        let rows = rows.map_err(|error| {
            Error::permanent(format!(
                "cannot read {name_column} and {value_column} from {table} ({error}). Check its \
                 name, --database, --name-column and --value-column"
            ))
        })?;
        Ok(Self {
            table: table.clone(),
            feed,
            rows,
        })
    }

    async fn order(
        &self,
        connector: &Connector,
        table: &TableName,
        entry: &TableConfig,
        row: Option<&str>,
    ) -> Result<Order> {
        let (name, value) = self.row_for(table, row)?;
        let origin = format!("row {name} of {}", self.table);
        let position = self
            .position(value.as_deref())
            .map_err(|error| error.context(&origin))?;
        let Some(position) = position else {
            let summary = format!("state import: {origin} has no finished load, so load the table");
            return Ok(Order {
                table: table.clone(),
                summary,
                action: Action::Resync,
            });
        };
        let history = History::of(connector, table, entry).await?;
        let mut stream = history.stream_after(position)?;
        // The other tool may have delivered a part of what follows.
        stream.replay_through(history.newest);
        let summary = format!(
            "state import: move from {} to {position}, as {origin} has it. {}",
            connector.position_text(table),
            effect(
                history.published(connector, table, &stream),
                stream.position
            ),
        );
        Ok(Order {
            table: table.clone(),
            summary,
            action: Action::Move(Box::new(stream)),
        })
    }

    fn position(&self, value: Option<&str>) -> Result<Option<Point>> {
        let Some(value) = value else { return Ok(None) };
        match self.feed {
            Feed::Cdc => Ok(ssis::position(value)?.map(Point::Lsn)),
            Feed::Tracking => match value.trim().parse() {
                Ok(version) => Ok(Some(Point::Version(version))),
                Err(_) => Err(Error::permanent(format!(
                    "`{value}` is not a version number"
                ))),
            },
        }
    }

    fn row_for(
        &self,
        table: &TableName,
        chosen: Option<&str>,
    ) -> Result<&(String, Option<String>)> {
        let names = || self.rows.iter().map(|(name, _)| name.as_str());
        let fitting: Vec<_> = match chosen {
            Some(chosen) => {
                let name = find_by_name(chosen, names())?.map(|index| &self.rows[index].0);
                self.rows
                    .iter()
                    .filter(|row| Some(&row.0) == name)
                    .collect()
            }
            // One SSIS state usually serves every table of a package.
            None if self.feed == Feed::Cdc && self.rows.len() == 1 => self.rows.iter().collect(),
            None => {
                let names_table = |name: &str| {
                    name.parse().is_ok_and(|typed: TablePattern| {
                        typed.exact().is_some() && typed.matches(table)
                    })
                };
                self.rows
                    .iter()
                    .filter(|(name, _)| names_table(name))
                    .collect()
            }
        };
        match fitting[..] {
            [row] => Ok(row),
            _ => Err(Error::permanent(format!(
                "{} has {} rows for it, among: {}. Name one with --row",
                self.table,
                fitting.len(),
                names().take(NAMES_SHOWN).collect::<Vec<_>>().join(", ")
            ))),
        }
    }
}
