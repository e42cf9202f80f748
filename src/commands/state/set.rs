//! `rowtide state set`, and the checks on any position that an operator gives.

use std::cmp::Ordering;

use rowtide_core::{Action, Error, Feed, Point, Result, Stream, TableName};
use rowtide_sqlserver::inspect;

use super::{Connector, Order};
use crate::cli::{Place, SetArgs};
use crate::config::{Config, TableConfig};
use crate::pipeline::reader::plan::{Facts, origin, wanted_captures};
use crate::pipeline::selection::explain_uncaptured;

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
            let commit = inspect::last_commit_before(&connector.source, time).await?;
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
    let published = history.published(connector, table, &stream);
    // With no position to compare, nothing tells how far the topic already goes.
    if published.is_none_or(|published| published > position) {
        stream.replay_through(published.unwrap_or(history.newest));
    }
    let effect = effect(published, position);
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

/// What consumers see of a move.
pub fn effect(published: Option<Point>, to: Point) -> &'static str {
    match published.map(|published| to.cmp(&published)) {
        Some(Ordering::Greater) => "The changes in between are never published",
        Some(Ordering::Less) => "The changes in between are published again",
        Some(Ordering::Equal) => "Nothing is skipped",
        None => "Earlier changes are never published, and the table is not loaded",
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
        let (source_state, feed) = (&connector.source_state, entry.mode.feed());
        let Some(facts) = source_state.facts(feed, table) else {
            return Err(explain_uncaptured(
                &*connector.source,
                &source_state.database,
                feed,
                table,
            )
            .await);
        };
        let floors = wanted_captures(entry, facts.table)?
            .into_iter()
            .filter_map(|c| c.min_position);
        let (oldest, max_position) = floors.min().zip(facts.max_position).ok_or_else(|| {
            Error::permanent("capture has not begun for it. Start the capture job, and try again")
        })?;
        Ok(Self {
            facts,
            entry,
            oldest,
            newest: max_position.max(oldest),
        })
    }

    /// How far the connector has come, if that can be compared with the position of `next`.
    pub fn published(
        &self,
        connector: &Connector,
        table: &TableName,
        next: &Stream,
    ) -> Option<Point> {
        let current = connector.checkpoint(table)?.stream?;
        (current.shares_history_with(next) && current.position <= self.newest)
            .then_some(current.position)
    }

    pub fn stream_after(&self, position: Point) -> Result<Stream> {
        let Self {
            facts,
            entry,
            oldest,
            newest,
        } = self;
        let mut captures = wanted_captures(entry, facts.table)?.into_iter().rev();
        let capture = captures.find(|capture| {
            capture
                .min_position
                .is_some_and(|min_position| min_position <= position)
        });
        let capture = capture.filter(|_| position <= *newest).ok_or_else(|| {
            Error::permanent(format!(
                "it cannot continue after {position}: the server allows {oldest} to {newest}. \
                 Choose among those, or run `rowtide resync`"
            ))
        })?;
        Ok(Stream::new(entry.mode, origin(facts, capture), position))
    }
}
