//! An event's value and header, in the order of [`super::schema::value`].

use memchr::memmem;
use rowtide_core::{Event, Header, Op, Point, Result, TableName, Value};

use super::DebeziumOptions;
use crate::avro::Plan;
use crate::avro::binary::{self, optional};

const VERSION: &str = concat!("rowtide-", env!("CARGO_PKG_VERSION"));
const UNAVAILABLE: &str = "__debezium_unavailable_value";

/// The parts of `source` that are the same in every event.
pub struct Envelope {
    pub has_tombstones: bool,
    connector: Vec<u8>,
    /// The fields `snapshot`, `db` and `sequence`, for a change and for a loaded row.
    snapshot_and_database: [Vec<u8>; 2],
    table: Vec<u8>,
}

impl Envelope {
    pub fn new(options: &DebeziumOptions, database: &str, table: &TableName) -> Self {
        let encoded = |texts: &[&str]| {
            let mut out = Vec::new();
            for text in texts {
                binary::bytes(&mut out, text.as_bytes());
            }
            out
        };
        // In `snapshot`, text is the union's first branch. `sequence` is always null.
        let with_snapshot =
            |snapshot| [&[0], &*encoded(&[snapshot, database]), &[binary::NULL]].concat();
        Self {
            has_tombstones: options.tombstones,
            connector: encoded(&[VERSION, "sqlserver", &options.topic_prefix]),
            snapshot_and_database: ["false", "true"].map(with_snapshot),
            table: encoded(&[&table.schema, &table.table]),
        }
    }

    /// `partner` is the other half of an update that changed the key.
    pub fn write(
        &self,
        plan: &Plan,
        out: &mut Vec<u8>,
        (event, partner): (&Event, Option<&Event>),
        now_ms: i64,
    ) -> Result<()> {
        optional(out, event.before.as_ref(), |_, _| ());
        let after = partner.unwrap_or(event).after.as_deref();
        for (i, value) in event.before.iter().flatten().enumerate() {
            let field = &plan.fields[i];
            // A withheld value that the update left alone, and that is NULL now, was NULL before.
            let is_changed = || {
                event
                    .changed
                    .iter()
                    .any(|set| set.binary_search(&i).is_ok())
            };
            let is_unknown = || after.is_some_and(|after| after[i] != Value::Null || is_changed());
            match value {
                Value::Unavailable if is_unknown() => {
                    field.write(out, &Value::Text(UNAVAILABLE.into()))?;
                }
                _ => field.write(out, value)?,
            }
        }
        optional(out, event.after.as_ref(), |_, _| ());
        if let Some(after) = &event.after {
            plan.write_row(out, after)?;
        }

        self.write_source(out, event, now_ms);
        out.push(binary::NULL); // transaction
        binary::bytes(out, event.op.code().as_bytes());
        optional(out, Some(now_ms), binary::long);
        write_finer_times(out, now_ms);
        Ok(())
    }

    fn write_source(&self, out: &mut Vec<u8>, event: &Event, now_ms: i64) {
        let at_ms = event.commit_ms.unwrap_or(now_ms);
        out.extend_from_slice(&self.connector);
        binary::long(out, at_ms);
        out.extend_from_slice(&self.snapshot_and_database[usize::from(event.op == Op::Load)]);
        write_finer_times(out, at_ms);
        out.extend_from_slice(&self.table);
        let commit_lsn = match event.position.point {
            Point::Lsn(lsn) => Some(lsn),
            Point::Version(_) => None,
        };
        for lsn in [event.change_lsn, commit_lsn] {
            optional(out, lsn, |out, lsn| binary::bytes(out, &lsn.text()));
        }
        optional(out, event.serial.map(i64::from), binary::long);
    }

    /// See [`Plan::has_own_source`].
    pub fn has_own_source(&self, value: &[u8]) -> bool {
        let has = |fields: &Vec<u8>| memmem::find(value, fields).is_some();
        has(&self.table) && self.snapshot_and_database.iter().any(has)
    }

    /// Two events from one pair of change rows are the halves of an update that changed the key.
    pub fn partner(events: &[Event], at: usize) -> Option<&Event> {
        let event = &events[at];
        let (other, op) = match event.op {
            Op::Delete => (events.get(at + 1)?, Op::Insert),
            Op::Insert => (events.get(at.checked_sub(1)?)?, Op::Delete),
            Op::Load | Op::Update => return None,
        };
        let place = |event: &Event| (event.commit, event.change_lsn, event.serial);
        Some(other)
            .filter(|_| other.op == op && event.serial.is_some() && place(other) == place(event))
    }

    /// Names the partner's key.
    pub fn header(plan: &Plan, partner: &Event) -> Result<Header> {
        let mut entries = Vec::new();
        for &i in &plan.table.key {
            let field = &plan.fields[i];
            if let Some(form) = &field.debezium {
                let text = form.header_text(&partner.row()[i])?;
                entries.push(format!("\"{}\":{text}", field.name));
            }
        }
        Ok(Header {
            name: match partner.op {
                Op::Delete => "__debezium.oldkey",
                _ => "__debezium.newkey",
            },
            value: format!("{{{}}}", entries.join(",")),
        })
    }
}

/// `ts_us` and `ts_ns`
fn write_finer_times(out: &mut Vec<u8>, at_ms: i64) {
    for factor in [1_000, 1_000_000] {
        optional(out, at_ms.checked_mul(factor), binary::long);
    }
}
