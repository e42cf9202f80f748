//! How each column of one table version is written.
//!
//! Invariant: the schemas and the writer both follow the same [`Field`]s, so they cannot disagree.

use std::sync::Arc;

use memchr::memmem;
use rowtide_core::{ColumnType, Error, Result, TICKS_PER_MICRO, TableSchema, Value};

use super::{binary, debezium, names, schema};
use crate::{Format, KafkaOptions};

pub struct Plan {
    pub table: Arc<TableSchema>,
    pub format: Format,
    /// For each column.
    pub fields: Vec<Field>,
    /// `None` for a table without a key.
    pub key_schema: Option<String>,
    pub value_schema: String,
    /// The start of an envelope's `source`, which is the same in every event.
    pub source_prefix: Vec<u8>,
    pub debezium: Option<debezium::Envelope>,
}

pub struct Field {
    pub name: String,
    pub kind: ColumnType,
    pub nullable: bool,
    /// A time that microseconds cannot hold, written as ISO 8601.
    pub as_text: bool,
    pub debezium: Option<Box<debezium::Form>>,
}

impl Plan {
    pub fn of(
        options: &KafkaOptions,
        format: Format,
        table: Arc<TableSchema>,
        database: &str,
    ) -> Result<Self> {
        match format {
            Format::Debezium => debezium::plan(table, database, &options.debezium),
            _ => Self::new(table, database, format, options.exact_time),
        }
    }

    /// For rowtide's own formats.
    pub fn new(
        table: Arc<TableSchema>,
        database: &str,
        format: Format,
        exact_time: bool,
    ) -> Result<Self> {
        let reserved: &[&str] = match format {
            Format::Flat => &schema::FLAT_FIELDS,
            _ => &[],
        };
        let names = names::field_names(table.columns.iter().map(|c| c.name.as_str()), reserved);
        let field = |(i, name): (usize, String)| {
            let (kind, is_key) = (table.columns[i].kind, table.key.contains(&i));
            let as_text = match kind {
                ColumnType::Time { scale } | ColumnType::Timestamp { scale } => {
                    scale > 6 && (is_key || exact_time)
                }
                ColumnType::TimestampOffset { .. } => true,
                _ => false,
            };
            Field {
                name,
                kind,
                nullable: !is_key,
                as_text,
                debezium: None,
            }
        };
        let fields: Vec<_> = names.into_iter().enumerate().map(field).collect();

        let mut source_prefix = Vec::new();
        for name in [database, &table.name.schema, &table.name.table] {
            binary::bytes(&mut source_prefix, name.as_bytes());
        }
        Ok(Self {
            key_schema: (!table.key.is_empty())
                .then(|| schema::key(&table, &fields))
                .transpose()?,
            value_schema: schema::value(&table, &fields, format)?,
            table,
            format,
            fields,
            source_prefix,
            debezium: None,
        })
    }

    /// Whether an encoded value has this table's names side by side, as its `source` would. One
    /// name alone shows nothing, since a table or a value can be named like the database.
    pub fn has_own_source(&self, value: &[u8]) -> bool {
        match &self.debezium {
            Some(envelope) => envelope.has_own_source(value),
            None => memmem::find(value, &self.source_prefix).is_some(),
        }
    }

    pub fn write_key(&self, out: &mut Vec<u8>, row: &[Value]) -> Result<()> {
        self.table
            .key
            .iter()
            .try_for_each(|&i| self.fields[i].write(out, &row[i]))
    }

    pub fn write_row(&self, out: &mut Vec<u8>, row: &[Value]) -> Result<()> {
        self.fields
            .iter()
            .zip(row)
            .try_for_each(|(field, value)| field.write(out, value))
    }
}

impl Field {
    pub fn write(&self, out: &mut Vec<u8>, value: &Value) -> Result<()> {
        if let Some(form) = &self.debezium {
            if let Some(primitive) = form.begin(out, value)? {
                self.write_present(out, &primitive);
            }
            return Ok(());
        }
        match (value, self.nullable) {
            (Value::Null | Value::Unavailable, true) => out.push(binary::NULL),
            (Value::Null | Value::Unavailable, false) => {
                return Err(Error::permanent(format!(
                    "key column {} is NULL in a change, so the change has no key. Run \
                     `rowtide state set` to pass it and `rowtide resync` to mend the topic",
                    self.name
                )));
            }
            (_, true) => out.push(binary::PRESENT),
            (_, false) => {}
        }
        self.write_present(out, value);
        Ok(())
    }

    fn write_present(&self, out: &mut Vec<u8>, value: &Value) {
        match value {
            Value::Null | Value::Unavailable => {}
            Value::Bool(value) => out.push(u8::from(*value)),
            Value::Int(value) | Value::Date(value) => binary::long(out, (*value).into()),
            Value::Long(value) => binary::long(out, *value),
            Value::Float(value) => out.extend_from_slice(&value.to_le_bytes()),
            Value::Double(value) => out.extend_from_slice(&value.to_le_bytes()),
            Value::Decimal(unscaled) => binary::decimal(out, *unscaled),
            Value::Text(text) => binary::bytes(out, text.as_bytes()),
            Value::Uuid(uuid) => {
                binary::bytes(out, uuid.hyphenated().encode_lower(&mut [0; 36]).as_bytes());
            }
            Value::Bytes(bytes) => binary::bytes(out, bytes),
            Value::Spatial { wkb, srid } => {
                binary::bytes(out, wkb);
                binary::long(out, (*srid).into());
            }
            Value::Time(ticks) | Value::Timestamp(ticks) if !self.as_text => {
                // Towards the past, so that the last instant of a day stays in it.
                binary::long(out, ticks.div_euclid(TICKS_PER_MICRO));
            }
            Value::Time(_) | Value::Timestamp(_) | Value::TimestampOffset { .. } => {
                binary::bytes(out, value.text(self.kind).as_bytes());
            }
        }
    }
}
