//! Writes one table's keys and events straight to bytes, about ten times as fast as apache-avro.

use memchr::memmem;
use rowtide_core::{Event, Result, Value};

use super::binary::{self, header, optional};
use super::debezium_writer::DebeziumWriter;
use super::fields::{write_field, write_optional_row, write_row};
use super::{debezium_schema, names, schema};
use crate::format::envelope::Envelope;
use crate::format::{TableFormat, debezium, flat};
use crate::options::Format;

pub struct Writer {
    /// The table's format, with field names that are legal in Avro.
    pub table: TableFormat,
    /// `None` for a table without a key.
    pub key_schema: Option<String>,
    /// Empty once it has been registered.
    pub value_schema: String,
    /// The encoded `db`, `schema` and `table` with which an envelope's `source` starts.
    source_names: Vec<u8>,
    debezium: Option<DebeziumWriter>,
}

impl Writer {
    pub fn new(mut table: TableFormat) -> Result<Self> {
        let reserved: &[&str] = match table.format {
            Format::Flat => &flat::FIELDS,
            _ => &[],
        };
        let legal = names::field_names(table.fields.iter().map(|field| &*field.name), reserved);
        for (field, name) in table.fields.iter_mut().zip(legal) {
            field.name = name;
        }
        let (name, prefixes) = (&table.schema.name, table.debezium.as_ref());
        let key_schema = match prefixes {
            _ if table.schema.key.is_empty() => None,
            Some(prefixes) => Some(debezium_schema::key(&table, &prefixes.schema)?),
            None => Some(schema::key(&table)?),
        };
        Ok(Self {
            key_schema,
            value_schema: match prefixes {
                Some(prefixes) => debezium_schema::value(&table, &prefixes.schema)?,
                None => schema::value(&table)?,
            },
            source_names: binary::constant_strings(&[&table.database, &name.schema, &name.table]),
            debezium: prefixes.map(|prefixes| DebeziumWriter::new(&table, &prefixes.topic)),
            table,
        })
    }

    pub fn write_key(&self, out: &mut Vec<u8>, schema_id: u32, row: &[Value]) -> Result<()> {
        out.extend_from_slice(&header(schema_id));
        let mut key = self.table.schema.key.iter();
        key.try_for_each(|&i| write_field(out, &self.table.fields[i], &row[i]))
    }

    /// `partner` is what [`debezium::partner`] returns for the event.
    pub fn write_value(
        &self,
        out: &mut Vec<u8>,
        schema_id: u32,
        (event, partner): (&Event, Option<&Event>),
        now_ms: i64,
    ) -> Result<()> {
        out.extend_from_slice(&header(schema_id));
        match (&self.debezium, self.table.format) {
            (Some(writer), _) => {
                let envelope = debezium::Envelope::new(event, partner, now_ms);
                writer.write(out, &self.table, &envelope)
            }
            (_, Format::Flat) => self.write_flat(out, event, now_ms),
            _ => self.write_envelope(out, &Envelope::new(event, now_ms)),
        }
    }

    fn write_envelope(&self, out: &mut Vec<u8>, envelope: &Envelope) -> Result<()> {
        let fields = &self.table.fields;
        write_optional_row(out, fields, envelope.before)?;
        write_optional_row(out, fields, envelope.after)?;
        binary::bytes(out, envelope.op.as_bytes());
        binary::long(out, envelope.ts_ms);

        let name = |i: usize| fields[i].name.as_str();
        optional(out, envelope.changed, |out, columns| {
            binary::strings(out, columns.iter().copied().map(name));
        });
        optional(out, envelope.unavailable(fields.len()), |out, columns| {
            binary::strings(out, columns.map(name));
        });

        let source = &envelope.source;
        out.extend_from_slice(&self.source_names);
        optional(out, source.ts_ms, binary::long);
        optional(out, source.commit_lsn, binary::lsn);
        optional(out, source.change_lsn, binary::lsn);
        optional(out, source.version, binary::long);
        out.push(source.reprocessing.into());
        binary::bytes(out, &source.position.text());
        Ok(())
    }

    fn write_flat(&self, out: &mut Vec<u8>, event: &Event, now_ms: i64) -> Result<()> {
        write_row(out, &self.table.fields, event.row())?;
        binary::long(out, flat::status(event.op).into());
        binary::bytes(out, &event.position.text());
        binary::long(out, now_ms);
        Ok(())
    }

    /// Whether an encoded value contains this table's names next to each other, as its `source`
    /// would. One name is not enough, since a table or a value can have the database's name.
    pub fn has_own_source(&self, value: &[u8]) -> bool {
        match &self.debezium {
            Some(writer) => writer.has_own_source(value),
            None => memmem::find(value, &self.source_names).is_some(),
        }
    }
}
