//! The envelope format: the row before and after the change, and where the change came from.

use rowtide_core::{Event, Lsn, Point, Position, Value};

/// An event's fields. Between `changed` and `source` comes [`Self::unavailable`].
pub struct Envelope<'a> {
    pub before: Option<&'a [Value]>,
    pub after: Option<&'a [Value]>,
    pub op: &'static str,
    pub ts_ms: i64,
    /// The indexes of the changed columns, which are published as their names.
    pub changed: Option<&'a [usize]>,
    pub source: Source,
}

/// The fields of `source` after `db`, `schema` and `table`, which are the same in every event.
pub struct Source {
    pub ts_ms: Option<i64>,
    pub commit_lsn: Option<Lsn>,
    pub change_lsn: Option<Lsn>,
    pub version: Option<i64>,
    pub reprocessing: bool,
    pub position: Position,
}

impl<'a> Envelope<'a> {
    pub fn new(event: &'a Event, now_ms: i64) -> Self {
        let (commit_lsn, version) = match event.commit {
            Some(Point::Lsn(lsn)) => (Some(lsn), None),
            Some(Point::Version(version)) => (None, Some(version)),
            None => (None, None),
        };
        Self {
            before: event.before.as_deref(),
            after: event.after.as_deref(),
            op: event.op.code(),
            ts_ms: now_ms,
            changed: event.changed.as_deref(),
            source: Source {
                ts_ms: event.commit_ms,
                commit_lsn,
                change_lsn: event.change_lsn,
                version,
                reprocessing: event.reprocessing,
                position: event.position,
            },
        }
    }

    /// The indexes of the columns whose value is missing from either image, if there are any.
    pub fn unavailable(&self, column_count: usize) -> Option<impl Iterator<Item = usize> + Clone> {
        let lacks = |image: Option<&[Value]>, i: usize| {
            image.is_some_and(|row| matches!(row[i], Value::Unavailable))
        };
        let columns =
            (0..column_count).filter(move |&i| lacks(self.before, i) || lacks(self.after, i));
        Some(columns).filter(|columns| columns.clone().next().is_some())
    }
}
