//! Checks a position that an operator gives against the changes that the server still has.

use std::cmp::Ordering;
use std::fmt::Display;

use rowtide_core::{Action, Error, Point, Result, Stream, TableName};

use super::submit::Draft;
use crate::config::TableConfig;
use crate::connector_view::ConnectorView;
use crate::pipeline::checkpoint::transitions::follow_cut_over;
use crate::pipeline::reader::captures::wanted_captures;
use crate::pipeline::reader::plan::{Facts, new_stream};
use crate::pipeline::selection::explain_uncaptured;

/// The positions that a table can continue from.
pub struct History<'a> {
    view: &'a ConnectorView,
    table: &'a TableName,
    pub facts: Facts<'a>,
    pub entry: &'a TableConfig,
    pub oldest: Point,
    pub newest: Point,
}

impl<'a> History<'a> {
    pub async fn of(view: &'a ConnectorView, table: &'a TableName) -> Result<Self> {
        let entry = &*view.selection[table];
        let (source_state, feed) = (&view.source_state, entry.mode.feed());
        let Some(facts) = source_state.facts(feed, table) else {
            return Err(explain_uncaptured(source_state, feed, table));
        };
        let captures = wanted_captures(entry, facts.table, None)?;
        let oldest = captures.iter().filter_map(|c| c.min_position).min();
        let (oldest, max_position) = oldest.zip(facts.max_position).ok_or_else(|| {
            Error::permanent("capture has not begun for it. Start the capture job, and try again")
        })?;
        Ok(Self {
            view,
            table,
            facts,
            entry,
            oldest,
            newest: max_position.max(oldest),
        })
    }

    /// Returns the table's stored position, if it can be compared with the position of `next`.
    pub fn published(&self, next: &Stream) -> Option<Point> {
        let mut current = self.view.checkpoint(self.table)?.stream?;
        follow_cut_over(&mut current, self.facts.database);
        (current.shares_history_with(next) && current.position <= self.newest)
            .then_some(current.position)
    }

    /// Returns a stream that continues after `position`, in the best capture that covers it.
    pub fn stream_after(&self, position: Point) -> Result<Stream> {
        let (facts, entry, oldest, newest) = (&self.facts, self.entry, self.oldest, self.newest);
        let mut captures = wanted_captures(entry, facts.table, None)?.into_iter().rev();
        let capture = captures.find(|c| c.min_position.is_some_and(|min| min <= position));
        let capture = capture.filter(|_| position <= newest).ok_or_else(|| {
            Error::permanent(format!(
                "it cannot continue after {position}: the server allows {oldest} to {newest}. \
                 Choose among those, or run `rowtide resync`"
            ))
        })?;
        Ok(new_stream(entry.mode, facts, capture, position))
    }

    /// Drafts the move to `stream`. Its summary says what consumers will see of the move.
    pub fn draft_move(&self, command: &str, to: impl Display, stream: Stream) -> Draft {
        let published = self.published(&stream);
        let effect = match published.map(|from| stream.position.cmp(&from)) {
            Some(Ordering::Greater) => "The changes in between are never published",
            Some(Ordering::Less) => "The changes in between are published again",
            Some(Ordering::Equal) => "Nothing is skipped",
            None => "Earlier changes are never published, and the table is not loaded",
        };
        let from = self.view.position_text(self.table);
        let summary = format!("{command}: move from {from} to {to}. {effect}");
        Draft::new(self.table, summary, Action::Move(Box::new(stream)))
    }
}
