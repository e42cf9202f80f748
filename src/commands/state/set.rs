//! `rowtide state set`, and the checks on any position that an operator gives.

use std::cmp::Ordering;

use rowtide_core::{Action, Error, Feed, Point, Result, Stream, TableName};

use super::{Connector, Order};
use crate::cli::{Place, SetArgs};
use crate::config::{Config, TableConfig};
use crate::pipeline::plan::{Facts, origin, wanted_captures};
use crate::pipeline::roster::explain_uncaptured;

pub async fn set(
    config: &Config,
    SetArgs {
        table,
        place,
        apply,
    }: SetArgs,
) -> Result<()> {
    let connector = Connector::look_at(config).await?;
    let (table, entry) = connector.find(&table)?;
    let order = order(&connector, &table, &entry, place).await;
    let order = order.map_err(|error| error.context(format_args!("table {table}")))?;
    connector.order(vec![order], apply.apply).await
}

async fn order(
    connector: &Connector,
    table: &TableName,
    entry: &TableConfig,
    place: Place,
) -> Result<Order> {
    let history = History::of(connector, table, entry).await?;
    let position = match (place, entry.mode.feed()) {
        (Place { earliest: true, .. }, _) => history.oldest,
        (Place { latest: true, .. }, _) => history.newest,
        (Place { lsn: Some(lsn), .. }, Feed::Cdc) => Point::Lsn(lsn),
        (
            Place {
                version: Some(version),
                ..
            },
            Feed::Tracking,
        ) => Point::Version(version),
        (
            Place {
                time: Some(time), ..
            },
            Feed::Cdc,
        ) => {
            let commit = connector.source.last_commit_before(time).await?;
            commit
                .map(|lsn| history.newest.min(Point::Lsn(lsn)))
                .ok_or_else(|| {
                    Error::permanent(format!(
                        "the server's history does not reach back to {time}. Give a later time, or \
                     --earliest"
                    ))
                })?
        }
        (_, Feed::Cdc) => return Err(Error::config("it is read with CDC: give --lsn or --time")),
        (_, Feed::Tracking) => {
            return Err(Error::config(
                "it is read with Change Tracking: give --version",
            ));
        }
    };

    let mut stream = history.stream_after(position)?;
    let current = connector
        .checkpoint(table)
        .and_then(|checkpoint| checkpoint.stream);
    let current = current.filter(|current| {
        current.shares_history_with(&stream) && current.position <= history.newest
    });
    let effect = match current.map(|current| (position.cmp(&current.position), current.position)) {
        Some((Ordering::Greater, _)) => "The changes in between are never published",
        Some((Ordering::Less, published)) => {
            stream.replay_through(published);
            "The changes in between are published again"
        }
        Some((Ordering::Equal, _)) => "Nothing is skipped",
        None => {
            // Nothing tells how far the topic already goes.
            stream.replay_through(history.newest);
            "Earlier changes are never published, and the table is not loaded"
        }
    };
    let summary = format!(
        "state set: move from {} to {position}. {effect}",
        connector.position_text(table)
    );
    Ok(Order {
        table: table.clone(),
        summary,
        action: Action::Move(Box::new(stream)),
    })
}

/// An import that is run again, after the connector has moved on, goes back.
pub fn import_effect(connector: &Connector, table: &TableName, to: &Stream) -> &'static str {
    let checkpoint = connector.checkpoint(table);
    match checkpoint.and_then(|checkpoint| checkpoint.stream) {
        Some(from) if from.shares_history_with(to) && from.position > to.position => {
            "The connector is already past it, so the changes in between are published again"
        }
        _ => "The table is not loaded",
    }
}

/// The positions that a table can continue from.
pub struct History<'a> {
    pub facts: Facts<'a>,
    entry: &'a TableConfig,
    oldest: Point,
    pub newest: Point,
}

impl<'a> History<'a> {
    pub async fn of(
        connector: &'a Connector,
        table: &TableName,
        entry: &'a TableConfig,
    ) -> Result<Self> {
        let (survey, feed) = (&connector.survey, entry.mode.feed());
        let Some(facts) = survey.facts(feed, table) else {
            return Err(
                explain_uncaptured(&*connector.source, &survey.database, feed, table).await,
            );
        };
        let floors = wanted_captures(entry, facts.table)?
            .into_iter()
            .filter_map(|c| c.floor);
        let (oldest, head) = floors.min().zip(facts.head).ok_or_else(|| {
            Error::permanent("capture has not begun for it. Start the capture job, and try again")
        })?;
        Ok(Self {
            facts,
            entry,
            oldest,
            newest: head.max(oldest),
        })
    }

    pub fn stream_after(&self, position: Point) -> Result<Stream> {
        let Self {
            facts,
            entry,
            oldest,
            newest,
        } = self;
        let mut captures = wanted_captures(entry, facts.table)?.into_iter().rev();
        let capture = captures.find(|capture| capture.floor.is_some_and(|floor| floor <= position));
        let capture = capture.filter(|_| position <= *newest).ok_or_else(|| {
            Error::permanent(format!(
                "it cannot continue after {position}: the server allows {oldest} to {newest}. \
                 Choose among those, or run `rowtide resync`"
            ))
        })?;
        Ok(Stream::new(entry.mode, origin(facts, capture), position))
    }
}
