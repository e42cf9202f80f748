//! Writes an event in Debezium's format, in the order of the fields in `debezium_schema`.

use memchr::memmem;
use rowtide_core::Result;

use super::binary::{self, constant_strings, optional};
use super::fields::write_optional_row;
use crate::format::TableFormat;
use crate::format::debezium::{Envelope, VERSION, finer_times};

/// Holds the encoded fields of `source` that are the same in every event.
pub struct DebeziumWriter {
    /// The fields `version`, `connector` and `name`.
    connector: Vec<u8>,
    /// The fields `snapshot`, `db` and `sequence`, for a change and for a row of an initial load.
    snapshot_and_database: [Vec<u8>; 2],
    /// The fields `schema` and `table`.
    table: Vec<u8>,
}

impl DebeziumWriter {
    pub fn new(table: &TableFormat, topic_prefix: &str) -> Self {
        // In `snapshot`, text is the union's first branch. `sequence` is always null.
        let with_snapshot = |snapshot| {
            let strings = constant_strings(&[snapshot, &table.database]);
            [&[0], &*strings, &[binary::NULL]].concat()
        };
        Self {
            connector: constant_strings(&[VERSION, "sqlserver", topic_prefix]),
            snapshot_and_database: ["false", "true"].map(with_snapshot),
            table: constant_strings(&[&table.schema.name.schema, &table.schema.name.table]),
        }
    }

    pub fn write(&self, out: &mut Vec<u8>, table: &TableFormat, envelope: &Envelope) -> Result<()> {
        let fields = &table.fields;
        write_optional_row(out, fields, envelope.before(&table.schema.columns))?;
        write_optional_row(out, fields, envelope.after)?;

        let source = &envelope.source;
        out.extend_from_slice(&self.connector);
        binary::long(out, source.ts_ms);
        out.extend_from_slice(&self.snapshot_and_database[usize::from(source.snapshot)]);
        write_finer_times(out, source.ts_ms);
        out.extend_from_slice(&self.table);
        optional(out, source.change_lsn, binary::lsn);
        optional(out, source.commit_lsn, binary::lsn);
        optional(out, source.event_serial_no, binary::long);

        out.push(binary::NULL); // This is `transaction`.
        binary::bytes(out, envelope.op.as_bytes());
        optional(out, Some(envelope.ts_ms), binary::long);
        write_finer_times(out, envelope.ts_ms);
        Ok(())
    }

    /// Whether an encoded value contains this table's database, schema and name, as `source` does.
    pub fn has_own_source(&self, value: &[u8]) -> bool {
        let has = |fields: &Vec<u8>| memmem::find(value, fields).is_some();
        has(&self.table) && self.snapshot_and_database.iter().any(has)
    }
}

fn write_finer_times(out: &mut Vec<u8>, ts_ms: i64) {
    for time in finer_times(ts_ms) {
        optional(out, time, binary::long);
    }
}
