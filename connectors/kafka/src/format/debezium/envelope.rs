//! The fields of an event in Debezium's format.

use std::sync::LazyLock;

use rowtide_core::{Column, ColumnType, Event, Lsn, Op, Point, Value};

/// The value of `source.version`.
pub const VERSION: &str = concat!("rowtide-", env!("CARGO_PKG_VERSION"));
static UNAVAILABLE: LazyLock<Value> =
    LazyLock::new(|| Value::Text("__debezium_unavailable_value".into()));

/// An event's fields. The first is [`Self::before`], and `transaction` is always null.
pub struct Envelope<'a> {
    event: &'a Event,
    partner: Option<&'a Event>,
    pub after: Option<&'a [Value]>,
    pub source: Source,
    pub op: &'static str,
    pub ts_ms: i64,
}

/// The fields of `source` that differ between a table's events.
pub struct Source {
    pub ts_ms: i64,
    pub snapshot: bool,
    pub change_lsn: Option<Lsn>,
    pub commit_lsn: Option<Lsn>,
    pub event_serial_no: Option<i64>,
}

impl<'a> Envelope<'a> {
    pub fn new(event: &'a Event, partner: Option<&'a Event>, now_ms: i64) -> Self {
        Self {
            event,
            partner,
            after: event.after.as_deref(),
            source: Source {
                ts_ms: event.commit_ms.unwrap_or(now_ms),
                snapshot: event.op == Op::Load,
                change_lsn: event.change_lsn,
                commit_lsn: match event.position.point {
                    Point::Lsn(lsn) => Some(lsn),
                    Point::Version(_) => None,
                },
                event_serial_no: event.serial.map(i64::from),
            },
            op: event.op.code(),
            ts_ms: now_ms,
        }
    }

    /// The old row, with Debezium's placeholder for each large value that SQL Server withheld.
    ///
    /// Its NULLs are given as unavailable, which a required field accepts: CDC records NULL for a
    /// NOT NULL column in the rows that are older than the column.
    pub fn before(&self, columns: &'a [Column]) -> Option<impl Iterator<Item = &'a Value>> {
        let (event, after) = (
            self.event,
            self.partner.unwrap_or(self.event).after.as_deref(),
        );
        let is_changed = |i| {
            event
                .changed
                .iter()
                .any(|set| set.binary_search(&i).is_ok())
        };
        // If the update left the column alone and it is NULL now, then it was NULL before too.
        let is_unknown =
            move |i: usize| after.is_some_and(|after| after[i] != Value::Null || is_changed(i));
        let values = event.before.as_ref()?.iter().enumerate();
        Some(values.map(move |(i, value)| match value {
            Value::Unavailable if takes_placeholder(&columns[i]) && is_unknown(i) => &*UNAVAILABLE,
            Value::Null => &Value::Unavailable,
            _ => value,
        }))
    }
}

fn takes_placeholder(column: &Column) -> bool {
    matches!(column.kind, ColumnType::Text | ColumnType::Bytes) && column.sql.max_bytes.is_none()
}

/// The values of `ts_us` and `ts_ns`, which accompany each `ts_ms`.
pub fn finer_times(ts_ms: i64) -> [Option<i64>; 2] {
    [1_000, 1_000_000].map(|factor| ts_ms.checked_mul(factor))
}

/// An update that changes the key is published as a delete and an insert, which come from one pair
/// of change rows. If the event at index `at` is one of these, this returns the other.
pub fn partner(events: &[Event], at: usize) -> Option<&Event> {
    let event = &events[at];
    let (other, op) = match event.op {
        Op::Delete => (events.get(at + 1)?, Op::Insert),
        Op::Insert => (events.get(at.checked_sub(1)?)?, Op::Delete),
        Op::Load | Op::Update => return None,
    };
    let place = |event: &Event| (event.commit, event.change_lsn, event.serial);
    Some(other).filter(|_| other.op == op && event.serial.is_some() && place(other) == place(event))
}

/// The name of the header that holds the partner's key.
pub fn header_name(partner: &Event) -> &'static str {
    match partner.op {
        Op::Delete => "__debezium.oldkey",
        _ => "__debezium.newkey",
    }
}
